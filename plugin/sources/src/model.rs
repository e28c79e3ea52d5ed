//! Statements in Brick's terms, for the formats that are not RDF.

use tildemq_plugin::rdf::{self, BRICK};
use tildemq_plugin::{Object, Source, Statement};

use crate::Tally;

pub const TYPE: &str = "http://www.w3.org/1999/02/22-rdf-syntax-ns#type";
pub const LABEL: &str = "http://www.w3.org/2000/01/rdf-schema#label";
pub const SUBCLASS: &str = "http://www.w3.org/2000/01/rdf-schema#subClassOf";
const MAX_TEXT_BYTES: usize = 1024;

pub struct Model<'a> {
    pub source: &'a mut Source,
    tally: Tally,
    /// It is over the limit, and takes no more.
    fault: Option<anyhow::Error>,
}

impl<'a> Model<'a> {
    pub fn new(source: &'a mut Source) -> Model<'a> {
        Model { source, tally: Tally::default(), fault: None }
    }

    pub fn finish(self) -> anyhow::Result<()> {
        self.fault.map_or(Ok(()), Err)
    }

    pub fn add(&mut self, statement: Statement) {
        match self.tally.add_statement(&statement) {
            Ok(()) => self.source.add_statement(statement),
            Err(error) => _ = self.fault.get_or_insert(error),
        }
    }

    fn state(&mut self, subject: &str, predicate: &str, object: Object, annotation: Option<Box<str>>) {
        self.add(Statement {
            subject: subject.into(),
            predicate: predicate.into(),
            object,
            annotation,
            is_raw: false,
        });
    }

    pub fn link(&mut self, subject: &str, predicate: &str, object: &str) {
        self.state(subject, predicate, Object::Resource(object.into()), None);
    }

    pub fn relate(&mut self, subject: &str, relation: &str, object: &str) {
        self.link(subject, &format!("{BRICK}{relation}"), object);
    }

    /// Brick's class of that name, or else one of our own below `parent`.
    pub fn class(&mut self, subject: &str, name: &str, parent: &str) {
        let class = rdf::brick_class(name).unwrap_or_else(|| {
            let own = rdf::own(["class", name]);
            self.link(own.as_str(), SUBCLASS, &format!("{BRICK}{parent}"));
            own
        });
        self.link(subject, TYPE, class.as_str());
    }

    pub fn label(&mut self, subject: &str, text: &str) {
        self.text(subject, LABEL, text, None);
    }

    /// An attribute, as a column of a table gives one.
    pub fn field(&mut self, subject: &str, name: &str, text: &str) {
        let datatype = rdf::literal(text.trim()).datatype().as_str().to_owned();
        let datatype = (!datatype.ends_with("#string")).then(|| datatype.into());
        self.text(subject, rdf::own(["field", name]).as_str(), text, datatype);
    }

    fn text(&mut self, subject: &str, predicate: &str, text: &str, datatype: Option<Box<str>>) {
        let text = text[..text.floor_char_boundary(MAX_TEXT_BYTES)].trim();
        if !text.is_empty() {
            self.state(subject, predicate, Object::Literal(text.into()), datatype);
        }
    }

    /// Says what a point's value is. Each list of words is read as a field's name would be, until one says something.
    pub fn meaning(&mut self, point: &str, names: &[&[&str]]) {
        let joined = |words: &&[&str]| {
            words.join(" ").replace('|', " ").split_whitespace().collect::<Vec<_>>().join(" ")
        };
        let mut names: Vec<_> = names.iter().map(joined).filter(|name| !name.is_empty()).collect();
        names.dedup();
        self.field(point, "class", &names.join(" | "));
    }

    pub fn unit(&mut self, point: &str, symbol: &str) {
        match rdf::unit_iri(symbol).filter(|_| !symbol.is_empty()) {
            Some(unit) => self.relate(point, "hasUnit", unit.as_str()),
            None => self.field(point, "unit", symbol),
        }
    }
}

/// The columns that people have added to a list. As a table of their own, they join other tables as any does.
pub struct AddedColumns {
    columns: Vec<usize>,
    rows: Vec<Vec<String>>,
}

impl AddedColumns {
    /// Each with its position and its heading.
    pub fn new(columns: Vec<(usize, &str)>) -> AddedColumns {
        let headings = ["point"]
            .into_iter()
            .chain(columns.iter().map(|(_, heading)| *heading))
            .map(String::from)
            .collect();
        AddedColumns { columns: columns.iter().map(|(column, _)| *column).collect(), rows: vec![headings] }
    }

    pub fn add(&mut self, iri: &str, row: &[String]) {
        let cells = || self.columns.iter().map(|column| cell(row, *column));
        if cells().any(|cell| !cell.is_empty()) {
            self.rows.push([iri].into_iter().chain(cells()).map(String::from).collect());
        }
    }

    pub fn finish(self, source: &mut Source) {
        if self.rows.len() > 1 {
            source.add_records("points", self.rows);
        }
    }
}

/// A heading without its case, separators and marks.
pub fn key(text: &str) -> String {
    text.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// A cell without stray spaces. A spreadsheet is told to keep text as it is by `="..."` or a leading apostrophe.
pub fn cell(row: &[String], column: usize) -> &str {
    let text = row.get(column).map_or("", |text| text.trim());
    text.strip_prefix("=\"")
        .and_then(|rest| rest.strip_suffix('"'))
        .or(text.strip_prefix('\''))
        .unwrap_or(text)
}

/// A whole number, also as a spreadsheet shows one.
pub fn whole(text: &str) -> Option<u32> {
    text.strip_suffix(".0").or(text.strip_suffix(",0")).unwrap_or(text).parse().ok()
}
