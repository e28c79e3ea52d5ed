//! `since=`: a subscription reads the history until it has caught up with it, and only then joins the live ones. Nothing
//! is routed during that step, so no message falls between the two or into both.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::SystemTime;

use tokio::sync::Notify;

use super::Pipeline;
use crate::history::{Batch, Scan, Summary, number_at, unpack};
use crate::mqtt::qos;
use crate::report::Loss;
use crate::router::{PastMatches, Since};

#[derive(Default)]
pub struct HistoryReplays {
    waiting: VecDeque<HistoryReplay>,
    started: Arc<Notify>,
}

pub struct HistoryReplay {
    since: Since,
    scan: Scan,
    /// The last batch that it has read, if it has read any.
    after: i64,
    has_begun: bool,
}

impl HistoryReplay {
    pub fn next_batch(&self) -> i64 {
        self.after + 1
    }

    pub fn needs(&mut self, number: i64, summary: &[u8]) -> bool {
        !Summary::read(summary).is_some_and(|summary| self.scan.passes_over(number, &summary))
    }
}

impl Pipeline {
    pub(super) fn start_history_replay(&mut self, since: Since) {
        let reach = since.duration.min(self.settings.history.keep());
        let from = self.router.clock().now().wall.checked_sub(reach).unwrap_or(SystemTime::UNIX_EPOCH);
        let (scan, after) = (Scan::new(from, None), number_at(from) - 1);
        self.history_replays.waiting.push_back(HistoryReplay { since, scan, after, has_begun: false });
        self.history_replays.started.notify_one();
    }

    /// Told of each replay that starts.
    pub fn history_replay_started(&self) -> Arc<Notify> {
        self.history_replays.started.clone()
    }

    /// For a change of engine. Their subscriptions go on live.
    pub(super) fn abandon_history_replays(&mut self) {
        for replay in std::mem::take(&mut self.history_replays.waiting) {
            if self.router.awaits_history(&replay.since) {
                self.report_gap(&replay);
            }
        }
    }

    fn report_gap(&self, replay: &HistoryReplay) {
        if let Some(identity) = self.core.lock().identity(replay.since.session) {
            self.report.lost(Loss::HistoryGap, &identity.client);
        }
    }

    fn may_go_on(&self, HistoryReplay { since, .. }: &HistoryReplay) -> bool {
        self.router.awaits_history(since) && self.core.lock().takes_history(since.session) == Some(true)
    }

    /// The next whose subscriber has room, with the number of the history's last batch.
    pub fn take_history_replay(&mut self) -> Option<(HistoryReplay, i64)> {
        for _ in 0..self.history_replays.waiting.len() {
            match self.history_replays.waiting.pop_front()? {
                replay if self.may_go_on(&replay) => {
                    return Some((replay, self.observers.history.last_sealed));
                }
                replay if self.router.awaits_history(&replay.since) => self.return_history_replay(replay),
                _ => {}
            }
        }
        None
    }

    pub fn return_history_replay(&mut self, replay: HistoryReplay) {
        self.history_replays.waiting.push_back(replay);
    }

    /// Whether any of the waiting replays has a client that is connected. `None` if none waits.
    pub fn has_connected_history_replay(&self) -> Option<bool> {
        let core = self.core.lock();
        self.history_replays
            .waiting
            .iter()
            .map(|replay| core.takes_history(replay.since.session).is_some())
            .max()
    }

    /// Gives a replay a stored batch, whose `row` is there if it [needs](HistoryReplay::needs) it. Returns false if
    /// it cannot go on now.
    pub fn play_batch(
        &mut self,
        replay: &mut HistoryReplay,
        number: i64,
        summary: &[u8],
        row: Option<&[u8]>,
    ) -> bool {
        if !self.may_go_on(replay) {
            return false;
        }
        self.check_gap(replay, Summary::read(summary).map_or(0, |summary| summary.previous));
        match row.map(unpack).as_deref().map(Batch::read) {
            Some(Some(batch)) => self.play(replay, batch),
            Some(None) => self.report_gap(replay),
            None => {}
        }
        (replay.after, replay.has_begun) = (number, true);
        true
    }

    /// `previous` is the batch before the one that a replay has come to.
    fn check_gap(&self, replay: &HistoryReplay, previous: i64) {
        if replay.has_begun && previous > replay.after {
            self.report_gap(replay);
        }
    }

    fn play(&mut self, HistoryReplay { since, scan, .. }: &mut HistoryReplay, batch: Batch<'_>) {
        self.router.send_history(since, |PastMatches { engine, query, sees, offer }| {
            scan.run(batch, engine, query, sees, |entry, event| offer(entry.topic, qos(entry.qos), event));
        });
    }

    /// `sealed` was the last batch in the store when that had no more for this replay.
    pub fn finish_history_replay(&mut self, mut replay: HistoryReplay, sealed: i64) {
        if self.observers.history.last_sealed != sealed || !self.may_go_on(&replay) {
            return self.return_history_replay(replay);
        }
        let open = self.observers.history.open().to_vec();
        self.check_gap(&replay, sealed);
        if let Some(batch) = Batch::read(&open) {
            self.play(&mut replay, batch);
        }
        self.router.go_live(&replay.since);
    }
}
