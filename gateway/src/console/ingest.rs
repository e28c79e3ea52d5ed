//! `/api/ingest/TOPIC`, for devices that have no MQTT.

use hyper::StatusCode;
use percent_encoding::percent_decode_str;
use serde::Deserialize;

use super::call::{self, Answer, Call, Refusal};
use crate::broker::{Posted, Unaccepted};

/// Each of the connections may be holding one.
const MOST_BYTES: usize = 256 << 10;

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Options {
    qos: u8,
    retain: String,
    themes: String,
}

impl Default for Options {
    fn default() -> Options {
        Options { qos: 1, retain: "false".into(), themes: String::new() }
    }
}

pub async fn post(mut call: Call, topic: &str) -> Answer {
    let Options { qos, retain, themes } = call.parameters()?;
    let retain = match retain.to_lowercase().as_str() {
        _ if qos > 2 => return Err(Refusal::bad("`qos` is 0, 1 or 2")),
        "" | "1" | "true" => true,
        "0" | "false" => false,
        _ => return Err(Refusal::bad("`retain` is `true` or `false`")),
    };
    let topic =
        percent_decode_str(topic).decode_utf8().ok().filter(|topic| !topic.contains(char::is_control));
    let topic = topic.ok_or_else(|| Refusal::bad("a topic is UTF-8 with no control character"))?.into_owned();
    let payload = call::body(&mut call.request, MOST_BYTES.min(call.console.terms().packet_bytes)).await?;
    let themes = themes
        .split(',')
        .map(str::trim)
        .filter(|tag| !tag.is_empty() && !tag.contains(char::is_control))
        .map(String::from)
        .collect();
    let who = format!("HTTP {}", call.visitor.login.user().unwrap_or("anonymous"));
    match call
        .console
        .broker
        .ingest(&who, &call.visitor.rights, Posted { topic, payload, qos, retain, themes })
        .await
    {
        Ok(()) => call::done(),
        Err(Unaccepted::BadTopic(cause)) => Err(Refusal::bad(cause)),
        Err(Unaccepted::Forbidden(cause)) => Err(Refusal::new(StatusCode::FORBIDDEN, cause)),
        Err(Unaccepted::NotStored) => Err(Refusal::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "the message could not be stored; send it again later",
        )),
    }
}
