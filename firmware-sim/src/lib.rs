//! Simulated MQTT devices that speak as Zigbee2MQTT, Tasmota, Shelly, ESPHome, LoRaWAN and CBOR devices do.
//!
//! The core is `no_std` and never allocates: a [`Device`] writes what it [`Sensed`] into a [`Message`] that
//! the caller owns. The `building` feature adds `Building`, a seeded stream of publications with their ground
//! truth, and `fleet` adds `Fleet`, which sends that stream to a broker, and `Thermostats`, which obey
//! commands. `week` adds `Week`, seven days of a school with planted faults.
//!
//! ```
//! use tildemq_firmware_sim::{Device, Message, Model, Sensed};
//!
//! let device = Device::new(Model::TasmotaClimateUs, "lab", 1);
//! let mut sensed = Sensed::default();
//! sensed.temperature = 26.0;
//!
//! let mut buffer = Message::default();
//! device.report(&sensed, &mut buffer, |message| {
//!     assert_eq!(message.topic(), "tele/lab/SENSOR");
//!     assert!(str::from_utf8(message.payload()).unwrap().contains(r#""Temperature":78.8"#));
//!     assert_eq!(message.truth()[0].value, 26.0);
//! })?;
//! # Ok::<(), tildemq_firmware_sim::WriteError>(())
//! ```
#![cfg_attr(not(feature = "building"), no_std)]

#[cfg(feature = "building")]
mod building;
mod firmware;
#[cfg(feature = "fleet")]
mod fleet;
#[cfg(feature = "fleet")]
mod thermostats;
#[cfg(feature = "week")]
mod week;

#[cfg(feature = "building")]
pub use building::{Building, DEFAULT_DEVICES, Publication};
pub use firmware::{Device, Message, Model, Sensed, Truth, WriteError};
#[cfg(feature = "fleet")]
pub use fleet::{Fleet, FleetError};
#[cfg(feature = "fleet")]
pub use thermostats::{ThermostatModel, Thermostats};
#[cfg(feature = "week")]
pub use week::{DailyEnergy, Fault, FaultKind, SchoolDevice, Week};
