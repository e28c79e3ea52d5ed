//! Writes each vendor's topics and payloads, without `std` or an allocator.

mod cbor;
mod decimal;
mod esphome;
mod heat_pump;
mod logger;
mod lora_network;
mod lora_sensor;
mod message;
mod sensed;
mod shelly;
mod tasmota;
#[cfg(feature = "week")]
mod wmbusmeters;
mod zigbee2mqtt;

use message::Outbox;
pub use message::{Message, Truth, WriteError};
pub use sensed::Sensed;

/// A kind of device. Those ending in `Us` report in US units.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Model {
    /// Temperature, humidity and pressure through Zigbee2MQTT.
    ZigbeeClimate,
    /// A radiator valve through Zigbee2MQTT.
    ZigbeeValve,
    /// A door or window contact through Zigbee2MQTT.
    ZigbeeContact,
    /// Occupancy and light through Zigbee2MQTT.
    ZigbeeMotion,
    /// A water leak sensor through Zigbee2MQTT.
    ZigbeeLeak,
    /// A metering plug through Zigbee2MQTT.
    ZigbeePlug,
    /// Tasmota on an ESP32 with a BME280.
    TasmotaClimate,
    /// Tasmota with an AM2301, set to °F.
    TasmotaClimateUs,
    /// Tasmota on a metering plug.
    TasmotaPlug,
    /// Shelly H&T, first generation.
    ShellyClimate,
    /// Shelly Door/Window 2, first generation.
    ShellyContact,
    /// Shelly 1PM, first generation.
    ShellyRelay,
    /// Shelly Plus H&T, second generation.
    ShellyPlusClimate,
    /// Shelly Plus 1PM, second generation.
    ShellyPlusRelay,
    /// ESPHome with CO2, temperature and dust sensors.
    EsphomeAir,
    /// ESPHome with temperature and humidity. Only its discovery message says °F.
    EsphomeClimateUs,
    /// ESPHome with a presence radar and a light sensor.
    EsphomePresence,
    /// Elsys ERS CO2 through The Things Stack v3.
    ElsysAir,
    /// Dragino LHT65, with its probe, through The Things Stack v3.
    DraginoClimate,
    /// Milesight AM103 through ChirpStack v4, tagged with its room and floor.
    MilesightAir,
    /// A CBOR room node that names its room.
    CborClimate,
    /// A CBOR room node in °F and inHg.
    CborClimateUs,
    /// A CBOR meter in kW that names its appliance.
    CborMeter,
    /// A heat pump through HeishaMon, with four temperatures on sibling topics.
    HeatPump,
    /// Shelly Pro 3EM: three phases and their total, on two topics.
    ShellyThreePhaseMeter,
    /// A Tasmota Zigbee bridge, with three climate sensors on its one topic.
    TasmotaZigbeeBridge,
    /// A temperature and humidity logger that sends four timed samples a message.
    BatchingLogger,
    /// Tasmota on a DIN-rail electricity meter.
    #[cfg(feature = "week")]
    TasmotaMeter,
    /// Tasmota with two DS18B20 probes on a heating circuit, named `Supply` and `Return`.
    #[cfg(feature = "week")]
    TasmotaHeatingCircuit,
    /// An Apator water meter through wmbusmeters.
    #[cfg(feature = "week")]
    WmbusWaterMeter,
}

/// One device's identity. Names may hold ASCII letters, digits, spaces, `-` and `_`.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Device<'a> {
    /// What it is.
    pub model: Model,
    /// The name in its topics. Shelly and ChirpStack topics use `serial` instead.
    pub name: &'a str,
    /// The source of its MAC address or EUI. Only the lowest 24 bits are used.
    pub serial: u32,
    /// Its room, for the models that send it.
    pub room: &'a str,
    /// Its floor, for the models that send it.
    pub floor: u8,
    /// The kind of appliance that it meters, for the models that send it.
    pub appliance: &'a str,
}

impl<'a> Device<'a> {
    /// A device with no room or appliance, on floor 0.
    pub fn new(model: Model, name: &'a str, serial: u32) -> Self {
        Self { model, name, serial, room: "", floor: 0, appliance: "" }
    }

