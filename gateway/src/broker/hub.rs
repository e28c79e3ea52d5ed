//! The broker's state, and what it does each second.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rmqtt::types::{ClientId, HashMap};
use tildemq_plugin::Engine;
use tokio::sync::Notify;

use super::announcements::Announcements;
use super::backlog::Total;
use super::connection::Connection;
use super::outlet::Outlet;
use super::publishing::Sender;
use super::replaying::Replay;
use super::report::{Loss, Report};
use super::retained::RetainedStore;
use super::ruling::Rules;
use super::session::Session;
use super::subscriptions::Subscriptions;
use super::tap::Tap;
use crate::access::Access;
use crate::config::Config;
use crate::devices::LastMessages;
use crate::history::History;
use crate::home_assistant::Announcer;
use crate::metrics::Metric;
use crate::overrides::Overrides;
use crate::store::Store;

pub struct Hub {
    pub config: Config,
    pub access: Arc<Access>,
    pub engine: Engine,
    /// Counts the engines that it has had.
    pub engines: u64,
    pub overrides: Arc<Overrides>,
    pub store: Store,
    pub sessions: HashMap<ClientId, Session>,
    pub connected: usize,
    pub persistent_sessions: usize,
    pub backlogs: Total,
    pub subscriptions: Subscriptions,
    pub retained: RetainedStore,
    pub announcements: Announcements,
    /// One for each bridge that the config or the store knows.
    pub outlets: Vec<Outlet>,
    pub rules: Rules,
    pub roster: LastMessages,
    pub taps: Vec<Tap>,
    pub announcer: Announcer,
    pub history: History,
    history_bytes: u64,
    pub last_batch_at_start: i64,
    pub last_arrival_at_start: i64,
    pub replays: VecDeque<Replay>,
    pub replay_started: Arc<Notify>,
    /// The steady clock: its start, its last reading, and when rules' state and counts were last saved.
    pub started: Instant,
    pub now: Duration,
    pub saved: Duration,
    pub counts_saved: Duration,
    /// A rule has fired or cleared since the history's last batch.
    pub has_alarm_in_open_batch: bool,
    pub report: Report,
    pub stopping: bool,
    store_was_failing: bool,
}

impl Hub {
    pub fn new(config: Config, access: Access, engine: Engine, overrides: Overrides, store: Store) -> Hub {
        Hub {
            config,
            access: access.into(),
            engine,
            engines: 0,
            overrides: overrides.into(),
            roster: LastMessages::default(),
            taps: Vec::new(),
            announcer: Announcer::default(),
            sessions: HashMap::default(),
            connected: 0,
            persistent_sessions: 0,
            backlogs: Total::default(),
            subscriptions: Subscriptions::default(),
            retained: RetainedStore::new(store.clone()),
            announcements: Announcements::new(store.clone()),
            outlets: Vec::new(),
            rules: Rules::new(store.clone()),
            history: History::new(store.clone()),
            history_bytes: 0,
            last_batch_at_start: 0,
            last_arrival_at_start: 0,
            replays: VecDeque::new(),
            replay_started: Arc::default(),
            started: Instant::now(),
            now: Duration::ZERO,
            saved: Duration::ZERO,
            counts_saved: Duration::ZERO,
            has_alarm_in_open_batch: false,
            store,
            report: Report::new(Instant::now()),
            stopping: false,
            store_was_failing: false,
        }
    }

    pub fn connection(&self, client: &str) -> Option<&Connection> {
        self.sessions.get(client)?.connection.as_ref()
    }

    pub fn connections(&self) -> impl Iterator<Item = &Connection> {
        self.sessions.values().filter_map(|session| session.connection.as_ref())
    }

    /// Whether every connected client has acknowledged all that it is owed.
    pub fn is_flushed(&self) -> bool {
        self.sessions.values().all(|session| {
            session.connection.as_ref().is_none_or(|connection| {
                session.backlog.is_empty()
                    && connection.wire.out_inflight().try_read().is_ok_and(|w| w.is_empty())
            })
        })
    }

    /// Does what has become due, and publishes the figures.
    pub fn tick(&mut self, now: Instant) {
        self.settle_all(now);
        self.retained.drop_expired(now);
        self.tick_situations();
        self.history.tick(self.now);
        let (bytes, dropped) = self.store.history_figures();
        self.history_bytes = bytes;
        (0..dropped).for_each(|_| self.report.lost(Loss::HistoryFull, "the history"));
        self.report.tick(now);
        self.announcer.tick(self.now);
        let fault = self.store.fault();
        match (std::mem::replace(&mut self.store_was_failing, fault.is_some()), fault) {
            (_, Some(fault)) => self.report.warnings.warn("cannot store", &fault, &fault),
            (true, None) => {
                self.report.warnings.warn("storing again", (), "all that waited has been written")
            }
            (false, None) => {}
        }
        let figures = self.figures();
        for message in self.report.changes(&figures) {
            self.route(Sender::Broker, message);
        }
    }

    /// Hands the store what it has not been told yet.
    pub fn put_away(&mut self) {
        self.history.close();
        self.set_time();
        // Messages that wait to be put in order have been acknowledged.
        self.engine.finish(self.now);
        self.follow_timers();
        self.save_rules();
        if let (calls @ 1.., false) = (self.rules.outbox.len(), self.store.is_durable()) {
            tracing::warn!("{calls} webhook calls are lost, since there is no data folder to keep them in");
        }
    }

    pub fn figures(&self) -> Vec<Metric> {
        let gauges = [
            ("clients", self.connected),
            ("sessions", self.sessions.len()),
            ("subscriptions", self.subscriptions.count()),
            ("queries", self.engine.query_count()),
            ("retained/bytes", self.retained.bytes()),
            ("rules/waiting_calls", self.rules.outbox.len()),
            ("backlog/bytes", self.backlogs.get()),
            ("storage/failing", self.store.fault().is_some().into()),
        ];
        let gauges = gauges.into_iter().map(|(name, value)| Metric::Gauge(name, value as u64));
        gauges
            .chain([
                Metric::Gauge("storage/bytes", self.store.bytes_used()),
                Metric::Counter("storage/syncs", self.store.syncs()),
                Metric::Gauge("history/bytes", self.history_bytes),
                Metric::Counter("messages/late", self.engine.late_messages()),
                Metric::Counter("console/forgotten", self.roster.forgotten),
                Metric::Counter("rules/actions", self.rules.actions),
            ])
            .chain(self.report.counters())
            .chain(self.outlets.iter().flat_map(Outlet::figures))
            .collect()
    }
}
