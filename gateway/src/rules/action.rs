//! What a rule does: publish a message, call a webhook, notify people, or set points.

use std::collections::BTreeMap;

use anyhow::{Context, ensure};
use bytes::Bytes;
use hyper::HeaderMap;
use hyper::header::{CONTENT_TYPE, HeaderName, USER_AGENT};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tildemq_plugin::{Delivery, SituationState};

use super::facts::{self, Facts};
use super::is_default;
use super::template::{self, Place};
use crate::alarms::Step;
use crate::topic;
use crate::webhook::{self, Post};

/// A notification's own text is cut here.
const MAX_TEXT_BYTES: usize = 2048;

#[derive(Clone, Deserialize, PartialEq, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Action {
    /// The topic.
    #[serde(skip_serializing_if = "is_default")]
    pub publish: Option<String>,
    /// The URL that is posted to.
    #[serde(skip_serializing_if = "is_default")]
    webhook: Option<String>,
    /// A text, or a table that is sent as JSON. By default, the query's delivery.
    #[serde(skip_serializing_if = "is_default")]
    payload: Option<Value>,
    #[serde(skip_serializing_if = "is_default")]
    on: Option<On>,
    #[serde(default, skip_serializing_if = "is_default")]
    retain: bool,
    #[serde(skip_serializing_if = "is_default")]
    qos: Option<u8>,
    #[serde(default, skip_serializing_if = "is_default")]
    headers: BTreeMap<String, String>,
    /// The channel.
    #[serde(skip_serializing_if = "is_default")]
    pub notify: Option<String>,
    /// It notifies only of an alarm that nobody has acknowledged in this time.
    #[serde(default, skip_serializing_if = "is_default")]
    after_seconds: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    repeat_seconds: u32,
    /// The term whose points are set.
    #[serde(skip_serializing_if = "is_default")]
    pub set: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    to: Option<Value>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub restore: bool,
    /// The filter on the topics of those points, in place of the rule's.
    #[serde(skip_serializing_if = "is_default")]
    pub topics: Option<String>,
}

#[derive(Clone, Copy, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum On {
    Fired,
    Cleared,
    Both,
}

pub enum RenderedAction {
    Publish { topic: String, payload: Bytes, qos: u8, retain: bool },
    Post(Post),
}

/// A value for `to`, which may have been written as a number or a truth.
pub fn value_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

impl Action {
    pub fn check(&self, query: &str, can_clear: bool, is_alarm: bool) -> anyhow::Result<()> {
        ensure!(
            [&self.publish, &self.webhook, &self.notify, &self.set].into_iter().flatten().count() == 1,
            "an action has either `publish` or `webhook`, or else `notify` or `set`"
        );
        ensure!(
            can_clear || self.on() != On::Cleared && !self.restore,
            "this query never clears; add `; on=change` to it"
        );
        ensure!(self.qos.is_none_or(|qos| qos <= 2), "`qos` is 0, 1 or 2");
        ensure!(
            self.publish.is_some() || !self.retain && self.qos.is_none(),
            "`retain` and `qos` go with `publish`"
        );
        ensure!(self.webhook.is_some() || self.headers.is_empty(), "`headers` go with `webhook`");
        if self.after_seconds > 0 || self.repeat_seconds > 0 {
            ensure!(
                self.notify.is_some() && self.on() != On::Cleared,
                "`after_seconds` and `repeat_seconds` go with a `notify` of firings"
            );
            ensure!(
                is_alarm,
                "only an alarm is repeated or escalated: it needs a query that clears, and a `severity`"
            );
        }
        ensure!(
            self.notify.is_none() || self.payload.as_ref().is_none_or(Value::is_string),
            "a notification's `payload` is a text"
        );
        ensure!(self.set.is_some() == self.to.is_some(), "`set` and `to` go together");
        ensure!(
            self.set.is_some() || !self.restore && self.topics.is_none(),
            "an action's `restore` and `topics` go with `set`"
        );
        ensure!(
            self.set.is_none() || self.payload.is_none(),
            "`set` takes no `payload`: each device gets its own"
        );
        ensure!(
            self.set.is_none() || self.on() != On::Both,
            "`set` is for a firing or for a clearing, and not for both"
        );
        ensure!(!self.restore || self.on() == On::Fired, "`restore` goes with what is set on firing");
        self.topics.as_deref().map_or(Ok(()), topic::check_filter).map_err(anyhow::Error::msg)?;
        let server = self.webhook.iter().flat_map(|url| url.split('/').take(3));
        ensure!(
            server.into_iter().all(|part| !part.contains("{{")),
            "a device's text cannot choose a webhook's host"
        );
        for name in self.names() {
            facts::check_loosely(&name, query)?;
        }
        self.fill(&|_| Ok(Value::from("x")), &|_| false, &[], None).map(drop)
    }

    fn on(&self) -> On {
        self.on.unwrap_or(if self.notify.is_some() { On::Both } else { On::Fired })
    }

    /// Those that its templates have.
    pub fn names(&self) -> Vec<String> {
        let payload = self.payload.as_ref().map(value_text);
        let templates =
            [&self.publish, &self.webhook, &payload].into_iter().flatten().chain(self.headers.values());
        templates.flat_map(|text| template::names(text)).map(String::from).collect()
    }

    /// Whether it reads more of a match than its delivery has.
    pub fn needs_summary(&self, query: &str) -> bool {
        let may_keep_levels = self.publish.as_deref().is_some_and(facts::may_have_site_topic);
        self.notify.is_some()
            || self.set.is_some()
            || may_keep_levels
            || self.names().iter().any(|name| facts::is_of_summary(name, query))
    }

