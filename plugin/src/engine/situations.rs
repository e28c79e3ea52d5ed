//! Passes messages and time to situations, and renders their transitions.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use foldhash::HashMap;

use super::Engine;
use crate::discovery::MayWrite;
use crate::matcher::{Plan, QueryId};
use crate::message::{Message, micros};
use crate::query::{Form, Micros, QueryError};
use crate::render::{Occurrence, RenderedContribution, occur};
use crate::resolve::Shape;
use crate::situation::{Account, Heard, Record, Remembered, Timestamps, Watch};

/// Why a message is being processed.
#[derive(Clone, Copy)]
pub(crate) enum Pass<'a> {
    /// It has just been published, and may be delayed for reordering. With its publisher's rights, if those are limited.
    Live(Option<MayWrite<'a>>),
    /// Its delay is over. If that began before a restart, it is only for the situation that saved it.
    Due(&'a Record, Option<QueryId>),
    Replay(QueryId),
}

/// Why a situation's saved state was not restored. The situation is left empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RestoreError {
    /// The query has no state to restore.
    #[error("the query is not a situation")]
    NotASituation,
    /// The rows are missing, damaged, or another query's.
    #[error("the saved state is missing, damaged or of another query")]
    Unusable,
}

impl Engine {
    /// As [`Self::subscribe`], for a subscriber who may know only of the topics that it `sees`.
    ///
    /// A situation is made from those topics alone, and so is shared only by subscribers with the same `viewer`, which
    /// must stand for what they see. For other queries both are ignored: check each match's topic instead.
    pub fn subscribe_as(
        &mut self,
        query: &str,
        viewer: &str,
        sees: impl Fn(&str) -> bool + Send + Sync + 'static,
    ) -> Result<QueryId, QueryError> {
        let (id, definition) = self.matcher.subscribe(query, viewer, &self.lexicon)?;
        if let Some(definition) = definition {
            self.situations.add(Watch::new(id, definition, viewer, Box::new(sees)));
        }
        Ok(id)
    }

    /// Whether a query looks at more than one message. Its deliveries then come from [`Self::take_occurrences`].
    pub fn is_situation(&self, query: QueryId) -> bool {
        self.situations.watches.contains_key(&query)
    }

    /// Whether a query's deliveries have a [state](crate::Delivery::situation_state).
    pub fn can_clear(&self, query: QueryId) -> bool {
        self.situations.watches.get(&query).is_some_and(|watch| watch.definition.form != Form::Reading)
    }

    /// Moves the clock on, to a time as [`Message::with_steady_time`] gives it. Call it a few times a second.
    pub fn advance(&mut self, now: Duration) {
        self.advance_to(micros(now));
    }

    /// Processes the messages that are delayed for reordering, as at the end of a capture whose last time is `now`.
    pub fn finish(&mut self, now: Duration) {
        self.advance_to(micros(now) + self.situations.lateness());
    }

    pub(crate) fn advance_to(&mut self, now: Micros) {
        while let Some(record) = self.situations.advance(now - self.situations.lateness()) {
            let (shape, plan) = self.read_again(&record.message());
            self.notify_situations(&record.message(), &shape, &plan, Pass::Due(&record, None));
        }
    }

