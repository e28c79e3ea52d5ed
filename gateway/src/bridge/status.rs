//! Tells the centre that the site is up: on each connection, and again from time to time. The will says the opposite.
//!
//! It is never spooled, since it would be stale. No message is in flight beside it.

use std::time::Duration;

use tokio::time::Instant;

use super::failure::Reason;
use super::link::Link;
use crate::broker::BridgeHandle;
use crate::store::records::Message;

/// The pauses after each in turn. The will of an earlier connection may come after the first two.
const PAUSES: [Duration; 3] = [Duration::from_secs(10), Duration::from_secs(50), Duration::from_secs(300)];
/// How long the spool waits for its acknowledgement.
const TIMEOUT: Duration = Duration::from_secs(5);

pub struct StatusSender<'a> {
    handle: &'a BridgeHandle,
    due: Instant,
    count: usize,
    /// Its packet id, and until when the spool waits.
    awaited: Option<(u16, Instant)>,
}

impl<'a> StatusSender<'a> {
    pub fn new(handle: &'a BridgeHandle) -> StatusSender<'a> {
        StatusSender { handle, due: Instant::now(), count: 0, awaited: None }
    }

    /// If it may have ended the last connection, the spool goes first this time.
    pub fn connected(&mut self) {
        let delay = if self.awaited.take().is_some() { PAUSES[1] } else { Duration::ZERO };
        (self.due, self.count) = (Instant::now() + delay, 0);
    }

    /// When there may next be something to do.
    pub fn wake(&self) -> Option<Instant> {
        let waits_until = self.awaited.map(|(_, until)| until).filter(|until| *until > Instant::now());
        self.handle.status.as_ref().map(|_| waits_until.unwrap_or(self.due))
    }

    pub fn holds_spool(&self) -> bool {
        let now = Instant::now();
        self.handle.status.is_some()
            && (self.due <= now || self.awaited.is_some_and(|(_, until)| until > now))
    }

    /// Call it only while no message is in flight.
    pub fn send_if_due(&mut self, link: &mut Link) {
        let now = Instant::now();
        let Some(status) = self.handle.status.as_ref().filter(|_| self.due <= now) else { return };
        let message =
            Message { topic: status.topic.clone(), payload: status.online.clone(), ..Message::default() };
        self.awaited = link.publish(message).and_then(|receipt| Some((receipt.packet_id?, now + TIMEOUT)));
        self.due = now + PAUSES[self.count.min(PAUSES.len() - 1)];
        self.count += 1;
    }

    /// Returns whether the acknowledgement was its own.
    pub fn answered(&mut self, packet_id: u16, reason: &Reason) -> bool {
        let is_own = self.awaited.take_if(|(own, _)| *own == packet_id).is_some();
        if is_own && !reason.is_success() {
            self.handle.warn(format_args!(
                "the site's status was refused, so the centre cannot tell if it is up: {reason}"
            ));
        }
        is_own
    }
}
