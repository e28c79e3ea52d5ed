//! From the store's rows back to the core's state.

use serde::de::DeserializeOwned;

use super::inbox::{HeldRecord, InboxRecord};
use super::{Core, Job, Message, Options, Publication, Publisher, SessionId, Subscriber, qos, subscriptions};
use crate::clock::Now;
use crate::store::{Contents, Key, Table, records};

impl Core {
    pub fn restore(&mut self, contents: &mut Contents, now: Now) {
        for (_, retained) in self.take_records(contents, Table::Retained) {
            self.retained.restore(retained, now.steady);
        }
        for (Key { owner: client, .. }, record) in
            self.take_records::<records::Session>(contents, Table::Sessions)
        {
            let id = self.sessions.create(&client, true);
            if let Some(session) = self.sessions.get_mut(id) {
                session.rights = self.settings.access.rights(&client, record.user.as_deref());
                session.restore(record, now.steady);
            }
        }
        for (id, _, record) in self.take_owned(contents, Table::Subscriptions) {
            let (name, options) = subscriptions::from_record(record);
            self.note_subscription(id, &name, options);
        }
        for (id, row, record) in self.take_owned(contents, Table::Queue) {
            if let Some(session) = self.sessions.get_mut(id) {
                session.backlog.restore(row, record, now.steady);
            }
        }
        for (id, packet_id, record) in self.take_owned(contents, Table::Receipts) {
            if let Some(session) = self.sessions.get_mut(id) {
                session.receipts.restore(packet_id as u16, record);
            }
        }
        // The rules may have changed meanwhile.
        self.sessions.iter_mut().for_each(|(_, session)| session.backlog.drop_forbidden(&session.rights));
        for (key, record) in self.take_records(contents, Table::Wills) {
            self.wills.restore(key.owner, record, now.steady);
        }
        for (key, record) in self.take_records::<InboxRecord>(contents, Table::Inbox) {
            let rights = self.settings.access.rights(&record.client, record.user.as_deref());
            let publisher = Publisher::Client { id: record.client.into(), rights };
            let new = Publication::new(Message::from_record(record.message, now.steady), publisher, now);
            let held = record.held.into_iter().filter_map(
                |HeldRecord { client, qos: level, retain_as_published, id }| {
                    let session = self.sessions.id_of(&client)?;
                    self.sessions.get_mut(session)?.held_messages += 1;
                    Some(Subscriber {
                        session,
                        options: Options { qos: qos(level), no_local: false, retain_as_published, id },
                    })
                },
            );
            self.inbox.push(Job::Route(Publication {
                held: held.collect(),
                is_forwarded: record.is_forwarded,
                row: Some(key.number()),
                ..new
            }));
        }
    }

    fn take_records<T: DeserializeOwned>(&self, contents: &mut Contents, table: Table) -> Vec<(Key, T)> {
        self.report.take_records(&self.store, contents, table)
    }

    /// Each with its session and its number. Rows that a session left behind in a crash are deleted.
    fn take_owned<T: DeserializeOwned>(
        &self,
        contents: &mut Contents,
        table: Table,
    ) -> Vec<(SessionId, i64, T)> {
        let mut owned = Vec::new();
        for (key, record) in self.take_records(contents, table) {
            match self.sessions.id_of(&key.owner) {
                Some(id) => owned.push((id, key.number(), record)),
                None => self.store.delete(key),
            }
        }
        owned
    }
}
