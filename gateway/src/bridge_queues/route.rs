//! What one route of a bridge or an export sends for a message.

use bytes::Bytes;
use tildemq_plugin::uplink::{Outgoing, STATUS_TOPIC, Uplink};
use tildemq_plugin::{Engine, Event, Filter, QueryId, topic_matches};

use crate::clock::Now;
use crate::destination;
use crate::history::number_at;
use crate::mqtt::{Message, VIA};
use crate::router::{Matches, Router};
use crate::store::records;

pub struct Route {
    pub prefix: String,
    pub query: Option<QueryId>,
    pub topics: String,
    is_export: bool,
    /// For a query with `format=readings`.
    pub uplink: Option<Uplink>,
}

/// What tells a central gateway whether this site is up.
#[derive(Clone)]
pub struct Status {
    pub topic: String,
    pub online: Bytes,
    pub offline: Bytes,
}

impl Route {
    pub fn new(settings: &destination::Route, router: &mut Router, bytes: usize) -> Route {
        let (query, topics) = match (&settings.query, router.engine().read_filter(&settings.filter)) {
            (None, Ok(Filter::Match { query, topics })) => (Some(query), topics.unwrap_or("#")),
            (query, _) => (query.as_deref(), &*settings.filter),
        };
        let gives_readings = query.is_some_and(|query| router.engine().gives_readings(query));
        let subscribe = |query| {
            let (viewer, seen) = (format!("bridge {topics}"), topics.to_owned());
            let query =
                router.engine_mut().subscribe_as(query, &viewer, move |topic| topic_matches(&seen, topic));
            query.ok().inspect(|query| router.keep(*query))
        };
        Route {
            prefix: settings.prefix.clone(),
            query: query.and_then(subscribe),
            topics: topics.into(),
            is_export: settings.query.is_some(),
            uplink: gives_readings.then(|| Uplink::new(settings.reduction, bytes)),
        }
    }

    pub fn status(&self, engine: &Engine) -> Option<Status> {
        let [online, offline] =
            self.uplink.as_ref().map(|_| [true, false].map(|up| engine.status(up).into()))?;
        Some(Status { topic: format!("{}{STATUS_TOPIC}", self.prefix), online, offline })
    }

    pub fn plain(&self, message: &Message) -> records::Message {
        records::Message {
            topic: format!("{}{}", self.prefix, message.topic),
            origin: None,
            ..message.record()
        }
    }

    pub fn readings(&self, (topic, payload): Outgoing) -> records::Message {
        // RabbitMQ would pass `*` on as a wildcard. The payload has the true topic.
        let topic = format!("{}{}", self.prefix, topic.replace('*', "_"));
        records::Message { topic, payload: payload.into(), qos: 1, ..records::Message::default() }
    }

    /// `is_replay` is for another broker's retained message, which may be of any age.
    pub fn outgoing(
        &mut self,
        message: &Message,
        event: Option<&Event<'_>>,
        is_replay: bool,
    ) -> Vec<records::Message> {
        let Some((query, event)) = self.query.zip(event) else { return vec![self.plain(message)] };
        // The centre clears what the message had made hold.
        if let Some(uplink) = self.uplink.as_mut().filter(|_| message.retain && message.payload.is_empty()) {
            let held = uplink.start_afresh(number_at(Now::read().wall)).into_iter();
            let clearing =
                records::Message { retain: true, ..self.readings((message.topic.to_string(), Vec::new())) };
            return held.map(|one| self.readings(one)).chain([clearing]).collect();
        }
        let sees = |topic: &str| topic_matches(&self.topics, topic);
        if !event.matched().any(|matched| matched == query && event.is_news_to(query, sees)) {
            return Vec::new();
        }
        if let Some(uplink) = &mut self.uplink {
            // Of its properties, only those that stop a ring of bridges are worth their bytes.
            let mut user_properties = message.record().user_properties;
            user_properties.retain(|(name, _)| name == VIA);
            let all = uplink.offer(event, query).into_iter();
            return all
                .map(|one| records::Message {
                    user_properties: user_properties.clone(),
                    ..self.readings(one)
                })
                .collect();
        } else if self.is_export {
            let is_timeless = is_replay && event.parts().all(|part| part.times().is_none());
            let lines: Vec<u8> = event.deliveries(query).flat_map(|lines| lines.payload).collect();
            let row = records::Message { payload: lines.into(), ..records::Message::default() };
            return Vec::from_iter(Some(row).filter(|row| !row.payload.is_empty() && !is_timeless));
        }
        let matches = Matches::new(message, event).render(query, message.topic.clone());
        matches.iter().map(|matched| records::Message { retain: false, ..self.plain(matched) }).collect()
    }
}
