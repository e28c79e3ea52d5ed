//! The count of one bridge's waiting messages, which the bridge shares with the router and so need not wait for it.

use bytestring::ByteString;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::Notify;

use crate::destination::EXPORT;
use crate::metrics::Metric;
use crate::store::{Key, Store, Table, records};

pub struct Spool {
    pub name: ByteString,
    store: Store,
    /// Told of each message that is added.
    pub arrival: Notify,
    counts: Mutex<Counts>,
    /// Why the link is down.
    cause: Mutex<Option<String>>,
}

#[derive(Clone, Copy, Default)]
struct Counts {
    is_connected: bool,
    /// The config no longer has its bridge.
    is_orphan: bool,
    messages: u64,
    bytes: u64,
    sent: u64,
    received: u64,
    /// The messages that have found no room since one last did.
    dropping: u64,
}

impl Spool {
    /// With the number and the size of the messages that the store has.
    pub fn new(name: ByteString, store: Store, (messages, bytes): (u64, u64)) -> Spool {
        Spool {
            name,
            store,
            arrival: Notify::new(),
            cause: Mutex::default(),
            counts: Counts { messages, bytes, ..Counts::default() }.into(),
        }
    }

    pub fn messages(&self) -> u64 {
        self.counts.lock().messages
    }

    pub fn bytes(&self) -> u64 {
        self.counts.lock().bytes
    }

    pub fn is_draining(&self) -> bool {
        let counts = self.counts.lock();
        counts.is_connected && counts.messages > 0
    }

    pub fn push(&self, message: &records::Message) {
        let (data, mut counts) = (records::encode(message), self.counts.lock());
        counts.messages += 1;
        counts.dropping = 0;
        counts.bytes += data.len() as u64;
        self.store.spool(&self.name, data);
        self.arrival.notify_one();
    }

    pub fn remove(&self, row: i64, bytes: usize, is_sent: bool) {
        let mut counts = self.counts.lock();
        counts.messages = counts.messages.saturating_sub(1);
        counts.bytes = counts.bytes.saturating_sub(bytes as u64);
        counts.sent += u64::from(is_sent);
        self.store.delete(Key::new(Table::Spool, &self.name, row));
    }

    pub fn set_connected(&self, is_connected: bool) {
        self.counts.lock().is_connected = is_connected;
        self.cause.lock().take_if(|_| is_connected);
    }

    pub fn set_orphan(&self, is_orphan: bool) {
        self.counts.lock().is_orphan = is_orphan;
    }

    pub fn set_cause(&self, cause: String) {
        *self.cause.lock() = Some(cause);
    }

    pub fn count_dropped(&self) {
        self.counts.lock().dropping += 1;
    }

    /// For the health page, if anything is wrong.
    pub fn problem(&self) -> Option<Value> {
        let ((kind, name), counts) = (self.title(), *self.counts.lock());
        // Once the spool has emptied, the next message will find room.
        let dropping = if counts.is_connected && counts.messages == 0 { 0 } else { counts.dropping };
        let cause = self.cause.lock().clone();
        if counts.is_orphan {
            return (counts.messages > 0).then(|| json!({"kind": "orphan", "name": name, "cause": null}));
        }
        // An export counts as connected only after its first write.
        let is_down = !counts.is_connected && (kind == "bridge" || cause.is_some());
        (is_down || dropping > 0).then(|| {
            json!({"kind": kind, "name": name, "connected": counts.is_connected, "cause": cause, "dropping": dropping})
        })
    }

    pub fn count_received(&self) {
        self.counts.lock().received += 1;
    }

    /// `bridge` or `export`, and its name in the config.
    pub fn title(&self) -> (&'static str, &str) {
        self.name.strip_prefix(EXPORT).map_or(("bridge", &self.name), |name| ("export", name))
    }

    pub fn metrics(&self) -> impl Iterator<Item = Metric> {
        let (kind, name) = self.title();
        let Counts { is_connected, messages, bytes, sent, received, .. } = *self.counts.lock();
        [
            Metric::Gauge("connected", is_connected.into()),
            Metric::Gauge("spool/messages", messages),
            Metric::Gauge("spool/bytes", bytes),
            Metric::Counter("sent", sent),
        ]
        .into_iter()
        .chain((kind == "bridge").then_some(Metric::Counter("received", received)))
        .map(move |metric| Metric::Of(kind, name.into(), metric.into()))
    }
}
