//! `/api/places`: the rooms, and the terms by which a query names a room and a floor at this site.

use serde_json::json;
use tildemq_plugin::introspection::Recency;

use super::call::{self, ApiResult, Call};
use super::device::{Device, missing_last};
use super::device_view::{EngineSnapshot, KindSummary, with_device_view};

const CHECKED_MESSAGES: usize = 500;

pub async fn get(call: Call) -> ApiResult {
    let is_visible = call.visibility("#")?;
    with_device_view(&call, move |view| {
        let mut devices = view.devices(is_visible);
        devices.sort_by_cached_key(Device::order);
        let rooms = devices.chunk_by(|a, b| a.place().map(missing_last) == b.place().map(missing_last));
        let rooms = rooms.filter_map(|own| own.iter().map(Device::place).min());
        let rooms: Vec<_> = rooms.map(|[floor, room]| json!({"floor": floor, "room": room})).collect();
        let floor = term("floor", |summary| summary.floor.as_ref(), &devices, &mut view.snapshot);
        let room = term("room", |summary| summary.room.as_ref(), &devices, &mut view.snapshot);
        call::json(&json!({"rooms": rooms, "terms": {"floor": floor, "room": room}}))
    })
    .await
}

/// An exact name if one finds all the places, such as a spreadsheet's `Etage`. `floor~` would also take a dimmer's `level`.
fn term(
    kind: &str,
    place: fn(&KindSummary) -> Option<&String>,
    devices: &[Device],
    snapshot: &mut EngineSnapshot,
) -> String {
    let placed: Vec<_> =
        devices.iter().flat_map(|device| &device.messages).filter(|(_, own)| place(own).is_some()).collect();
    let headings = placed
        .iter()
        .take(1)
        .flat_map(|(_, own)| own.texts.iter().filter(|(_, text)| Some(text) == place(own)));
    let quoted = headings.map(|(name, _)| format!("\"{}\"", name.replace('\\', "\\\\").replace('"', "\\\"")));
    let finds_all = |term: &String| {
        let Ok(query) = snapshot.engine.subscribe(term) else { return false };
        let has_all = placed.iter().step_by(placed.len() / CHECKED_MESSAGES + 1).all(|(last, summary)| {
            snapshot
                .read_part(last, summary, |part| part.score(query, &Recency::default()))
                .flatten()
                .is_some()
        });
        snapshot.engine.unsubscribe(query);
        has_all
    };
    [kind.into()].into_iter().chain(quoted).find(finds_all).unwrap_or_else(|| format!("{kind}~"))
}
