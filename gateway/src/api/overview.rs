//! `/api/overview`: each room's present value of one quantity, and the devices that need attention.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::json;
use tildemq_plugin::QueryId;
use tildemq_plugin::introspection::{Doubt, Measure};

use super::call::{self, ApiError, ApiResult, Call};
use super::device::{Device, Listing, missing_last};
use super::device_view::{EngineSnapshot, with_device_view};
use super::devices::needs_review;

const LOW_BATTERY: &str = "battery level~ < 20 % or battery low~ = true";
const LISTED_DEVICES: usize = 10;

#[derive(Default, Serialize)]
struct Room<'a> {
    floor: Option<&'a str>,
    room: Option<&'a str>,
    devices: usize,
    /// Those of them that are offline or silent.
    absent: usize,
    /// How many current readings the query has found.
    readings: usize,
    least: Option<f64>,
    mean: Option<f64>,
    most: Option<f64>,
}

impl Room<'_> {
    fn add(&mut self, value: f64) {
        self.readings += 1;
        self.least = Some(self.least.map_or(value, |least| least.min(value)));
        self.mean = Some(self.mean.map_or(value, |mean| mean + (value - mean) / self.readings as f64));
        self.most = Some(self.most.map_or(value, |most| most.max(value)));
    }
}

#[derive(Default, Serialize)]
struct Overview<'a> {
    /// The only one that counts, if any. `voltage~` also finds a battery's.
    #[serde(skip)]
    quantity: Option<String>,
    devices: usize,
    /// How many devices have each quantity.
    quantities: BTreeMap<&'a str, usize>,
    unit: Option<String>,
    is_flag: bool,
    /// The first reading has settled the two above.
    #[serde(skip)]
    has_unit: bool,
    /// Readings that are left out, since their unit is of another kind than the others'.
    other_units: usize,
    rooms: Vec<Room<'a>>,
    offline: Listing<LISTED_DEVICES>,
    silent: Listing<LISTED_DEVICES>,
    low_battery: Listing<LISTED_DEVICES>,
    to_review: usize,
    withheld: usize,
}

impl<'a> Overview<'a> {
    /// Devices come in the order of their places.
    fn add(&mut self, device: &'a Device, snapshot: &mut EngineSnapshot, [query, low_battery]: [QueryId; 2]) {
        let fields = || device.summaries().flat_map(|summary| summary.fields.iter());
        let quantities: BTreeSet<_> = fields().filter_map(|field| field.quantity.as_deref()).collect();
        quantities.into_iter().for_each(|name| *self.quantities.entry(name).or_default() += 1);
        self.devices += 1;
        self.to_review += usize::from(needs_review(device));
        self.withheld += usize::from(fields().any(|field| field.doubt == Some(Doubt::Withheld)));

        let (floor, name) = (device.floor(), device.room());
        let is_same = |room: &mut Room<'_>| {
            [room.floor, room.room].map(missing_last) == [floor, name].map(missing_last)
        };
        let mut room = self.rooms.pop_if(is_same).unwrap_or(Room { floor, room: name, ..Room::default() });
        // Of `kitchen` and `Kitchen`, the one with the capital.
        (room.floor, room.room, room.devices) =
            (room.floor.min(floor), room.room.min(name), room.devices + 1);
        if device.is_absent() {
            room.absent += 1;
            let listing =
                if device.is_online() == Some(false) { &mut self.offline } else { &mut self.silent };
            listing.add(|| device.label());
        } else {
            self.read(device, &mut room, snapshot, [query, low_battery]);
        }
        self.rooms.push(room);
    }

    fn read(
        &mut self,
        device: &Device,
        room: &mut Room<'_>,
        snapshot: &mut EngineSnapshot,
        [query, low_battery]: [QueryId; 2],
    ) {
        // `Some(None)` for a device that only flags it.
        let mut battery = None;
        device.read(snapshot, |part, _, recency| {
            part.measures(query, recency, &mut |Measure { quantity, value, unit, is_flag, .. }| {
                if self.quantity.as_deref().is_some_and(|wanted| quantity != Some(wanted)) {
                    return;
                }
                if !std::mem::replace(&mut self.has_unit, true) {
                    (self.unit, self.is_flag) = (unit.map(String::from), is_flag);
                }
                match (self.unit.as_deref(), self.is_flag) == (unit, is_flag) {
                    true => room.add(value),
                    false => self.other_units += 1,
                }
            });
            part.measures(low_battery, recency, &mut |level| {
                battery = Some(battery.flatten().or((!level.is_flag).then_some(level.value)));
            });
        });
        if let Some(level) = battery {
            self.low_battery.add(|| {
                let mut label = device.label();
                label["battery_level"] = json!(level);
                label
            });
        }
    }
}

pub async fn get(call: Call) -> ApiResult {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Parameters {
        query: Option<String>,
        quantity: Option<String>,
    }
    let (Parameters { query, quantity }, is_visible) = (call.parameters()?, call.visibility("#")?);
    with_device_view(&call, move |view| {
        let (mut devices, snapshot) = (view.devices(is_visible), &mut view.snapshot);
        devices.sort_by_cached_key(Device::order);
        let query = snapshot.engine.subscribe(query.as_deref().unwrap_or("room temperature~"))?;
        let low_battery = snapshot.engine.subscribe(LOW_BATTERY).map_err(ApiError::failed)?;
        let (is_situation, mut overview) =
            (snapshot.engine.is_situation(query), Overview { quantity, ..Overview::default() });
        for device in devices.iter().filter(|_| !is_situation) {
            overview.add(device, snapshot, [query, low_battery]);
        }
        snapshot.engine.unsubscribe(query);
        snapshot.engine.unsubscribe(low_battery);
        match is_situation {
            true => Err(ApiError::bad("a situation has no value for each room; /api/now gives its table")),
            false => call::json(&overview),
        }
    })
    .await
}
