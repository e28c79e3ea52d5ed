//! Starts, saves and restores situations, moves their clock, and renders their transitions.

use std::time::{Duration, SystemTime};

use foldhash::HashMap;

use super::{Engine, Pass};
use crate::matcher::QueryId;
use crate::message::{Message, micros};
use crate::query::{Form, Micros, Purpose, QueryError};
use crate::render::{Occurrence, RenderedContribution, occur};
use crate::situation::{Account, Contribution, Pending, Record, Remembered, Scope, Timestamps, Watch};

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
        let (id, definition) = self.matcher.subscribe(query, (viewer, Purpose::Standing), &self.lexicon)?;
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
        self.situations
            .watches
            .get(&query)
            .is_some_and(|watch| watch.definition.form != Form::Reading && !watch.definition.is_table)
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
            self.hear_delayed(&record, None);
        }
    }

    fn hear_delayed(&mut self, record: &Record, only: Option<QueryId>) {
        self.read_record(record);
        self.notify_situations(&record.message(), Pass::Due(record, only));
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
        let own = self.take_transitions();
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
            self.read_past(&message);
            self.notify_situations(&message.with_retain(true), Pass::Replay(query));
            if form != Form::Reading {
                self.situations.shared.pending.truncate(before);
            }
        }
        self.situations.repeat_active(query);
    }

    fn read_past(&mut self, message: &Message<'_>) {
        self.read_again(message);
        self.note_senders(message, false);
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
        self.situations.watches.get_mut(&query).into_iter().for_each(Watch::forget_time);
        for (message, age) in past {
            let Some(watch) = self.situations.watches.get_mut(&query) else { return };
            (watch.offset, watch.is_catching_up) = (-micros(age), true);

            self.read_past(&message);
            let mut is_backlog = |at: usize| {
                let Some(stamps) = self.timestamps(at, &message) else { return false };
                let stamps = Timestamps { stated: stamps.stated.min(stamps.arrival), ..stamps };
                let known = newest.entry(self.resolved(at).whose.key).or_insert(stamps);
                let is_backlog = stamps.is_backlog_after(*known);
                *known = if is_backlog { *known } else { stamps };
                is_backlog
            };
            let current: Vec<bool> = (0..self.parts.list.len()).map(|at| !is_backlog(at)).collect();
            let mut current = current.into_iter();
            self.parts.list.retain(|_| current.next() == Some(true));
            self.parts.turn_away();
            self.notify_situations(&message, Pass::Replay(query));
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
        self.occurrences_of(|engine| engine.situations.note_clearings(query))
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

    /// Removes the devices whose messages were the situation's own output, or republished copies of messages that it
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
                watch.forget(&one.0.device, Scope::Topic(&one.0.topic), &mut self.situations.shared);
            }
        }
    }

    /// Whether a situation's changes are being noted for [saving](Self::save).
    #[doc(hidden)]
    pub fn is_saved(&self, query: QueryId) -> bool {
        self.situations.watches.get(&query).is_some_and(|watch| watch.changes.is_some())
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

    /// The situations that have fired or cleared since the last call, in order, and then the reports that have fallen due.
    /// Call it after each message and advance.
    pub fn take_occurrences(&mut self) -> Vec<Occurrence> {
        let mut occurrences =
            if self.situations.shared.pending.is_empty() { Vec::new() } else { self.take_transitions() };
        if !self.situations.shared.tables.is_empty() {
            occurrences.extend(self.take_reports());
        }
        occurrences
    }

    pub(super) fn render_contributions(
        &mut self,
        id: QueryId,
        all: &[Contribution],
    ) -> Vec<RenderedContribution> {
        let mut rendered = Vec::new();
        for contribution in
            all.iter().flat_map(|contribution| contribution.earlier.iter().chain([contribution]))
        {
            let at = self.read_record(&contribution.record);
            let (evaluation, resolved) = (self.evaluation(at), self.resolved(at));
            let evidence = evaluation.evidence_for(id, contribution.positions, contribution.score);
            rendered.extend(
                evidence.map(|evidence| RenderedContribution::new(contribution, &evidence, resolved)),
            );
        }
        rendered
    }

    fn take_transitions(&mut self) -> Vec<Occurrence> {
        let mut occurrences = Vec::new();
        for pending in std::mem::take(&mut self.situations.shared.pending) {
            let rendered = self.render_contributions(pending.id, &pending.transition.contributions);
            self.note_place(&pending);
            let summary = self.summary(&pending, &rendered);
            let watch = self.situations.watches.get(&pending.id);
            let occurrence = watch.and_then(|watch| occur(pending, &watch.definition, &rendered));
            occurrences.extend(occurrence.map(|occurrence| Occurrence { summary, ..occurrence }));
        }
        occurrences
    }

    /// Keeps the room or the floor that a firing is delivered with, for its clearing.
    fn note_place(&mut self, Pending { id, group, transition, .. }: &Pending) -> Option<()> {
        let grouped = self.situations.watches.get(id)?.definition.grouped();
        let is_new = grouped != 0 && transition.has_fired && transition.place.is_none();
        let cited = transition.contributions.first().filter(|_| is_new)?;
        let at = self.read_record(&cited.record);
        let evaluation = self.evaluation(at);
        let place =
            RenderedContribution::new(cited, &evaluation.evidence_for(*id, grouped, 1.0)?, self.resolved(at))
                .into_values();
        let active = self.situations.watches.get_mut(id)?.groups.get_mut(&**group)?.group.active.as_mut()?;
        active.place.get_or_insert(place.into());
        Some(())
    }

    /// Whether wills can change a situation. They do so also from topics that it does not see.
    #[doc(hidden)]
    pub fn heeds_wills(&self, query: QueryId) -> bool {
        self.situations.watches.get(&query).is_some_and(|watch| watch.definition.heeds_wills())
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

    pub(super) fn restore_rows(&mut self, query: QueryId, rows: &[(&str, &[u8])]) -> bool {
        let Some(saved) = self.situations.read_rows(query, rows) else { return false };
        self.with_watch(query, |engine, watch| engine.put_back(watch, saved.groups, true));
        self.situations.forget_devices(&self.directory.forgotten);
        saved.delayed.iter().for_each(|record| self.hear_delayed(record, Some(query)));
        true
    }
}
