//! Subscribers' situations through a change of rights or of the engine. None that was active ends without a clearing.

use std::collections::BTreeSet;
use std::sync::Arc;

use rmqtt::types::{ClientId, SubscriptionOptions};
use serde_json::json;
use tildemq_plugin::{Engine, Occurrence, Remembered};

use super::hub::Hub;
use super::message::Message;
use super::subscriptions::{Interest, SubscriptionName};
use crate::access::Rights;

/// A subscription whose situation is about to lose its state.
pub struct Interrupted {
    client: ClientId,
    name: SubscriptionName,
    interest: Interest,
    options: SubscriptionOptions,
    clearings: Vec<Occurrence>,
    remembered: Vec<Remembered>,
}

impl Hub {
    /// Gives a session's situations its present rights. One whose rights are the same keeps its state.
    pub fn renew_situations(&mut self, client: &ClientId) {
        let held = self.sessions.get(client).into_iter().flat_map(|session| &session.subscriptions);
        let is_situation = |interest: &Interest| matches!(interest, Interest::Match { query, .. } if self.engine.is_situation(*query));
        let own = held
            .filter(|(_, held)| is_situation(&held.interest))
            .map(|((_, filter), held)| (filter.clone(), held.options.clone()));
        for (filter, options) in own.collect::<Vec<_>>() {
            self.reinstate(client, filter, options);
        }
    }

    /// Gives every session its present rights. Returns the situations that will not outlast those, or `next_engine`.
    pub fn update_rights(&mut self, next_engine: Option<&Engine>) -> Vec<Interrupted> {
        let mut interrupted = Vec::new();
        for (client, session) in &mut self.sessions {
            let rights = self.access.rights(client, session.terms.user.as_deref());
            let has_other_rights = std::mem::replace(&mut session.rights, rights) != session.rights;
            for (name, held) in &session.subscriptions {
                if let Interest::Match { query, .. } = held.interest
                    && self.engine.can_clear(query)
                    && (has_other_rights
                        || next_engine.is_some_and(|engine| engine.read_filter(&name.1).is_err()))
                {
                    let (interest, options) = (held.interest.clone(), held.options.clone());
                    let clearings = self.engine.owed_clearings(query);
                    interrupted.push(Interrupted {
                        client: client.clone(),
                        name: name.clone(),
                        interest,
                        options,
                        clearings,
                        remembered: self.engine.remembered(query),
                    });
                }
            }
        }
        interrupted
    }

    /// Starts each again from what its subscriber may read now, and tells it only of the groups that have changed.
    pub fn resume(&mut self, interrupted: Vec<Interrupted>) {
        let names: BTreeSet<_> = interrupted.iter().map(|one| (&one.client, &one.name)).collect();
        // A situation that another subscriber has kept going needs no start.
        let mut started: BTreeSet<_> = self.taps.iter().map(|tap| tap.query).collect();
        for (client, session) in self.sessions.iter().filter(|_| !names.is_empty()) {
            for (_, held) in
                session.subscriptions.iter().filter(|(name, _)| !names.contains(&(client, *name)))
            {
                if let Interest::Match { query, .. } = held.interest {
                    started.insert(query);
                }
            }
        }
        for Interrupted { client, name, interest, options, clearings, remembered } in interrupted {
            let Some(session) = self.sessions.get(&client) else { continue };
            let rights = session.rights.clone();
            let active = match session.subscriptions.get(&name).map(|held| held.interest.clone()) {
                Some(Interest::Match { query, topics, .. }) if started.insert(query) => self
                    .start_from_last_messages(query, topics.as_deref().unwrap_or("#"), &remembered, |_| {
                        false
                    }),
                Some(Interest::Match { query, .. }) => self.active(query, "#", false),
                _ => Vec::new(),
            };
            let groups =
                |all: &[Occurrence]| all.iter().map(|one| one.group.clone()).collect::<BTreeSet<_>>();
            let (before, after) = (groups(&clearings), groups(&active));
            let cleared = clearings
                .into_iter()
                .filter(|one| !after.contains(&one.group))
                .map(|one| censored(one, &rights));
            let changes = cleared.chain(active.into_iter().filter(|one| !before.contains(&one.group)));
            let messages = changes
                .map(|one| Arc::new(Message::of_occurrence(one, |topic| interest.delivered_on(topic))));
            self.answer(&client, &options, messages.collect(), false);
        }
    }
}

/// A clearing for one who may no longer read its topic says only which situation has ended.
pub fn censored(mut clearing: Occurrence, rights: &Rights) -> Occurrence {
    if !rights.may_read(&clearing.topic) {
        let Occurrence { topic, delivery, tags, .. } = &mut clearing;
        let whole: serde_json::Value = serde_json::from_slice(&delivery.payload).unwrap_or_default();
        let bare = json!({"state": "cleared", "reason": "rule", "topic": topic, "source": whole["source"], "time": whole["time"]});
        let is_json = delivery.content_type == Some("application/json");
        delivery.payload = if is_json { bare.to_string().into() } else { Vec::new() };
        tags.clear();
    }
    clearing
}
