//! What one file holds, once its format has been read.

use std::sync::Arc;

use super::table::{Blanks, Table};

/// The tables and statements of one file or fetched document.
pub struct Source {
    pub(super) name: String,
    /// Empty if it is about every topic.
    pub(super) prefix: String,
    pub(super) tables: Vec<Table>,
    /// A site shares them, since SPARQL is asked of them as they were stated.
    pub(super) triples: Arc<Vec<Statement>>,
    pub(super) warnings: Vec<String>,
}

/// An RDF statement with all that its file says of it.
#[derive(Clone)]
#[allow(missing_docs, reason = "it is hidden from the docs")]
pub struct Statement {
    pub subject: Box<str>,
    pub predicate: Box<str>,
    pub object: Object,
    /// A literal's datatype, or `@` and its language. A plain text has none.
    pub annotation: Option<Box<str>>,
    /// Only SPARQL sees it, since its reader has said what it means in other statements.
    pub is_raw: bool,
}

/// The object of an RDF statement.
#[derive(Clone, Debug, PartialEq)]
pub enum Object {
    /// An IRI, or `_:` and a blank node's name.
    Resource(String),
    /// A literal's text.
    Literal(String),
}

impl Source {
    /// `name` is what deliveries give as the `file`. For a fetched document it is the URL.
    pub fn new(name: &str) -> Source {
        let (prefix, tables, triples, warnings) = Default::default();
        Source { name: name.into(), prefix, tables, triples, warnings }
    }

    /// Limits it to the topics below these levels. The topics that it lists may leave them out.
    pub fn with_prefix(self, prefix: &str) -> Source {
        Source { prefix: prefix.trim_end_matches('/').into(), ..self }
    }

    /// Adds a sheet's rows, with any title above its headings. Returns how many rows stand above the first of data,
    /// or `None` if there are no headings.
    pub fn add_table(&mut self, name: &str, rows: Vec<Vec<String>>) -> Option<usize> {
        let heading = Table::find_heading(&rows)?;
        self.tables.push(Table::new(name, rows.into_iter().skip(heading), Blanks::MayBeAsAbove)?);
        Some(heading + 1)
    }

    /// Adds a table whose first row is known to be its headings.
    pub fn add_records(&mut self, name: &str, rows: Vec<Vec<String>>) {
        self.tables.extend(Table::new(name, rows.into_iter(), Blanks::Empty));
    }

    /// Adds an RDF statement. The subject is an IRI, or `_:` and a blank node's name.
    pub fn add_triple(&mut self, subject: &str, predicate: &str, object: Object) {
        let (subject, predicate) = (subject.into(), predicate.into());
        self.add_statement(Statement { subject, predicate, object, annotation: None, is_raw: false });
    }

    #[doc(hidden)]
    pub fn add_statement(&mut self, statement: Statement) {
        Arc::make_mut(&mut self.triples).push(statement);
    }

    /// They go before those that it has, and are not copied.
    #[doc(hidden)]
    pub fn add_statements(&mut self, mut statements: Vec<Statement>) {
        statements.append(Arc::make_mut(&mut self.triples));
        statements.shrink_to_fit();
        self.triples = statements.into();
    }

    /// Says what its reader has had to leave out. It joins [`crate::Site::warnings`].
    #[doc(hidden)]
    pub fn warn(&mut self, warning: String) {
        self.warnings.push(warning);
    }
}
