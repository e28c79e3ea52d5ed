//! One point that has been commanded: who holds it, what it is to get back, and whether it has obeyed.

mod reports;

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tildemq_plugin::control::Writable;

use super::Settings;
use crate::alarms::Name;

/// A command is sent again after these parts of the time that it has to be confirmed in.
const RESENDS: [u32; 2] = [8, 2];
/// What a rule is bound to see done is tried so often in all, when its device shows that it is there.
const MAX_TRIES: usize = 10;
const MAX_IN_FLIGHT: usize = 8;
/// What is reported within this part of that time is the device's own reaction, since people are not so quick.
const REACTION: u32 = 24;

/// A stored format, as are its parts: a field may be added, with a default, and no more.
#[derive(Deserialize, Serialize)]
pub struct Point {
    /// With the value at which it last settled.
    pub writable: Writable,
    pub name: Option<String>,
    pub room: Option<String>,
    /// The latest last.
    pub claims: Vec<Claim>,
    /// What it gets back when no claim is left.
    original: Option<f64>,
    pub command: Option<Command>,
    /// The values that have been sent and not reported yet, in their order. A report of one is no person's doing.
    in_flight: Vec<f64>,
    /// The rule under whose name it has an alarm.
    pub alarm: Option<String>,
    #[serde(skip)]
    last_sent: Option<Duration>,
    #[serde(skip)]
    lapsed: Option<Lapsed>,
    /// The last command that was answered. The answer may have been only an echo.
    #[serde(skip)]
    confirmed: Option<Command>,
}

/// A hold that a report has ended soon after its command. Zigbee2MQTT echoes a command at once, and the device's own
/// reports of its old value or of its way there follow. So the hold is resumed if the commanded value then comes.
struct Lapsed {
    claims: Vec<Claim>,
    value: f64,
    original: Option<f64>,
    rule: String,
}

/// A group that has fired, and has set the point.
#[derive(Deserialize, Serialize)]
pub struct Claim {
    pub by: Name,
    /// Where it is to be undone.
    value: Option<f64>,
}

#[derive(Deserialize, Serialize)]
pub struct Command {
    pub value: f64,
    /// Empty for the API.
    pub rule: String,
    /// In microseconds since 1970.
    pub made: i64,
    /// It holds or restores, and so is still wanted however late.
    is_owed: bool,
    /// What the point had when it was sent.
    #[serde(skip)]
    from: Option<f64>,
    /// The position has been on its way to the value.
    #[serde(skip)]
    has_moved: bool,
    #[serde(skip)]
    tries: usize,
    #[serde(skip)]
    next_try: Option<Duration>,
    /// When the time for its confirmation began.
    #[serde(skip)]
    started: Duration,
    #[serde(skip)]
    is_overdue: bool,
    /// It is from before the start, and its device has not been heard since.
    #[serde(skip)]
    is_restored: bool,
}

/// Who commands, and when.
#[derive(Clone, Copy)]
pub struct Order<'a> {
    pub rule: &'a str,
    pub wall: i64,
    pub now: Duration,
}

impl Point {
    pub fn new(writable: Writable, name: Option<String>, room: Option<String>) -> Point {
        let (claims, original, command, in_flight, alarm, last_sent, lapsed, confirmed) = Default::default();
        Point {
            writable,
            name,
            room,
            claims,
            original,
            command,
            in_flight,
            alarm,
            last_sent,
            lapsed,
            confirmed,
        }
    }

    /// After a start. A person may have been at the device meanwhile, so it first gets a moment to report.
    pub fn resume(&mut self, settings: &Settings, Order { wall, now, .. }: Order<'_>) {
        let Some(command) = &mut self.command else { return };
        let is_fresh = (0..settings.confirm().as_micros() as i64).contains(&(wall - command.made));
        command.is_restored = command.is_owed || is_fresh;
        (command.started, command.tries, command.is_overdue) = (now, 1, self.alarm.is_some());
        command.next_try = command.is_restored.then(|| now + settings.confirm() / RESENDS[0]);
    }

    fn is_near(&self, a: f64, b: f64) -> bool {
        let tolerance =
            if self.writable.is_position { 2.0 } else { self.writable.step.map_or(0.05, |step| 0.49 * step) };
        (a - b).abs() <= tolerance
    }

    fn is_at(&self, value: f64) -> bool {
        self.writable.value.is_some_and(|own| self.is_near(own, value))
    }

    fn held_value(&self) -> Option<f64> {
        self.claims.iter().rev().find_map(|claim| claim.value)
    }

    pub fn is_held(&self) -> bool {
        self.held_value().is_some()
    }

    pub fn is_claimed_by(&self, by: &Name) -> bool {
        self.claims
            .iter()
            .chain(self.lapsed.iter().flat_map(|lapsed| &lapsed.claims))
            .any(|claim| claim.by == *by)
    }

    pub fn can_be_restored(&self) -> bool {
        self.writable.value.is_some() || self.original.is_some()
    }

    /// Sets it until the group clears. The latest claim has the say.
    pub fn hold(&mut self, by: Name, value: f64, order: Order<'_>) {
        if self.held_value().is_none() {
            // It may be on its way back from an earlier claim.
            let coming = self.command.as_ref().filter(|command| command.is_owed || !command.is_overdue);
            self.original = coming.map(|command| command.value).or(self.writable.value);
        }
        self.claims.retain(|claim| claim.by != by);
        self.claims.push(Claim { by, value: Some(value) });
        self.command(value, true, order);
    }

    /// Sets it for good. While it is held, that is what it will get back.
    pub fn set(&mut self, by: Option<Name>, value: f64, order: Order<'_>) {
        match self.held_value() {
            Some(_) => self.original = Some(value),
            None => self.command(value, false, order),
        }
        if let Some(by) = by.filter(|by| self.claims.iter().all(|claim| claim.by != *by)) {
            self.claims.push(Claim { by, value: None });
        }
    }

