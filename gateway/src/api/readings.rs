//! `/metrics/readings`: each point's latest value, for Prometheus.

use std::time::SystemTime;

use hyper::StatusCode;
use serde::Deserialize;

use super::call::{ApiResult, Call};
use crate::history::number_at;
use crate::http::reply;
use crate::rules::every_topic;

pub const PATH: &str = "/metrics/readings";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Parameters {
    #[serde(default = "every_topic")]
    topics: String,
}

pub async fn get(call: Call) -> ApiResult {
    let Parameters { topics } = call.parameters()?;
    let (is_visible, broker) = (call.visibility(&topics)?, call.api.broker.clone());
    let most_series = call.api.settings().metric_series;
    let work = move || {
        let mut pipeline = broker.pipeline();
        let last: Vec<_> = pipeline.last_messages().current().cloned().collect();
        let presences = pipeline.presences().all();
        drop(pipeline);
        let mut engine = broker.with_engine(|engine| engine.snapshot())();
        // At the limit, the same series get room in each scrape, and a flood of new topics displaces none.
        let mut entries: Vec<_> = last.iter().filter_map(|one| Some((one, one.entry()?))).collect();
        entries.retain(|(_, entry)| is_visible(entry.topic));
        tiny_sort::stable::sort_by_key(&mut entries, |(last, entry)| (!last.has_repeated, entry.kind));
        let tagged: Vec<_> =
            entries.iter().map(|(last, entry)| (entry, entry.tags(), last.received.is_none())).collect();
        let messages =
            tagged.iter().map(|(entry, tags, is_from_before)| (entry.input(tags).message(), *is_from_before));
        let is_offline =
            |device: &str| presences.get(device).is_some_and(|presence| presence.offline.is_some());
        Ok(engine.exposition(messages, &is_offline, number_at(SystemTime::now()), most_series))
    };
    let text = call.with_own_engine(work).await?;
    Ok(reply::typed(StatusCode::OK, "text/plain; version=0.0.4; charset=utf-8", text))
}
