//! `/api/places`: the rooms, and the terms by which a query names a room and a floor at this site.

use serde_json::json;
use tildemq_plugin::introspection::Recency;

use super::call::{self, ApiError, ApiResult, Call};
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
        let floor = term("floor", |summary| summary.floor.is_some(), &devices, &mut view.snapshot)?;
        let room = term("room", |summary| summary.room.is_some(), &devices, &mut view.snapshot)?;
        call::json(&json!({"rooms": rooms, "terms": {"floor": floor, "room": room}}))
    })
    .await
}

/// The exact word, unless the places come from a column such as `Location`. `floor~` would also take a dimmer's `level`.
fn term(
    kind: &str,
    is_placed: fn(&KindSummary) -> bool,
    devices: &[Device],
    snapshot: &mut EngineSnapshot,
) -> Result<String, ApiError> {
    let placed: Vec<_> =
        devices.iter().flat_map(|device| &device.messages).filter(|(_, own)| is_placed(own)).collect();
    let query = snapshot.engine.subscribe(kind)?;
    let finds_all = placed.iter().step_by(placed.len() / CHECKED_MESSAGES + 1).all(|(last, summary)| {
        snapshot.read_part(last, summary, |part| part.score(query, &Recency::default())).flatten().is_some()
    });
    snapshot.engine.unsubscribe(query);
    Ok(if finds_all { kind.into() } else { format!("{kind}~") })
}
