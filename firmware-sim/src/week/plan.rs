//! The school's rooms and devices, which are the same for every seed, and its spreadsheet.

use super::clock::{MINUTE, Seconds};
use crate::Device;
use crate::Model::{self, *};

pub struct Room {
    pub name: &'static str,
    floor: u8,
    /// In m².
    area: u32,
    /// The setpoint by day, in °C.
    pub comfort: f64,
    pub thermometer: Model,
}

const fn room(name: &'static str, floor: u8, area: u32, comfort: f64, thermometer: Model) -> Room {
    Room { name, floor, area, comfort, thermometer }
}

pub const ROOMS: [Room; 10] = [
    room("Hall", 1, 240, 18.0, ElsysAir),
    room("Office", 1, 24, 22.0, ShellyPlusClimate),
    room("Workshop", 1, 72, 19.0, TasmotaClimate),
    room("Classroom A", 1, 62, 21.0, MilesightAir),
    room("Classroom B", 1, 60, 21.0, ZigbeeClimate),
    room("Classroom C", 2, 62, 21.0, EsphomeAir),
    room("Classroom D", 2, 60, 21.0, ElsysAir),
    room("Science lab", 2, 80, 20.0, TasmotaClimateUs),
    room("Library", 2, 96, 20.5, ShellyClimate),
    room("Staff room", 2, 44, 21.5, ZigbeeClimate),
];
pub const HALL: usize = 0;
pub const CIRCUITS: [&str; 3] = ["heating_north", "heating_south", "heating_east"];
pub const FLOORS: [u8; 2] = [1, 2];
const MAIN_METER: &str = "main";

/// What a device is there for. The numbers index `ROOMS`, `CIRCUITS` and `FLOORS`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Thermometer(usize),
    Valve(usize),
    Circuit(usize),
    MainMeter,
    SubMeter(usize),
    WaterMeter,
}

/// A device of the school, and its row in the spreadsheet.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct SchoolDevice {
    /// The name in its topics or payloads.
    pub name: String,
    /// What it is.
    pub model: Model,
    /// Its room. Meters have none.
    pub room: Option<&'static str>,
    /// Its floor. The meters of the whole school have none.
    pub floor: Option<u8>,
    /// The area of its room, or of the rooms that it meters, in m².
    pub area: Option<u32>,
    /// The meter whose readings include this one's.
    pub fed_by: Option<&'static str>,
    pub(super) role: Role,
    serial: u32,
}

impl SchoolDevice {
    fn new(role: Role, serial: u32) -> Self {
        let (name, model) = match role {
            Role::Thermometer(room) => (thermometer_name(&ROOMS[room], serial), ROOMS[room].thermometer),
            Role::Valve(room) => (name_in(&ROOMS[room], "valve", "_"), ZigbeeValve),
            Role::Circuit(circuit) => (CIRCUITS[circuit].to_owned(), TasmotaHeatingCircuit),
            Role::MainMeter => (MAIN_METER.to_owned(), TasmotaMeter),
            Role::SubMeter(floor) => (format!("meter_floor_{}", FLOORS[floor]), TasmotaMeter),
            Role::WaterMeter => ("water_meter".to_owned(), WmbusWaterMeter),
        };
        let area_of = |floors: &[u8]| {
            Some(ROOMS.iter().filter(|room| floors.contains(&room.floor)).map(|room| room.area).sum())
        };
        let (room, floor, area) = match role {
            Role::Thermometer(room) | Role::Valve(room) => {
                let Room { name, floor, area, .. } = ROOMS[room];
                (Some(name), Some(floor), Some(area))
            }
            Role::Circuit(_) => (Some("Boiler room"), Some(FLOORS[0]), None),
            Role::SubMeter(floor) => (None, Some(FLOORS[floor]), area_of(&[FLOORS[floor]])),
            Role::MainMeter | Role::WaterMeter => (None, None, area_of(&FLOORS)),
        };
        let fed_by = matches!(role, Role::SubMeter(_)).then_some(MAIN_METER);
        Self { name, model, room, floor, area, fed_by, role, serial }
    }

    pub(super) fn firmware(&self) -> Device<'_> {
        Device {
            room: self.room.unwrap_or_default(),
            floor: self.floor.unwrap_or_default(),
            ..Device::new(self.model, &self.name, self.serial)
        }
    }

    pub(super) fn interval(&self) -> Seconds {
        match self.model {
            TasmotaMeter | TasmotaHeatingCircuit => 5 * MINUTE,
            ZigbeeValve | ShellyClimate | ShellyPlusClimate | EsphomeAir => 15 * MINUTE,
            _ => 10 * MINUTE,
        }
    }

    /// Tasmota states its local time, with no zone.
    pub(super) fn states_local_time(&self) -> bool {
        matches!(self.model, TasmotaClimate | TasmotaClimateUs | TasmotaMeter | TasmotaHeatingCircuit)
    }
}

fn thermometer_name(room: &Room, serial: u32) -> String {
    match room.thermometer {
        ShellyClimate => format!("shellyht-{serial:06X}"),
        ShellyPlusClimate => format!("shellyplusht-a8032a{serial:06x}"),
        ElsysAir | MilesightAir | EsphomeAir => name_in(room, "air", "-"),
        _ => name_in(room, "climate", "_"),
    }
}

fn name_in(room: &Room, label: &str, separator: &str) -> String {
    format!("{} {label}", room.name).to_lowercase().replace(' ', separator)
}

pub fn devices() -> Vec<SchoolDevice> {
    (0..ROOMS.len())
        .flat_map(|room| [Role::Thermometer(room), Role::Valve(room)])
        .chain((0..CIRCUITS.len()).map(Role::Circuit))
        .chain([Role::MainMeter])
        .chain((0..FLOORS.len()).map(Role::SubMeter))
        .chain([Role::WaterMeter])
        .zip(1..)
        .map(|(role, number)| SchoolDevice::new(role, number * 0x9E_3779 % 0x100_0000))
        .collect()
}

pub fn site_csv() -> String {
    fn cell(value: Option<impl ToString>) -> String {
        value.map(|value| value.to_string()).unwrap_or_default()
    }
    let mut csv = String::from("Device,Room,Floor,Area (m²),Fed by\n");
    for SchoolDevice { name, room, floor, area, fed_by, .. } in devices() {
        csv += &[name, cell(room), cell(floor), cell(area), cell(fed_by)].join(",");
        csv.push('\n');
    }
    csv
}
