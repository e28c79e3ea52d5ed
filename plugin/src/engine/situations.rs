//! The engine's part in situations: what it tells them, and what it makes of their turns.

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
use crate::render::{Occurrence, Testimony, occur};
use crate::resolve::Shape;
use crate::situation::{Account, Heard, Record, Remembered, Stamps, Watch};

/// How situations come to hear of a message.
#[derive(Clone, Copy)]
pub(crate) enum Hearing<'a> {
    /// It may have to wait for earlier ones. With its publisher's rights, if those are limited.
    Live(Option<MayWrite<'a>>),
    /// It has waited. If that was before a restart, only the situation that saved it hears it.
    Due(&'a Record, Option<QueryId>),
    Replay(QueryId),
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

    /// Whether a query's deliveries have a [state](crate::Delivery::state).
    pub fn can_clear(&self, query: QueryId) -> bool {
        self.situations.watches.get(&query).is_some_and(|watch| watch.definition.form != Form::Reading)
    }

    /// Moves the clock on, to a time as [`Message::with_steady_time`] gives it. Call it a few times a second.
    pub fn advance(&mut self, now: Duration) {
        self.advance_to(micros(now));
    }

    /// Hears the messages that wait to be put in order, as at the end of a capture whose last time is `now`.
    pub fn finish(&mut self, now: Duration) {
        self.advance_to(micros(now) + self.situations.lateness());
    }

    pub(crate) fn advance_to(&mut self, now: Micros) {
        while let Some(record) = self.situations.advance(now - self.situations.lateness()) {
            let (shape, plan) = self.read_again(&record.message());
            self.tell(&record.message(), &shape, &plan, Hearing::Due(&record, None));
        }
    }

    pub(crate) fn tell(&mut self, message: &Message<'_>, shape: &Shape, plan: &Plan, hearing: Hearing<'_>) {
        let Engine { situations, matcher, resolver, document, lexicon, zone, .. } = self;
        let evaluation = matcher.evaluation(plan, resolver.resolved(shape, document, lexicon));
        let only = match hearing {
            Hearing::Live(_) => None,
            Hearing::Due(_, only) => only,
            Hearing::Replay(query) => Some(query),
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
        let source = &*match hearing {
            Hearing::Due(record, _) => Cow::from(&*record.source),
            _ => message.source(shape),
        };
        if let Hearing::Replay(_) = hearing {
            situations.sources.restore(topic, source, message.is_apart);
        }
        let (stamps, has_own_time) =
            (Stamps { stated: stated.unwrap_or(arrival), arrival, era: situations.era }, stated.is_some());
        let when = match hearing {
            Hearing::Due(record, _) => record.when,
            Hearing::Live(_) if has_own_time => situations.clocks.read((topic, source), stamps, lateness),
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
            is_replay: matches!(hearing, Hearing::Replay(_)),
            original_topic: message.original_topic,
            causes: message.causes,
            record: &record,
        };
        let due = message.steady_micros() - (arrival - when.corrected());
        if matches!(hearing, Hearing::Live(_)) && situations.delay(due, message.payload.len(), &heard) {
            return;
        } else if is_clearing {
            return situations.forget(topic, only, message.causes);
        } else if message.is_retained {
            situations.sources.note_retained(topic, source);
        }
        situations.hear(&heard, has_own_time, only);
    }

    /// Starts a new situation from retained messages, which must be in the order of their arrival. Only what is active
    /// after the last of them is delivered. Without any, it delivers again what is active, for a subscriber who joins.
    ///
    /// Take the occurrences before, and after.
    pub fn catch_up<'a>(&mut self, query: QueryId, retained: impl IntoIterator<Item = Message<'a>>) {
        let Some(definition) = self.situations.watches.get(&query).map(|watch| &watch.definition) else {
            return;
        };
        let (form, before) = (definition.form, self.situations.ledger.pending.len());
        let oldest = self.situations.oldest_of_use(query);
        for message in retained.into_iter().filter(|message| message.arrival_micros() >= oldest) {
            let (shape, plan) = self.read_again(&message);
            self.tell(&message.with_retain(true), &shape, &plan, Hearing::Replay(query));
            if form != Form::Reading {
                self.situations.ledger.pending.truncate(before);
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
        let (before, mut newest) = (self.situations.ledger.pending.len(), HashMap::<_, Stamps>::default());
        for (message, age) in past {
            let Some(watch) = self.situations.watches.get_mut(&query) else { return };
            (watch.offset, watch.is_catching_up) = (-micros(age), true);
            let (shape, plan) = self.read_again(&message);
            if let Some(stated) = shape.model.clock.stated(&self.document, message.arrival(), &self.zone) {
                let (stated, arrival) = (stated.as_microsecond(), message.arrival_micros());
                let stamps = Stamps { stated: stated.min(arrival), arrival, era: self.situations.era };
                let known = newest.entry((message.topic, shape.source.clone())).or_insert(stamps);
                if stamps.is_backlog_after(*known) {
                    continue;
                }
                *known = stamps;
            }
            self.tell(&message, &shape, &plan, Hearing::Replay(query));
            self.situations.ledger.pending.truncate(before);
        }
        let Some(watch) = self.situations.watches.get_mut(&query) else { return };
        (watch.offset, watch.is_catching_up) = (0, false);
        watch.tick_all(&mut self.situations.ledger);
        self.situations.ledger.pending.truncate(before);
        self.situations.repeat_active(query);
    }

    /// The clearings that a situation owes if it ends now, with the reason `rule`. It stays as it is. Take the
    /// occurrences before.
    #[doc(hidden)]
    pub fn owed_clearings(&mut self, query: QueryId) -> Vec<Occurrence> {
        self.situations.note_clearings(query, "rule");
        self.take_occurrences()
    }

    /// The messages that a situation has in mind.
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

    /// Has a situation forget the sources of some of those. `original_topic` says what a republished delivery tells of.
    #[doc(hidden)]
    pub fn forget_ghosts(
        &mut self,
        query: QueryId,
        is_own_output: impl Fn(&Remembered) -> bool,
        original_topic: impl Fn(&Remembered) -> Option<&str>,
    ) {
        let all = self.remembered(query);
        let Some(watch) = self.situations.watches.get_mut(&query) else { return };
        for one in all {
            if is_own_output(&one) || watch.is_repeat(original_topic(&one)) {
                watch.forget(&one.0.source, &mut self.situations.ledger);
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
        watch.set_account(account, &mut self.situations.ledger);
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
        std::mem::take(&mut self.situations.ledger.has_urgent_changes)
    }

    /// The situations that have fired or cleared since the last call, in order. Call it after each message and advance.
    pub fn take_occurrences(&mut self) -> Vec<Occurrence> {
        let mut occurrences = Vec::new();
        for pending in std::mem::take(&mut self.situations.ledger.pending) {
            let mut testimonies = Vec::new();
            for witness in
                pending.turn.witnesses.iter().flat_map(|witness| witness.earlier.iter().chain([witness]))
            {
                let (shape, plan) = self.read_again(&witness.record.message());
                let resolved = self.resolver.resolved(&shape, &self.document, &self.lexicon);
                let evaluation = self.matcher.evaluation(&plan, resolved);
                let evidence = evaluation.testimony(pending.id, witness.positions, witness.score);
                testimonies.extend(evidence.map(|evidence| Testimony::new(witness, &evidence, resolved)));
            }
            let watch = self.situations.watches.get(&pending.id);
            occurrences.extend(watch.and_then(|watch| occur(pending, &watch.definition, &testimonies)));
        }
        occurrences
    }

    /// The texts of the situations that have reached their bound since the last call, and so may have been missed.
    pub fn take_overflows(&mut self) -> Vec<String> {
        let ids = std::mem::take(&mut self.situations.ledger.overflowed);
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

    /// Gives a new situation the rows that were saved, once the clock has been advanced. Its timers go on where they
    /// stood. Returns false, and takes nothing, if the rows are damaged or are another query's.
    pub fn restore(&mut self, query: QueryId, rows: &[(&str, &[u8])]) -> bool {
        let Some(unheard) = self.situations.restore(query, rows) else { return false };
        for record in unheard {
            let (shape, plan) = self.read_again(&record.message());
            self.tell(&record.message(), &shape, &plan, Hearing::Due(&record, Some(query)));
        }
        true
    }
}
