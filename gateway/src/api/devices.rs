//! `/api/devices`, `/api/device` and `/api/devices/labels`.

use std::collections::{BTreeMap, BTreeSet};

use hyper::StatusCode;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::call::{self, ApiError, ApiResult, Call};
use super::device::{Device, is_in, missing_last, place_key};
use super::device_view::{EngineSnapshot, KindSummary, is_minor, with_device_view};
use crate::devices::LastMessage;
use crate::history::time_at;
use crate::overrides::Draft;

const MAX_DEVICES: usize = 1_000;
const SHOWN_VALUES: usize = 6;
const SHOWN_MESSAGES: usize = 40;
const SHOWN_FIELDS: usize = 200;
const MAX_POINTS: usize = 1_000;
const SHOWN_BYTES: usize = 8 << 10;

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Page {
    search: String,
    /// An empty one means that none is known.
    floor: Option<String>,
    room: Option<String>,
    offset: usize,
    limit: usize,
}

impl Default for Page {
    fn default() -> Page {
        Page { search: String::new(), floor: None, room: None, offset: 0, limit: 100 }
    }
}

pub async fn list(call: Call) -> ApiResult {
    let (Page { search, floor, room, offset, limit }, is_visible) =
        (call.parameters()?, call.visibility("#")?);
    with_device_view(&call, move |view| {
        let mut devices = view.devices(is_visible);
        let (total, search) = (devices.len(), search.to_lowercase());
        let to_review = devices.iter().filter(|device| needs_review(device)).count();

 devices.retain(|device| is_in(&floor, device.floor()) && is_in(&room, device.room()));
        devices.retain(|device| search.trim().is_empty() || mentions(device, &search));
        devices.sort_by_cached_key(Device::order);
        let page = devices.iter().skip(offset).take(limit.min(MAX_DEVICES)).map(|device| row(device, &mut view.snapshot));
        let fields = devices.iter().flat_map(Device::summaries).flat_map(|summary| summary.fields.iter());
        let quantities: BTreeSet<_> = fields.filter_map(|field| field.quantity.as_ref()).collect();
        call::json(&json!({"quantities": quantities, "heard": total, "to_review": to_review, "found": devices.len(), "devices": page.collect::<Vec<_>>()}))
    })
    .await
}

pub fn needs_review(device: &Device) -> bool {
    doubts(device) > 0 || fault(device).is_some()
}

fn doubts(device: &Device) -> usize {
    device
        .summaries()
        .flat_map(|summary| summary.fields.iter())
        .filter(|field| field.doubt.is_some() && !field.minor)
        .count()
}

pub fn fault(device: &Device) -> Option<&str> {
    device.messages.iter().find_map(|(last, _)| last.fault.as_deref())
}

/// Whether each word of the search occurs in the device's names or values. `floor 2` means that floor, not any text
/// with a 2.
fn mentions(device: &Device, search: &str) -> bool {
    let mut texts: Vec<_> = device.sources().into_iter().chain([device.id()]).chain(device.name()).collect();
    texts.extend(device.is_online().map(|is_online| if is_online { "online" } else { "offline" }));
    texts.extend(device.is_silent().then_some("silent"));
    for summary in device.summaries() {
        texts.extend(
            [&summary.topic]
                .into_iter()
                .chain(&summary.room)
                .chain(&summary.tags)
                .chain(summary.texts.iter().map(|(_, text)| text))
                .map(String::as_str),
        );
        texts.extend(
            summary
                .fields
                .iter()
                .flat_map(|field| [&field.name].into_iter().chain(&field.quantity))
                .map(String::as_str),
        );
    }
    let (all, floor, mut words) =
        (place_key(&texts.join(" ")), device.floor().map(place_key), search.split_whitespace().peekable());
    while let Some(word) = words.next() {
        let is_found = match words.next_if(|next| word == "floor" && next.parse::<i32>().is_ok()) {
            Some(number) => floor.as_ref().is_some_and(|floor| floor.split(' ').any(|own| own == number)),
            None => {
                all.contains(&place_key(word))
                    || floor.as_ref().is_some_and(|floor| format!("floor {floor}").contains(word))
            }
        };
        if !is_found {
            return false;
        }
    }
    true
}

