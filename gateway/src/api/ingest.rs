//! `/api/ingest/TOPIC`, for devices that have no MQTT.

use hyper::StatusCode;
use percent_encoding::percent_decode_str;
use serde::Deserialize;

use super::call::{self, ApiError, ApiResult, Call};
use crate::broker::{IngestError, Posted};
use crate::mqtt::TopicRefusal;

/// Small, since every HTTP connection may hold a body of this size.
const MAX_BYTES: usize = 256 << 10;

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

pub async fn post(mut call: Call, topic: &str) -> ApiResult {
    let Options { qos, retain, themes } = call.parameters()?;
    let retain = match retain.to_lowercase().as_str() {
        _ if qos > 2 => return Err(ApiError::bad("`qos` is 0, 1 or 2")),
        "" | "1" | "true" => true,
        "0" | "false" => false,
        _ => return Err(ApiError::bad("`retain` is `true` or `false`")),
    };
    let topic =
        percent_decode_str(topic).decode_utf8().ok().filter(|topic| !topic.contains(char::is_control));
    let topic =
        topic.ok_or_else(|| ApiError::bad("a topic is UTF-8 with no control character"))?.into_owned();
    let payload = call::body(&mut call.request, MAX_BYTES.min(call.api.settings().packet_bytes)).await?;
    let themes = themes
        .split(',')
        .map(str::trim)
        .filter(|tag| !tag.is_empty() && !tag.contains(char::is_control))
        .map(String::from)
        .collect();
    let who = format!("HTTP {}", call.identity.login.user().unwrap_or("anonymous"));
    match call
        .api
        .broker
        .ingest(&who, &call.identity.rights, Posted { topic, payload, qos, retain, themes })
        .await
    {
        Ok(()) => call::done(),
        Err(IngestError::Topic(TopicRefusal::Malformed(cause))) => Err(ApiError::bad(cause)),
        Err(IngestError::Topic(TopicRefusal::Forbidden(cause))) => {
            Err(ApiError::new(StatusCode::FORBIDDEN, cause))
        }
        Err(IngestError::NotStored) => Err(ApiError::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "the message could not be stored; send it again later",
        )),
    }
}