    /// Writes each message that the device sends on connecting into `buffer`, and passes it to `send`.
    pub fn announce(&self, buffer: &mut Message, mut send: impl FnMut(&Message)) -> Result<(), WriteError> {
        use Model::*;
        self.check_names()?;
        let mut out = Outbox::new(buffer, &mut send);
        match self.model {
            TasmotaClimate | TasmotaClimateUs | TasmotaPlug | TasmotaZigbeeBridge => {
                tasmota::announce(self, &mut out)
            }
            #[cfg(feature = "week")]
            TasmotaMeter | TasmotaHeatingCircuit => tasmota::announce(self, &mut out),
            HeatPump => heat_pump::announce(self, &mut out),
            EsphomeAir => esphome::announce(self, esphome::AIR, &mut out),
            EsphomeClimateUs => esphome::announce(self, esphome::CLIMATE_US, &mut out),
            EsphomePresence => esphome::announce(self, esphome::PRESENCE, &mut out),
            _ => {}
        }
        out.finish()
    }

    /// Writes each message of one report into `buffer`, and passes it to `send`.
    pub fn report(
        &self,
        sensed: &Sensed,
        buffer: &mut Message,
        mut send: impl FnMut(&Message),
    ) -> Result<(), WriteError> {
        self.check_names()?;
        let write: fn(&Device, &Sensed, &mut Outbox) = match self.model {
            Model::ZigbeeClimate => zigbee2mqtt::climate,
            Model::ZigbeeValve => zigbee2mqtt::valve,
            Model::ZigbeeContact => zigbee2mqtt::contact,
            Model::ZigbeeMotion => zigbee2mqtt::motion,
            Model::ZigbeeLeak => zigbee2mqtt::leak,
            Model::ZigbeePlug => zigbee2mqtt::plug,
            Model::TasmotaClimate => tasmota::climate,
            Model::TasmotaClimateUs => tasmota::climate_us,
            Model::TasmotaPlug => tasmota::plug,
            Model::ShellyClimate => shelly::climate,
            Model::ShellyContact => shelly::contact,
            Model::ShellyRelay => shelly::relay,
            Model::ShellyPlusClimate => shelly::plus_climate,
            Model::ShellyPlusRelay => shelly::plus_relay,
            Model::EsphomeAir => |d, s, out| esphome::report(d, esphome::AIR, s, out),
            Model::EsphomeClimateUs => |d, s, out| esphome::report(d, esphome::CLIMATE_US, s, out),
            Model::EsphomePresence => |d, s, out| esphome::report(d, esphome::PRESENCE, s, out),
            Model::ElsysAir => lora_sensor::elsys,
            Model::DraginoClimate => lora_sensor::dragino,
            Model::MilesightAir => lora_sensor::milesight,
            Model::CborClimate => cbor::climate,
            Model::CborClimateUs => cbor::climate_us,
            Model::CborMeter => cbor::meter,
            Model::HeatPump => heat_pump::report,
            Model::ShellyThreePhaseMeter => shelly::three_phase_meter,
            Model::TasmotaZigbeeBridge => tasmota::zigbee_bridge,
            Model::BatchingLogger => logger::batch,
            #[cfg(feature = "week")]
            Model::TasmotaMeter => tasmota::meter,
            #[cfg(feature = "week")]
            Model::TasmotaHeatingCircuit => tasmota::heating_circuit,
            #[cfg(feature = "week")]
            Model::WmbusWaterMeter => wmbusmeters::water,
        };
        let mut out = Outbox::new(buffer, &mut send);
        write(self, sensed, &mut out);
        out.finish()
    }

    /// The half of a MAC address that follows the maker's prefix.
    fn address(&self) -> u32 {
        self.serial & 0xff_ffff
    }

    /// Names go into topics and JSON as they are, so they must need no escaping.
    fn check_names(&self) -> Result<(), WriteError> {
        let plain = |text: &str| text.bytes().all(|b| b.is_ascii_alphanumeric() || b" -_".contains(&b));
        if !self.name.is_empty() && [self.name, self.room, self.appliance].into_iter().all(plain) {
            Ok(())
        } else {
            Err(WriteError::BadName)
        }
    }
}