fn arrival_time(last: &LastMessage) -> Option<String> {
    Some(call::time(time_at(last.entry()?.arrival)))
}

fn head(device: &Device) -> Value {
    let tags: BTreeSet<_> = device.summaries().flat_map(|summary| &summary.tags).collect();
    let since = device.presence.as_ref().map(|presence| call::time(time_at(presence.since)));
    let mut head = device.label();
    (head["source"], head["sources"]) = (device.source().into(), device.sources().into());
    (head["tags"], head["online_changed"]) = (json!(tags), since.into());
    head
}

/// Each point's latest sample.
fn points(device: &Device, snapshot: &mut EngineSnapshot) -> Vec<Value> {
    let mut latest = BTreeMap::<u64, (i64, Value)>::new();
    for (last, summary) in device.messages.iter().take(MAX_POINTS) {
        snapshot.read_part(last, summary, |part| {
            let time = part.time().min(last.arrival);
            for field in part.fields().filter(|field| field.quantity.is_some() && !field.is_echo).take(MAX_POINTS) {
                if latest.get(&field.point).map_or(latest.len() < MAX_POINTS, |(known, _)| *known < time) {
                    let sample = json!({
                        "point": part.point_name(&field), "quantity": field.quantity, "value": field.value, "unit": field.unit,
                        "time": call::time(time_at(time)), "topic": summary.topic, "path": field.path,
                        "stale": field.is_regular && device.is_overdue(last, part),
                    });
                    latest.insert(field.point, (time, sample));
                }
            }
        });
    }
    let mut points: Vec<_> = latest.into_values().map(|(_, sample)| sample).collect();
    tiny_sort::stable::sort_by_key(&mut points, |sample| missing_last(sample["point"].as_str()));
    points
}

fn row(device: &Device, snapshot: &mut EngineSnapshot) -> Value {
    // Sorted by whether it lacks a quantity, whether it is a diagnostic, and its name.
    let mut values = BTreeMap::new();
    for (last, summary) in device.messages.iter().take(SHOWN_MESSAGES) {
        snapshot.read_part(last, summary, |part| {
            for field in part.fields().filter(|field| !field.is_echo && !field.is_internal).take(SHOWN_FIELDS)
            {
                let (name, value) = (field.quantity.unwrap_or(field.name), abbreviate(field.value));
                let is_diagnostic = name.starts_with("battery") || name.starts_with("signal");
                let is_stale = field.is_regular && device.is_overdue(last, part);
                let shown =
                    || json!({"name": name, "value": value, "unit": field.unit, "quantity": field.quantity, "stale": is_stale});
                values
                    .entry((field.quantity.is_none(), is_diagnostic, name.to_owned()))
                    .or_insert_with(shown);
            }
        });
    }
    let has_quantity = values.keys().any(|(is_unknown, ..)| !is_unknown);
    values.retain(|(is_unknown, ..), _| !(has_quantity && *is_unknown));
    let mut row = head(device);
    (row["values"], row["doubts"], row["fault"]) =
        (values.into_values().take(SHOWN_VALUES).collect(), doubts(device).into(), json!(fault(device)));
    row
}

/// Cuts a long text short.
pub fn abbreviate(value: Value) -> Value {
    const MAX_BYTES: usize = 80;
    match value {
        Value::String(text) if text.len() > MAX_BYTES => {
            format!("{}…", &text[..text.floor_char_boundary(MAX_BYTES)]).into()
        }
        other => other,
    }
}

