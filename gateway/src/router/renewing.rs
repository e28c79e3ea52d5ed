//! Subscribers' situations through a change of rights or of the engine. None that was active ends without a clearing.

use std::collections::BTreeSet;

use foldhash::HashSet;
use serde_json::json;
use tildemq_plugin::{Engine, Occurrence, QueryId, Remembered};

use super::Router;
use super::subscriptions::Interest;
use crate::access::Rights;
use crate::mqtt::{Options, SessionId, SubscriptionName};

/// A subscription whose situation is about to lose its state.
pub struct Interrupted {
    session: SessionId,
    name: SubscriptionName,
    interest: Interest,
    options: Options,
    clearings: Vec<Occurrence>,
    remembered: Vec<Remembered>,
}

impl Router {
    /// Gives a session's situations its present rights. One whose rights are the same keeps its state.
    pub fn renew_situations(&mut self, session: SessionId) {
        let own = self
            .subscriptions
            .of_session(session)
            .filter(|(_, held)| self.engine.is_situation(held.interest.query));
        for (name, options) in own.map(|(name, held)| (name.clone(), held.options)).collect::<Vec<_>>() {
            self.reinstate(session, &name, options);
        }
    }

    /// The situations that will not outlast the new rights of the `changed` sessions, or `next_engine`.
    pub fn interrupt(&mut self, changed: &[SessionId], next_engine: Option<&Engine>) -> Vec<Interrupted> {
        let (changed, mut interrupted) = (HashSet::from_iter(changed), Vec::new());
        for (session, name, held) in self.subscriptions.iter() {
            let (query, is_refused_by) =
                (held.interest.query, |engine: &Engine| engine.read_filter(&name.filter).is_err());
            if self.engine.can_clear(query)
                && (changed.contains(&session) || next_engine.is_some_and(is_refused_by))
            {
                let (clearings, remembered) =
                    (self.engine.owed_clearings(query), self.engine.remembered(query));
                let (name, interest, options) = (name.clone(), held.interest.clone(), held.options);
                interrupted.push(Interrupted { session, name, interest, options, clearings, remembered });
            }
        }
        interrupted
    }

    /// Starts each again from what its subscriber may read now, and tells it only of the groups that have changed.
    ///
    /// Those that are `running`, or that another subscriber has kept going, need no `start`.
    pub fn resume(
        &mut self,
        interrupted: Vec<Interrupted>,
        mut running: BTreeSet<QueryId>,
        start: impl Fn(&mut Router, QueryId, &str, &[Remembered]) -> Vec<Occurrence>,
    ) {
        let names: HashSet<_> = interrupted.iter().map(|one| (one.session, &one.name)).collect();
        let others =
            self.subscriptions.iter().filter(|(session, name, _)| !names.contains(&(*session, *name)));
        running.extend(others.map(|(.., held)| held.interest.query));
        for Interrupted { session, name, interest, options, clearings, remembered } in interrupted {
            let Some(identity) = self.core.lock().identity(session) else { continue };
            let active = match self.subscriptions.get(session, &name).map(|held| held.interest.query) {
                Some(query) if running.insert(query) => start(self, query, interest.topics(), &remembered),
                Some(query) => self.active(query, "#", false),
                None => Vec::new(),
            };
            let groups = |all: &[Occurrence]| all.iter().map(|one| one.group.clone()).collect::<HashSet<_>>();
            let (before, after) = (groups(&clearings), groups(&active));
            let cleared = clearings.into_iter().filter(|one| !after.contains(&one.group));
            let fired = active.into_iter().filter(|one| !before.contains(&one.group));
            let changes = cleared.map(|one| censored(one, &identity.rights)).chain(fired);
            self.send_occurrences(session, &interest, options, changes, false);
        }
    }
}

/// A clearing for one who may no longer read its topic says only which situation has ended.
pub fn censored(mut clearing: Occurrence, rights: &Rights) -> Occurrence {
    if !rights.may_read(&clearing.topic) {
        let Occurrence { topic, delivery, tags, .. } = &mut clearing;
        let whole: serde_json::Value = serde_json::from_slice(&delivery.payload).unwrap_or_default();
        let bare = json!({"state": "cleared", "reason": "rule", "topic": topic, "source": whole["source"], "time": whole["time"]});
        let is_json = delivery.content_type == Some("application/json");
        delivery.payload = if is_json { bare.to_string().into() } else { Vec::new() };
        tags.clear();
    }
    clearing
}
