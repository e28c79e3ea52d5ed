//! The router's thread. It does whatever may take long, so that the network never waits for that.

use std::sync::Arc;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};

use crate::clock::Now;
use crate::pipeline::Pipeline;
use crate::threads::{contain_panic, spawn_vital};

const TICK: Duration = Duration::from_secs(1);
/// How often situations' timers are looked at.
const STEP: Duration = Duration::from_millis(200);
/// After so long it lets others have the pipeline, and gives replays their turn.
const TURN_TIME: Duration = Duration::from_millis(2);

pub struct Worker {
    pub pipeline: Mutex<Pipeline>,
    thread: OnceLock<Thread>,
    is_stopped: AtomicBool,
}

impl Worker {
    pub fn new(pipeline: Pipeline) -> Worker {
        Worker { pipeline: pipeline.into(), thread: OnceLock::new(), is_stopped: false.into() }
    }

    pub fn start(self: &Arc<Self>) -> std::io::Result<()> {
        let own = self.clone();
        let thread = spawn_vital("router", move || own.run())?;
        // Jobs may have come before `notify` knew the thread.
        self.thread.get_or_init(|| thread).unpark();
        Ok(())
    }

    /// The core has jobs. Quick ones are done here, since waking a thread would cost more than they do.
    pub fn notify(&self) {
        let is_done = self
            .pipeline
            .try_lock()
            .is_some_and(|mut pipeline| contain_panic(|| pipeline.run_quick_jobs()) == Some(true));
        if let Some(thread) = self.thread.get().filter(|_| !is_done) {
            thread.unpark();
        }
    }

    pub fn stop(&self) {
        let mut pipeline = self.pipeline.lock();
        self.is_stopped.store(true, Ordering::Relaxed);
        pipeline.finish();
    }

    fn run(&self) {
        let (mut next_tick, mut next_step) = (Instant::now() + TICK, Instant::now());
        loop {
            let (mut pipeline, now) = (self.pipeline.lock(), Now::read());
            if self.is_stopped.load(Ordering::Relaxed) {
                return;
            }
            let is_busy = contain_panic(|| {
                if now.steady >= next_tick {
                    (next_tick, next_step) = (now.steady + TICK, now.steady + STEP);
                    pipeline.tick(now);
                } else if now.steady >= next_step {
                    next_step = now.steady + STEP;
                    pipeline.advance(now);
                }
                take_turn(&mut pipeline)
            });
            let due = if pipeline.has_queries() { next_step.min(next_tick) } else { next_tick };
            MutexGuard::unlock_fair(pipeline);
            if is_busy == Some(false) {
                thread::park_timeout(due.saturating_duration_since(Instant::now()));
            }
        }
    }
}

/// Returns whether there may be more to do.
fn take_turn(pipeline: &mut Pipeline) -> bool {
    let deadline = Instant::now() + TURN_TIME;
    let mut has_jobs = pipeline.run_job();
    while has_jobs && Instant::now() < deadline {
        has_jobs = pipeline.run_job();
    }
    pipeline.router().continue_replays() || has_jobs
}
