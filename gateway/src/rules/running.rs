//! One rule that runs, and its rows in the store. `docs/storage.md` has their formats.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tildemq_plugin::{Engine, QueryError, QueryId, topic_matches};

use super::{Action, Cooldowns, Rule};
use crate::delivery::{Trigger, original_topic};
use crate::input::OWN_CLIENT;
use crate::store::records::WallTime;
use crate::store::{Item, Key, Store, Table, records};

/// A rule's rows in [`Table::Rules`], besides one for each group that has [`Owed`] something.
const DEFINITION: i64 = 0;
const RECORD: i64 = 1;
/// In the first release, the row of [`Table::Situations`] that had the rule's topic filter. No group has this name.
const TOPICS: &str = "#";
const MAX_LAST_BYTES: usize = 32 << 10;

/// It stays through a rename or an edit, and is never given to another rule.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RuleId(pub u64);

/// What a rule has done.
#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Record {
    pub firings: u64,
    /// When it last fired, and on what.
    pub last: Option<(WallTime, Trigger)>,
    /// The last one of each action, since the start.
    #[serde(skip)]
    faults: Vec<Fault>,
}

#[derive(Clone)]
pub struct Fault {
    action: Action,
    pub time: SystemTime,
    pub cause: String,
    /// When the action next worked.
    pub recovered: Option<SystemTime>,
}

impl Record {
    /// Notes how an action has ended: `cause` is `None` if it has worked.
    pub fn note(&mut self, rule: &Rule, action: &Action, cause: Option<String>) {
        match cause {
            Some(cause) => {
                self.faults.retain(|fault| fault.action != *action && rule.actions.contains(&fault.action));
                self.faults.push(Fault {
                    action: action.clone(),
                    time: SystemTime::now(),
                    cause,
                    recovered: None,
                });
            }
            None => {
                for fault in self.faults.iter_mut().filter(|fault| fault.action == *action) {
                    fault.recovered.get_or_insert_with(SystemTime::now);
                }
            }
        }
    }

    /// The latest that still stands, or else the latest. That of an action which has been edited is past.
    pub fn fault(&self, rule: &Rule) -> Option<&Fault> {
        let own = self.faults.iter().filter(|fault| rule.actions.contains(&fault.action));
        own.max_by_key(|fault| (fault.recovered.is_none(), fault.time))
    }
}

/// What is still to be done for one group.
#[derive(Deserialize, Serialize)]
struct Owed {
    /// A firing that waits for a cool-down.
    waiting: Option<Trigger>,
    withdrawals: Vec<String>,
}

/// A rule's rows as they were read.
#[derive(Default)]
pub struct Stored {
    pub own: BTreeMap<Item, Bytes>,
    pub state: BTreeMap<String, Bytes>,
}

impl Stored {
    /// The first release stored no definition, but the query is in the head of the state.
    pub fn rule(&self, name: &str, wanted: &[Rule]) -> Option<Rule> {
        #[derive(Deserialize)]
        struct Head {
            query: String,
        }
        if let Some(row) = self.own.get(&Item::Number(DEFINITION)) {
            return records::decode(row);
        }
        let (Head { query }, topics) = (records::decode(self.state.get("")?)?, self.state.get(TOPICS)?);
        let mut rule = Rule {
            name: name.into(),
            query,
            topics: str::from_utf8(topics).ok()?.into(),
            cooldown_seconds: 0,
            severity: None,
            actions: Vec::new(),
        };
        let likely = wanted
            .iter()
            .find(|new| new.name == name)
            .or_else(|| wanted.iter().find(|new| new.hears_the_same(&rule)));
        rule.actions = likely.map_or(Vec::new(), |new| new.actions.clone());
        Some(rule)
    }

    pub fn delete(&self, name: &str, store: &Store) {
        self.own.keys().for_each(|item| store.delete(key(Table::Rules, name, item.clone())));
        self.state.keys().for_each(|group| store.delete(key(Table::Situations, name, text(group))));
    }
}

pub struct Running {
    pub id: RuleId,
    pub rule: Rule,
    pub query: QueryId,
    /// Its plain matches need their summaries.
    pub is_summarised: bool,
    store: Store,
    /// Its situation's rows, by group.
    state: BTreeMap<String, Bytes>,
    pub cooldowns: Cooldowns,
    /// By group, the retained topics of its firing that its clearing may not come on. They are cleared when the group is.
    pub withdrawals: BTreeMap<String, Vec<String>>,
    /// The groups that have a row of [`Owed`].
    owing: BTreeSet<String>,
    pub record: Record,
    stored_firings: u64,
}

impl Running {
    pub fn start(id: RuleId, rule: Rule, engine: &mut Engine, store: &Store) -> Result<Running, QueryError> {
        let (query, store) = (subscribe(id, &rule, engine)?, store.clone());
        let (state, cooldowns, withdrawals, owing, record) = Default::default();
        // From here on, the engine notes what changes.
        engine.save(query, false);
        Ok(Running {
            is_summarised: needs_summaries(&rule),
            id,
            rule,
            query,
            store,
            state,
            cooldowns,
            withdrawals,
            owing,
            record,
            stored_firings: 0,
        })
    }

    /// For one that [hears the same](Rule::hears_the_same). Returns the earlier one.
    pub fn replace_rule(&mut self, rule: Rule) -> Rule {
        self.is_summarised = needs_summaries(&rule);
        std::mem::replace(&mut self.rule, rule)
    }

