//! A seeded week of a small school, with planted faults and their ground truth.

mod climate;
mod clock;
mod meters;
mod plan;
mod script;

use std::iter;
use std::time::SystemTime;

use fastrand::Rng;

use crate::building::jitter;
use crate::{Message, Publication, Sensed};
use clock::{END, Seconds, at, system_time};
use meters::Electricity;
use plan::Role;
pub use plan::SchoolDevice;
use script::Script;

/// Seven days of a school, the same for the same seed. They include the change to daylight saving.
///
/// ```
/// use tildemq_firmware_sim::{FaultKind, Week};
///
/// let week = Week::new(1);
/// let dead = week.fault(FaultKind::DeadSensor);
/// let last = week.publications.iter().rfind(|publication| publication.topic == dead.topic).unwrap();
/// assert!(last.time < dead.start);
/// ```
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Week {
    /// Monday 23 March 2026, 00:00 in [`Week::ZONE`].
    pub start: SystemTime,
    /// Monday 30 March, 00:30.
    pub end: SystemTime,
    /// The devices, indexed by [`Publication::device`]. They are the same for every seed.
    pub devices: Vec<SchoolDevice>,
    /// Every message in order of time, with the start-up messages first.
    pub publications: Vec<Publication>,
    /// One fault of each kind, each on a device of its own.
    pub faults: Vec<Fault>,
    /// Each electricity meter's seven days, from Monday to Sunday.
    pub energy: Vec<DailyEnergy>,
}

/// What is wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FaultKind {
    /// A room is at least 3 K below its setpoint. The device is its thermometer. The room cools for
    /// 24 minutes before the start, and recovers for as long after the end.
    ColdRoom,
    /// A heating circuit's supply is less than 2 K warmer than its return.
    LowSpread,
    /// A sub-meter's counters restart from 0. It ends as it starts.
    MeterReset,
    /// More than 100 L of water an hour run through a night.
    NightLeak,
    /// A thermometer keeps reporting one temperature.
    StuckSensor,
    /// A thermometer stops reporting. It ends with the week.
    DeadSensor,
}

/// A planted fault. It shows at the device's first report after `start`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Fault {
    /// What is wrong.
    pub kind: FaultKind,
    /// The device's name.
    pub device: String,
    /// The topic of the readings that show it.
    pub topic: String,
    /// The device's room. Meters have none.
    pub room: Option<&'static str>,
    /// When it starts.
    pub start: SystemTime,
    /// When it ends.
    pub end: SystemTime,
}

/// What one electricity meter measured on one local day.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct DailyEnergy {
    /// The meter's name.
    pub device: String,
    /// A sub-meter's floor. The main meter has none.
    pub floor: Option<u8>,
    /// The midnight that starts the day.
    pub start: SystemTime,
    /// The next midnight.
    pub end: SystemTime,
    /// The energy between two reports belongs to the day of the later one. The first report adds nothing,
    /// the first after a reset adds its own value, and a single reading of 0 is passed over.
    pub kilowatt_hours: f64,
}

impl Week {
    /// The school's time zone, in which its Tasmota devices state their time.
    pub const ZONE: &str = "Europe/Berlin";

    /// Simulates the whole week.
    pub fn new(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let script = &Script::new(rng);
        let electricity = Electricity::new(script, rng);
        let devices = plan::devices();
        let (mut publications, mut energy) = (Vec::new(), Vec::new());
        for (index, device) in devices.iter().enumerate() {
            let (role, times) = (device.role, &report_times(device, script, rng));
            let mut meter = |usage, rng| {
                let (reports, by_day) = meters::electricity(role, usage, times, script, rng);
                energy.extend(daily_energy(device, by_day));
                reports
            };
            let mut reports = match role {
                Role::Thermometer(room) | Role::Valve(room) => climate::room(role, room, times, script, rng),
                Role::Circuit(_) => climate::circuit(role, times, script, rng),
                Role::MainMeter => meter(&electricity.main, rng),
                Role::SubMeter(floor) => meter(&electricity.floors[floor], rng),
                Role::WaterMeter => meters::water(times, script, rng),
            };
            add_housekeeping(device, times, &mut reports, script, rng);
            publish(index, device, times, &reports, &mut publications);
        }
        publications.sort_by_key(|publication| publication.time);
        let faults = faults(script, &devices, &publications);
        Self { start: system_time(0), end: system_time(END), devices, publications, faults, energy }
    }

