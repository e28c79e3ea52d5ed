//! The router, joined to its observers: rules, the history, devices, Home Assistant, event streams and bridges.
//!
//! It takes the core's jobs one at a time. The [broker](crate::broker) lends it to whichever thread has work for it.

mod catching_up;
mod history_replays;
mod publishing;
mod reloading;
mod responding;
mod system_topics;
mod ticking;
mod views;

use std::sync::Arc;

use tildemq_plugin::Engine;
use tokio::sync::Notify;

pub use history_replays::HistoryReplay;
use history_replays::HistoryReplays;
pub use reloading::Settings;
use system_topics::SystemTopics;
pub use views::StandingQuery;

use crate::alarms::Time;
use crate::announcements::Announcements;
use crate::bridge_queues::BridgeQueues;
use crate::clock::Now;
use crate::devices::Registry;
use crate::event_streams::EventStreams;
use crate::history::{History, number_at};
use crate::home_assistant::Announcer;
use crate::memory::Share;
use crate::mqtt::SharedCore;
use crate::overrides::Overrides;
use crate::report::Report;
use crate::router::{Observer, Router};
use crate::rules::{Context, RuleId, RuleRunner};
use crate::sparql::standing::StandingQueries;
use crate::store::{Contents, Store};

pub struct Pipeline {
    settings: Settings,
    overrides: Arc<Overrides>,
    core: SharedCore,
    store: Store,
    report: Report,
    router: Router,
    observers: Observers,
    history_replays: HistoryReplays,
    /// Told of each subscription to `$now`.
    pub table_asked: Arc<Notify>,
    system_topics: SystemTopics,
    /// The history's last batch and last arrival from before the start.
    last_batch_at_start: i64,
    last_arrival_at_start: i64,
    /// A rule has fired or cleared since the history's last batch.
    has_alarm_in_open_batch: bool,
    store_was_failing: bool,
}

struct Observers {
    rules: RuleRunner,
    history: History,
    registry: Registry,
    home_assistant: Announcer,
    streams: EventStreams,
    bridges: BridgeQueues,
    announcements: Announcements,
    sparql: StandingQueries,
}

impl Observers {
    /// Lends them all, for a message that `chain` has led to.
    fn lend(&mut self, chain: &[RuleId], work: impl FnOnce(&mut [&mut dyn Observer])) {
        let Observers { rules, history, registry, home_assistant, streams, bridges, announcements, sparql } =
            self;
        work(&mut [
            &mut rules.listening(chain),
            history,
            registry,
            home_assistant,
            streams,
            bridges,
            announcements,
            sparql,
        ]);
    }
}

impl Pipeline {
    /// Takes up what the store holds. The core has done so already. Follow it with [`Self::apply_rules`].
    pub fn restore(
        settings: Settings,
        engine: Engine,
        overrides: Overrides,
        (core, store, report): (SharedCore, Store, Report),
        mut contents: Contents,
        now: Now,
    ) -> Pipeline {
        let mut router = Router::new(engine, core.clone(), store.clone(), report.clone(), now);
        let mut observers = Observers {
            rules: RuleRunner::new(store.clone(), report.clone()),
            history: History::new(store.clone()),
            registry: Registry::new(store.clone()),
            home_assistant: Announcer::new(report.clone()),
            streams: EventStreams::new(report.clone()),
            bridges: BridgeQueues::new(store.clone(), report.clone()),
            announcements: Announcements::new(store.clone(), report.clone()),
            sparql: StandingQueries::new(report.clone()),
        };
        observers.announcements.restore(&mut contents, router.engine_mut(), settings.has_access_rules);
        let quota = store.is_durable().then_some(settings.storage.quota_bytes.0);
        observers.registry.configure(settings.budget.bytes(Share::LastMessages), quota);
        observers.registry.restore(&mut contents, &report);
        observers.registry.introduce(router.engine_mut());
        router.restore(&mut contents);
        observers.history.restore(&contents);
        let wanted = overrides.rules_beside(&settings.rules);
        let time = Time { wall: number_at(now.wall), uptime: router.clock().uptime() };
        let context =
            &mut Context { engine: router.engine_mut(), messages: &observers.registry.messages, time };
        observers.rules.control.settings = settings.control.clone();
        observers.rules.restore(&mut contents, &wanted, context);
        observers.bridges.restore(&mut contents, &settings.destinations);
        let mut pipeline = Pipeline {
            settings,
            overrides: overrides.into(),
            core,
            store,
            report,
            router,
            observers,
            history_replays: HistoryReplays::default(),
            table_asked: Arc::default(),
            system_topics: SystemTopics::default(),
            last_batch_at_start: contents.last_batch,
            last_arrival_at_start: contents.last_arrival,
            has_alarm_in_open_batch: false,
            store_was_failing: false,
        };
        pipeline.configure_observers();
        pipeline
    }
}
