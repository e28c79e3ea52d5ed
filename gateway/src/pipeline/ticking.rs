//! What the passing of time makes due.

use super::Pipeline;
use super::catching_up::Past;
use crate::clock::Now;
use crate::history::number_at;
use crate::mqtt::Outcome;
use crate::report::Loss;

impl Pipeline {
    /// Moves the clock on, though not past a message that still waits, and does what situations' timers ask for.
    pub fn advance(&mut self, now: Now) {
        let until = self.core.lock().routed_until(now);
        self.set_time(until);
    }

    /// A new report starts from each device's last messages.
    fn start_reports(&mut self) {
        while let Some(query) = self.router.engine_mut().take_new_report() {
            let past = Past::new(&self.observers.registry.messages, self.last_arrival_at_start);
            past.start(&mut self.router, query, "#", &[], |_| false);
        }
    }

    pub(super) fn set_time(&mut self, now: Now) {
        self.start_reports();
        self.router.set_time(now);
        self.follow_timers();
    }

    pub(super) fn deliver_occurrences(&mut self) {
        self.observers.lend(&[], |observers| {
            self.router.deliver_occurrences(false, &mut Outcome::default(), observers)
        });
    }

    pub(super) fn follow_timers(&mut self) {
        self.deliver_occurrences();
        self.follow_rules(&mut Outcome::default());
    }

    pub fn has_queries(&self) -> bool {
        self.router.engine().query_count() > 0
    }

    /// Once a second.
    pub fn tick(&mut self, now: Now) {
        self.run_gathered_jobs();
        self.update_gathering();
        self.advance(now);
        self.report.tick(now.steady);
        self.tick_rules();
        self.router.tick();
        let uptime = self.router.clock().uptime();
        self.observers.bridges.release_summaries(Some(number_at(self.router.clock().now().wall)));
        self.observers.history.tick(uptime);
        self.observers.home_assistant.tick(uptime);
        self.observers.registry.save_if_due(uptime);
        self.report_store();
        let metrics = self.metrics();
        self.system_topics.note_totals(self.core.lock().totals());
        for message in self.system_topics.changes(&metrics) {
            self.publish_own(message, &[], None);
        }
        self.follow_rules(&mut Outcome::default());
    }

    fn tick_rules(&mut self) {
        let uptime = self.router.clock().uptime();
        self.observers.rules.offer_due(uptime);
        self.follow_rules(&mut Outcome::default());
        self.observers.rules.report_problems();
        self.with_rules(|rules, context| rules.tick_alarms(context));
        self.observers.rules.control.drop_idle(uptime);
        // After a crash, a new or edited rule would otherwise start from what was true before the alarm.
        if std::mem::take(&mut self.has_alarm_in_open_batch) {
            self.observers.history.seal();
        }
        // Who turns the history off means to spare the disk.
        let (engine, spares_disk) = (self.router.engine_mut(), self.settings.history.keep().is_zero());
        self.observers.rules.save_if_due(engine, uptime, spares_disk);
        for query in engine.take_overflowed() {
            self.report.lost(Loss::SituationFull, engine.query_text(query).unwrap_or_default());
        }
    }

    fn report_store(&mut self) {
        let (bytes, dropped) = self.store.history_metrics();
        self.system_topics.history_bytes = bytes;
        (0..dropped).for_each(|_| self.report.lost(Loss::HistoryFull, "the history"));
        let fault = self.store.fault();
        match (std::mem::replace(&mut self.store_was_failing, fault.is_some()), fault) {
            (_, Some(fault)) => self.report.warn("cannot store", &fault, &fault),
            (true, None) => self.report.warn("storing again", (), "all that waited has been written"),
            (false, None) => {}
        }
    }

    /// Routes what still waits, and hands the store what it has not been told yet.
    pub fn finish(&mut self) {
        while self.run_job() {}
        self.release_summaries();
        self.observers.history.close();
        self.router.set_time(Now::read());
        // Messages that wait to be put in order have been acknowledged.
        let uptime = self.router.clock().uptime();
        self.router.engine_mut().finish(uptime);
        self.follow_timers();
        self.observers.rules.save_all(self.router.engine_mut());
        self.router.save_all();
        self.observers.registry.save_all();
        if let (calls @ 1.., false) = (self.observers.rules.outbox.len(), self.store.is_durable()) {
            tracing::warn!("{calls} webhook calls are lost, since there is no data folder to keep them in");
        }
        if let (notices @ 1.., false) = (self.observers.rules.alarms.outbox.len(), self.store.is_durable()) {
            tracing::warn!("{notices} notifications are lost, since there is no data folder to keep them in");
        }
        if let (points @ 1.., false) = (self.observers.rules.control.held(), self.store.is_durable()) {
            tracing::warn!(
                "{points} points stay as rules have set them, since there is no data folder to keep their values in"
            );
        }
    }
}
