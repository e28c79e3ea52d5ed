//! `/api/matches`: a query's deliveries, as server-sent events.

use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use hyper::{StatusCode, header};

use super::call::{Answer, Call, Refusal};
use super::trial::Asked;
use crate::broker::{Stream, Untapped};
use crate::http::reply::{self, Response};

/// Deliveries are sent together, which also bounds what one reader can have rendered in a second.
const GATHERING: Duration = Duration::from_millis(100);
/// A comment shows that a quiet connection is alive, to either end.
const HEARTBEAT: Duration = Duration::from_secs(10);

pub fn get(call: &Call) -> Answer {
    let Asked { query, topics } = call.parameters()?;
    call.sight(&topics).map(drop)?;
    let tapped =
        call.console.broker.tap(&query, &topics, call.visitor.login.clone(), call.visitor.rights.clone());
    let tap = tapped.map_err(|error| match error {
        Untapped::Query(error) => error.into(),
        Untapped::HasSince => Refusal::bad("this gives live matches only; /api/history gives the past"),
        Untapped::TooMany => Refusal::new(StatusCode::TOO_MANY_REQUESTS, "too many live queries are open"),
    })?;
    let lease = call.visitor.lease.clone();
    let logged_out = async move {
        let Some(mut lease) = lease else { return std::future::pending().await };
        lease.ended().await;
    };
    let deliveries = stream::unfold(Some(tap), next_chunk).take_until(logged_out);
    let chunks = stream::iter([Bytes::from(": subscribed\n\n")]).chain(deliveries);
    let body = StreamBody::new(chunks.map(|chunk| Ok::<_, Infallible>(Frame::data(chunk))));
    Ok(reply::with(Response::new(body.boxed_unsync()), header::CONTENT_TYPE, "text/event-stream"))
}

async fn next_chunk(tap: Option<Stream>) -> Option<(Bytes, Option<Stream>)> {
    let tap = tap?;
    tokio::time::sleep(GATHERING).await;
    let _ = tokio::time::timeout(HEARTBEAT, tap.news()).await;
    let (waiting, mut chunk) = (tap.take(), Vec::new());
    for object in &waiting.deliveries {
        chunk.extend([b"data: ", &object[..], b"\n\n"].into_iter().flatten());
    }
    if waiting.dropped > 0 {
        chunk.extend(format!("event: dropped\ndata: {}\n\n", waiting.dropped).bytes());
    } else if chunk.is_empty() {
        chunk.extend(b":\n\n");
    }
    Some((chunk.into(), (!waiting.is_closed).then_some(tap)))
}
