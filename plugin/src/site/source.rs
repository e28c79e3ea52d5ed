//! What one file holds, once its format has been read.

use super::table::Table;

/// The tables and statements of one file or fetched document.
pub struct Source {
    pub(super) name: String,
    /// Empty if it is about every topic.
    pub(super) prefix: String,
    pub(super) tables: Vec<Table>,
    pub(super) triples: Vec<(Box<str>, Box<str>, Object)>,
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
        Source { name: name.into(), prefix: String::new(), tables: Vec::new(), triples: Vec::new() }
    }

    /// Limits it to the topics below these levels. The topics that it lists may leave them out.
    pub fn with_prefix(self, prefix: &str) -> Source {
        Source { prefix: prefix.trim_end_matches('/').into(), ..self }
    }

    /// Adds a sheet's rows, with any title above its headings. Returns how many rows stand above the first of data,
    /// or `None` if there are no headings.
    pub fn add_table(&mut self, name: &str, rows: Vec<Vec<String>>) -> Option<usize> {
        let heading = Table::find_heading(&rows)?;
        self.tables.push(Table::new(name, rows.into_iter().skip(heading))?);
        Some(heading + 1)
    }

    /// Adds a table whose first row is known to be its headings.
    pub fn add_records(&mut self, name: &str, rows: Vec<Vec<String>>) {
        self.tables.extend(Table::new(name, rows.into_iter()));
    }

    /// Adds an RDF statement. The subject is an IRI, or `_:` and a blank node's name.
    pub fn add_triple(&mut self, subject: &str, predicate: &str, object: Object) {
        self.triples.push((subject.into(), predicate.into(), object));
    }
}
