//! Sends an export's spool to a time-series store. `docs/export.md` is the guide.
//!
//! A line leaves the spool when the store has taken it, or is shown to refuse that very line. So a wrong URL, token or
//! database loses nothing.

mod writing;

use std::path::{Path, PathBuf};
use std::time::Duration;

use bytes::Bytes;
use tokio::task::JoinSet;

use crate::bridge::set_aside;
use crate::broker::{BridgeHandle, Broker, SpoolEntry};
use crate::export_settings::Export;
use crate::report::Loss;
use crate::store::records::Message;
use writing::{Answer, write};

/// InfluxDB's makers advise batches of this size. One row of the spool may take a batch past it.
const BATCH_LINES: usize = 5_000;
const BATCH_BYTES: usize = 1 << 20;
const MIN_BACKOFF: Duration = Duration::from_millis(500);
const MAX_BACKOFF: Duration = Duration::from_secs(15);
const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);

pub fn start(exports: Vec<Export>, data_folder: Option<&Path>, broker: &Broker, tasks: &mut JoinSet<()>) {
    for export in exports {
        let Some(handle) = broker.bridge_handle(&export.name) else { continue };
        let (node, data_folder) = (fastrand::usize(..export.urls.len()), data_folder.map(PathBuf::from));
        tasks.spawn(Exporter { handle, export, data_folder, node, failures: 0 }.run());
    }
}

struct Exporter {
    handle: BridgeHandle,
    export: Export,
    data_folder: Option<PathBuf>,
    /// The position of the URL that is in use.
    node: usize,
    failures: u32,
}

#[derive(Default)]
struct Batch {
    rows: Vec<SpoolEntry>,
    /// Those that are still to be sent, each with its line break.
    lines: Vec<Bytes>,
    bytes: usize,
}

impl Batch {
    fn is_full(&self) -> bool {
        self.lines.len() >= BATCH_LINES || self.bytes >= BATCH_BYTES
    }
}

impl Exporter {
    async fn run(mut self) {
        loop {
            // From the start each time, since a transaction's row can come after rows with higher numbers.
            let (mut batch, mut after) = (Batch::default(), 0);
            self.handle.spooled_after(after).await;
            self.fill(&mut batch, &mut after).await;
            if !batch.is_full() {
                tokio::time::sleep(self.export.interval).await;
            }
            loop {
                self.fill(&mut batch, &mut after).await;
                let Err((cause, asked)) = self.send(&mut batch.lines).await else { break };
                self.back_off(&cause, asked).await;
            }
            batch.rows.into_iter().for_each(|row| self.handle.finish(row, None));
            // What is still in the spool at a crash is sent again.
            self.handle.commit().await;
        }
    }

    async fn fill(&self, batch: &mut Batch, after: &mut i64) {
        while !batch.is_full() {
            let rows = self.handle.read_spool(*after).await;
            if rows.is_empty() {
                return;
            }
            for (entry, message) in rows {
                *after = entry.row;
                let Some(Message { payload, .. }) = message else {
                    self.handle.finish(entry, Some(Loss::Damaged));
                    continue;
                };
                batch.lines.extend(
                    payload.split_inclusive(|byte| *byte == b'\n').map(|line| payload.slice_ref(line)),
                );
                batch.bytes += payload.len();
                batch.rows.push(entry);
                if batch.is_full() {
                    return;
                }
            }
        }
    }

    /// Takes the lines that are done with out of the list. The error is a cause, and how long the store asks to be left.
    ///
    /// A batch that is refused is sent in halves, down to the lines at fault.
    async fn send(&mut self, lines: &mut Vec<Bytes>) -> Result<(), (String, Option<Duration>)> {
        let (mut lengths, mut has_taken_any) = (vec![lines.len()], false);
        while let Some(length) = lengths.pop().filter(|length| *length > 0) {
            let mut answer = self.write(&lines[..length]).await;
            if let (Answer::Refused { cause, names_lines: false }, false) = (&answer, has_taken_any) {
                // It may refuse the request, whatever its lines. It takes one of them, or all are kept.
                let probe = fastrand::usize(..length);
                if length == 1 || !matches!(self.write(&lines[probe..=probe]).await, Answer::Taken) {
                    return Err((cause.clone(), None));
                }
                lines.remove(probe);
                lengths.push(length - 1);
                has_taken_any = true;
                continue;
            }
            match &mut answer {
                Answer::Taken => has_taken_any = true,
                Answer::TakenInPart { refused, cause } => {
                    (0..length.min(*refused)).for_each(|_| self.handle.lost(Loss::Rejected));
                    self.handle.warn_set_aside(
                        "",
                        format_args!("the store has left out {refused} of {length} lines: {cause}"),
                    );
                }
                Answer::Refused { cause, .. } if length == 1 => {
                    let topic =
                        String::from_utf8_lossy(&lines[0]).split(',').next().unwrap_or_default().into();
                    let message = Message { topic, payload: lines[0].clone(), ..Message::default() };
                    set_aside(&self.handle, self.data_folder.as_deref(), &message, cause).await;
                    self.handle.lost(Loss::Rejected);
                }
                Answer::Refused { .. } => {
                    lengths.extend([length - length / 2, length / 2]);
                    continue;
                }
                Answer::Failed { cause, retry_after } => return Err((std::mem::take(cause), *retry_after)),
            }
            lines.drain(..length);
            self.failures = 0;
            self.handle.set_connected(true);
        }
        Ok(())
    }

    async fn write(&self, lines: &[Bytes]) -> Answer {
        write(&self.export.urls[self.node], &self.export.headers, lines).await
    }

    async fn back_off(&mut self, cause: &str, asked: Option<Duration>) {
        let urls = &self.export.urls;
        self.handle.set_connected(false);
        let host = urls[self.node].authority().map_or("", |host| host.as_str());
        self.handle.report_outage(format!("cannot write to {host}, and the lines are kept: {cause}"));
        // Each node is tried before the pause grows.
        let rounds = self.failures / urls.len() as u32;
        (self.node, self.failures) = ((self.node + 1) % urls.len(), self.failures.saturating_add(1));
        let pause = MAX_BACKOFF.min(MIN_BACKOFF * (1 << rounds.min(8))).mul_f64(0.5 + fastrand::f64() / 2.0);
        tokio::time::sleep(pause.max(asked.unwrap_or_default().min(MAX_RETRY_AFTER))).await;
    }
}
