//! Which inbound filters the other broker has granted, and when to ask for the rest.
//!
//! One SUBSCRIBE is out at a time, and no message beside it, so a connection that ends then is put down to its filters.

use std::time::Duration;

use tokio::time::Instant;

use super::failure::{Blame, Failure, Reason};
use super::link::Link;
use crate::broker::BridgeHandle;
use crate::topic::has_wildcard;

/// AWS IoT Core takes no more in one packet.
pub const MAX_FILTERS: usize = 8;
/// After a refusal in a SUBACK.
const RETRY_TIME: Duration = Duration::from_secs(60);
/// After a refusal by disconnecting. It doubles, since each try costs the connection.
const FIRST_DELAY: Duration = Duration::from_secs(5);
const LONGEST_DELAY: Duration = Duration::from_secs(3600);

pub struct Subscriptions<'a> {
    handle: &'a BridgeHandle,
    filters: Vec<Filter>,
    pending: Option<Pending>,
    /// The earliest of the filters' times.
    due: Option<Instant>,
}

struct Filter {
    text: String,
    is_granted: bool,
    /// When to ask for it on this connection, if at all.
    due: Option<Instant>,
    /// The connections in a row that have ended while it was asked for. After one, it is asked for alone.
    disconnections: u32,
}

struct Pending {
    packet_id: u16,
    filters: Vec<usize>,
    deadline: Instant,
}

impl<'a> Subscriptions<'a> {
    pub fn new(handle: &'a BridgeHandle, filters: impl Iterator<Item = String>) -> Subscriptions<'a> {
        let filters = filters.map(|text| Filter { text, is_granted: false, due: None, disconnections: 0 });
        Subscriptions { handle, filters: filters.collect(), pending: None, due: None }
    }

    pub fn has_any_granted(&self) -> bool {
        self.filters.iter().any(|filter| filter.is_granted)
    }

    /// Filters that a resumed session still has are not requested again, which would replay every retained message.
    pub fn connected(&mut self, link: &Link) {
        let now = Instant::now();
        for filter in &mut self.filters {
            filter.is_granted &= link.limits.has_session;
            if filter.is_granted {
                continue;
            } else if has_wildcard(&filter.text) && !link.limits.supports_wildcards {
                filter.due = None;
                filter.refused(self.handle, "it takes no wildcards");
            } else if filter.disconnections == 0 || filter.due.is_none() {
                filter.due = Some(now);
            }
        }
        self.reschedule();
        if self.is_due() {
            self.handle.expect_replay();
        }
    }

    pub fn is_due(&self) -> bool {
        self.due.is_some_and(|due| due <= Instant::now())
    }

    /// When the next SUBSCRIBE is to be sent.
    pub fn due(&self) -> Option<Instant> {
        self.due
    }

    /// When the SUBACK is overdue, if one is awaited.
    pub fn deadline(&self) -> Option<Instant> {
        self.pending.as_ref().map(|pending| pending.deadline)
    }

    /// The SUBACK may be behind the many messages that a session has kept.
    pub fn extend_deadline(&mut self, link: &Link) {
        if let Some(pending) = &mut self.pending {
            pending.deadline = link.deadline();
        }
    }

    /// Asks for some of the filters that are due.
    pub fn send(&mut self, link: &mut Link) {
        let now = Instant::now();
        while self.pending.is_none() && self.is_due() {
            let due = (0..self.filters.len())
                .filter(|&index| self.filters[index].due.is_some_and(|due| due <= now));
            let (suspects, others): (Vec<_>, Vec<_>) =
                due.partition(|&index| self.filters[index].disconnections > 0);
            let (mut batch, most) = if others.is_empty() { (suspects, 1) } else { (others, MAX_FILTERS) };
            batch.truncate(most);
            let Some(&first) = batch.first() else { return };
            let texts: Vec<_> = batch.iter().map(|&index| self.filters[index].text.as_str()).collect();
            match (1..=texts.len()).rev().find_map(|count| Some((link.subscribe(&texts[..count])?, count))) {
                Some((packet_id, count)) => {
                    batch.truncate(count);
                    self.pending =
                        Some(Pending { packet_id, filters: batch, deadline: now + link.limits.timeout });
                }
                None => {
                    self.filters[first].due = None;
                    self.filters[first].refused(self.handle, "it takes no packet so large");
                    self.reschedule();
                }
            }
        }
    }

    pub fn answered(&mut self, packet_id: u16, reasons: &[Reason]) -> Result<(), Failure> {
        let pending = self
            .pending
            .take_if(|pending| pending.packet_id == packet_id && pending.filters.len() == reasons.len())
            .ok_or_else(|| Failure::new(Blame::Unclear, "its SUBACK does not fit the SUBSCRIBE"))?;
        for (index, reason) in pending.filters.into_iter().zip(reasons) {
            let filter = &mut self.filters[index];
            (filter.is_granted, filter.disconnections) = (reason.is_success(), 0);
            filter.due = (!filter.is_granted).then(|| Instant::now() + RETRY_TIME);
            if !filter.is_granted {
                filter.refused(self.handle, reason);
                continue;
            }
            self.handle.expect_replay();
            if reason.code == 0 {
                self.handle.warn(format_args!(
                    "`{}` was granted only QoS 0, so its messages are lost while the link is down",
                    filter.text
                ));
            }
        }
        self.reschedule();
        Ok(())
    }

    /// Returns whether a SUBSCRIBE may have ended the connection. A quota counts, or it would hold up the spool.
    pub fn disconnected(&mut self, failure: &Failure) -> bool {
        let Some(pending) = self.pending.take().filter(|_| failure.blame != Blame::Link) else {
            return false;
        };
        for index in pending.filters {
            let filter = &mut self.filters[index];
            filter.disconnections = filter.disconnections.saturating_add(1);
            // The first failure may be due to another filter in the packet, and the second to chance.
            if let Some(doublings) = filter.disconnections.checked_sub(3) {
                let delay = FIRST_DELAY.saturating_mul(2u32.saturating_pow(doublings)).min(LONGEST_DELAY);
                filter.due = Some(Instant::now() + delay);
                filter.refused(self.handle, &failure.cause);
            }
        }
        true
    }

    fn reschedule(&mut self) {
        self.due = self.filters.iter().filter_map(|filter| filter.due).min();
    }
}

impl Filter {
    fn refused(&self, handle: &BridgeHandle, cause: impl std::fmt::Display) {
        handle.warn(format_args!("the subscription to `{}` was refused: {cause}", self.text));
    }
}