    /// In an engine that has inherited from its last.
    pub fn resubscribe(&mut self, engine: &mut Engine) -> Result<(), QueryError> {
        self.query = subscribe(self.id, &self.rule, engine)?;
        Ok(())
    }

    /// Returns false if its situation's rows are damaged.
    pub fn restore(&mut self, mut stored: Stored, engine: &mut Engine, now: Duration) -> bool {
        let is_of_first_release = stored.state.remove(TOPICS).is_some();
        if is_of_first_release {
            self.store.delete(self.key(Table::Situations, text(TOPICS)));
            self.store_definition();
        }
        for (item, row) in &stored.own {
            match (item, records::decode(row)) {
                (Item::Number(RECORD), _) => self.record = records::decode(row).unwrap_or_default(),
                (Item::Text(group), Some(Owed { waiting, withdrawals })) => {
                    if let Some(waiting) = waiting {
                        self.cooldowns.restore(group, waiting);
                    }
                    self.withdrawals.insert(group.to_string(), withdrawals);
                    self.owing.insert(group.to_string());
                }
                _ => {}
            }
        }
        (self.state, self.stored_firings) = (stored.state, self.record.firings);
        let rows: Vec<_> = self.state.iter().map(|(group, row)| (group.as_str(), &row[..])).collect();
        let is_whole = engine.restore_state(self.query, &rows, now).is_ok() || rows.is_empty();
        if is_of_first_release {
            self.forget_own_output(engine);
        }
        is_whole
    }

    /// The first release took rules' alarms for devices. Those are not heard again, so nothing else would end them.
    fn forget_own_output(&self, engine: &mut Engine) {
        engine.forget_own_output(
            self.query,
            |one| one.client() == OWN_CLIENT && self.rule.may_publish_on(one.topic()),
            |one| original_topic(one.payload()).filter(|_| one.client() == OWN_CLIENT),
        );
    }

    pub fn state_bytes(&self) -> usize {
        self.state.values().map(Bytes::len).sum()
    }

    fn key(&self, table: Table, item: Item) -> Key {
        key(table, &self.rule.name, item)
    }

    pub fn store_definition(&self) {
        self.store.update(self.key(Table::Rules, Item::Number(DEFINITION)), &self.rule);
    }

    pub fn note_firing(&mut self, trigger: Trigger) {
        self.record.firings += 1;
        self.record.last = Some((WallTime::of(SystemTime::now()), trigger));
    }

    /// Stores its count of firings, if that has changed.
    pub fn store_record(&mut self) {
        if std::mem::replace(&mut self.stored_firings, self.record.firings) != self.record.firings {
            let mut record = self.record.clone();
            record.last.take_if(|(_, trigger)| trigger.delivery.payload.len() > MAX_LAST_BYTES);
            self.store.update(self.key(Table::Rules, Item::Number(RECORD)), &record);
        }
    }

    pub fn store_owed(&mut self, group: &str) {
        let withdrawals = self.withdrawals.get(group).cloned().unwrap_or_default();
        let owed = Owed { waiting: self.cooldowns.waiting(group).cloned(), withdrawals };
        if owed.waiting.is_some() || !owed.withdrawals.is_empty() {
            self.store.update(self.key(Table::Rules, text(group)), &owed);
            self.owing.insert(group.into());
        } else if self.owing.remove(group) {
            self.store.delete(self.key(Table::Rules, text(group)));
        }
    }

    pub fn store_state(&mut self, engine: &mut Engine, in_full: bool) {
        for (group, row) in engine.save(self.query, in_full) {
            let key = self.key(Table::Situations, text(&group));
            if let Some(row) = row.map(Bytes::from) {
                self.store.update(key, &row);
                self.state.insert(group, row);
            } else if self.state.remove(&group).is_some() {
                self.store.delete(key);
            }
        }
    }

    /// Stores every row that it has, as after a change of its name.
    pub fn store_all(&mut self) {
        self.store_definition();
        self.stored_firings = 0;
        self.store_record();
        self.owing.clone().iter().for_each(|group| self.store_owed(group));
        self.state
            .iter()
            .for_each(|(group, row)| self.store.update(self.key(Table::Situations, text(group)), row));
    }

    pub fn delete_rows(&self) {
        let own = [DEFINITION, RECORD]
            .map(Item::Number)
            .into_iter()
            .chain(self.owing.iter().map(|group| text(group)));
        own.for_each(|item| self.store.delete(self.key(Table::Rules, item)));
        self.state.keys().for_each(|group| self.store.delete(self.key(Table::Situations, text(group))));
    }
}

fn needs_summaries(rule: &Rule) -> bool {
    rule.actions.iter().any(|action| action.needs_summary(&rule.query))
}

fn subscribe(id: RuleId, rule: &Rule, engine: &mut Engine) -> Result<QueryId, QueryError> {
    let topics = rule.topics.clone();
    let query = engine
        .subscribe_as(&rule.query, &format!("{id:?} {topics}"), move |topic| topic_matches(&topics, topic))?;
    engine.summarise(query);
    Ok(query)
}

fn key(table: Table, rule: &str, item: Item) -> Key {
    Key { table, owner: rule.into(), item }
}

fn text(group: &str) -> Item {
    Item::Text(group.into())
}
