//! What waits for the router, in the order in which it came.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Instant;

use foldhash::HashMap;
use rmqtt_codec::v5::RetainHandling;
use serde::{Deserialize, Serialize};
use tildemq_plugin::may_update_discovery;

use super::connection::ReplyId;
use super::ids::{ClientId, ConnectionId, SessionId};
use super::message::Message;
use super::subscriptions::{Options, Subscriber, SubscriptionName};
use crate::access::Rights;
use crate::clock::Now;
use crate::input::OWN_CLIENT;
use crate::store::{Key, Table, records};

const JOB_BYTES: usize = 256;
pub const GATHERED_MESSAGES: usize = 32;
const GATHERED_BYTES: usize = 64 << 10;

pub enum Job {
    Route(Publication),
    /// To a query. Its client's SUBSCRIBE waits for the answer.
    Subscribe(SubscribeRequest),
    Unsubscribe {
        session: SessionId,
        names: Vec<SubscriptionName>,
        reply: ReplyTo,
    },
    /// Of a session that has queries, as is the next.
    EndSession(SessionId),
    RenewRights(SessionId),
}

#[derive(Clone)]
pub struct SubscribeRequest {
    pub connection: ConnectionId,
    pub session: SessionId,
    pub name: SubscriptionName,
    pub options: Options,
    pub retain_handling: RetainHandling,
}

#[derive(Clone)]
pub enum Publisher {
    Broker,
    Client {
        id: ClientId,
        rights: Rights,
    },
    Http(Rights),
    Bridge {
        index: usize,
        /// The filters on what comes in.
        filters: Arc<[String]>,
        /// The message is another broker's retained one, sent again on connecting.
        is_replay: bool,
    },
}

impl Publisher {
    /// The id by which a site may know its device.
    pub fn client_id(&self) -> ClientId {
        match self {
            Publisher::Client { id, .. } => id.clone(),
            Publisher::Broker => ClientId::from_static(OWN_CLIENT),
            Publisher::Http(_) | Publisher::Bridge { .. } => ClientId::new(),
        }
    }

    pub fn rights(&self) -> Option<&Rights> {
        if let Publisher::Client { rights, .. } | Publisher::Http(rights) = self {
            Some(rights)
        } else {
            None
        }
    }

    pub fn is_replay(&self) -> bool {
        matches!(self, Publisher::Bridge { is_replay: true, .. })
    }

    pub fn mqtt_client(&self) -> Option<&str> {
        if let Publisher::Client { id, .. } = self { Some(id) } else { None }
    }
}

/// What has become of a message.
#[derive(Clone, Copy, Default)]
pub struct Outcome {
    /// A subscriber, a rule or a bridge wants it.
    pub has_subscriber: bool,
    /// It is not to be acknowledged until the store has committed.
    pub must_store: bool,
    /// A limit kept it from being stored.
    pub has_no_room: bool,
    /// It has joined the long backlog of a connected subscriber.
    pub has_subscriber_behind: bool,
}

pub enum ReplyTo {
    Nobody,
    Client(ConnectionId, Option<ReplyId>),
    Caller(Box<dyn FnOnce(Outcome) + Send>),
}

impl ReplyTo {
    pub(super) fn connection(&self) -> Option<ConnectionId> {
        if let ReplyTo::Client(connection, _) = self { Some(*connection) } else { None }
    }
}

/// A message on its way from the core through the router.
pub struct Publication {
    pub message: Arc<Message>,
    pub publisher: Publisher,
    pub arrival: Now,
    /// Plain subscribers have it, and it is retained if it asks for that.
    pub is_forwarded: bool,
    pub outcome: Outcome,
    /// The plain subscribers who get it only in its turn. They have queries too, and it must not overtake the matches of
    /// its publisher's earlier messages.
    pub(super) held: Vec<Subscriber>,
    pub(super) reply: ReplyTo,
    /// Its number in the store, if it is safe there from a crash before it is routed.
    pub(super) row: Option<i64>,
}

impl Publication {
    pub fn new(message: Message, publisher: Publisher, arrival: Now) -> Publication {
        let (message, outcome) = (message.into(), Outcome::default());
        Publication {
            message,
            publisher,
            arrival,
            is_forwarded: false,
            outcome,
            held: Vec::new(),
            reply: ReplyTo::Nobody,
            row: None,
        }
    }

