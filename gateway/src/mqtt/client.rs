//! A connection, with what the core knows of it.

use std::net::IpAddr;
use std::num::{NonZeroU16, NonZeroU32};
use std::time::{Duration, Instant};

use bytestring::ByteString;
use rmqtt_codec::v5::{self, SubscribeAckReason};

use super::codec::kind;
use super::commits::Commit;
use super::connection::Connection;
use super::ids::SessionId;
use super::inbox::is_overdue;
use crate::access::Login;

/// While the inbox is full, a publisher with less than this in it goes on.
const OWN_SHARE_BYTES: usize = 64 << 10;

/// A publisher may add so many messages in so much time to the backlogs of subscribers who are behind. A flood then leaves
/// them time to catch up, and yet no subscriber can slow a publisher below 25,000 a second.
const PACED_MESSAGES: usize = 500;
const PACE_TIME: Duration = Duration::from_millis(10);

pub struct Client {
    pub connection: Connection,
    pub address: IpAddr,
    /// While its login is checked.
    pub request: Option<Box<v5::Connect>>,
    /// From the CONNACK until it closes.
    pub session: Option<(SessionId, Login)>,
    pub subscribing: Option<Box<Subscribing>>,
    /// The weight of its messages that the router has not finished.
    pub unrouted_bytes: usize,
    /// Since when its packets have waited for those.
    pub waiting_since: Option<Instant>,
    /// It has outrun the disk, and publishes no more before this.
    pub throttle: Commit,
    /// Until when [`PACED_MESSAGES`] are being counted, and the count.
    pace: Option<(Instant, usize)>,
    /// A newer connection with its client id waits for its packets to be served.
    pub is_superseded: bool,
    /// What the layers below MQTT hold.
    pub transport_bytes: usize,
    /// Its part of the core's count of buffers.
    pub counted_bytes: usize,
}

/// A SUBSCRIBE, whose filters are served one at a time.
pub struct Subscribing {
    pub packet_id: NonZeroU16,
    pub subscription_id: Option<NonZeroU32>,
    pub filters: std::vec::IntoIter<(ByteString, v5::SubscriptionOptions)>,
    pub codes: Vec<SubscribeAckReason>,
    /// Why the first that was refused was.
    pub reason: Option<String>,
    pub awaits: Option<Awaited>,
    /// A subscription has been made, so messages wait for the SUBACK.
    pub has_begun: bool,
    pub bytes: usize,
}

/// What has the filter that is being served.
#[derive(Clone, Copy, PartialEq)]
pub enum Awaited {
    Router,
    Replay,
}

/// How full the inbox is.
#[derive(Clone, Copy, PartialEq)]
pub enum Pressure {
    /// Its messages wait on purpose.
    Gathering,
    Low,
    Full,
    Overfull,
}

impl Client {
    pub fn new(connection: Connection, address: IpAddr) -> Client {
        let (request, session, subscribing, waiting_since) = (None, None, None, None);
        let throttle = Commit::NONE;
        Client {
            connection,
            address,
            request,
            session,
            subscribing,
            unrouted_bytes: 0,
            waiting_since,
            throttle,
            pace: None,
            is_superseded: false,
            transport_bytes: 0,
            counted_bytes: 0,
        }
    }

    pub fn session_id(&self) -> Option<SessionId> {
        self.session.as_ref().map(|(id, _)| *id)
    }

    pub fn held_bytes(&self) -> usize {
        self.connection.held_bytes()
            + self.transport_bytes
            + self.subscribing.as_ref().map_or(0, |request| request.bytes)
    }

    pub fn note_subscriber_behind(&mut self, now: Instant) {
        self.pace.take_if(|(until, _)| *until <= now);
        self.pace.get_or_insert((now + PACE_TIME, 0)).1 += 1;
    }

    /// Whether a packet of this type has to wait for the router, the store or a subscriber.
    pub fn must_wait(&mut self, next: u8, committed: Commit, pressure: Pressure, now: Instant) -> bool {
        if matches!(next, kind::PUBACK | kind::PUBREC | kind::PUBCOMP) {
            return false;
        }
        // For a moment, so that what a message leads to comes before the same publisher's next.
        let goes_on = self.is_superseded || pressure == Pressure::Gathering && next == kind::PUBLISH;
        if self.unrouted_bytes > 0 && !goes_on && !is_overdue(*self.waiting_since.get_or_insert(now), now) {
            return true;
        }
        let is_over_share = pressure == Pressure::Overfull
            || pressure == Pressure::Full && self.unrouted_bytes >= OWN_SHARE_BYTES;
        let is_paced = self.pace.is_some_and(|(until, count)| count >= PACED_MESSAGES && now < until);
        // The router takes its jobs in order, so once it has the last filter, a message cannot overtake the subscription.
        let is_behind_subscribe = self.subscribing.as_ref().is_some_and(|request| match next {
            kind::PINGREQ => false,
            kind::PUBLISH | kind::PUBREL | kind::DISCONNECT => {
                (request.filters.len() > 0 || request.awaits == Some(Awaited::Replay)) && !self.is_superseded
            }
            _ => true,
        });
        // A connection that comes and goes leaves jobs behind, such as its will.
        next == kind::CONNECT && pressure == Pressure::Overfull
            || is_behind_subscribe
            || next == kind::PUBLISH && (is_over_share || is_paced || self.throttle > committed)
    }
}
