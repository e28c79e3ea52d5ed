//! The router's part in `since=`: a subscription is sent past messages, and only then joins the live ones.

use std::time::Duration;

use tildemq_plugin::{Engine, Event, QueryId};

use super::subscriptions::Subscription;
use super::{Matches, Router};
use crate::mqtt::{Message, QoS, SessionId, SubscriptionName};

/// A subscription that waits for the history.
pub struct Since {
    pub session: SessionId,
    pub(super) name: SubscriptionName,
    /// Tells it from a later one of the same name.
    pub(super) serial: u64,
    /// How far back it asks.
    pub duration: Duration,
}

/// What a scan of the history works with.
pub struct PastMatches<'a> {
    pub engine: &'a mut Engine,
    pub query: QueryId,
    pub sees: &'a dyn Fn(&str) -> bool,
    /// Takes a past message's topic and QoS, and what the engine has made of it.
    pub offer: &'a mut dyn FnMut(&str, QoS, &Event<'_>),
}

impl Router {
    pub fn awaits_history(&self, since: &Since) -> bool {
        self.subscriptions
            .get(since.session, &since.name)
            .is_some_and(|held| held.replay == Some(since.serial))
    }

    pub fn send_history(&mut self, since: &Since, scan: impl FnOnce(PastMatches<'_>)) {
        let identity = self.core.lock().identity(since.session);
        let Some((held, identity)) = self.subscriptions.get(since.session, &since.name).zip(identity) else {
            return;
        };
        let (interest, mut messages) = (&held.interest, Vec::new());
        let offer = &mut |topic: &str, qos, event: &Event<'_>| {
            if let Some(query) = event.matched().next() {
                let original = Message::new(topic, "", qos);
                messages.extend(Matches::new(&original, event).render(query, interest.delivered_on(topic)));
            }
        };
        let sees = &|topic: &str| interest.sees(topic, &identity.rights);
        scan(PastMatches { engine: &mut self.engine, query: interest.query, sees, offer });
        self.core.lock().send_answers(since.session, held.options, messages, false);
    }

    /// It has been sent every message that has been routed.
    pub fn go_live(&mut self, Since { session, name, .. }: &Since) {
        if let Some(held) = self.subscriptions.remove(*session, name) {
            self.subscriptions.insert(*session, name, Subscription { replay: None, ..held });
        }
    }
}
