//! Stores the state of subscribers' and bridges' reports and trends, which no retained message would bring back. That of
//! rules is stored with them.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use tildemq_plugin::{Engine, QueryId};

use crate::report::{Loss, Report};
use crate::store::{Contents, Item, Key, Store, Table};

const SAVE_INTERVAL: Duration = Duration::from_secs(300);
/// A report is saved as it is sent, unless the last was saved less than this long ago.
const LEAST_INTERVAL: Duration = Duration::from_secs(10);
/// How long after a start a client may come back to the state that its query had.
const GRACE: Duration = Duration::from_secs(600);
const MAX_BYTES: usize = 4 << 20;

#[derive(Default)]
struct Kept {
    /// `None` until it is subscribed to again after a start.
    query: Option<QueryId>,
    /// It has just been given the stored state, which retained messages must not disturb.
    is_restored: bool,
    rows: BTreeMap<String, Bytes>,
    saved: Option<Duration>,
}

pub struct Keeper {
    store: Store,
    report: Report,
    /// By query and viewer.
    all: BTreeMap<String, Kept>,
    bytes: usize,
    saved: Duration,
    pub is_stopping: bool,
}

fn owner(engine: &Engine, query: QueryId) -> Option<String> {
    let (text, viewer) = engine.situation_name(query).filter(|_| engine.needs_past(query))?;
    Some(format!("{text}\n{viewer}"))
}

fn key(owner: &str, group: &str) -> Key {
    Key { table: Table::Reports, owner: owner.into(), item: Item::Text(group.into()) }
}

impl Keeper {
    pub fn new(store: Store, report: Report) -> Keeper {
        Keeper { store, report, all: BTreeMap::new(), bytes: 0, saved: Duration::ZERO, is_stopping: false }
    }

    pub fn restore(&mut self, contents: &mut Contents) {
        for (key, row) in self.report.take_records::<Bytes>(&self.store, contents, Table::Reports) {
            let Item::Text(group) = key.item else { continue };
            self.bytes += row.len();
            self.all.entry(key.owner.to_string()).or_default().rows.insert(group.to_string(), row);
        }
    }

    /// Call it for each query that has been subscribed to.
    pub fn adopt(&mut self, engine: &mut Engine, query: QueryId, now: Duration) {
        let Some(name) = owner(engine, query).filter(|_| self.store.is_durable()) else { return };
        let kept = self.all.entry(name.clone()).or_default();
        if kept.query.is_some_and(|earlier| earlier != query) && !engine.is_saved(query) {
            // It has ended and begun again since the last sweep.
            self.bytes -= kept.rows.values().map(Bytes::len).sum::<usize>();
            std::mem::take(kept).rows.keys().for_each(|group| self.store.delete(key(&name, group)));
        }
        let is_from_before = kept.query.replace(query).is_none() && !kept.rows.is_empty();
        if is_from_before {
            let rows: Vec<_> = kept.rows.iter().map(|(group, row)| (group.as_str(), &row[..])).collect();
            kept.is_restored = engine.restore_state(query, &rows, now).is_ok();
        }
        if !engine.is_saved(query) {
            // From here on, the engine notes what changes.
            self.save(engine, &name, false);
        }
    }

    pub fn take_restored(&mut self, engine: &Engine, query: QueryId) -> bool {
        let kept = owner(engine, query).and_then(|name| self.all.get_mut(&name));
        kept.is_some_and(|kept| std::mem::take(&mut kept.is_restored))
    }

    /// Drops the rows of the queries that have lost their last subscriber.
    fn sweep(&mut self, engine: &Engine, now: Duration) {
        let has_ended = |name: &String, kept: &mut Kept| match kept.query {
            Some(query) => owner(engine, query).as_ref() != Some(name),
            None => now >= GRACE,
        };
        for (name, kept) in self.all.extract_if(.., has_ended) {
            self.bytes -= kept.rows.values().map(Bytes::len).sum::<usize>();
            kept.rows.keys().for_each(|group| self.store.delete(key(&name, group)));
        }
    }

    /// For a query that has just delivered.
    pub fn save_delivered(&mut self, engine: &mut Engine, query: QueryId, now: Duration) {
        let Some(name) = owner(engine, query) else { return };
        if let Some(kept) =
            self.all.get_mut(&name).filter(|kept| kept.saved.is_none_or(|time| now >= time + LEAST_INTERVAL))
        {
            kept.saved = Some(now);
            self.save(engine, &name, true);
        }
    }

    /// For a query that is about to lose a subscriber. At a stop, clean sessions end before all else is saved.
    pub fn save_leaving(&mut self, engine: &mut Engine, query: QueryId) {
        if let Some(name) = owner(engine, query).filter(|_| self.is_stopping) {
            self.save(engine, &name, true);
        }
    }

    pub fn tick(&mut self, engine: &mut Engine, now: Duration) {
        if !self.is_stopping {
            self.sweep(engine, now);
        }
        if now >= self.saved + SAVE_INTERVAL {
            self.saved = now;
            self.save_all(engine);
        }
    }

    pub fn save_all(&mut self, engine: &mut Engine) {
        self.all.keys().cloned().collect::<Vec<_>>().iter().for_each(|name| self.save(engine, name, true));
    }

    fn save(&mut self, engine: &mut Engine, name: &str, in_full: bool) {
        let Some(kept) = self.all.get_mut(name) else { return };
        let Some(query) = kept.query.filter(|query| owner(engine, *query).as_deref() == Some(name)) else {
            return;
        };
        let _atomic = self.store.atomic();
        for (group, row) in engine.save(query, in_full) {
            self.bytes -= kept.rows.get(&group).map_or(0, Bytes::len);
            let fits = |row: &Vec<u8>| self.bytes + row.len() <= MAX_BYTES;
            if row.as_ref().is_some_and(|row| !fits(row)) {
                self.report.lost(Loss::ReportsFull, name.lines().next().unwrap_or_default());
            }
            if let Some(row) = row.filter(fits).map(Bytes::from) {
                self.bytes += row.len();
                self.store.update(key(name, &group), &row);
                kept.rows.insert(group, row);
            } else if kept.rows.remove(&group).is_some() {
                self.store.delete(key(name, &group));
            }
        }
    }
}
