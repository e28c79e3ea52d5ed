//! A query's deliveries for a reader over HTTP. One that does not keep up costs a fixed amount, and no rendering.

use std::sync::Arc;

use parking_lot::Mutex;
use tildemq_plugin::{Engine, Event, QueryError, QueryId, topic_matches};
use tokio::sync::Notify;

use super::hub::Hub;
use super::renewing::censored;
use super::report::{Loss, Report};
use super::{Broker, SharedHub};
use crate::access::{Login, Rights};
use crate::delivery::as_object;

const MOST_TAPS: usize = 64;
const MOST_OF_ONE_USER: usize = 32;
const WAITING_BYTES: usize = 256 << 10;

pub struct Tap {
    pub query: QueryId,
    text: String,
    topics: String,
    login: Login,
    rights: Rights,
    queue: Arc<Queue>,
}

#[derive(Default)]
struct Queue {
    waiting: Mutex<Waiting>,
    news: Notify,
}

#[derive(Default)]
pub struct Waiting {
    /// JSON objects.
    pub deliveries: Vec<Vec<u8>>,
    bytes: usize,
    /// How many have come after them, and found no room.
    pub dropped: u64,
    pub is_closed: bool,
}

impl Tap {
    pub fn offer(&self, topic: &str, event: &Event<'_>, report: &mut Report) {
        let sees = |topic: &str| topic_matches(&self.topics, topic) && self.rights.may_read(topic);
        if event.matched().any(|matched| matched == self.query)
            && sees(topic)
            && event.is_news_to(self.query, sees)
        {
            self.send(|| Some(as_object(event.render(self.query)?, topic)), report);
        }
    }

    pub fn send(&self, render: impl FnOnce() -> Option<Vec<u8>>, report: &mut Report) {
        let mut waiting = self.queue.waiting.lock();
        if waiting.bytes >= WAITING_BYTES {
            waiting.dropped += 1;
            report.lost(Loss::StreamFull, "");
        } else if let Some(object) = render() {
            waiting.bytes += object.len();
            waiting.deliveries.push(object);
            self.queue.news.notify_one();
        }
    }

    pub fn close(self, engine: &mut Engine) {
        engine.unsubscribe(self.query);
        self.queue.waiting.lock().is_closed = true;
        self.queue.news.notify_one();
    }
}

impl Hub {
    /// Closes those that the access rules or `next_engine` change. Their readers come back, and are judged anew.
    pub fn close_outdated_taps(&mut self, next_engine: Option<&Engine>) {
        for tap in std::mem::take(&mut self.taps) {
            let rights = self.access.rights("", tap.login.user());
            if !self.access.admits(&tap.login) {
                *tap.queue.waiting.lock() = Waiting::default();
            } else if rights == tap.rights
                && next_engine.is_none_or(|engine| engine.check_query(&tap.text).is_ok())
            {
                self.taps.push(tap);
                continue;
            } else {
                for clearing in
                    self.engine.owed_clearings(tap.query).into_iter().map(|one| censored(one, &rights))
                {
                    tap.send(|| Some(as_object(clearing.delivery, &clearing.topic)), &mut self.report);
                }
            }
            tap.close(&mut self.engine);
        }
    }

    /// In an engine that has inherited from their last.
    pub fn resubscribe_taps(&mut self) {
        for tap in std::mem::take(&mut self.taps) {
            if let Ok(query) =
                self.subscribe_query(&tap.text, &tap.topics, account(&tap.login), tap.rights.clone())
            {
                self.taps.push(Tap { query, ..tap });
            }
        }
    }
}

fn account(login: &Login) -> &str {
    login.user().unwrap_or("over HTTP")
}

/// The reader's end. Dropping it ends the subscription.
pub struct Stream {
    hub: SharedHub,
    queue: Arc<Queue>,
}

impl Stream {
    pub async fn news(&self) {
        self.queue.news.notified().await;
    }

    pub fn take(&self) -> Waiting {
        std::mem::take(&mut *self.queue.waiting.lock())
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        let hub = &mut *self.hub.lock();
        hub.taps
            .extract_if(.., |tap| Arc::ptr_eq(&tap.queue, &self.queue))
            .for_each(|tap| tap.close(&mut hub.engine));
    }
}

pub enum Untapped {
    Query(QueryError),
    HasSince,
    TooMany,
}

impl Broker {
    /// A situation starts with what is active, as a subscriber's does.
    pub fn tap(&self, query: &str, topics: &str, login: Login, rights: Rights) -> Result<Stream, Untapped> {
        let hub = &mut *self.hub.lock();
        if hub.taps.len() >= MOST_TAPS
            || hub.taps.iter().filter(|tap| tap.login.user() == login.user()).count() >= MOST_OF_ONE_USER
        {
            return Err(Untapped::TooMany);
        }
        hub.advance();
        let queries = hub.engine.query_count();
        let text = query.to_owned();
        let query =
            hub.subscribe_query(query, topics, account(&login), rights.clone()).map_err(Untapped::Query)?;
        let tap = Tap { query, text, topics: topics.into(), login, rights, queue: Arc::default() };
        if hub.engine.since(query).is_some() {
            tap.close(&mut hub.engine);
            return Err(Untapped::HasSince);
        } else if hub.engine.is_situation(query) {
            for active in hub.active(query, topics, hub.engine.query_count() > queries) {
                tap.send(|| Some(as_object(active.delivery, &active.topic)), &mut hub.report);
            }
        }
        let queue = tap.queue.clone();
        hub.taps.push(tap);
        Ok(Stream { hub: self.hub.clone(), queue })
    }
}
