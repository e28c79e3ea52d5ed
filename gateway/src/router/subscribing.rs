//! Subscribing to `$match` and `$explain`, and what a new subscription is sent at once.

use std::sync::Arc;

use bytestring::ByteString;
use tildemq_plugin::{Filter, Occurrence, QueryError, QueryId, topic_matches};

use super::subscriptions::{Interest, Subscription};
use super::{Router, Since};
use crate::access::Rights;
use crate::mqtt::{
    ClientId, Identity, Message, Options, QoS, Refusal, SessionId, SubscribeRequest, SubscriptionName,
};

/// What a subscription still has to be sent of the past.
enum Past {
    Nothing,
    Retained { is_new: bool },
    History(Since),
}

/// A situation that a client has subscribed to.
pub struct SubscribedSituation {
    pub client: ClientId,
    pub query: QueryId,
    pub text: String,
    pub topics: String,
}

impl Router {
    /// Answers a request, or [begins to](Self::continue_replays). Returns what it asks of the history.
    pub fn subscribe(&mut self, request: &SubscribeRequest) -> Option<Since> {
        let (outcome, since) = match self.try_subscribe(request) {
            Ok(Past::Retained { is_new }) => {
                self.start_retained_replay(request.clone(), is_new);
                return None;
            }
            Ok(Past::History(since)) => (Ok(()), Some(since)),
            Ok(Past::Nothing) => (Ok(()), None),
            Err(refusal) => (Err(refusal), None),
        };
        self.core.lock().finish_subscription(request, outcome);
        since
    }

    fn try_subscribe(&mut self, request: &SubscribeRequest) -> Result<Past, Refusal> {
        let SubscribeRequest { session, ref name, options, .. } = *request;
        if let Some(table) = self.engine.read_table_filter(&name.filter) {
            return self.ask_for_table(request, table.map_err(Refusal::invalid)?).map(|()| Past::Nothing);
        }
        // The engine speaks first, since it can say more about a wildcard in a query.
        let filter = self.engine.read_filter(&name.filter).map_err(Refusal::invalid)?;
        let topics =
            if let Filter::Match { topics, .. } = filter { Some(topics.unwrap_or("#")) } else { None };
        let is_new = self.core.lock().check_subscription(request, topics)?;
        let Some(identity) = self.core.lock().identity(session) else { return Ok(Past::Nothing) };
        if let Filter::Explain { query, topic } = filter {
            let explanation = self.explanation(query, topic, &identity.rights);
            let mut core = self.core.lock();
            core.begin_subscription(request);
            core.send_answers(session, options, vec![explanation], false);
            return Ok(Past::Nothing);
        }
        let queries = self.engine.query_count();
        let interest = self.add_query(name, filter, &identity)?;
        let is_new_query = self.engine.query_count() > queries;
        let since = self.engine.since(interest.query).filter(|_| request.wants_retained(is_new));
        self.last_serial += 1;
        let since =
            since.map(|duration| Since { session, name: name.clone(), serial: self.last_serial, duration });
        let replay = since.as_ref().map(|since| since.serial);
        self.put(session, name, Subscription { interest: interest.clone(), options, replay });

        // Until the core has the query, it tells the router of no change to the session.
        let current = {
            let mut core = self.core.lock();
            core.add_subscription(session, name, options);
            core.begin_subscription(request);
            core.identity(session)
        };
        if current.is_none_or(|current| current.rights != identity.rights) {
            self.reinstate(session, name, options);
            return Ok(Past::Nothing);
        }
        Ok(match since {
            Some(since) => Past::History(since),
            None if !request.wants_retained(is_new) => Past::Nothing,
            None if !self.engine.is_situation(interest.query) => Past::Retained { is_new },
            None => {
                let active = self.active(interest.query, interest.topics(), is_new_query);
                self.send_occurrences(session, &interest, options, active, true);
                Past::Nothing
            }
        })
    }

    /// Gives a session a subscription that it had before a restart, with other rights or in another engine. One that
    /// cannot be read any more is ended.
    pub(super) fn reinstate(&mut self, session: SessionId, name: &SubscriptionName, options: Options) {
        let Some(identity) = self.core.lock().identity(session) else {
            return self.unsubscribe(session, name);
        };
        let filter = self.engine.read_filter(&name.filter).map_err(Refusal::invalid);
        match filter.and_then(|filter| self.add_query(name, filter, &identity)) {
            Ok(interest) => {
                if let Some(Interest { query, seal: Some(seal), .. }) =
                    self.subscriptions.get(session, name).map(|held| &held.interest)
                    && *query != interest.query
                    && identity.rights.may_read(seal)
                {
                    self.engine.carry_over(*query, interest.query);
                }
                self.put(session, name, Subscription { interest, options, replay: None });
            }
            Err(refusal) => {
                self.unsubscribe(session, name);
                let mut core = self.core.lock();
                core.report_refusal(session, name, &refusal);
                core.remove_subscription(session, name);
            }
        }
    }

