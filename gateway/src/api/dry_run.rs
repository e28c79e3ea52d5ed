//! `/api/trial`: runs a query over each device's last messages.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Deserialize;
use serde_json::{Value, json};
use tildemq_plugin::QueryId;
use tildemq_plugin::introspection::{Lead, Trial};

use super::call::{self, ApiError, ApiResult, Call};
use super::device::{Device, Listing};
use super::device_view::{EngineSnapshot, with_device_view};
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
struct Parameters {
    query: String,
    #[serde(default = "every_topic")]
    topics: String,
    #[serde(default)]
    offset: usize,
    limit: Option<usize>,
}

#[derive(Default)]
struct Members {
    count: usize,
    /// The position of the last device that was counted, from 1.
    last: usize,
    examples: Vec<Value>,
}

pub async fn get(call: Call) -> ApiResult {
    let Parameters { query, topics, offset, limit } = call.parameters()?;
    let is_visible = call.visibility(&topics)?;
    // The console cancels the request when the user types on, which ends the work.
    let request_alive = Arc::new(());
    let request_handle = Arc::downgrade(&request_alive);
    with_device_view(&call, move |view| {
        let (trial, mut devices) = (view.snapshot.engine.trial(&query)?, view.devices(&is_visible));
        devices.sort_by_cached_key(Device::order);
        let engine = &mut view.snapshot.engine;
        // The explanation is written for MQTT, where an unescaped slash would end the query.
        let explanation = engine.explain(&query.replace('/', "%2F"), |_| false);
        let read: Value = serde_json::from_slice(&explanation).map_err(ApiError::failed)?;
        let id = engine.subscribe(&query)?;
        let (is_situation, can_clear) = (engine.is_situation(id), engine.can_clear(id));
        let (deadline, page) = (Instant::now() + TIME_LIMIT, offset..offset.saturating_add(limit.unwrap_or(usize::MAX)));
        let mut found = Findings { page, ..Findings::default() };
        for device in devices.iter().take_while(|_| request_handle.strong_count() > 0 && Instant::now() < deadline) {
            found.examine(device, &mut view.snapshot, (&trial, id));
        }
        view.snapshot.engine.unsubscribe(id);
        let scores: Vec<_> = found.scores.iter().map(|(score, count)| (f64::from(*score) / 1000.0, count)).collect();
        let whole = json!({
            "read_as": read["read_as"], "predicates": read["predicates"], "options": read["options"],
            "situation": is_situation, "clears": can_clear, "complete": found.examined == devices.len(),
            "devices": found.examined, "matching": found.matching, "scores": scores, "fields": listed(found.leads),
            "absent": found.absent,
            "warnings": view.snapshot.engine.warnings(&query, &is_visible),
        });
        call::json(&call::with_deliveries(&whole, "latest", &found.latest)?)
    })
    .await
}

#[derive(Default)]
struct Findings {
    /// The positions of the matches that are listed.
    page: Range<usize>,
    examined: usize,
    leads: BTreeMap<Lead, Members>,
    matching: usize,
    /// How many devices match with each score, in thousandths.
    scores: BTreeMap<u16, usize>,
    latest: Vec<Vec<u8>>,
    latest_bytes: usize,
    /// The devices that matched when they were last heard, and are now offline or silent.
    absent: Listing<EXAMPLES>,
}

impl Findings {
    fn examine(&mut self, device: &Device, snapshot: &mut EngineSnapshot, (trial, query): (&Trial, QueryId)) {
        self.examined += 1;
        let (is_absent, mut best) = (device.is_absent(), None);
        let is_listed = !is_absent && self.page.contains(&self.matching) && self.latest_bytes < LATEST_BYTES;
        device.read(snapshot, |part, summary, recency| {
            part.leads(trial, |lead, value, unit| {
                if self.leads.len() >= MAX_LEADS && !self.leads.contains_key(&lead) {
                    return;
                }
                let members = self.leads.entry(lead).or_default();
                if std::mem::replace(&mut members.last, self.examined) != self.examined {
                    members.count += 1;
                    let example = || json!({"source": summary.source, "device": summary.device, "room": device.room(), "value": abbreviate(value), "unit": unit});
                    members.examples.extend((members.count <= EXAMPLES).then(example));
                }
            });
            let Some(score) = part.score(query, recency) else { return };
            if is_listed && best.is_none() && let Some(delivery) = part.render(query) {
                self.latest.push(as_object(delivery, &summary.topic));
                self.latest_bytes += self.latest.last().map_or(0, Vec::len);
            }
            best = best.max(Some(score));
        });
        let Some(score) = best else { return };
        if is_absent {
            self.absent.add(|| device.label());
        } else {
            self.matching += 1;
            *self.scores.entry(score).or_default() += 1;
        }
    }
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