    pub(crate) fn notify_situations(
        &mut self,
        message: &Message<'_>,
        shape: &Shape,
        plan: &Plan,
        pass: Pass<'_>,
    ) {
        let Engine { situations, matcher, resolver, document, lexicon, zone, .. } = self;
        let evaluation = matcher.evaluation(plan, resolver.resolved(shape, document, lexicon));
        let only = match pass {
            Pass::Live(_) => None,
            Pass::Due(_, only) => only,
            Pass::Replay(query) => Some(query),
        };
        let has_listeners =
            only.map_or_else(|| evaluation.has_listeners(), |id| evaluation.listener_rank(id).is_some());
        let is_clearing = message.is_retained && message.payload.is_empty();
        if !has_listeners && !is_clearing {
            return;
        }
        let (topic, arrival, lateness) = (message.topic, message.arrival_micros(), situations.lateness());
        let stated =
            shape.model.clock.stated(document, message.arrival(), zone).map(|time| time.as_microsecond());
        let source = &*match pass {
            Pass::Due(record, _) => Cow::from(&*record.source),
            _ => message.source(shape),
        };
        if let Pass::Replay(_) = pass {
            situations.sources.restore(topic, source, message.is_apart);
        }
        let (stamps, has_own_time) = (
            Timestamps { stated: stated.unwrap_or(arrival), arrival, epoch: situations.epoch },
            stated.is_some(),
        );
        let when = match pass {
            Pass::Due(record, _) => record.when,
            Pass::Live(_) if has_own_time => situations.clocks.read((topic, source), stamps, lateness),
            _ => stamps.when(lateness),
        };
        let (kept, budgets) = ([OnceCell::new(), OnceCell::new()], situations.budgets.clone());
        let is_crowded = !budgets[0].has_room(message.payload.len());
        let record = |account: &Account| {
            let which = usize::from(is_crowded && *account == Account::Broker);
            kept[which].get_or_init(|| Arc::new(Record::new(message, source, when, &budgets[which]))).clone()
        };
        let heard = Heard {
            evaluation: &evaluation,
            topic,
            source,
            when,
            is_replay: matches!(pass, Pass::Replay(_)),
            original_topic: message.original_topic,
            causes: message.causes,
            record: &record,
        };
        let due = message.steady_micros() - (arrival - when.corrected());
        if matches!(pass, Pass::Live(_)) && situations.delay(due, message.payload.len(), &heard) {
            return;
        } else if is_clearing {
            return situations.forget(topic, only, message.causes);
        } else if message.is_retained {
            situations.sources.note_retained(topic, source);
        }
        situations.hear(&heard, has_own_time, only);
    }

