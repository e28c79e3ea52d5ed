//! The search of the spool for a message to send as [a probe](super::isolation).

use std::time::Duration;

use super::isolation::{Isolation, ProbeRank};
use crate::broker::{BridgeHandle, SpoolEntry};
use crate::store::records::Message;

/// How many reads of the spool one search may take.
const MAX_READS: usize = 16;

/// The next search goes on where the last gave up, so that in time the whole spool is tried.
#[derive(Default)]
pub struct ProbeSearch {
    suspect: i64,
    resume_after: i64,
}

impl ProbeSearch {
    pub async fn find(
        &mut self,
        handle: &BridgeHandle,
        isolation: &Isolation,
        suspect: i64,
    ) -> Option<(SpoolEntry, Message)> {
        if let Some(row) = isolation.proven_probe().filter(|row| *row > suspect)
            && let Some((entry, Some(message))) = handle.read_spool(row - 1).await.into_iter().next()
            && entry.row == row
        {
            return Some((entry, message));
        }
        if self.suspect != suspect {
            *self = ProbeSearch { suspect, resume_after: suspect };
        }
        let (mut after, mut best) = (self.resume_after, None::<(ProbeRank, SpoolEntry, Message)>);
        for _ in 0..MAX_READS {
            let messages = handle.read_spool(after).await;
            let Some((last, _)) = messages.last() else {
                after = suspect;
                break;
            };
            after = last.row;
            for (entry, message) in messages {
                let Some(message) = message.filter(|one| one.time_left() != Some(Duration::ZERO)) else {
                    continue;
                };
                match isolation.rank_probe(entry.row, &message) {
                    Some(ProbeRank::InOrder) => return Some((entry, message)),
                    Some(rank) if best.as_ref().is_none_or(|(best, ..)| rank < *best) => {
                        best = Some((rank, entry, message));
                    }
                    _ => {}
                }
            }
        }
        self.resume_after = after;
        best.map(|(_, entry, message)| (entry, message))
    }
}
