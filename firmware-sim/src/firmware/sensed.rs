//! What a device measures, before its own units and rounding.

use chrono::{DateTime, NaiveDateTime};

/// The input of one report. Each model reads only the fields that it has a sensor for.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Sensed {
    /// Milliseconds since the Unix epoch.
    pub unix_millis: i64,
    /// How many reports came before this one.
    pub sequence: u32,
    /// Air temperature, in °C.
    pub temperature: f64,
    /// How long ago the last report was, in milliseconds.
    pub millis_since_report: u32,
    /// How much the air has warmed since the last report, in K.
    pub temperature_change: f64,
    /// Air temperature outdoors, in °C.
    pub outdoor_temperature: f64,
    /// The temperature of the device's own chip, in °C.
    pub chip_temperature: f64,
    /// The heating's target, in °C.
    pub setpoint: f64,
    /// Relative humidity, in %.
    pub humidity: f64,
    /// Air pressure, in hPa.
    pub pressure: f64,
    /// Carbon dioxide, in ppm.
    pub co2: f64,
    /// Fine dust, in µg/m³.
    pub pm2_5: f64,
    /// Light, in lx.
    pub illuminance: f64,
    /// People in the room.
    pub people: u8,
    /// Whether the door or window is open.
    pub open: bool,
    /// Whether the floor is wet.
    pub leak: bool,
    /// Active power, in W.
    pub power: f64,
    /// Active over apparent power.
    pub power_factor: f64,
    /// Mains voltage, in V.
    pub voltage: f64,
    /// Energy since installation, in kWh.
    pub energy: f64,
    /// Energy since midnight, in kWh.
    pub energy_today: f64,
    /// Energy of the day before, in kWh.
    pub energy_yesterday: f64,
    /// Charge left, in %.
    pub battery: f64,
    /// Received radio power, in dBm.
    pub signal: f64,
    /// Energy since the last report, in kWh.
    #[cfg(feature = "week")]
    pub energy_since_report: f64,
    /// The water that enters a heating circuit, in °C.
    #[cfg(feature = "week")]
    pub supply_temperature: f64,
    /// The water that leaves it, in °C.
    #[cfg(feature = "week")]
    pub return_temperature: f64,
    /// Water since installation, in m³.
    #[cfg(feature = "week")]
    pub volume: f64,
}

impl Sensed {
    pub(super) fn time(&self) -> NaiveDateTime {
        DateTime::from_timestamp_millis(self.unix_millis).unwrap_or_default().naive_utc()
    }

    /// By the Magnus formula.
    pub(super) fn dew_point(&self) -> f64 {
        let gamma = libm::log(self.humidity.max(1.0) / 100.0)
            + 17.62 * self.temperature / (243.12 + self.temperature);
        243.12 * gamma / (17.62 - gamma)
    }

    pub(super) fn apparent_power(&self) -> f64 {
        if self.power_factor > 0.0 { self.power / self.power_factor } else { self.power }
    }

    pub(super) fn reactive_power(&self) -> f64 {
        let apparent = self.apparent_power();
        libm::sqrt((apparent * apparent - self.power * self.power).max(0.0))
    }

    pub(super) fn current(&self) -> f64 {
        if self.voltage > 0.0 { self.apparent_power() / self.voltage } else { 0.0 }
    }

    /// The voltage of a battery that gives `empty` volts at 0 % and `full` at 100 %.
    pub(super) fn battery_volts(&self, empty: f64, full: f64) -> f64 {
        empty + (full - empty) * self.battery / 100.0
    }
}
