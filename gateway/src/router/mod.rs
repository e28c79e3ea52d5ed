//! The router: it gives messages to the engine, and their matches to the sessions that have subscribed to queries.
//!
//! It has no socket and no clock. All else that cares about messages is an [`Observer`], of which it knows no more.

mod clock;
mod keeping;
mod matches;
mod observer;
mod renewing;
mod retained_replay;
mod routing;
mod since;
mod subscribing;
mod subscriptions;
mod tables;

use std::collections::VecDeque;
use std::sync::Arc;

use tildemq_plugin::{Engine, QueryId};

pub use clock::Clock;
use keeping::Keeper;
pub use matches::Matches;
pub use observer::{Observer, Origin, Routed};
pub use renewing::censored;
use retained_replay::RetainedReplay;
pub use since::{PastMatches, Since};
use subscriptions::Subscriptions;
pub use subscriptions::report_topic;
use tables::TableRequest;

use crate::clock::Now;
use crate::mqtt::{Retained, SharedCore};
use crate::report::Report;
use crate::store::{Contents, Store};

/// So many retained messages are shown to a new engine, so that `$explain` knows their devices at once.
const INTRODUCED: usize = 1000;

/// Equal for as long as messages are read alike.
pub type Revision = (u64, u64);

pub struct Router {
    engine: Engine,
    /// Incremented when a reload replaces the engine.
    generation: u64,
    core: SharedCore,
    store: Store,
    report: Report,
    clock: Clock,
    subscriptions: Subscriptions,
    retained_replays: VecDeque<RetainedReplay>,
    table_requests: VecDeque<TableRequest>,
    keeper: Keeper,
    last_serial: u64,
}

impl Router {
    pub fn new(engine: Engine, core: SharedCore, store: Store, report: Report, now: Now) -> Router {
        let (subscriptions, retained_replays) = Default::default();
        let clock = Clock::new(now);
        let mut router = Router {
            table_requests: VecDeque::new(),
            keeper: Keeper::new(store.clone(), report.clone()),
            engine,
            generation: 0,
            core,
            store,
            report,
            clock,
            subscriptions,
            retained_replays,
            last_serial: 0,
        };
        router.set_time(now);
        router
    }

    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    /// For observers' own queries. Messages go in by [`Self::route`] alone.
    pub fn engine_mut(&mut self) -> &mut Engine {
        &mut self.engine
    }

    pub fn revision(&self) -> Revision {
        (self.generation, self.engine.revision())
    }

    pub fn clock(&self) -> Clock {
        self.clock
    }

    /// No message that arrived before `now` may still wait. Follow it with [`Self::deliver_occurrences`].
    pub fn set_time(&mut self, now: Now) {
        self.clock.advance(now);
        self.engine.set_time(self.clock.now().wall, self.clock.uptime());
    }

    /// Has a query's state stored, if it needs that, and gives it what was stored before the start.
    pub fn keep(&mut self, query: QueryId) {
        self.keeper.adopt(&mut self.engine, query, self.clock.uptime());
    }

    /// Once a second.
    pub fn tick(&mut self) {
        self.keeper.tick(&mut self.engine, self.clock.uptime());
    }

    /// From now on, what is stored of a query outlasts its last subscriber.
    pub fn begin_to_stop(&mut self) {
        self.keeper.is_stopping = true;
    }

    pub fn save_all(&mut self) {
        self.keeper.save_all(&mut self.engine);
    }

    /// The time for a message that arrived at `now`, which is after every earlier one's.
    pub fn stamp(&mut self, now: Now) -> Now {
        self.clock.step(now)
    }

    /// The retained messages that have been routed, in the order of their topics.
    pub fn retained(&self, filter: &str) -> Vec<Arc<Retained>> {
        self.core.lock().retained(filter, self.clock.now().steady)
    }

    /// Takes on the queries of the sessions that the core has restored. Situations that were not stored start as new ones do.
    pub fn restore(&mut self, contents: &mut Contents) {
        self.keeper.restore(contents);
        self.introduce_retained();
        let restored = self.core.lock().query_subscriptions();
        for (session, name, options) in restored {
            let queries = self.engine.query_count();
            self.reinstate(session, &name, options);
            let Some(interest) = self.subscriptions.get(session, &name).map(|held| held.interest.clone())
            else {
                continue;
            };
            if self.engine.can_clear(interest.query) {
                let active =
                    self.active(interest.query, interest.topics(), self.engine.query_count() > queries);
                self.send_occurrences(
                    session,
                    &interest,
                    options,
                    active.into_iter().filter(|_| name.group.is_none()),
                    false,
                );
            }
        }
    }

    /// Subscriptions go on, if the new engine can read them. Observers must subscribe again before the next message.
    pub fn replace_engine(&mut self, engine: Engine) {
        let earlier = std::mem::replace(&mut self.engine, engine);
        self.generation += 1;
        self.engine.inherit(earlier);
        self.introduce_retained();
        for (session, name, held) in std::mem::take(&mut self.subscriptions).iter() {
            self.reinstate(session, name, held.options);
        }
    }

    fn introduce_retained(&mut self) {
        // A replay teaches nothing, but needs a query.
        let Ok(query) = self.engine.subscribe("*") else { return };
        for retained in self.retained("#").iter().take(INTRODUCED) {
            self.engine.replay(query, &retained.input().message());
        }
        self.engine.unsubscribe(query);
    }
}
