//! `/api/trial`: runs a query over each device's last messages.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Deserialize;
use serde_json::{Value, json};
use tildemq_plugin::QueryId;
use tildemq_plugin::introspection::{Lead, Trial};

use super::call::{self, ApiError, ApiResult, Call};
use super::device_view::{Device, EngineSnapshot, with_device_view};
use super::devices::abbreviate;
use crate::delivery::as_object;
use crate::rules::every_topic;

/// For each term, this many fields that some `min` would admit, and as many that none would.
const LEADS_PER_TERM: usize = 40;
/// Bounds the memory for devices that send a new key in each message.
const MAX_LEADS: usize = 5_000;
const TIME_LIMIT: Duration = Duration::from_secs(10);
const EXAMPLES: usize = 20;
const LATEST_BYTES: usize = 128 << 10;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct QueryParameters {
    pub query: String,
    #[serde(default = "every_topic")]
    pub topics: String,
}

#[derive(Default)]
struct Members {
    count: usize,
    /// The position of the last device that was counted, from 1.
    last: usize,
    examples: Vec<Value>,
}

pub async fn get(call: Call) -> ApiResult {
    let QueryParameters { query, topics } = call.parameters()?;
    let is_visible = call.visibility(&topics)?;
    // The console cancels the request when the user types on, which ends the work.
    let request_alive = Arc::new(());
    let request_handle = Arc::downgrade(&request_alive);
    with_device_view(&call, move |view| {
        let (trial, devices) = (view.snapshot.engine.trial(&query)?, view.devices(&is_visible));
        let engine = &mut view.snapshot.engine;
        // The explanation is written for MQTT, where an unescaped slash would end the query.
        let explanation = engine.explain(&query.replace('/', "%2F"), |_| false);
        let read: Value = serde_json::from_slice(&explanation).map_err(ApiError::failed)?;
        let id = engine.subscribe(&query)?;
        let (is_situation, can_clear) = (engine.is_situation(id), engine.can_clear(id));
        let (deadline, mut examined) = (Instant::now() + TIME_LIMIT, 0);
        let in_time = devices.iter().take_while(|_| request_handle.strong_count() > 0 && Instant::now() < deadline);
        let (leads, matching, latest) = examine(in_time.inspect(|_| examined += 1), &mut view.snapshot, &trial, id);
        view.snapshot.engine.unsubscribe(id);
        let whole = json!({
            "read_as": read["read_as"], "predicates": read["predicates"], "options": read["options"],
            "situation": is_situation, "clears": can_clear,
            "complete": examined == devices.len(), "devices": examined, "matching": matching, "fields": listed(leads),
            "warnings": view.snapshot.engine.warnings(&query, &is_visible),
        });
        call::json(&call::with_deliveries(&whole, "latest", &latest)?)
    })
    .await
}

/// The leads, how many devices match, and the first few of those matches.
fn examine<'a>(
    devices: impl Iterator<Item = &'a Device>,
    snapshot: &mut EngineSnapshot,
    trial: &Trial,
    query: QueryId,
) -> (BTreeMap<Lead, Members>, usize, Vec<Vec<u8>>) {
    let (mut leads, mut matching, mut latest, mut bytes) =
        (BTreeMap::<Lead, Members>::new(), BTreeSet::new(), Vec::new(), 0);
    for (position, device) in (1..).zip(devices) {
        for (last, summary) in &device.messages {
            snapshot.read_part(last, summary, |part| {
                part.leads(trial, |lead, value, unit| {
                    if leads.len() >= MAX_LEADS && !leads.contains_key(&lead) {
                        return;
                    }
                    let members = leads.entry(lead).or_default();
                    if std::mem::replace(&mut members.last, position) != position {
                        members.count += 1;
                        let example = || json!({"source": summary.source, "device": summary.device, "room": device.room(), "value": abbreviate(value), "unit": unit});
                        members.examples.extend((members.count <= EXAMPLES).then(example));
                    }
                });
                let Some(delivery) = part.render(query) else { return };
                if matching.insert(position) && bytes < LATEST_BYTES {
                    let object = as_object(delivery, &summary.topic);
                    bytes += object.len();
                    latest.push(object);
                }
            });
        }
    }
    (leads, matching.len(), latest)
}

fn listed(leads: BTreeMap<Lead, Members>) -> Vec<Value> {
    let (mut all, mut counts) = (leads.into_iter().collect::<Vec<_>>(), BTreeMap::<_, usize>::new());
    tiny_sort::stable::sort_by_key(&mut all, |(lead, members)| {
        std::cmp::Reverse((lead.thousandths, members.count))
    });
    all.retain(|(lead, _)| {
        *counts
            .entry((lead.term.clone(), lead.left_out.is_some()))
            .and_modify(|count| *count += 1)
            .or_insert(1)
            <= LEADS_PER_TERM
    });
    let entries = all.into_iter().map(|(lead, Members { count, examples, .. })| {
        let mut entry = json!(lead);
        (entry["devices"], entry["examples"]) = (count.into(), examples.into());
        entry
    });
    entries.collect()
}
