//! The four clauses of enrichment (Hasan 2016, 7.5), as a query's options.

use serde::Serialize;

const MAX_DEPTH: usize = 12;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Enrichment {
    /// The one source to take values from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
    pub retrieve: Retrieval,
    pub find: Strategy,
    pub depth: usize,
    pub fuse: Fusion,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Retrieval {
    Local,
    Deref,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Strategy {
    Guided,
    All,
    Random,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Fusion {
    Matched,
    All,
}

impl Default for Enrichment {
    fn default() -> Enrichment {
        Enrichment {
            from: None,
            retrieve: Retrieval::Deref,
            find: Strategy::Guided,
            depth: 8,
            fuse: Fusion::Matched,
        }
    }
}

impl Enrichment {
    /// The error says what the value may be.
    pub fn set(&mut self, name: &str, value: &str) -> Result<(), String> {
        match (name, value.to_lowercase().as_str()) {
            ("from", _) => self.from = Some(value.into()),
            ("retrieve", "local") => self.retrieve = Retrieval::Local,
            ("retrieve", "deref") => self.retrieve = Retrieval::Deref,
            ("retrieve", _) => return Err("`local` or `deref`".into()),
            ("find", "guided") => self.find = Strategy::Guided,
            ("find", "all") => self.find = Strategy::All,
            ("find", "random") => self.find = Strategy::Random,
            ("find", _) => return Err("`guided`, `all` or `random`".into()),
            ("fuse", "matched") => self.fuse = Fusion::Matched,
            ("fuse", "all") => self.fuse = Fusion::All,
            ("fuse", _) => return Err("`matched` or `all`".into()),
            (_, depth) => {
                let depth = depth.parse().ok().filter(|depth| *depth <= MAX_DEPTH);
                self.depth = depth.ok_or(format!("a whole number from 0 to {MAX_DEPTH}"))?;
            }
        }
        Ok(())
    }

    /// Whether values may come from a source. A file may be named without its ending, and `web` is whatever is fetched.
    pub fn takes_from(&self, source: &str) -> bool {
        let names = if is_fetched(source) {
            ["web"; 2]
        } else {
            [source, source.rsplit_once('.').map_or(source, |(stem, _)| stem)]
        };
        self.from.as_ref().is_none_or(|from| names.iter().any(|name| name.eq_ignore_ascii_case(from)))
    }

    /// The error lists the sources that there are.
    pub fn check_source(&self, graph: &super::Graph) -> Result<(), String> {
        let mut names: Vec<&str> = graph.files().into_iter().filter(|name| !is_fetched(name)).collect();
        names.extend((!graph.bases.is_empty()).then_some("web"));
        match names.as_slice() {
            _ if self.from.is_none() || names.iter().any(|name| self.takes_from(name)) => Ok(()),
            [] => Err("no site file is loaded".into()),
            _ => Err(format!("the sources are `{}`", names.join("`, `"))),
        }
    }
}

pub fn is_fetched(source: &str) -> bool {
    source.contains("://")
}