    /// Starts a new situation from retained messages, which must be in the order of their arrival, and returns what is
    /// active after the last of them. With no messages, it returns what is active now, for a subscriber who joins.
    ///
    /// Occurrences that wait for [`Self::take_occurrences`] stay there.
    pub fn backfill<'a>(
        &mut self,
        query: QueryId,
        retained: impl IntoIterator<Item = Message<'a>>,
    ) -> Vec<Occurrence> {
        self.occurrences_of(|engine| engine.queue_backfill(query, retained))
    }

    /// As [`Self::backfill`], but adds its occurrences to those that wait. Take the occurrences before, and after.
    #[deprecated(note = "use `Engine::backfill`")]
    pub fn catch_up<'a>(&mut self, query: QueryId, retained: impl IntoIterator<Item = Message<'a>>) {
        self.queue_backfill(query, retained);
    }

    /// The occurrences that `work` causes, apart from those that already wait.
    pub(crate) fn occurrences_of(&mut self, work: impl FnOnce(&mut Engine)) -> Vec<Occurrence> {
        let waiting = std::mem::take(&mut self.situations.shared.pending);
        work(self);
        let own = self.take_occurrences();
        self.situations.shared.pending = waiting;
        own
    }

    fn queue_backfill<'a>(&mut self, query: QueryId, retained: impl IntoIterator<Item = Message<'a>>) {
        let Some(definition) = self.situations.watches.get(&query).map(|watch| &watch.definition) else {
            return;
        };
        let (form, before) = (definition.form, self.situations.shared.pending.len());
        let oldest = self.situations.oldest_of_use(query);
        for message in retained.into_iter().filter(|message| message.arrival_micros() >= oldest) {
            let (shape, plan) = self.read_again(&message);
            self.notify_situations(&message.with_retain(true), &shape, &plan, Pass::Replay(query));
            if form != Form::Reading {
                self.situations.shared.pending.truncate(before);
            }
        }
        self.situations.repeat_active(query);
    }

    /// Starts a new situation as if it had heard these messages, each so long ago and the oldest first. What is active
    /// after them is delivered. Take the occurrences before, and after.
    #[doc(hidden)]
    pub fn start_from<'a>(
        &mut self,
        query: QueryId,
        past: impl IntoIterator<Item = (Message<'a>, Duration)>,
    ) {
        let (before, mut newest) =
            (self.situations.shared.pending.len(), HashMap::<_, Timestamps>::default());
        for (message, age) in past {
            let Some(watch) = self.situations.watches.get_mut(&query) else { return };
            (watch.offset, watch.is_catching_up) = (-micros(age), true);
            let (shape, plan) = self.read_again(&message);
            if let Some(stated) = shape.model.clock.stated(&self.document, message.arrival(), &self.zone) {
                let (stated, arrival) = (stated.as_microsecond(), message.arrival_micros());
                let stamps =
                    Timestamps { stated: stated.min(arrival), arrival, epoch: self.situations.epoch };
                let known = newest.entry((message.topic, shape.source.clone())).or_insert(stamps);
                if stamps.is_backlog_after(*known) {
                    continue;
                }
                *known = stamps;
            }
            self.notify_situations(&message, &shape, &plan, Pass::Replay(query));
            self.situations.shared.pending.truncate(before);
        }
        let Some(watch) = self.situations.watches.get_mut(&query) else { return };
        (watch.offset, watch.is_catching_up) = (0, false);
        watch.tick_all(&mut self.situations.shared);
        self.situations.shared.pending.truncate(before);
        self.situations.repeat_active(query);
    }

    /// The clearings that a situation owes if it ends now, with the reason `rule`. It stays as it is.
    #[doc(hidden)]
    pub fn owed_clearings(&mut self, query: QueryId) -> Vec<Occurrence> {
        self.occurrences_of(|engine| engine.situations.note_clearings(query, "rule"))
    }

    /// The messages that a situation's state refers to.
    #[doc(hidden)]
    pub fn remembered(&self, query: QueryId) -> Vec<Remembered> {
        self.situations
            .watches
            .get(&query)
            .into_iter()
            .flat_map(Watch::records)
            .cloned()
            .map(Remembered)
            .collect()
    }

    /// Removes the sources whose messages were the situation's own output, or republished copies of messages that it
    /// sees anyway. `original_topic` gives the topic that such a copy came from.
    #[doc(hidden)]
    pub fn forget_own_output(
        &mut self,
        query: QueryId,
        is_own_output: impl Fn(&Remembered) -> bool,
        original_topic: impl Fn(&Remembered) -> Option<&str>,
    ) {
        let all = self.remembered(query);
        let Some(watch) = self.situations.watches.get_mut(&query) else { return };
        for one in all {
            if is_own_output(&one) || watch.is_repeat(original_topic(&one)) {
                watch.forget(&one.0.source, &mut self.situations.shared);
            }
        }
    }

    /// Whether a situation has changes that only [saving](Self::save) in full would give.
    #[doc(hidden)]
    pub fn has_unsaved_changes(&self, query: QueryId) -> bool {
        self.situations
            .watches
            .get(&query)
            .and_then(|watch| watch.changes.as_ref())
            .is_some_and(|all| !all.is_empty())
    }

    /// Counts a situation's state against a user's share, and keeps it out of the reserve of those that are no user's.
    #[doc(hidden)]
    pub fn charge(&mut self, query: QueryId, user: &str) {
        let Some(watch) = self.situations.watches.get_mut(&query) else { return };
        let own = Account::User(user.into());
        let account = if [&Account::Broker, &own].contains(&&watch.account) { own } else { Account::Shared };
        watch.set_account(account, &mut self.situations.shared);
    }

    /// Sets the wall clock, by which timers' deliveries are dated, and moves the steady clock on.
    #[doc(hidden)]
    pub fn set_time(&mut self, wall: SystemTime, steady: Duration) {
        let wall = wall.duration_since(SystemTime::UNIX_EPOCH).map_or(0, micros);
        self.situations.set_wall_offset(wall - micros(steady));
        self.advance(steady);
    }

    /// Whether, since the last call, a situation that is [saved](Self::save) has changed in a way that must not be lost.
    #[doc(hidden)]
    pub fn take_need_to_save(&mut self) -> bool {
        std::mem::take(&mut self.situations.shared.has_urgent_changes)
    }

    /// The situations that have fired or cleared since the last call, in order. Call it after each message and advance.
    pub fn take_occurrences(&mut self) -> Vec<Occurrence> {
        let mut occurrences = Vec::new();
        for pending in std::mem::take(&mut self.situations.shared.pending) {
            let mut rendered = Vec::new();
            for contribution in pending
                .transition
                .contributions
                .iter()
                .flat_map(|contribution| contribution.earlier.iter().chain([contribution]))
            {
                let (shape, plan) = self.read_again(&contribution.record.message());
                let resolved = self.resolver.resolved(&shape, &self.document, &self.lexicon);
                let evaluation = self.matcher.evaluation(&plan, resolved);
                let evidence =
                    evaluation.evidence_for(pending.id, contribution.positions, contribution.score);
                rendered.extend(
                    evidence.map(|evidence| RenderedContribution::new(contribution, &evidence, resolved)),
                );
            }
            let watch = self.situations.watches.get(&pending.id);
            occurrences.extend(watch.and_then(|watch| occur(pending, &watch.definition, &rendered)));
        }
        occurrences
    }

    /// The situations that have reached their bound since the last call, and so may have been missed.
    pub fn take_overflowed(&mut self) -> Vec<QueryId> {
        let ids = std::mem::take(&mut self.situations.shared.overflowed);
        ids.into_iter().filter(|id| self.is_situation(*id)).collect()
    }

    /// A query as it was typed.
    pub fn query_text(&self, query: QueryId) -> Option<&str> {
        self.situations
            .watches
            .get(&query)
            .map(|watch| &*watch.definition.text)
            .or_else(|| self.matcher.key(query))
    }

    /// The texts of what [`Self::take_overflowed`] gives.
    #[deprecated(note = "use `Engine::take_overflowed`")]
    pub fn take_overflows(&mut self) -> Vec<String> {
        let ids = std::mem::take(&mut self.situations.shared.overflowed);
        ids.iter().filter_map(|id| Some(self.situations.watches.get(id)?.definition.text.clone())).collect()
    }

    /// How many messages have reached a situation after one that was measured later.
    pub fn late_messages(&self) -> u64 {
        self.situations.late
    }

    /// The rows of a situation's state that have changed, by name; `None` deletes one. Without `in_full`, only those
    /// that a crash must not lose, such as a firing or a timer's start. Changes are noted from the first call on.
    pub fn save(&mut self, query: QueryId, in_full: bool) -> Vec<(String, Option<Vec<u8>>)> {
        self.situations.save(query, in_full)
    }

    /// Moves the clock on to `now`, and gives a new situation the rows that were [saved](Self::save). Its timers go on
    /// where they stood.
    pub fn restore_state(
        &mut self,
        query: QueryId,
        rows: &[(&str, &[u8])],
        now: Duration,
    ) -> Result<(), RestoreError> {
        self.advance(now);
        if !self.is_situation(query) {
            return Err(RestoreError::NotASituation);
        }
        self.restore_rows(query, rows).then_some(()).ok_or(RestoreError::Unusable)
    }

    /// As [`Self::restore_state`], once the clock has been advanced. Returns whether it succeeded.
    #[deprecated(note = "use `Engine::restore_state`")]
    pub fn restore(&mut self, query: QueryId, rows: &[(&str, &[u8])]) -> bool {
        self.restore_rows(query, rows)
    }

    fn restore_rows(&mut self, query: QueryId, rows: &[(&str, &[u8])]) -> bool {
        let Some(delayed) = self.situations.restore(query, rows) else { return false };
        for record in delayed {
            let (shape, plan) = self.read_again(&record.message());
            self.notify_situations(&record.message(), &shape, &plan, Pass::Due(&record, Some(query)));
        }
        true
    }
}
