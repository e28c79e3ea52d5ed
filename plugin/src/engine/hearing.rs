//! Passes the parts of a message to situations, each at the time at which it was measured.

use std::cell::OnceCell;
use std::sync::Arc;

use foldhash::HashMap;

use super::Engine;
use crate::discovery::MayWrite;
use crate::matcher::QueryId;
use crate::message::{Message, name_apart};
use crate::query::{Micros, SECOND};
use crate::resolve::{Clock, Whose};
use crate::situation::{Account, Freshness, Heard, Origin, Record, Timestamps, When};

/// Why a message is being processed.
#[derive(Clone, Copy)]
pub(crate) enum Pass<'a> {
    /// It has just been published, and may be delayed for reordering. With its publisher's rights, if those are limited.
    Live(Option<MayWrite<'a>>),
    /// Its delay is over. If that began before a restart, it is only for the situation that saved it.
    Due(&'a Record, Option<QueryId>),
    Replay(QueryId),
}

impl Pass<'_> {
    fn only(self) -> Option<QueryId> {
        match self {
            Pass::Live(_) => None,
            Pass::Due(_, only) => only,
            Pass::Replay(query) => Some(query),
        }
    }
}

/// When a part was measured.
#[derive(Clone, Copy)]
struct Timing {
    when: When,
    stated: Option<Micros>,
    /// How long before the newest part of its device.
    age: Micros,
}

/// What the parts of one message share.
#[derive(Default)]
struct Batch {
    /// By the ids in its payload, each device's newest part that states a time, and once it is known, when that was.
    newest: HashMap<u64, (usize, Option<When>)>,
    record: OnceCell<Arc<Record>>,
}

impl Engine {
    pub(crate) fn notify_situations(&mut self, message: &Message<'_>, pass: Pass<'_>) {
        let (mut batch, now) = (Batch::default(), self.situations.now());
        if self.parts.list.len() > 1 {
            let timed = self.parts.list.iter().enumerate().filter(|(_, part)| part.stated.is_some());
            batch.newest.extend(timed.map(|(at, part)| (part.ids, (at, None))));
        }
        for at in 0..self.parts.list.len() {
            if self.has_listeners(at, message, pass) {
                let timing = self.timing(at, message, pass, &mut batch);
                self.notify_of_part(at, message, pass, (timing, now), &batch);
            }
        }
        if self.situations.now() < now {
            self.situations.run_timers(now);
        }
    }

    fn has_listeners(&self, at: usize, message: &Message<'_>, pass: Pass<'_>) -> bool {
        let evaluation = self.evaluation(at);
        let (model, device) = (&evaluation.message().shape.model, evaluation.message().whose.device);
        if matches!(pass, Pass::Replay(_)) && self.directory.has_forgotten(device, message.arrival_micros()) {
            return false;
        }
        pass.only().map_or_else(|| evaluation.has_listeners(), |id| evaluation.listener_rank(id).is_some())
            || message.is_retained && message.payload.is_empty()
            || model.sender.availability.is_some()
            || model.is_measured && self.situations.has_state_of(device)
    }

    pub(crate) fn timestamps(&self, at: usize, message: &Message<'_>) -> Option<Timestamps> {
        let stated = self.parts.stated(at, message.arrival(), &self.zone)?.as_microsecond();
        let is_listed = matches!(self.parts.list[at].shape.model.clock, Clock::Sample(_));
        Some(Timestamps {
            stated,
            arrival: message.arrival_micros(),
            epoch: self.situations.epoch,
            is_listed,
        })
    }

