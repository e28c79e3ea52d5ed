//! Keeps the rollups up to date, about once an hour, on a thread and an engine of their own.

use std::time::{Duration, Instant};

use tokio::runtime::Handle;
use tokio::sync::oneshot;

use super::Broker;
use crate::history::rollups::{self, Inventory};
use crate::history::{Archive, Outlook, most_rollup_bytes};
use crate::report::Loss;
use crate::store::Order;
use crate::store::records::Progress;

const LOOK_INTERVAL: Duration = Duration::from_secs(2);
const FOLD_INTERVAL: Duration = Duration::from_secs(3600);
/// After a fold that could not be stored.
const RETRY_INTERVAL: Duration = Duration::from_secs(60);
const MEASURE_INTERVAL: Duration = Duration::from_secs(60);

impl Broker {
    /// Needs a runtime's context.
    pub fn archive(&self) -> Archive<'static> {
        let progress = self.pipeline().history().rolled_up;
        Archive::of_store(self.store.clone(), progress, self.history_end())
    }

    /// The rollups do not change while this is held.
    pub fn hold_rollups(&self) -> impl Drop + '_ {
        self.rollups.read()
    }

    /// With `folds`, it adds the batches that the rollups lack. Either way it keeps them within their bounds.
    fn tend_rollups(&self, folds: bool) -> (Inventory, Option<usize>) {
        let _writing = self.rollups.write();
        let (mut archive, days) = (self.archive(), self.pipeline().history_settings().rollup_days());
        let points = (folds && days > 0).then(|| {
            let build = self.pipeline().router().engine().snapshot();
            let wait = || Handle::current().block_on(self.store.commit());
            let (points, dropped) = rollups::update(&mut build(), &mut archive, &self.store, &wait);
            (0..dropped).for_each(|_| self.report.lost(Loss::RollupsFull, "the rollups"));
            points
        });
        if days == 0 && std::mem::take(&mut archive.progress).through > 0 {
            self.store.delete(crate::store::rollups::progress_key());
        }
        self.pipeline().history_mut().rolled_up = archive.progress;
        let limits = (days, most_rollup_bytes(self.store.capacity().0));
        (
            rollups::trim(&mut archive, limits, |key| self.store.delete(key)),
            points.or((days == 0).then_some(0)),
        )
    }
}

/// A stop does not wait for this thread. What it had not stored is folded again.
async fn tend(broker: &Broker, folds: bool, outlook: &mut Outlook) {
    let ((done, outcome), broker, runtime) = (oneshot::channel(), broker.clone(), Handle::current());
    let work = move || {
        let _context = runtime.enter();
        let _ = done.send(broker.tend_rollups(folds));
    };
    if std::thread::Builder::new().name("rollups".into()).spawn(work).is_ok()
        && let Ok((inventory, points)) = outcome.await
    {
        outlook.rollups = inventory;
        outlook.points = points.map_or(outlook.points, |points| points as u64);
    }
}

pub async fn run(broker: Broker) {
    let (mut outlook, mut folded, mut folded_bytes) = (Outlook::default(), Instant::now(), 0);
    let (mut tended_days, mut measured, mut first, mut paused_until) =
        (None, None::<Instant>, 0, Instant::now());
    loop {
        let (settings, quota, last, sealed_bytes, Progress { through, .. }) = {
            let pipeline = broker.worker.pipeline.lock();
            let history = pipeline.history();
            (
                pipeline.history_settings(),
                pipeline.quota(),
                history.last_sealed,
                history.sealed_bytes,
                history.rolled_up,
            )
        };
        if first == 0 && last > 0 || measured.is_none_or(|time| time.elapsed() >= MEASURE_INTERVAL) {
            let oldest = broker.store.read_summaries(0..=last, Order::OldestFirst).await;
            (first, measured) = (oldest.first().map_or(last, |(number, _)| *number), Some(Instant::now()));
            (outlook.bytes, outlook.span) =
                (broker.store.history_bytes(), Duration::from_micros((last - first) as u64));
            if let Some(warning) =
                outlook.warning(&settings, quota).filter(|_| outlook.is_measured() && quota.is_some())
            {
                broker.report.warn("history is shorter than asked for", (), warning);
            }
        }
        // A small history must be folded before it is written over.
        let is_due = last - through.max(first) >= FOLD_INTERVAL.as_micros() as i64
            || folded.elapsed() >= FOLD_INTERVAL
            || sealed_bytes - folded_bytes >= settings.most_bytes(quota) / 2;
        let folds = is_due && last > through && settings.rollup_days() > 0 && Instant::now() >= paused_until;
        let has_rows = through > 0 && tended_days != Some(settings.rollup_days());
        if quota.is_some() && (folds || has_rows) {
            tend(&broker, folds, &mut outlook).await;
            tended_days = Some(settings.rollup_days());
            if folds && broker.pipeline().history().rolled_up.through < last {
                paused_until = Instant::now() + RETRY_INTERVAL;
            } else if folds {
                (folded, folded_bytes) = (Instant::now(), sealed_bytes);
            }
        }
        broker.worker.pipeline.lock().history_mut().outlook = outlook;
        tokio::time::sleep(LOOK_INTERVAL).await;
    }
}
