//! From the store's rows back to the broker's state.

use std::collections::BTreeMap;

use rmqtt::codec::v5::RetainHandling;
use rmqtt::types::{SubOptionsV5, SubscriptionOptions};
use serde::de::DeserializeOwned;

use super::hub::Hub;
use super::message::qos;
use super::outlet::Outlet;
use super::report::Loss;
use super::running_rule::Stored;
use super::session::Session;
use crate::access::announcing;
use crate::store::{Contents, Item, Key, Table, records};

/// So many retained messages are shown to a new engine, so that `$explain` knows their devices at once.
const INTRODUCED: usize = 1000;

impl Hub {
    pub fn restore(&mut self, mut contents: Contents) {
        self.set_time();
        let mut announcements = self.take::<records::Announcement>(&mut contents, Table::Announcements);
        announcements.sort_by_key(|(_, announcement)| announcement.order);
        for (Key { owner: topic, .. }, announcement) in announcements {
            announcing::restore(&mut self.engine, &topic, &announcement, self.config.has_access_rules());
            self.announcements.restore(&topic, &announcement);
        }
        for (_, retained) in self.take(&mut contents, Table::Retained) {
            self.retained.restore(retained);
        }
        self.introduce_retained();
        self.restore_sessions(&mut contents);
        self.history.restore(&contents);
        self.last_batch_at_start = contents.last_batch;
        self.last_arrival_at_start = contents.last_arrival;
        self.restore_rule_rows(&mut contents);
        let mut bridges: BTreeMap<_, records::Bridge> =
            contents.spools.keys().map(|name| (name.clone(), Default::default())).collect();
        bridges.extend(
            self.take(&mut contents, Table::Bridges).into_iter().map(|(key, record)| (key.owner, record)),
        );
        for (name, record) in bridges {
            let spool = contents.spools.get(&name).copied().unwrap_or_default();
            if spool.0 > 0 || self.config.bridges.iter().any(|bridge| bridge.name == *name) {
                self.outlets.push(Outlet::new(name, self.store.clone(), record, spool));
            }
        }
    }

    fn restore_rule_rows(&mut self, contents: &mut Contents) {
        let mut rules = BTreeMap::<String, Stored>::new();
        for (key, row) in contents.rows.remove(&Table::Rules).unwrap_or_default() {
            rules.entry(key.owner.to_string()).or_default().own.insert(key.item, row);
        }
        for (key, row) in self.take::<bytes::Bytes>(contents, Table::Situations) {
            let Item::Text(group) = key.item else { continue };
            rules.entry(key.owner.to_string()).or_default().state.insert(group.to_string(), row);
        }
        self.restore_rules(rules);
        let mut calls = self.take(contents, Table::Outbox);
        calls.sort_by_key(|(key, _)| key.number());
        calls.into_iter().for_each(|(key, call)| self.rules.outbox.restore(&key.owner, key.number(), call));
    }

    fn restore_sessions(&mut self, contents: &mut Contents) {
        for (Key { owner: client, .. }, terms) in self.take::<records::Session>(contents, Table::Sessions) {
            let mut session = Session::new(client.clone(), true, &self.store, &self.backlogs);
            session.rights = self.access.rights(&client, terms.user.as_deref());
            session.restore(terms);
            self.sessions.insert(client, session);
            self.persistent_sessions += 1;
        }
        for (key, record) in self.take::<records::Subscription>(contents, Table::Subscriptions) {
            let options = SubscriptionOptions::V5(SubOptionsV5 {
                qos: qos(record.qos),
                shared_group: record.group.map(Into::into),
                no_local: record.no_local,
                retain_as_published: record.retain_as_published,
                retain_handling: RetainHandling::NoAtSubscribe,
                id: record.id,
            });
            self.reinstate(&key.owner, record.filter.into(), options);
        }
        for (key, queued) in self.take(contents, Table::Queue) {
            self.sessions
                .entry(key.owner.clone())
                .and_modify(|session| session.backlog.restore(key.number(), queued));
        }
        for (key, receipt) in self.take(contents, Table::Receipts) {
            let packet_id = key.number() as u16;
            self.sessions.entry(key.owner).and_modify(|session| session.repeats.restore(packet_id, receipt));
        }
    }

    /// A table's records. Rows that cannot be read, or that a session left behind in a crash, are deleted.
    fn take<T: DeserializeOwned>(&mut self, contents: &mut Contents, table: Table) -> Vec<(Key, T)> {
        let needs_session = matches!(table, Table::Subscriptions | Table::Queue | Table::Receipts);
        let mut records = Vec::new();
        for (key, data) in contents.rows.remove(&table).unwrap_or_default() {
            match records::decode(&data) {
                _ if needs_session && !self.sessions.contains_key(&key.owner) => self.store.delete(key),
                Some(record) => records.push((key, record)),
                None => {
                    self.report.lost(Loss::Damaged, &key.owner);
                    self.store.delete(key);
                }
            }
        }
        records
    }

    pub fn introduce_retained(&mut self) {
        // A replay teaches nothing, but needs a query.
        let Ok(query) = self.engine.subscribe("*") else { return };
        for retained in self.retained.matching("#").take(INTRODUCED) {
            self.engine.replay(query, &retained.input().message());
        }
        self.engine.unsubscribe(query);
    }
}
