//! A query that is asked once.

use std::collections::{HashMap, HashSet};
use std::hash::BuildHasher;
use std::time::SystemTime;

use tildemq_plugin::{Engine, Event};

use super::Worker;
use super::protocol::{self, Failure, Request, Start};
use crate::input::{Input, OWN_CLIENT};

pub struct Question {
    worker: Worker,
    /// For a caller who may not read everything: the entities that are the context of what they may read.
    context: Option<HashSet<String>>,
    /// The kinds of message whose context is known.
    kinds: HashSet<u64>,
    /// The last arrival, and how often each message has had it.
    repeats: (SystemTime, HashMap<u64, u64>),
}

/// What rules publish is left out, as is a delivery that comes round again, or a rule could feed its own query.
pub fn is_event(input: &Input<'_>) -> bool {
    !input.topic.starts_with('$') && input.client != OWN_CLIENT && input.original_topic.is_none()
}

impl Worker {
    /// See [`Event::graphs`] for `repeat`.
    pub fn add_event(&mut self, event: &Event<'_>, input: &Input<'_>, repeat: u64) -> Result<(), Failure> {
        if input.is_clearing() {
            return self.send(&Request::Withdraw(input.topic.into()));
        }
        let mut all = event.graphs(repeat).map(|graph| protocol::Event::new(&graph, input));
        all.try_for_each(|one| self.send(&Request::Event(one)))
    }
}

impl Question {
    pub fn new(start: Start, sees_whole_site: bool) -> Result<Question, Failure> {
        let (context, repeats) =
            ((!sees_whole_site).then(HashSet::new), (SystemTime::UNIX_EPOCH, HashMap::new()));
        Ok(Question { worker: Worker::start(start)?, context, kinds: HashSet::new(), repeats })
    }

    /// The caller must be allowed to read it.
    pub fn add(&mut self, event: &Event<'_>, input: &Input<'_>) -> Result<(), Failure> {
        if let Some(context) = self.context.as_mut().filter(|_| self.kinds.insert(event.kind())) {
            context.extend(event.context_entities());
        }
        let (arrival, counts) = &mut self.repeats;
        if std::mem::replace(arrival, input.arrival) != input.arrival {
            counts.clear();
        }
        let digest = counts.hasher().hash_one((input.topic, input.payload));
        self.worker.add_event(
            event,
            input,
            *counts.entry(digest).and_modify(|count| *count += 1).or_default(),
        )
    }

    /// The media type and the body.
    pub fn answer(mut self, engine: &Engine, accepted: Vec<String>) -> Result<(String, String), Failure> {
        self.worker.set_site(engine.site(), self.context.as_ref())?;
        self.worker.answer(accepted, &|asked, found| engine.related(asked, found, &[]))
    }
}