    /// A device's clock is judged by its newest part, and the others lie so much before that.
    fn timing(&mut self, at: usize, message: &Message<'_>, pass: Pass<'_>, batch: &mut Batch) -> Timing {
        let (stamps, lateness) = (self.timestamps(at, message), self.situations.lateness());
        let stated = stamps.map(|stamps| stamps.stated);
        let (Some(stamps), false) = (stamps, matches!(pass, Pass::Due(..))) else {
            let arrived =
                When { time: message.arrival_micros(), epoch: self.situations.epoch, ..When::default() };
            return Timing {
                when: if let Pass::Due(record, _) = pass { record.when } else { arrived },
                stated,
                age: 0,
            };
        };
        let mut alone = (at, None);
        let (newest, when) = batch.newest.get_mut(&self.parts.list[at].ids).unwrap_or(&mut alone);
        let newest = if *newest == at { stamps } else { self.timestamps(*newest, message).unwrap_or(stamps) };
        let when = *when.get_or_insert_with(|| match pass {
            Pass::Live(_) => {
                let device = self.parts.whose(&self.parts.list[at]).device;
                self.situations.clocks.read((message.topic, device), newest, lateness)
            }
            _ => newest.when(lateness),
        });
        let age = newest.stated - stamps.stated;
        let is_rounded = when.is_own && stamps.stated % SECOND == 0;
        Timing { when: When { time: when.time - age, is_rounded, ..when }, stated, age }
    }

    fn notify_of_part(
        &mut self,
        at: usize,
        message: &Message<'_>,
        pass: Pass<'_>,
        (Timing { when, stated, age }, now): (Timing, Micros),
        batch: &Batch,
    ) {
        let Engine { situations, matcher, resolver, parts, lexicon, senders, old_readings, .. } = self;
        let (part, resolved) = (&parts.list[at], parts.resolved(at, resolver, lexicon));
        let evaluation = matcher.evaluation(&part.plan, resolved);
        let (topic, only, is_replay) = (message.topic, pass.only(), matches!(pass, Pass::Replay(_)));
        let apart = message.is_apart.then(|| name_apart(topic, resolved.whose.source));
        let whose = Whose { source: apart.as_deref().unwrap_or(resolved.whose.source), ..resolved.whose };
        if is_replay {
            situations.owners.restore(topic, whose.device, message.is_apart);
        }
        let (kept, budgets) = ([OnceCell::new(), OnceCell::new()], situations.budgets.clone());
        let is_crowded = !budgets[0].has_room(message.payload.len());
        let record = |account: &Account| {
            let which = usize::from(is_crowded && *account == Account::Broker);
            let of_whole = || Arc::new(Record::new(message, whose, when, &budgets[which]));
            let shared = || batch.record.get_or_init(of_whole).clone();
            let of_part =
                || Record::of_part(message, (resolved.document, whose), when, &budgets[which], shared).into();
            kept[which].get_or_init(|| if parts.is_split() { of_part() } else { of_whole() }).clone()
        };
        let is_online = resolved.is_online();
        let mut heard = Heard {
            evaluation: &evaluation,
            origin: Origin {
                topic,
                source: whose.source,
                device: whose.device,
                sender: part.shape.identity.sender,
                when,
                is_sign_of_life: part.shape.model.is_measured && is_online.is_none(),
                is_only_topic: resolved.is_only_topic(),
                is_replay,
            },
            old: &[],
            original_topic: message.original_topic,
            causes: message.causes,
            record: &record,
        };
        let due = message.steady_micros() - (message.arrival_micros() - when.corrected());
        if let Pass::Live(_) = pass {
            if situations.delay(due, message.payload.len(), &heard, is_online.is_some(), now) {
                return;
            }
            situations.go_back_to(now.min((due + age).max(now) - age));
        }
        if message.is_retained && message.payload.is_empty() {
            return situations.forget(topic, only, message.causes);
        } else if message.is_retained || part.shape.relay.is_some() {
            // Readings are relayed without their retain flag, and a clearing with it.
            situations.owners.note_retained(topic, whose.device);
        }
        old_readings.clear();
        if !is_replay {
            situations.order.admit_all(&evaluation, when, stated, old_readings);
            let has_news =
                old_readings.is_empty() || old_readings.iter().any(|(_, own)| *own == Freshness::New);
            old_readings.retain(|(_, freshness)| *freshness != Freshness::New);
            heard.origin.is_sign_of_life &= has_news && age == 0;
            if age == 0 && evaluation.has_listeners() {
                situations.note_time(when, stated.is_some());
            }
        }
        heard.old = old_readings;
        situations.hear(&heard, only);
        if let Some(is_online) = is_online.filter(|is_online| situations.heeds_availability(*is_online)) {
            let devices = parts.spoken_for(part, message, senders, is_online);
            situations.hear_availability(&heard, is_online, &devices, only);
        }
    }
}