    fn add_query(
        &mut self,
        name: &SubscriptionName,
        filter: Filter<'_>,
        identity: &Identity,
    ) -> Result<Interest, Refusal> {
        let Filter::Match { query, topics } = filter else { return Err(Refusal::invalid("it has no query")) };
        let account = identity.user.clone().unwrap_or_else(|| format!("client {}", identity.client));
        let query = self.subscribe_query(query, topics.unwrap_or("#"), &account, identity.rights.clone());
        let query = query.map_err(Refusal::invalid)?;
        if name.group.is_some() && self.engine.since(query).is_some() {
            self.engine.unsubscribe(query);
            return Err(Refusal::invalid("a shared subscription cannot have `since=`"));
        }
        let whole = &name.filter;
        let prefix = whole.slice_ref(&whole[..whole.len() - topics.map_or(0, |topics| topics.len() + 1)]);
        let seal = self.engine.is_report(query).then(|| identity.rights.seal());
        Ok(Interest { query, prefix, topics: topics.map(|topics| whole.slice_ref(topics)), seal })
    }

    /// The earlier one ends only now, so that a situation which both have keeps its state.
    fn put(&mut self, session: SessionId, name: &SubscriptionName, new: Subscription) {
        self.unsubscribe(session, name);
        self.subscriptions.insert(session, name, new);
    }

    pub fn unsubscribe(&mut self, session: SessionId, name: &SubscriptionName) {
        if let Some(removed) = self.subscriptions.remove(session, name) {
            self.keeper.save_leaving(&mut self.engine, removed.interest.query);
            self.engine.unsubscribe(removed.interest.query);
        }
    }

    pub fn end_session(&mut self, session: SessionId) {
        let names: Vec<_> = self.subscriptions.of_session(session).map(|(name, _)| name.clone()).collect();
        names.iter().for_each(|name| self.unsubscribe(session, name));
    }

    /// Subscribes to a query for one who reads these topics with these rights. Its state counts against `account`.
    pub fn subscribe_query(
        &mut self,
        query: &str,
        topics: &str,
        account: &str,
        rights: Rights,
    ) -> Result<QueryId, QueryError> {
        let (viewer, topics) = (format!("{topics:?} {rights:?}"), topics.to_owned());
        let sees = move |topic: &str| topic_matches(&topics, topic) && rights.may_read(topic);
        let query = self.engine.subscribe_as(query, &viewer, sees)?;
        self.engine.charge(query, account);
        self.keep(query);
        Ok(query)
    }

    /// What a situation's subscriber is told at once. A new situation starts from the retained messages.
    pub fn active(&mut self, query: QueryId, topics: &str, is_new: bool) -> Vec<Occurrence> {
        let topics = if self.engine.heeds_wills(query) { "#" } else { topics };
        let is_empty =
            is_new && !self.keeper.take_restored(&self.engine, query) && !self.engine.is_report(query);
        let mut retained = if is_empty { self.retained(topics) } else { Vec::new() };
        tiny_sort::stable::sort_by_key(&mut retained, |kept| kept.arrived);
        self.engine.backfill(query, retained.iter().map(|kept| kept.input().message()))
    }

    pub(super) fn send_occurrences(
        &self,
        session: SessionId,
        interest: &Interest,
        options: Options,
        occurrences: impl IntoIterator<Item = Occurrence>,
        retain: bool,
    ) {
        let message =
            |occurrence| Arc::new(Message::of_occurrence(occurrence, |topic| interest.delivered_on(topic)));
        let messages = occurrences.into_iter().map(message).collect();
        self.core.lock().send_answers(session, options, messages, retain);
    }

    fn explanation(&self, query: &str, topic: &str, rights: &Rights) -> Arc<Message> {
        let explanation = self.engine.explain(query, |source| rights.may_read(source));
        let mut message = Message::new(topic, explanation, QoS::ExactlyOnce);
        message.properties.content_type = Some(ByteString::from_static("application/json"));
        Arc::new(message)
    }

    /// Those that can clear. One that several have comes once for each.
    pub fn subscribed_situations(&self) -> impl Iterator<Item = SubscribedSituation> {
        let all = self.subscriptions.iter().filter(|(.., held)| self.engine.can_clear(held.interest.query));
        all.filter_map(|(session, _, Subscription { interest, .. })| {
            let (text, topics) =
                (interest.prefix.trim_start_matches("$match/").into(), interest.topics().into());
            Some(SubscribedSituation {
                client: self.core.lock().identity(session)?.client,
                query: interest.query,
                text,
                topics,
            })
        })
    }
}
