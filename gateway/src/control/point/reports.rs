//! Tells a device's answer to a command from a person's change.

use super::{Command, Lapsed, MAX_TRIES, Order, Point};
use crate::control::Settings;

/// How far a device may round past a value.
const ROUNDING: f64 = 1.0;

impl Point {
    /// A position reports its way, and what is on or off has nothing in between.
    fn may_round(&self) -> bool {
        !self.writable.is_on_off() && !self.writable.is_position
    }

    /// Takes what a device says of a number after the echo of its command. Returns whether the report was that.
    fn take_second_answer(&mut self, value: f64) -> bool {
        let confirmed = self.confirmed.as_ref().filter(|_| self.may_round());
        let Some(&Command { from: Some(from), value: sent, .. }) = confirmed else { return false };
        if self.is_near(from, value) {
            // It has not obeyed after all.
            (self.command, self.in_flight) = (self.confirmed.take(), vec![sent]);
        } else if !is_towards(from, sent, value) {
            return false;
        }
        self.writable.value = Some(value);
        true
    }

    /// Which of the values in flight a report answers.
    fn answered_by(&self, value: f64, is_reaction: bool) -> Option<usize> {
        let exact = self.in_flight.iter().position(|sent| self.is_near(*sent, value));
        if self.is_at(value) {
            // An unchanged report may be from before any of several commands.
            return exact.filter(|_| self.in_flight.len() == 1);
        }
        // A device may round, or have limits of its own. A late answer must have gone half of the way.
        let is_awaited = self.command.as_ref().is_some_and(|command| !command.is_overdue);
        let earlier = self.writable.value.filter(|_| is_awaited && self.may_round());
        let is_about = |sent: &f64| {
            earlier.is_some_and(|earlier| {
                is_towards(earlier, *sent, value)
                    && (is_reaction || (sent - value).abs() <= (sent - earlier).abs() / 2.0)
            })
        };
        exact.or_else(|| self.in_flight.iter().position(is_about))
    }

    /// For a report that no command accounts for.
    fn hear_stray(&mut self, value: f64, settings: &Settings, order: Order<'_>) {
        let held = self.claims.iter().rev().find_map(|claim| Some((claim.value?, claim.by.0.clone())));
        let claims = std::mem::take(&mut self.claims);
        // A person who turns it while the command is on its way has said what they want back.
        let original =
            if self.command.is_some() && !self.writable.is_position { Some(value) } else { self.original };
        let own = held.map(|(value, rule)| Lapsed { claims, value, original, rule });
        let lapsed = own
            .or(self.lapsed.take())
            .filter(|_| !self.writable.is_on_off() && self.is_settling(settings, order.now));
        self.abandon();
        match lapsed {
            Some(Lapsed { claims, value: held, original, rule }) if self.is_near(held, value) => {
                (self.claims, self.original) = (claims, original);
                if let Some(wanted) = self.held_value().or_else(|| self.original.take()) {
                    self.command(wanted, true, Order { rule: &rule, ..order });
                }
            }
            lapsed => self.lapsed = lapsed,
        }
    }

    /// Takes a report. Returns whether more than its timers has changed.
    pub fn hear(&mut self, value: f64, settings: &Settings, order: Order<'_>) -> bool {
        let (earlier, has_changed, now) = (self.writable.value, !self.is_at(value), order.now);
        let is_reaction = self.is_reacting(settings, now);
        if is_reaction && has_changed && self.take_second_answer(value) {
            return true;
        }
        let mut answered = self.answered_by(value, is_reaction);
        let (is_wanted, is_overdue) = self.command.as_ref().map_or((false, false), |command| {
            (
                answered.is_some_and(|at| self.in_flight[at] == command.value)
                    || self.is_near(command.value, value),
                command.is_overdue,
            )
        });
        if is_wanted && is_overdue {
            answered = self.in_flight.len().checked_sub(1);
        }
        if let Some(at) = answered {
            self.in_flight.drain(..=at);
        }
        if has_changed || answered.is_some() {
            self.writable.value = Some(value);
        }
        let is_on_its_way =
            |goal: &f64| earlier.is_none_or(|earlier| (goal - value).abs() < (goal - earlier).abs());
        let is_moving = self.writable.is_position && self.in_flight.iter().any(is_on_its_way);
        match &mut self.command {
            Some(_) if is_wanted && self.in_flight.is_empty() => self.confirmed = self.command.take(),
            // An earlier command has taken effect only now.
            Some(command) if answered.is_some() && is_overdue && command.is_owed => {
                command.next_try = Some(now)
            }
            _ if answered.is_some() => {}
            Some(command) if !has_changed => {
                let has_waited = self.last_sent.is_none_or(|sent| now >= sent + settings.confirm());
                let is_retried =
                    command.is_overdue && command.is_owed && has_waited && command.tries < MAX_TRIES;
                if std::mem::take(&mut command.is_restored) || is_retried {
                    command.next_try = Some(now);
                }
                return false;
            }
            None if !has_changed => return false,
            Some(command) if is_moving => {
                (command.has_moved, command.started, command.next_try) =
                    (true, now, command.next_try.filter(|_| command.tries == 0))
            }
            _ if earlier.is_none() => {}
            _ => self.hear_stray(value, settings, order),
        }
        true
    }
}

fn is_towards(from: f64, goal: f64, value: f64) -> bool {
    (from.min(goal)..=from.max(goal)).contains(&value)
        || (goal - value).abs() <= ROUNDING.min((goal - from).abs() / 2.0)
}