pub async fn get(call: Call) -> ApiResult {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Named {
        device: Option<String>,
        source: Option<String>,
    }
    let (Named { device, source }, is_visible, overrides) =
        (call.parameters()?, call.visibility("#")?, call.api.broker.overrides());
    if device.is_some() == source.is_some() {
        return Err(ApiError::bad("give either `device` or `source`"));
    }
    with_device_view(&call, move |view| {
        let unknown = || ApiError::new(StatusCode::NOT_FOUND, "no such device has been heard");
        let is_wanted = |own: &Device| {
            device.as_deref() == Some(own.id())
                || own.summaries().any(|summary| source.as_ref() == Some(&summary.source))
        };
        let device = view.devices(is_visible).into_iter().find(is_wanted).ok_or_else(unknown)?;
        let topics = device.topics();
        let (corrections, own_tags) = Draft::new(&overrides.text)
            .map(|draft| draft.about(&topics, &device.sources()))
            .unwrap_or_default();
        let mut messages: Vec<_> = device.messages.iter().take(SHOWN_MESSAGES).collect();
        tiny_sort::stable::sort_by_key(&mut messages, |(_, summary)| (&summary.topic, &summary.fields));
        let mut whole = head(&device);
        whole["messages"] = messages
            .into_iter()
            .filter_map(|(last, summary)| message(last, summary, &mut view.snapshot))
            .collect();
        whole["points"] = points(&device, &mut view.snapshot).into();
        let contexts = device.messages.iter().take(SHOWN_MESSAGES);
        let mut contexts = contexts
            .filter_map(|(last, summary)| view.snapshot.read_part(last, summary, |part| part.context()));
        whole["context"] = json!(contexts.find(|context| !context.is_empty()).unwrap_or_default());
        (whole["topics"], whole["shares_topic"]) =
            (json!(topics), device.summaries().any(|summary| summary.shares_topic).into());
        (whole["corrections"], whole["own_tags"]) = (corrections.into(), own_tags.into());
        call::json(&whole)
    })
    .await
}

/// What `tildemq inspect` says of it, with its payload and with what a correction needs.
fn message(last: &LastMessage, summary: &KindSummary, snapshot: &mut EngineSnapshot) -> Option<Value> {
    let mut shown = snapshot.read_part(last, summary, |part| {
        let mut shown: Value = serde_json::from_slice(&part.inspect()).ok()?;
        let readings = shown["readings"].as_array_mut()?;
        readings.truncate(SHOWN_FIELDS);
        for (reading, field) in readings.iter_mut().zip(part.fields()) {
            let added = json!({"field": field.path, "name": field.name, "sent_in": field.sent_in, "inverted": field.is_inverted, "doubt": field.doubt, "minor": is_minor(&field)});
            reading.as_object_mut()?.extend(added.as_object()?.clone());
            ["value", "raw"].into_iter().for_each(|key| reading[key] = abbreviate(reading[key].take()));
        }
        Some(shown)
    })??;
    let payload = last.entry()?.payload;
    match str::from_utf8(payload)
        .ok()
        .filter(|text| !text.contains(|c: char| c.is_control() && !c.is_whitespace()))
    {
        Some(text) => shown["payload"] = text[..text.floor_char_boundary(SHOWN_BYTES)].into(),
        None => shown["payload_hex"] = hex::encode(&payload[..payload.len().min(SHOWN_BYTES / 8)]).into(),
    }
    if let Some(fault) = &last.fault {
        shown["remarks"] = json!([fault]);
    }
    (shown["heard"], shown["shares_topic"]) = (arrival_time(last).into(), summary.shares_topic.into());
    Some(shown)
}

/// The labels of some devices, each asked for by its id, or by one of its sources or topics.
pub async fn labels(mut call: Call) -> ApiResult {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Asked {
        devices: BTreeSet<String>,
    }
    let (Asked { devices: asked }, is_visible) =
        (call::json_body(&mut call.request).await?, call.visibility("#")?);
    with_device_view(&call, move |view| {
        let (devices, mut labels) = (view.devices(is_visible), Map::new());
        let by_source = devices.iter().flat_map(|device| {
            device.summaries().flat_map(move |own| [(&*own.topic, device), (&*own.source, device)])
        });
        // An id comes last, and so wins over another device's source.
        for (key, device) in by_source.chain(devices.iter().map(|device| (device.id(), device))) {
            if asked.contains(key) {
                labels.insert(key.into(), device.label());
            }
        }
        call::json(&json!({"labels": labels}))
    })
    .await
}
