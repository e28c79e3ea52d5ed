//! `/api/matches`: a query's deliveries, as server-sent events.

use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use hyper::{StatusCode, header};
use serde::Deserialize;

use super::call::{ApiError, ApiResult, Call};
use crate::broker::EventStream;
use crate::event_streams::StreamRefusal;
use crate::http::reply::{self, Response};
use crate::rules::every_topic;

/// Deliveries are batched, which also bounds how many are rendered for one reader in a second.
const BATCH_INTERVAL: Duration = Duration::from_millis(100);
/// A comment shows that a quiet connection is alive, to either end.
const HEARTBEAT: Duration = Duration::from_secs(10);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Parameters {
    query: String,
    #[serde(default = "every_topic")]
    topics: String,
}

pub fn get(call: &Call) -> ApiResult {
    let Parameters { query, topics } = call.parameters()?;
    call.visibility(&topics).map(drop)?;
    let opened = call.api.broker.event_stream(
        &query,
        &topics,
        call.identity.login.clone(),
        call.identity.rights.clone(),
    );
    let events = opened.map_err(|error| match error {
        StreamRefusal::Query(error) => error.into(),
        StreamRefusal::HasSince => ApiError::bad("this gives live matches only; /api/history gives the past"),
        StreamRefusal::TooMany => {
            ApiError::new(StatusCode::TOO_MANY_REQUESTS, "too many live queries are open")
        }
    })?;
    let token_watch = call.identity.token_watch.clone();
    let logged_out = async move {
        let Some(mut token_watch) = token_watch else { return std::future::pending().await };
        token_watch.ended().await;
    };
    let deliveries = stream::unfold(Some(events), next_chunk).take_until(logged_out);
    let chunks = stream::iter([Bytes::from(": subscribed\n\n")]).chain(deliveries);
    let body = StreamBody::new(chunks.map(|chunk| Ok::<_, Infallible>(Frame::data(chunk))));
    Ok(reply::with(Response::new(body.boxed_unsync()), header::CONTENT_TYPE, "text/event-stream"))
}

async fn next_chunk(events: Option<EventStream>) -> Option<(Bytes, Option<EventStream>)> {
    let events = events?;
    tokio::time::sleep(BATCH_INTERVAL).await;
    let _ = tokio::time::timeout(HEARTBEAT, events.queue.changed()).await;
    let (waiting, mut chunk) = (events.queue.take(), Vec::new());
    for object in &waiting.deliveries {
        chunk.extend([b"data: ", &object[..], b"\n\n"].into_iter().flatten());
    }
    if waiting.dropped > 0 {
        chunk.extend(format!("event: dropped\ndata: {}\n\n", waiting.dropped).bytes());
    } else if chunk.is_empty() {
        chunk.extend(b":\n\n");
    }
    Some((chunk.into(), (!waiting.is_closed).then_some(events)))
}