    /// As a person does, which ends every claim. It is sent even if the point is thought to have that value.
    pub fn take_over(&mut self, value: f64, order: Order<'_>) {
        (self.claims, self.original, self.lapsed) = Default::default();
        self.start(value, false, order);
    }

    pub fn release(&mut self, by: &Name, order: Order<'_>) {
        let before = self.held_value();
        self.lapsed.iter_mut().for_each(|lapsed| lapsed.claims.retain(|claim| claim.by != *by));
        self.claims.retain(|claim| claim.by != *by);
        let after = self.held_value().or_else(|| self.original.take());
        if let Some(value) = after.filter(|_| before.is_some() && after != before) {
            self.command(value, true, order);
        }
    }

    fn command(&mut self, value: f64, is_owed: bool, order: Order<'_>) {
        (self.lapsed, self.confirmed) = Default::default();
        let is_there = self.in_flight.is_empty() && self.is_at(value);
        match &mut self.command {
            _ if is_there => self.command = None,
            Some(same) if same.value == value && !same.is_overdue => same.is_owed |= is_owed,
            _ => self.start(value, is_owed, order),
        }
    }

    fn start(&mut self, value: f64, is_owed: bool, Order { rule, wall, now }: Order<'_>) {
        let (from, has_moved, tries, is_overdue, is_restored) = Default::default();
        let (rule, next_try) = (rule.into(), Some(now));
        self.confirmed = None;
        self.command = Some(Command {
            value,
            rule,
            made: wall,
            is_owed,
            from,
            has_moved,
            tries,
            next_try,
            started: now,
            is_overdue,
            is_restored,
        });
    }

    fn is_settling(&self, settings: &Settings, now: Duration) -> bool {
        self.last_sent.is_some_and(|sent| now < sent + settings.confirm())
    }

    fn is_reacting(&self, settings: &Settings, now: Duration) -> bool {
        self.last_sent.is_some_and(|sent| now < sent + settings.confirm() / REACTION)
    }

    /// Leaves it as it is, as when a person has changed it.
    pub fn abandon(&mut self) {
        (self.claims, self.original, self.command, self.in_flight, self.lapsed, self.confirmed) =
            Default::default();
    }

    /// When it next needs [`Self::take_due`] or [`Self::expire`].
    pub fn next_due(&self, settings: &Settings) -> Option<Duration> {
        let command = self.command.as_ref()?;
        let deadline =
            (!command.is_overdue && command.tries > 0).then(|| command.started + settings.confirm());
        self.next_try(settings).into_iter().chain(deadline).min()
    }

    fn next_try(&self, settings: &Settings) -> Option<Duration> {
        let allowed = self.last_sent.map_or(Duration::ZERO, |sent| sent + settings.interval());
        Some(self.command.as_ref()?.next_try?.max(allowed))
    }

    /// The value to send now, if one is due and has been [prepared](Self::prepare).
    pub fn take_due(&mut self, settings: &Settings, now: Duration) -> Option<f64> {
        self.next_try(settings).filter(|due| *due <= now)?;
        let command =
            self.command.as_mut().filter(|command| self.in_flight.last() == Some(&command.value))?;
        if command.tries == 0 {
            command.started = now;
        }
        command.from = self.writable.value;
        let resend = RESENDS.get(command.tries).filter(|_| !command.is_overdue);
        command.next_try = resend.map(|part| command.started + settings.confirm() / *part);
        (command.tries, command.is_restored, self.last_sent) = (command.tries + 1, false, Some(now));
        Some(command.value)
    }

    /// Counts a command that is due as sent, so that this can be stored before it is. Returns whether that is news.
    pub fn prepare(&mut self, settings: &Settings, now: Duration) -> bool {
        let is_due = self.next_try(settings).is_some_and(|due| due <= now);
        let Some(Command { value, .. }) =
            self.command.as_ref().filter(|command| is_due && self.in_flight.last() != Some(&command.value))
        else {
            return false;
        };
        self.in_flight.drain(..self.in_flight.len().saturating_sub(MAX_IN_FLIGHT - 1));
        self.in_flight.push(*value);
        true
    }

    /// Ends the wait for a confirmation, if its time is over. Returns whether it was.
    pub fn expire(&mut self, settings: &Settings, now: Duration) -> bool {
        let is_over = |command: &&Command| {
            !command.is_overdue && command.tries > 0 && now >= command.started + settings.confirm()
        };
        let Some(&Command { value, has_moved, .. }) = self.command.as_ref().filter(is_over) else {
            return false;
        };
        // An earlier command that has had no answer may still take effect.
        if self.is_at(value) && self.in_flight.iter().all(|sent| *sent == value) {
            (self.command, self.in_flight) = Default::default();
        } else if has_moved {
            // It has obeyed, and somebody has stopped it.
            self.abandon();
        } else if let Some(command) = &mut self.command {
            (command.is_overdue, command.next_try) = (true, None);
        }
        true
    }

    /// Its command has had no effect.
    pub fn has_failed(&self) -> bool {
        self.command.as_ref().is_some_and(|command| command.is_overdue && !self.is_at(command.value))
    }

    /// Nothing more is to be done for it, and the limit of its rate has run out.
    pub fn is_idle(&self, settings: &Settings, now: Duration) -> bool {
        self.claims.is_empty()
            && self.command.is_none()
            && self.alarm.is_none()
            && self.last_sent.is_none_or(|sent| now >= sent + settings.interval())
            && !self.is_reacting(settings, now)
            && (self.lapsed.is_none() || !self.is_settling(settings, now))
    }
}
