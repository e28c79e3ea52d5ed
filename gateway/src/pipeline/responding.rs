//! Lends the rules what they act with, and sends their commands.

use std::time::Instant;

use super::Pipeline;
use crate::alarms::Time;
use crate::clock::Now;
use crate::history::number_at;
use crate::mqtt::Outcome;
use crate::notifications::wording::Clock;
use crate::rules::{Context, RuleRunner};

/// A command is no device's reading, whatever its topic.
const NOT_READ_BACK: Option<&str> = Some("");

impl Pipeline {
    pub fn with_rules<T>(&mut self, work: impl FnOnce(&mut RuleRunner, &mut Context<'_>) -> T) -> T {
        let clock = self.router.clock();
        let time = Time { wall: number_at(clock.now().wall), uptime: clock.uptime() };
        let context = &mut Context {
            engine: self.router.engine_mut(),
            messages: &self.observers.registry.messages,
            time,
        };
        work(&mut self.observers.rules, context)
    }

    /// For what a person does to alarms or points. It is stored as one, with all that follows from it.
    pub fn operate<T>(&mut self, work: impl FnOnce(&mut RuleRunner, &mut Context<'_>) -> T) -> T {
        self.advance(Now::read());
        let _transaction = self.store.transaction();
        let outcome = self.with_rules(work);
        self.follow_rules(&mut Outcome::default());
        outcome
    }

    pub fn local_clock(&self) -> Clock {
        Clock { zone: self.router.engine().zone(), now: jiff::Timestamp::now() }
    }

    /// Stores the commands that are due. [Send them](Self::send_commands) once that is on the disk, or a crash could
    /// leave a point changed with no record of what it had.
    pub fn prepare_commands(&mut self) {
        let now = self.router.clock().uptime_at(Instant::now());
        self.operate(|rules, context| rules.control.prepare(context.time.wall, now));
    }

    pub fn send_commands(&mut self) {
        let now = Now::read();
        for mut message in self.observers.rules.control.take_due(self.router.clock().uptime_at(now.steady)) {
            message.start_expiring(None, now.steady);
            self.publish_own(message, &[], NOT_READ_BACK);
        }
        self.follow_rules(&mut Outcome::default());
    }
}
