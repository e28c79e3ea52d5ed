//! Plain subscriptions that have many retained messages. Those are queued a slice at a time, so that other clients are
//! served in between.

use std::collections::VecDeque;
use std::sync::Arc;

use super::{Commit, Core, Message, QoS, SubscribeRequest};
use crate::clock::Now;

/// About 500 small messages. A slice has one message at least.
const SLICE_WEIGHT: usize = 256 << 10;

/// They take turns, so that each is held to the limits with all the earlier ones' messages counted.
#[derive(Default)]
pub struct Replays {
    current: Option<Replay>,
    /// These are not subscribed yet.
    waiting: VecDeque<SubscribeRequest>,
}

struct Replay {
    request: SubscribeRequest,
    /// As they were when it began. Later ones come live, after these.
    remaining: VecDeque<Arc<Message>>,
    /// That of the last slice. With the next one waiting for it, no other client's commit has much to write first.
    commit: Commit,
}

impl Replays {
    pub fn push(&mut self, request: SubscribeRequest) {
        self.waiting.push_back(request);
    }
}

impl Core {
    /// If so, [`Self::handle_timeout`] has work at once.
    pub fn can_continue_replays(&self) -> bool {
        let Replays { current, waiting } = &self.replays;
        current.as_ref().map_or(!waiting.is_empty(), |replay| replay.commit <= self.commits.finished())
    }

    /// Whether more than a slice would have to be searched for it.
    pub(super) fn has_long_replay(&self, request: &SubscribeRequest) -> bool {
        let candidates = || self.retained.candidates(&request.name.filter).map(|kept| &kept.message);
        request.wants_retained(true) && candidates().nth(slice_length(candidates())).is_some()
    }

    /// Queues one slice, or begins the next replay.
    pub(super) fn continue_replays(&mut self, now: Now) {
        if !self.can_continue_replays() {
            return;
        }
        let Some(Replay { request, mut remaining, .. }) = self.replays.current.take() else {
            return self.begin_replay(now);
        };
        let slice = remaining.drain(..slice_length(remaining.iter())).collect();
        self.send_retained(&request, slice);
        if remaining.is_empty() {
            return self.finish_subscription(&request, Ok(()));
        }
        let is_stored = request.options.qos != QoS::AtMostOnce
            && self.sessions.get(request.session).is_some_and(|session| session.store.is_some());
        let commit = if is_stored { self.commits.request(request.connection) } else { Commit::NONE };
        self.replays.current = Some(Replay { request, remaining, commit });
    }

    fn begin_replay(&mut self, now: Now) {
        while let Some(request) = self.replays.waiting.pop_front() {
            // One whose connection has ended was promised nothing.
            if !self.is_subscribing(request.connection) {
                self.end_subscribing(request.connection, request.session);
                continue;
            }
            match self.subscribe_plain(&request, now) {
                Ok(messages) => {
                    self.replays.current =
                        Some(Replay { request, remaining: messages.into(), commit: Commit::NONE });
                }
                Err(refusal) => self.finish_subscription(&request, Err(refusal)),
            }
            return;
        }
    }

    pub(super) fn send_retained(&mut self, request: &SubscribeRequest, mut messages: Vec<Arc<Message>>) {
        if let Some(session) = self.sessions.get(request.session) {
            messages.retain(|message| message.is_readable(&session.rights));
            self.send_answers(request.session, request.options, messages, true);
        }
    }
}

fn slice_length<'a>(messages: impl Iterator<Item = &'a Arc<Message>>) -> usize {
    let mut weight = 0;
    let fits = |message: &&Arc<Message>| {
        let has_room = weight < SLICE_WEIGHT;
        weight += message.weight();
        has_room
    };
    messages.take_while(fits).count()
}
