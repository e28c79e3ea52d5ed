//! Putting settings and rules into effect, with the clients connected.

use std::sync::Arc;

use tildemq_plugin::Engine;

use super::catching_up::Past;
use super::{Observers, Pipeline};
use crate::access::Access;
use crate::clock::Now;
use crate::destination::Destination;
use crate::limits::SparqlLimits;
use crate::memory::{Budget, Share};
use crate::notifications::Channel;
use crate::overrides::Overrides;
use crate::rules::{Fresh, Rename, Rule, RuleRunner};
use crate::sparql::standing;
use crate::{control, history, home_assistant, mqtt, store};

/// The log of alarms takes at most one of so many parts of the data folder's quota.
const ALARM_LOG_PARTS: u64 = 64;

/// What the config says to the observers.
pub struct Settings {
    pub budget: Budget,
    pub has_access_rules: bool,
    pub rules: Vec<Rule>,
    pub sparql: Vec<standing::Settings>,
    pub sparql_limits: SparqlLimits,
    pub channels: Vec<Arc<Channel>>,
    pub control: control::Settings,
    /// The bridges and the exports.
    pub destinations: Vec<Destination>,
    pub history: history::Settings,
    pub home_assistant: home_assistant::Settings,
    pub storage: store::Settings,
}

impl Pipeline {
    /// `engine` is given where the matching has changed, and `overrides` where they have a file.
    pub fn reload(
        &mut self,
        settings: Settings,
        core: mqtt::Settings,
        engine: Option<Engine>,
        overrides: Option<Overrides>,
    ) {
        self.advance(Now::read());
        let (_transaction, access): (_, Arc<Access>) = (self.store.transaction(), core.access.clone());
        let changed = self.core.lock().reconfigure(core, Now::read());
        self.settings = settings;
        if let Some(overrides) = overrides {
            self.overrides = overrides.into();
        }

        // An edited rule may notify a channel that is new.
        self.configure_rules();

        // What ends is cleared by the engine that it has run in.
        self.observers.streams.close_outdated(&access, self.router.engine_mut(), engine.as_ref());
        let (interrupted, fresh) =
            (self.router.interrupt(&changed, engine.as_ref()), self.retire_rules(None));
        // Held until the bridges have subscribed again, so that their situations go on.
        let mut held = self.observers.bridges.close(&self.settings.destinations, self.router.engine_mut());
        if let Some(engine) = engine {
            held.clear();
            self.abandon_history_replays();
            self.router.replace_engine(engine);
            self.observers.rules.resubscribe(self.router.engine_mut());
            self.observers.streams.resubscribe(&mut self.router);
        }
        changed.into_iter().for_each(|session| self.router.renew_situations(session));
        self.configure_observers();
        held.into_iter().for_each(|query| self.router.engine_mut().unsubscribe(query));

        // Nothing may be published before this, since the new engine then forgets the situations that nobody has taken on.
        self.deliver_occurrences();
        let past = Past::new(&self.observers.registry.messages, self.last_arrival_at_start);
        self.router.resume(
            interrupted,
            self.observers.streams.queries().collect(),
            |router, query, topics, remembered| past.catch_up(router, query, topics, remembered, |_| false),
        );
        self.start_rules(fresh);
    }

    pub(super) fn configure_observers(&mut self) {
        self.apply_corrections();
        self.configure_rules();
        let (settings, quota) = (&self.settings, self.quota());
        let Observers { history, registry, home_assistant, bridges, announcements, sparql, .. } =
            &mut self.observers;
        sparql.configure(&settings.sparql, settings.sparql_limits);
        let share = |share| settings.budget.bytes(share);
        registry.configure(share(Share::LastMessages), quota);
        announcements.most_bytes = share(Share::StoredAnnouncements);
        self.store.set_memory_limits(store::MemoryLimits {
            history_bytes: share(Share::UnwrittenRows),
            spool_bytes: share(Share::UnwrittenRows),
        });
        history.configure(&settings.history, quota);
        home_assistant.configure(&settings.home_assistant, share(Share::Entities), &self.router);
        bridges.open(&settings.destinations, &mut self.router, share(Share::Summaries));
        self.core.lock().set_bridges(bridges.client_ids());
    }

