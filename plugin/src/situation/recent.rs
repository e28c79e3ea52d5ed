//! `recent=`: what each source has lately said of a query's predicates.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::record::{Contribution, Record};
use crate::query::{Micros, Outcome};

pub struct RecentValue {
    pub outcome: (bool, f32),
    pub record: Arc<Record>,
    pub until: Micros,
}

#[derive(Default)]
pub struct Recent {
    /// By source, and the predicate's position.
    by_source: BTreeMap<Arc<str>, Vec<(usize, RecentValue)>>,
    next_purge: Option<Micros>,
}

impl Recent {
    pub fn len(&self) -> usize {
        self.by_source.len()
    }

    pub fn knows(&self, source: &str) -> bool {
        self.by_source.contains_key(source)
    }

    pub fn note(&mut self, position: usize, said: RecentValue) {
        self.next_purge.get_or_insert(said.until + 1);
        let own = self.by_source.entry(said.record.source.clone()).or_default();
        own.retain(|(at, _)| *at != position);
        own.push((position, said));
    }

    fn said(&self, source: &str, now: Micros) -> impl Iterator<Item = &(usize, RecentValue)> {
        self.by_source.get(source).into_iter().flatten().filter(move |(_, said)| said.until >= now)
    }

    pub fn outcome(&self, source: &str, position: usize, now: Micros) -> Outcome {
        self.said(source, now).find(|(at, _)| *at == position).map(|(_, said)| said.outcome)
    }

    /// The messages that gave some predicates.
    pub fn contributions(&self, source: &str, positions: u32, now: Micros) -> Box<[Contribution]> {
        let mut found: Vec<Contribution> = Vec::new();
        for (at, said) in self.said(source, now).filter(|(at, _)| positions >> at & 1 == 1) {
            match found.iter_mut().find(|contribution| Arc::ptr_eq(&contribution.record, &said.record)) {
                Some(same) => same.positions |= 1 << at,
                None => {
                    let (record, score) = (said.record.clone(), said.outcome.1);
                    found.push(Contribution { record, positions: 1 << at, score, earlier: [].into() });
                }
            }
        }
        found.into()
    }

    pub fn forget(&mut self, source: &str) {
        self.by_source.remove(source);
    }

    pub fn deadline(&self) -> Option<Micros> {
        self.next_purge
    }

    /// All at once, and so at most once in each `age`.
    pub fn purge(&mut self, now: Micros, age: Micros) {
        self.by_source.retain(|_, own| own.iter().any(|(_, said)| said.until >= now));
        self.next_purge = (!self.by_source.is_empty()).then_some(now + age);
    }
}
