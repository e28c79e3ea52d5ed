//! `/api/corrections` and `/api/corrections/trial`.

use std::path::Path;

use foldhash::HashSet;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tildemq_plugin::uplink::is_readings;

use super::call::{self, ApiError, ApiResult, Call};
use super::changes::{change, without_line};
use super::device_view::{EngineSnapshot, KindSummary, with_device_view};
use super::devices::abbreviate;
use crate::devices::LastMessage;
use crate::history::Entry;
use crate::overrides::{self, Correction, Draft, Overrides, literal};

const MAX_CORRECTIONS: usize = 2_000;
const LISTED_CHANGES: usize = 1_000;

pub fn list(call: &Call) -> ApiResult {
    call.require_admin()?;
    let draft = Draft::new(&call.api.broker.overrides().text).map_err(ApiError::failed)?;
    call::json(&json!({"corrections": draft.corrections()}))
}

/// The body is one correction, or a list of them.
async fn read(call: &mut Call) -> Result<Vec<Correction>, ApiError> {
    call.require_admin()?;
    let body: Box<RawValue> = call::json_body(&mut call.request).await?;
    let all: Vec<Correction> = match body.get() {
        list if list.starts_with('[') => call::parse_json(list)?,
        one => vec![call::parse_json(one)?],
    };
    if all.len() > MAX_CORRECTIONS {
        return Err(ApiError::bad(format_args!("one request takes up to {MAX_CORRECTIONS} corrections")));
    }
    let topics: HashSet<_> = all.iter().flat_map(|one| &one.topics).map(String::as_str).collect();
    let is_relayed = |entry: Entry<'_>| topics.contains(entry.topic) && is_readings(entry.payload);
    let last = call.api.broker.pipeline().last_messages().all();
    if last.iter().filter_map(LastMessage::entry).any(is_relayed) {
        return Err(ApiError::bad("this device's readings come from its site's gateway; correct them there"));
    }
    Ok(all)
}

fn apply(all: &[Correction], draft: &mut Draft) -> Result<(), ApiError> {
    all.iter().try_for_each(|one| draft.correct(one)).map_err(ApiError::bad)
}

pub async fn put(mut call: Call) -> ApiResult {
    let all = read(&mut call).await?;
    change(call, None, move |draft, _| apply(&all, draft)).await
}

/// Reads the devices' last messages with and without the corrections, and lists each field that they would change.
pub async fn trial(mut call: Call) -> ApiResult {
    let (all, broker) = (read(&mut call).await?, call.api.broker.clone());
    with_device_view(&call, move |view| {
        let mut draft = Draft::new(&broker.overrides().text).map_err(ApiError::failed)?;
        apply(&all, &mut draft)?;
        let (_, mut corrected) = EngineSnapshot::of(&broker)?;
        let (changed, faults) =
            Overrides::parse(Path::new(overrides::NAME), draft.text()).map_err(without_line)?;
        let changed = changed.checked(faults, &mut corrected.engine, false).map_err(without_line)?;
        corrected.engine.set_overrides(&changed.matching).map_err(ApiError::bad)?;

        let paths: HashSet<_> = all.iter().map(|one| literal(&one.path)).collect();
        let (devices, mut seen, mut changes) = (view.devices(|_| true), HashSet::default(), Vec::new());
        for (device, (last, summary)) in
            devices.iter().flat_map(|own| own.messages.iter().map(move |one| (own, one)))
        {
            for path in
                summary.fields.iter().map(|field| &field.path).filter(|path| paths.contains(&literal(path)))
            {
                if !seen.insert((&summary.topic, &summary.source, path)) {
                    continue;
                }
                let [before, after] =
                    [&mut view.snapshot, &mut corrected].map(|one| reading(one, last, summary, path));
                if before != after {
                    let mut change = device.label();
                    (change["topic"], change["source"]) =
                        (json!(summary.topic), json!(summary.shared_source()));
                    (change["path"], change["before"], change["after"]) = (json!(path), before, after);
                    changes.push(change);
                }
            }
        }
        call::json(&json!({"count": changes.len(), "changes": changes[..changes.len().min(LISTED_CHANGES)]}))
    })
    .await
}

/// `null` for a field that is ignored. The part is found by its source, since a correction may change its kind.
fn reading(snapshot: &mut EngineSnapshot, last: &LastMessage, summary: &KindSummary, path: &str) -> Value {
    let found = snapshot.read(last, |event| {
        let own =
            event.parts().rev().filter(|part| event.parts().len() == 1 || part.source() == summary.source);
        let field = own.flat_map(|part| part.fields()).find(|field| field.path == path)?;
        let value = abbreviate(field.value);
        Some(json!({"quantity": field.quantity, "value": value, "unit": field.unit, "doubt": field.doubt}))
    });
    found.flatten().unwrap_or_default()
}