    fn configure_rules(&mut self) {
        let (quota, settings, rules) = (self.quota(), &self.settings, &mut self.observers.rules);
        let share = |share| settings.budget.bytes(share);
        rules.outbox.most_bytes = share(Share::Outbox);
        let quarter = share(Share::Alarms) / 4;
        (rules.alarms.most_bytes, rules.control.most_bytes) = (quarter, quarter);
        rules.alarms.log.most_bytes =
            quota.map_or(quarter, |quota| quarter.min((quota / ALARM_LOG_PARTS) as usize));
        rules.alarms.outbox.configure(&settings.channels, quarter);
        rules.control.settings = settings.control.clone();
    }

    /// Before a stop, so that the bridges can still send them.
    pub fn release_summaries(&mut self) {
        self.observers.bridges.release_summaries(None);
    }

    /// The data folder's, if there is one.
    pub fn quota(&self) -> Option<u64> {
        self.store.is_durable().then_some(self.settings.storage.quota_bytes.0)
    }

    pub fn overrides(&self) -> &Arc<Overrides> {
        &self.overrides
    }

    /// For a change that the console has made.
    pub fn set_overrides(&mut self, overrides: Overrides, rename: Option<Rename>) {
        self.overrides = overrides.into();
        self.advance(Now::read());
        self.apply_corrections();
        self.apply_rules(rename);
    }

    /// For a device that the overrides now say is forgotten. `kinds` are those of the messages that were its alone.
    pub fn forget_device(&mut self, device: &str, kinds: &[u64], sources: &[&str]) {
        self.observers.registry.forget(device, kinds);
        self.with_rules(|rules, context| rules.control.forget(device, context.time.wall));
        self.observers.home_assistant.withdraw(device, sources, &self.router);
        self.follow_timers();
    }

    fn apply_corrections(&mut self) {
        if let Err(error) = self.router.engine_mut().set_overrides(&self.overrides.matching) {
            tracing::error!("the console's corrections do not fit the config: {error}");
        }
    }

    pub fn wanted_rules(&self) -> Vec<Rule> {
        let (own, running) = (&self.settings.rules, self.observers.rules.rules().map(|(rule, ..)| rule));
        let mut wanted = self.overrides.rules_beside(own);
        if self.overrides.is_left_out {
            // Which of them the file still has is not known, and a mistake in it must not clear their alarms.
            wanted.extend(running.filter(|old| own.iter().all(|new| new.name != old.name)).cloned());
        }
        wanted
    }

    /// Whether any of them would have to start afresh.
    pub fn lacks_any(&self, rules: &[Rule]) -> bool {
        rules.iter().any(|new| !self.observers.rules.rules().any(|(old, ..)| old.hears_the_same(new)))
    }

    pub fn apply_rules(&mut self, rename: Option<Rename>) {
        self.advance(Now::read());
        let _transaction = self.store.transaction();
        let fresh = self.retire_rules(rename);
        self.start_rules(fresh);
    }

    fn retire_rules(&mut self, rename: Option<Rename>) -> Vec<Fresh> {
        let wanted = self.wanted_rules();
        self.with_rules(|rules, context| rules.retire(&wanted, rename, context))
    }

    fn start_rules(&mut self, fresh: Vec<Fresh>) {
        let (wanted, past) =
            (self.wanted_rules(), Past::new(&self.observers.registry.messages, self.last_arrival_at_start));
        self.observers.rules.start(fresh, &wanted, &mut self.router, |router, query, rule, remembered| {
            past.catch_up(router, query, &rule.topics, remembered, |topic| rule.may_publish_on(topic))
        });
        self.update_gathering();
        self.follow_timers();
        self.with_rules(RuleRunner::drop_orphans);
        self.follow_timers();
        let mut actions = self.observers.rules.rules().flat_map(|(rule, ..)| &rule.actions);
        self.observers.registry.settable.is_needed = actions.any(|action| action.restore);
    }
}
