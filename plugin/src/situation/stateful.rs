//! The situations that have state which a source's message could change, even though it satisfies no condition.

use std::sync::Arc;

use foldhash::HashMap;

use crate::matcher::QueryId;

#[derive(Default)]
pub struct Stateful {
    /// Those that are grouped by source, under each source that they have a group for.
    by_source: HashMap<Arc<str>, Vec<QueryId>>,
    /// Those that are grouped otherwise, and have any group.
    grouped: Vec<QueryId>,
}

impl Stateful {
    /// `source` is `None` for the first group of a situation that is not grouped by source.
    pub fn add(&mut self, id: QueryId, source: Option<&Arc<str>>) {
        match source {
            Some(source) => self.by_source.entry(source.clone()).or_default().push(id),
            None => self.grouped.push(id),
        }
    }

    pub fn remove(&mut self, id: QueryId, source: Option<&str>) {
        let Some(source) = source else { return self.grouped.retain(|other| *other != id) };
        let Some(ids) = self.by_source.get_mut(source) else { return };
        ids.retain(|other| *other != id);
        if ids.is_empty() {
            self.by_source.remove(source);
        }
    }

    pub fn of(&self, source: &str) -> impl Iterator<Item = QueryId> {
        self.by_source.get(source).into_iter().flatten().chain(&self.grouped).copied()
    }
}