    /// The week's one fault of this kind. Panics if it has been removed from `faults`.
    pub fn fault(&self, kind: FaultKind) -> &Fault {
        self.faults.iter().find(|fault| fault.kind == kind).expect("a week has a fault of each kind")
    }

    /// The school's spreadsheet, with a row for each device.
    pub fn site_csv() -> String {
        plan::site_csv()
    }
}

/// Always an odd second, so that no report falls on the boundary between two hours or days.
fn report_times(device: &SchoolDevice, script: &Script, rng: &mut Rng) -> Vec<Seconds> {
    let first = rng.i64(0..device.interval()) | 1;
    iter::successors(Some(first), |time| Some(time + device.interval() + 2 * rng.i64(-10..=10)))
        .take_while(|&time| time < END)
        .filter(|&time| !script.silences(device.role, time))
        .collect()
}

/// Fills in the clock, the sequence number, the battery and the signal.
fn add_housekeeping(
    device: &SchoolDevice,
    times: &[Seconds],
    reports: &mut [Sensed],
    script: &Script,
    rng: &mut Rng,
) {
    let is_low = script.low_batteries.contains(&device.role);
    let battery = if is_low { 12.0 + jitter(rng, 3.0) } else { 75.0 + jitter(rng, 24.0) };
    let signal = -70.0 + jitter(rng, 15.0);
    for (sequence, (&time, sensed)) in (rng.u32(..20_000)..).zip(times.iter().zip(reports)) {
        let offset = if device.states_local_time() { clock::utc_offset(time) } else { 0 };
        sensed.unix_millis = clock::unix_millis(time + offset);
        sensed.sequence = sequence;
        sensed.battery = battery - 2.0 * clock::progress(time, END);
        sensed.signal = signal + jitter(rng, 3.0);
    }
}

fn publish(
    index: usize,
    device: &SchoolDevice,
    times: &[Seconds],
    reports: &[Sensed],
    publications: &mut Vec<Publication>,
) {
    let (firmware, mut buffer) = (device.firmware(), Message::default());
    let mut send = |message: &Message, time| publications.push(Publication::new(index, message, time));
    let announced = firmware.announce(&mut buffer, |message| send(message, system_time(0)));
    announced.expect("the plan's names are short and plain");
    for (&time, sensed) in times.iter().zip(reports) {
        let reported = firmware.report(sensed, &mut buffer, |message| send(message, system_time(time)));
        reported.expect("the plan's names are short and plain");
    }
}

fn daily_energy(device: &SchoolDevice, watt_hours: [i64; 7]) -> impl Iterator<Item = DailyEnergy> {
    (0..).zip(watt_hours).map(|(day, watt_hours)| DailyEnergy {
        device: device.name.clone(),
        floor: device.floor,
        start: system_time(at(day, 0)),
        end: system_time(at(day + 1, 0)),
        kilowatt_hours: meters::thousands(watt_hours),
    })
}

fn faults(script: &Script, devices: &[SchoolDevice], publications: &[Publication]) -> Vec<Fault> {
    let fault = |(kind, event): (FaultKind, &script::Event)| {
        let shows_it = |publication: &&Publication| {
            let mut quantities = publication.truth.iter().map(|truth| truth.quantity);
            devices[publication.device].role == event.role
                && quantities.any(|quantity| matches!(quantity, "temperature" | "energy" | "volume"))
        };
        let report = publications.iter().find(shows_it).expect("each device reports on Monday");
        let device = &devices[report.device];
        Fault {
            kind,
            device: device.name.clone(),
            topic: report.topic.clone(),
            room: device.room,
            start: system_time(event.span.start),
            end: system_time(event.span.end),
        }
    };
    script.faults().map(fault).into()
}
