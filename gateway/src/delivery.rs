//! Deliveries, in the form that rules, the commands and the API use.

use std::time::Duration;

use bytes::Bytes;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tildemq_plugin::introspection::Summary;
use tildemq_plugin::{Delivery, Event, Occurrence, QueryId, SituationState};

/// The smallest step of time. Advancing by it fires the timers that wait for simultaneous messages.
pub const INSTANT: Duration = Duration::from_micros(1);

/// A delivery, and what it came from.
#[derive(Clone, Deserialize, Serialize)]
#[serde(from = "StoredTrigger", into = "StoredTrigger")]
pub struct Trigger {
    pub topic: String,
    /// The group, if the query is a situation.
    pub group: Option<String>,
    pub delivery: Delivery,
    /// Where a rule needs one.
    pub summary: Option<Box<Summary>>,
}

impl From<Occurrence> for Trigger {
    fn from(Occurrence { topic, group, delivery, summary, .. }: Occurrence) -> Trigger {
        Trigger { topic, group: Some(group), delivery, summary }
    }
}

/// A stored format: a field may be added, with a default, and no more.
#[derive(Deserialize, Serialize)]
struct StoredTrigger {
    topic: String,
    group: Option<String>,
    payload: Bytes,
    score: f64,
    content_type: Option<String>,
    state: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    summary: Option<Box<Summary>>,
}

impl From<Trigger> for StoredTrigger {
    fn from(Trigger { topic, group, delivery, summary }: Trigger) -> StoredTrigger {
        let [content_type, state] =
            [delivery.content_type, state_name(&delivery)].map(|text| text.map(String::from));
        StoredTrigger {
            topic,
            group,
            payload: delivery.payload.into(),
            score: delivery.score,
            content_type,
            state,
            summary,
        }
    }
}

impl From<StoredTrigger> for Trigger {
    fn from(
        StoredTrigger { topic, group, payload, score, content_type, state, summary }: StoredTrigger,
    ) -> Trigger {
        let delivery = Delivery::from_parts(payload.into(), score, content_type.as_deref(), state.as_deref());
        Trigger { topic, group, delivery, summary }
    }
}

impl Trigger {
    /// A plain query's deliveries for a message on `topic`.
    pub fn of_match(event: &Event<'_>, query: QueryId, topic: &str, is_summarised: bool) -> Vec<Trigger> {
        let mut summaries =
            if is_summarised { event.summaries(query) } else { Vec::new() }.into_iter().map(Box::new);
        let trigger =
            |delivery| Trigger { topic: topic.into(), group: None, delivery, summary: summaries.next() };
        event.deliveries(query).map(trigger).collect()
    }

    pub fn is_clearing(&self) -> bool {
        self.delivery.situation_state() == Some(SituationState::Cleared)
    }

    /// What templates can name.
    pub fn facts(&self) -> Value {
        let Trigger { topic, delivery, .. } = self;
        let whole = serde_json::from_slice(&delivery.payload)
            .ok()
            .filter(|_| delivery.content_type == Some("application/json"));
        whole.unwrap_or_else(|| {
            let payload = String::from_utf8_lossy(&delivery.payload);
            json!({"topic": topic, "score": delivery.score, "state": state_name(delivery), "payload": payload})
        })
    }

    pub fn into_object(self) -> Vec<u8> {
        as_object(self.delivery, &self.topic)
    }
}

pub fn state_name(delivery: &Delivery) -> Option<&'static str> {
    delivery.situation_state().map(SituationState::as_str)
}

/// A delivery in another format than JSON is wrapped as a capture's line is.
pub fn as_object(delivery: Delivery, topic: &str) -> Vec<u8> {
    if delivery.content_type == Some("application/json") {
        return delivery.payload;
    }
    let state = state_name(&delivery);
    let mut object = match String::from_utf8(delivery.payload) {
        Ok(text) => json!({"topic": topic, "score": delivery.score, "payload": text}),
        Err(binary) => {
            json!({"topic": topic, "score": delivery.score, "payload_hex": hex::encode(binary.as_bytes())})
        }
    };
    if let Some(state) = state {
        object["state"] = state.into();
    }
    object.to_string().into()
}

/// The device's topic, if the payload is a republished delivery in JSON.
pub fn original_topic(payload: &[u8]) -> Option<&str> {
    #[derive(Deserialize)]
    struct Outline<'a> {
        topic: &'a str,
        #[serde(rename = "score")]
        _score: f64,
        #[serde(rename = "matches")]
        _matches: Vec<IgnoredAny>,
    }
    // This runs for every message, so the prefix is checked before parsing.
    let starts: [&[u8]; 3] = [br#"{"topic":"#, br#"{"state":"fired""#, br#"{"state":"cleared""#];
    let is_likely = starts.iter().any(|start| payload.starts_with(start));
    is_likely.then(|| serde_json::from_slice::<Outline<'_>>(payload).ok())?.map(|outline| outline.topic)
}