    /// `set` and `to`.
    pub fn goal(&self) -> Option<(&str, String)> {
        self.set.as_deref().zip(self.to.as_ref().map(value_text))
    }

    /// For `notify`. Without facts it has the usual text.
    pub fn step(&self, facts: Option<&Facts>) -> Option<Step> {
        // A text that cannot tell the two apart would make the all-clear read as the alarm.
        let suits = |(text, facts): &(&str, &Facts)| {
            facts.all["state"] != "cleared"
                || self.on() == On::Cleared
                || template::names(text).any(|name| name == "state" || name == "text")
        };
        let template = self.payload.as_ref().and_then(Value::as_str).zip(facts).filter(suits);
        let fill = |(text, facts): (&str, &Facts)| {
            template::fill(text, Place::Line, &|name| Ok(facts.look_up(name))).ok()
        };
        let text =
            template.and_then(fill).map(|text| text[..text.floor_char_boundary(MAX_TEXT_BYTES)].to_string());
        Some(Step {
            channel: self.notify.clone()?,
            after_seconds: self.after_seconds,
            repeat_seconds: self.repeat_seconds,
            tells_firing: self.on() != On::Cleared,
            tells_clearing: self.on() != On::Fired,
            text: text.filter(|text| !text.trim().is_empty()),
            told: None,
        })
    }

    /// Whether it publishes or calls a webhook.
    pub fn is_message(&self) -> bool {
        self.publish.is_some() || self.webhook.is_some()
    }
    pub fn is_webhook(&self) -> bool {
        self.webhook.is_some()
    }

    /// Whether it sends the query's delivery as it is.
    pub fn republishes(&self) -> bool {
        self.payload.is_none()
    }

    pub fn is_due(&self, state: Option<SituationState>) -> bool {
        self.on() == On::Both || (self.on() == On::Cleared) == (state == Some(SituationState::Cleared))
    }

    /// Whether it retains a state for each device. In a group, one device's message may clear what another's fired.
    pub fn retains_by_device(&self) -> bool {
        let names = |wanted: &[&str]| {
            self.publish.iter().flat_map(|topic| template::names(topic)).any(|name| wanted.contains(&name))
        };
        self.retain
            && self.on() == On::Both
            && names(&["source", "device", "topic"])
            && !names(&["state", "time", "local_time", "epoch", "text"])
    }

    /// Whether it could have published on a topic.
    pub fn may_publish_on(&self, topic: &str) -> bool {
        self.publish.as_ref().is_some_and(|template| match template.split_once("{{") {
            Some((start, rest)) => {
                topic.starts_with(start) && topic.ends_with(rest.rsplit("}}").next().unwrap_or(""))
            }
            None => topic == template,
        })
    }

    /// `None` if it is not for this state, or is no message.
    pub fn render_if_due(
        &self,
        facts: &Facts,
        delivery: &Delivery,
    ) -> Option<anyhow::Result<RenderedAction>> {
        (self.is_message() && self.is_due(delivery.situation_state())).then(|| self.render(facts, delivery))
    }

    pub fn render(&self, facts: &Facts, delivery: &Delivery) -> anyhow::Result<RenderedAction> {
        let is_site_topic =
            |name: &str| facts.is_site_topic(name, self.publish.as_deref().unwrap_or_default());
        let rendered = self.fill(
            &|name| Ok(facts.look_up(name)),
            &is_site_topic,
            &delivery.payload,
            delivery.content_type,
        )?;
        rendered.context("it neither publishes nor calls a webhook")
    }

    fn fill(
        &self,
        look_up: template::LookUp<'_>,
        is_site_topic: &dyn Fn(&str) -> bool,
        delivery: &[u8],
        content_type: Option<&'static str>,
    ) -> anyhow::Result<Option<RenderedAction>> {
        let (payload, content_type): (Bytes, _) = match &self.payload {
            None => (Bytes::copy_from_slice(delivery), content_type),
            Some(Value::String(text)) if template::is_json(text) => {
                (template::fill(text, Place::Json, look_up)?.into(), Some("application/json"))
            }
            Some(Value::String(text)) => {
                (template::fill(text, Place::Text, look_up)?.into(), Some("text/plain; charset=utf-8"))
            }
            Some(table) => {
                (template::fill_table(table, look_up)?.to_string().into(), Some("application/json"))
            }
        };
        if let Some(topic) = &self.publish {
            let topic = template::fill(topic, Place::Topic(is_site_topic), look_up)?;
            topic::check_name(&topic).map_err(anyhow::Error::msg)?;
            ensure!(!topic.starts_with('$'), "a rule cannot publish on a `$` topic");
            return Ok(Some(RenderedAction::Publish {
                topic,
                payload,
                qos: self.qos.unwrap_or(1),
                retain: self.retain,
            }));
        }
        let Some(url) = &self.webhook else { return Ok(None) };
        let url = webhook::url(&template::fill(url, Place::Url, look_up)?)?;
        let mut headers = HeaderMap::new();
        headers.insert(CONTENT_TYPE, content_type.unwrap_or("application/octet-stream").parse()?);
        headers.insert(USER_AGENT, webhook::USER_AGENT.parse()?);
        for (name, value) in &self.headers {
            let value = template::fill(value, Place::Header, look_up)?;
            headers.insert(
                name.parse::<HeaderName>().with_context(|| format!("`{name}` is no header"))?,
                value.parse()?,
            );
        }
        Ok(Some(RenderedAction::Post(Post { url, headers, body: payload })))
    }
}
