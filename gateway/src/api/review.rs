//! `/api/review` and `/api/review/questions`: the fields that the gateway is not sure of.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde_json::{Value, json};
use tildemq_plugin::introspection::Doubt;

use super::call::{self, ApiResult, Call};
use super::device::Device;
use super::device_view::{EngineSnapshot, FieldSummary, KindSummary, with_device_view};
use super::devices::{abbreviate, fault};
use super::model::{keys, model_of};
use crate::devices::LastMessage;

const MAX_GROUPS: usize = 200;
/// As many as one correction can name.
const MAX_MEMBERS: usize = 1_000;

/// The messages that have a field, by topic and source.
type Members<'a> = BTreeMap<(&'a str, &'a str), (&'a LastMessage, &'a KindSummary)>;
type Group<'a, K> = ((&'a FieldSummary, K), Members<'a>);

/// Puts doubted fields together where they are alike and have the same key. The most pressing come first.
fn groups<'a, K: Ord>(
    devices: &'a [Device],
    key: impl Fn(&'a KindSummary, &FieldSummary) -> K,
) -> Vec<Group<'a, K>> {
    let mut groups = BTreeMap::<_, Members<'_>>::new();
    for (last, summary) in devices.iter().flat_map(|device| &device.messages) {
        for field in summary.fields.iter().filter(|field| field.doubt.is_some()) {
            let members = groups.entry((field, key(summary, field))).or_default();
            members.entry((&summary.topic, &summary.source)).or_insert((last, summary));
        }
    }
    let mut groups: Vec<_> = groups.into_iter().collect();
    tiny_sort::stable::sort_by_key(&mut groups, |((field, _), members)| {
        (field.minor, field.doubt, Reverse(members.len()))
    });
    groups
}

fn entry(
    field: &FieldSummary,
    members: &Members<'_>,
    examples: usize,
    snapshot: &mut EngineSnapshot,
) -> Value {
    let examples = members.values().take(examples).filter_map(|(last, summary)| {
        snapshot.read_part(last, summary, |part| {
            let own = part.fields().find(|own| own.path == field.path)?;
            let (source, device, value) = (&summary.source, &summary.device, abbreviate(own.value));
            Some(json!({"source": source, "device": device, "value": value, "unit": own.unit}))
        })?
    });
    let mut entry = json!(field);
    (entry["examples"], entry["count"]) = (examples.collect(), members.len().into());
    entry
}

fn undecodable(devices: &[Device]) -> Value {
    let entry = |device: &Device| {
        Some(json!({"source": device.source(), "device": device.id(), "fault": fault(device)?}))
    };
    devices.iter().filter_map(entry).take(MAX_GROUPS).collect()
}

/// Each entry is what one correction can settle.
pub async fn fields(call: Call) -> ApiResult {
    let is_visible = call.visibility("#")?;
    with_device_view(&call, move |view| {
        let devices = view.devices(is_visible);
        let groups = groups(&devices, |summary, _| summary.shared_source());
        let listed = groups.iter().take(MAX_GROUPS).map(|((field, source), members)| {
            let mut entry = entry(field, members, 2, &mut view.snapshot);
            entry["topics"] = members.keys().map(|(topic, _)| *topic).take(MAX_MEMBERS).collect();
            entry["source"] = json!(source);
            entry
        });
        let listed: Value = listed.collect();
        call::json(&json!({"found": groups.len(), "fields": listed, "undecodable": undecodable(&devices)}))
    })
    .await
}

/// Each entry is one field of one model: devices that send the same keys, on topics of the same depth.
pub async fn questions(call: Call) -> ApiResult {
    let is_visible = call.visibility("#")?;
    with_device_view(&call, move |view| {
        let devices = view.devices(is_visible);
        let groups = groups(&devices, |summary, field| (keys(summary, &field.path), summary.topic.split('/').count()));
        let listed = groups.iter().take(MAX_GROUPS).map(|((field, _), members)| {
            let summaries = || members.values().map(|(_, summary)| *summary);
            let member = |summary: &KindSummary| json!({"topic": summary.topic, "source": summary.shared_source()});
            let mut entry = entry(field, members, 4, &mut view.snapshot);
            entry["members"] = summaries().take(MAX_MEMBERS).map(member).collect();
            entry["model"] = json!(model_of(&summaries().collect::<Vec<_>>(), &field.path));
            entry
        });
        let withheld = groups.iter().filter(|((field, _), _)| field.doubt == Some(Doubt::Withheld));
        let (listed, withheld): (Value, usize) = (listed.collect(), withheld.map(|(_, members)| members.len()).sum());
        call::json(&json!({
            "found": groups.len(), "withheld": withheld, "questions": listed, "undecodable": undecodable(&devices),
        }))
    })
    .await
}
