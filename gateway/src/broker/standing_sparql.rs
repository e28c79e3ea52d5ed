//! Runs each standing SPARQL query on a thread of its own, which waits for its worker and publishes the solutions.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use tildemq_plugin::Site;
use tokio::runtime::Handle;

use super::Broker;
use crate::report::Loss;
use crate::sparql::standing::{Feed, Waiting};
use crate::sparql::{Failure, Request, Worker, is_event};

/// After a worker has been stopped, events are passed over for this long. It doubles until one has lasted the longest.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(64);
/// So many solutions are routed at once.
const BATCH: usize = 64;

struct Runner<'a> {
    broker: &'a Broker,
    feed: &'a Feed,
    /// It is started by the first event.
    worker: Option<(Worker, Site)>,
    overrides_revision: u64,
    stopped: Option<Instant>,
    pause: Duration,
}

/// Starts the queries that are new in the config.
pub fn start(broker: &Broker) {
    for feed in broker.pipeline().take_new_feeds() {
        let (broker, runtime) = (broker.clone(), Handle::current());
        let run = move || {
            let _context = runtime.enter();
            let mut runner = Runner {
                broker: &broker,
                feed: &feed,
                worker: None,
                overrides_revision: 0,
                stopped: None,
                pause: Duration::ZERO,
            };
            feed.run(|waiting| runner.take(waiting));
        };
        if let Err(error) = std::thread::Builder::new().name("sparql".into()).spawn(run) {
            tracing::error!("cannot start a standing SPARQL query: {error}");
        }
    }
}

impl Runner<'_> {
    fn take(&mut self, waiting: &Waiting) {
        let (report, topic) = (self.broker.report(), self.feed.settings.topic());
        if self.feed.is_closed() {
            return;
        } else if self.stopped.is_some_and(|stopped| stopped.elapsed() < self.pause) {
            return report.lost(Loss::SparqlFailed, &topic);
        }
        let outcome = self.evaluate(waiting, &topic);
        self.feed.is_failing.store(outcome.is_err(), Ordering::Relaxed);
        let Err(failure) = outcome else { return };
        report.lost(Loss::SparqlFailed, &topic);
        report.warn("SPARQL failed", (&topic, failure.to_string()), format_args!("{topic}: {failure}"));
        if self.worker.as_mut().is_none_or(|(worker, _)| worker.has_ended()) {
            let has_lasted =
                self.stopped.is_none_or(|stopped| stopped.elapsed() > self.pause + LONGEST_PAUSE);
            self.pause = if has_lasted { FIRST_PAUSE } else { (2 * self.pause).min(LONGEST_PAUSE) };
            (self.worker, self.stopped) = (None, Some(Instant::now()));
        }
    }

    fn evaluate(&mut self, waiting: &Waiting, topic: &str) -> Result<(), Failure> {
        // With another site or other overrides, the window's messages are read again.
        let is_corrected = std::mem::replace(&mut self.overrides_revision, waiting.overrides_revision)
            != waiting.overrides_revision;
        let has_history = || !self.broker.pipeline().history_settings().keep().is_zero();
        self.worker.take_if(|(_, site)| {
            (is_corrected || !site.is(&waiting.site)) && self.feed.settings.can_be_refilled() && has_history()
        });
        let (worker, site) = match &mut self.worker {
            Some(running) => running,
            None => self.worker.insert((self.start_worker(waiting)?, waiting.site.clone())),
        };
        if !site.is(&waiting.site) {
            *site = waiting.site.clone();
            worker.set_site(site, None)?;
        }
        if let Some(topic) = &waiting.cleared {
            worker.send(&Request::Withdraw(topic.clone()))?;
        }
        let related =
            |asked: &str, found: &str| self.broker.with_engine(|engine| engine.related(asked, found, &[]));
        for line in waiting.lines().split_inclusive(|byte| *byte == b'\n') {
            for solutions in worker.solutions(line, &related)?.chunks(BATCH) {
                self.broker.pipeline().publish_solutions(topic, solutions);
            }
        }
        Ok(())
    }

    /// Its window is filled from the history, so that a restart does not empty it.
    fn start_worker(&self, first: &Waiting) -> Result<Worker, Failure> {
        let (Feed { settings, limits, .. }, broker) = (self.feed, self.broker);
        let mut worker = Worker::start(settings.start(*limits))?;
        worker.set_site(&first.site, None)?;
        if settings.window() > 0 {
            let mut engine = broker.with_engine(|engine| engine.snapshot())();
            let mut archive = broker.archive();
            let ordered_after = broker.pipeline().history().ordered_after;
            archive.each_entry(
                first.arrival - settings.window()..=first.arrival - 1,
                ordered_after,
                |entry| {
                    let tags = entry.tags();
                    match entry.input(&tags) {
                        input if is_event(&input) && settings.hears(input.topic) => {
                            worker.add_event(&engine.read_stored(&input.message()), &input, 0)
                        }
                        _ => Ok(()),
                    }
                },
            )?;
        }
        Ok(worker)
    }
}
