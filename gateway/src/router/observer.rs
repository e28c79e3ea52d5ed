//! How rules, the history, bridges and the rest listen to the router.

use std::collections::BTreeSet;
use std::time::Duration;

use tildemq_plugin::{Event, Occurrence, QueryId};

use crate::input::Input;
use crate::mqtt::{Message, Outcome, Publisher};

/// Whoever stores something on a message's account says so in `outcome`, and the acknowledgement waits for that.
pub trait Observer {
    fn on_message(&mut self, routed: &Routed<'_>, outcome: &mut Outcome);

    /// A situation has fired or cleared. `is_replay` is that of the message which has led to it.
    fn on_occurrence(&mut self, _occurrence: &Occurrence, _is_replay: bool, _outcome: &mut Outcome) {}
}

/// What has led to a message.
#[derive(Clone, Copy, Default)]
pub struct Origin<'a> {
    /// The queries whose deliveries have. Their situations do not hear it.
    pub causes: &'a [QueryId],
    /// For a delivery that is published again, the topic of the device's message.
    pub original_topic: Option<&'a str>,
}

/// A message, and what the engine has made of it.
pub struct Routed<'a> {
    pub message: &'a Message,
    pub publisher: &'a Publisher,
    pub input: Input<'a>,
    pub event: &'a Event<'a>,
    /// Why its payload could not be decoded.
    pub fault: Option<&'a str>,
    /// The topics that it has spoken of, and that its publisher may not write.
    pub forbidden: &'a BTreeSet<String>,
    /// The engine's, before this message.
    pub revision: u64,
    pub now: Duration,
}

impl Routed<'_> {
    /// Whether it is a match of a query for one who `sees` these topics.
    pub fn matches(&self, query: QueryId, sees: impl Fn(&str) -> bool) -> bool {
        self.event.matched().any(|matched| matched == query)
            && sees(self.input.topic)
            && self.event.is_news_to(query, sees)
    }

    /// Whether it withdraws its topic's retained message.
    pub fn is_clearing(&self) -> bool {
        self.input.is_clearing()
    }

    /// Whether its topic is one that devices publish on, unlike `$SYS`.
    pub fn is_from_device_topic(&self) -> bool {
        !self.input.topic.starts_with('$')
    }
}
