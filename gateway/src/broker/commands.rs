//! Sends the commands that are due, and finds the points that a person's command means.

use std::time::{Duration, Instant};

use tildemq_plugin::control::{Scope, Target};

use super::Broker;
use crate::control::Finder;

/// A disk that fails must not keep a valve from closing.
const COMMIT_TIMEOUT: Duration = Duration::from_secs(2);

pub async fn run(broker: Broker) {
    let changed = broker.pipeline().rule_runner().control.changed.clone();
    let clock = broker.pipeline().router().clock();
    loop {
        let due = broker.pipeline().rule_runner().control.next_due();
        let pause = due.map_or(Duration::MAX, |due| due.saturating_sub(clock.uptime_at(Instant::now())));
        if !pause.is_zero() {
            let _ = tokio::time::timeout(pause, changed.notified()).await;
            continue;
        }
        broker.pipeline().prepare_commands();
        let _ = tokio::time::timeout(COMMIT_TIMEOUT, broker.store.commit()).await;
        broker.pipeline().send_commands();
        tokio::task::yield_now().await;
    }
}

impl Broker {
    /// With a `rule`'s query, the points are those in any of its groups. It blocks while it reads every device's last messages,
    /// with a snapshot of the engine.
    pub fn targets(
        &self,
        goal: (&str, &str),
        rule: Option<&str>,
        sees: &dyn Fn(&str) -> bool,
    ) -> Result<Vec<Target>, String> {
        let last: Vec<_> = self.pipeline().last_messages().current().cloned().collect();
        let build = self.pipeline().router().engine().snapshot();
        let mut engine = build();
        let query =
            rule.map(|query| engine.subscribe(query)).transpose().map_err(|error| error.to_string())?;
        let grouped = query.filter(|query| engine.is_situation(*query) && !engine.is_report(*query));
        let scope = grouped.map_or(Scope::All, |query| Scope::Group(query, None));
        Finder::default().find(&mut engine, goal, scope, &mut last.iter(), sees)
    }
}