    /// If so, the router begins with [`super::Core::send_held`].
    pub fn has_held(&self) -> bool {
        !self.held.is_empty()
    }

    /// Its row is deleted when it is finished, which must be in one transaction with what it leads to.
    pub fn is_stored(&self) -> bool {
        self.row.is_some()
    }
}

/// A stored format: a field may be added, with a default, and no more.
#[derive(Deserialize, Serialize)]
pub struct InboxRecord {
    pub message: records::Message,
    pub client: String,
    pub user: Option<String>,
    pub is_forwarded: bool,
    pub held: Vec<HeldRecord>,
}

/// One of [`Publication::held`].
#[derive(Deserialize, Serialize)]
pub struct HeldRecord {
    pub client: String,
    pub qos: u8,
    pub retain_as_published: bool,
    pub id: Option<NonZeroU32>,
}

pub fn key(row: i64) -> Key {
    Key::new(Table::Inbox, &ClientId::new(), row)
}

impl Job {
    pub(super) fn weight(&self) -> usize {
        JOB_BYTES
            + match self {
                Job::Route(publication) => publication.message.weight() + size_of_val(&publication.held[..]),
                Job::Unsubscribe { names, .. } => names.iter().map(SubscriptionName::weight).sum(),
                Job::Subscribe(request) => request.name.filter.len(),
                _ => 0,
            }
    }

    /// Whether no answer and nothing stored depends on it, other than through queries.
    fn can_wait(&self) -> bool {
        matches!(self, Job::Route(Publication { message, reply: ReplyTo::Client(_, None), row: None, .. })
            if !may_update_discovery(&message.topic))
    }

    /// Whose packet it is.
    pub(super) fn connection(&self) -> Option<ConnectionId> {
        match self {
            Job::Route(Publication { reply, .. }) | Job::Unsubscribe { reply, .. } => reply.connection(),
            Job::Subscribe(request) => Some(request.connection),
            Job::EndSession(_) | Job::RenewRights(_) => None,
        }
    }
}

#[derive(Default)]
pub struct Inbox {
    pub(super) jobs: VecDeque<Job>,
    bytes: usize,
    /// See [`super::Core::let_messages_gather`].
    pub(super) may_gather: bool,
    /// Every job since it was last empty can wait.
    can_wait: bool,
    /// By publisher, how many messages the router has not finished.
    unfinished: HashMap<ClientId, usize>,
    /// The connection whose message the router is reading.
    pub(super) being_served: Option<ConnectionId>,
}

impl Inbox {
    pub fn push(&mut self, job: Job) {
        if let Job::Route(publication) = &job {
            *self.unfinished.entry(publication.publisher.client_id()).or_default() += 1;
        }
        self.can_wait = self.may_gather && (self.can_wait || self.jobs.is_empty()) && job.can_wait();
        self.bytes += job.weight();
        self.jobs.push_back(job);
    }

    pub fn pop(&mut self) -> Option<Job> {
        let job = self.jobs.pop_front()?;
        self.bytes -= job.weight();
        if self.jobs.is_empty() {
            self.jobs.shrink_to(64);
        }
        self.being_served = job.connection().filter(|_| matches!(job, Job::Route(_)));
        Some(job)
    }

    pub fn finish(&mut self, publisher: &Publisher) {
        self.being_served = None;
        if let Entry::Occupied(mut count) = self.unfinished.entry(publisher.client_id()) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
    }

    pub fn has_unfinished(&self, publisher: &Publisher) -> bool {
        !self.unfinished.is_empty() && self.unfinished.contains_key(&publisher.client_id())
    }

    pub fn is_gathering(&self) -> bool {
        self.may_gather && self.can_wait && self.jobs.len() < GATHERED_MESSAGES && self.bytes < GATHERED_BYTES
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// When the oldest message arrived.
    pub fn oldest_arrival(&self) -> Option<Now> {
        self.jobs.iter().find_map(|job| if let Job::Route(one) = job { Some(one.arrival) } else { None })
    }
}

pub fn is_overdue(since: Instant, now: Instant) -> bool {
    now >= since + super::ROUTER_TIMEOUT
}
