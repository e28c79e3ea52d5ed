//! Putting a new config into effect, with the clients connected.

use tildemq_plugin::Engine;

use super::hub::Hub;
use super::outlet::Outlet;
use super::publishing::{Origin, Routed};
use super::retained::Retained;
use super::subscriptions::Subscriptions;
use crate::access::Access;
use crate::config::Config;
use crate::devices::OWN_CLIENT;
use crate::home_assistant::Outgoing;
use crate::overrides::Overrides;
use crate::rules::Rename;

impl Hub {
    /// `engine` is given where the matching has changed, and `overrides` where they have a file.
    pub fn reload(
        &mut self,
        config: Config,
        access: Access,
        engine: Option<Engine>,
        overrides: Option<Overrides>,
    ) {
        self.advance();
        let _transaction = self.store.transaction();
        (self.config, self.access) = (config, access.into());
        overrides.into_iter().for_each(|overrides| self.overrides = overrides.into());

        // What ends is cleared by the engine that it has run in.
        self.close_outdated_taps(engine.as_ref());
        let (interrupted, fresh) = (self.update_rights(engine.as_ref()), self.retire_rules(None));
        for outlet in &mut self.outlets {
            if let Some(bridge) = self.config.bridges.iter().find(|bridge| bridge.name == *outlet.name) {
                outlet.clear_removed(bridge, &mut self.engine, &mut self.report);
            }
        }
        // Held until the bridges have subscribed again, so that their situations go on.
        let mut held: Vec<_> = self.outlets.iter_mut().flat_map(Outlet::close).collect();
        if let Some(engine) = engine {
            held.clear();
            self.replace_engine(engine);
        }
        self.apply_config();
        held.into_iter().for_each(|query| self.engine.unsubscribe(query));

        // Nothing may be published before this, since the new engine then forgets the situations that nobody has taken on.
        self.deliver_occurrences(Origin::default(), &mut Routed::default());
        self.resume(interrupted);
        self.start_rules(fresh);
        self.follow_timers();
    }

    /// Puts the rules into effect after the start, or after a change that the console has made.
    pub fn apply_rules(&mut self, rename: Option<Rename>) {
        self.advance();
        let _transaction = self.store.transaction();
        let fresh = self.retire_rules(rename);
        self.start_rules(fresh);
        self.follow_timers();
    }

    pub fn apply_corrections(&mut self) {
        if let Err(error) = self.engine.set_overrides(&self.overrides.matching) {
            tracing::error!("the console's corrections do not fit the config: {error}");
        }
    }

    /// Withdraws what was announced under other settings, also before a restart.
    fn apply_announcements(&mut self) {
        let settings = &self.config.home_assistant;
        self.announcer.configure(settings);
        for Retained { message, .. } in self.retained.matching("#").filter(|kept| kept.client == OWN_CLIENT) {
            let stale = message.origin.clone().filter(|origin| !settings.covers(&message.topic, origin));
            let withdrawal = |origin| Outgoing {
                topic: message.topic.to_string(),
                payload: String::new(),
                retain: true,
                origin,
            };
            self.announcer.outbox.extend(stale.map(withdrawal));
        }
    }

    fn replace_engine(&mut self, engine: Engine) {
        self.abandon_replays();
        let earlier = std::mem::replace(&mut self.engine, engine);
        self.engines += 1;
        self.engine.inherit(earlier);
        self.introduce_retained();
        self.rules.running.retain_mut(|running| {
            let outcome = running.resubscribe(&mut self.engine);
            outcome
                .inspect_err(|error| tracing::error!("the rule {:?} cannot run: {error}", running.rule.name))
                .is_ok()
        });
        self.resubscribe_taps();
        self.subscriptions = Subscriptions::default();
        let mut all = Vec::new();
        for (client, session) in &mut self.sessions {
            all.extend(
                session
                    .subscriptions
                    .drain()
                    .map(|((_, filter), held)| (client.clone(), filter, held.options)),
            );
            session.queries = 0;
        }
        for (client, filter, options) in all {
            self.reinstate(&client, filter, options);
        }
    }

    /// Holds every session to its rights, and opens the bridges' outlets.
    pub fn apply_config(&mut self) {
        for (client, session) in &mut self.sessions {
            session.backlog.drop_forbidden(&session.rights, &mut self.report);
            if let Some(connection) =
                session.connection.as_ref().filter(|one| !self.access.admits(&one.login))
            {
                let details = format_args!("client {client:?}: its login is no longer valid");
                self.report.warnings.warn("connection closed", client, details);
                connection.close();
            }
        }
        for client in self.sessions.keys().cloned().collect::<Vec<_>>() {
            self.renew_situations(&client);
        }
        self.apply_corrections();
        self.apply_announcements();
        let quota = self.store.is_durable().then_some(self.config.storage.quota_bytes.0);
        self.history.configure(&self.config.history, quota);
        for bridge in &self.config.bridges {
            let index =
                self.outlets.iter().position(|outlet| outlet.name == bridge.name).unwrap_or_else(|| {
                    self.outlets.push(Outlet::new(
                        bridge.name.as_str().into(),
                        self.store.clone(),
                        Default::default(),
                        (0, 0),
                    ));
                    self.outlets.len() - 1
                });
            self.outlets[index].open(bridge, &mut self.engine, &self.retained);
        }
        for Outlet { name, spooled, .. } in self.outlets.iter().filter(|outlet| outlet.spooled > 0) {
            if self.config.bridges.iter().all(|bridge| bridge.name != **name) {
                tracing::warn!(
                    "{spooled} messages are kept for a bridge called `{name}`, which the config does not have"
                );
            }
        }
    }
}
