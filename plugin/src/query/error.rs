//! Why a query was refused.

use std::fmt;

/// A fault in a query: where it is, what it is, and a suggestion for fixing it.
#[derive(Clone, Debug, PartialEq)]
pub struct QueryError {
    column: usize,
    pub(crate) cause: String,
    pub(crate) suggestion: Option<String>,
}

impl QueryError {
    pub(crate) fn new(column: usize, cause: impl Into<String>) -> QueryError {
        QueryError { column, cause: cause.into(), suggestion: None }
    }

    pub(crate) fn suggest(self, suggestion: impl Into<String>) -> QueryError {
        QueryError { suggestion: Some(suggestion.into()), ..self }
    }

    /// The position of the fault in the query as it was typed, in characters from 1.
    pub fn column(&self) -> usize {
        self.column
    }
}

impl fmt::Display for QueryError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "column {}: {}", self.column, self.cause)?;
        self.suggestion.iter().try_for_each(|suggestion| write!(f, "; {suggestion}"))
    }
}

impl std::error::Error for QueryError {}
