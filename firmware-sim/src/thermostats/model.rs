//! Each thermostat's range, topics and payloads.

use super::json;

const ROOM_CELSIUS: f64 = 19.0;
/// The same temperature, in whole degrees.
const ROOM_FAHRENHEIT: f64 = 66.0;
const SHELLY_MAC: &str = "8CF681A1B2C3";
const ZIGBEE_SETPOINT: &str = "occupied_heating_setpoint";

/// One of the [`Thermostats`](crate::Thermostats).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ThermostatModel {
    /// A Danfoss Ally radiator valve behind Zigbee2MQTT: 5 to 35 °C in halves, starting at 21.
    Zigbee,
    /// A first-generation Shelly TRV: 4 to 31 °C in halves, starting at 20.5.
    Shelly,
    /// A thermostat that only Home Assistant discovery describes: 50 to 90 in whole °F, starting at 70.
    Fahrenheit,
}

/// The setpoints that a model accepts, in its own unit.
pub(super) struct Dial {
    pub min: f64,
    pub max: f64,
    pub step: f64,
    pub initial: f64,
}

impl ThermostatModel {
    pub(super) const ALL: [Self; 3] = [Self::Zigbee, Self::Shelly, Self::Fahrenheit];

    pub(super) fn dial(self) -> Dial {
        match self {
            Self::Zigbee => Dial { min: 5.0, max: 35.0, step: 0.5, initial: 21.0 },
            Self::Shelly => Dial { min: 4.0, max: 31.0, step: 0.5, initial: 20.5 },
            Self::Fahrenheit => Dial { min: 50.0, max: 90.0, step: 1.0, initial: 70.0 },
        }
    }

    fn base_topic(self, room: &str) -> String {
        match self {
            Self::Zigbee => format!("zigbee2mqtt/{room}_valve"),
            Self::Shelly => format!("shellies/shellytrv-{SHELLY_MAC}"),
            Self::Fahrenheit => format!("thermostats/{room}_thermostat"),
        }
    }

    fn command_topic(self, room: &str) -> String {
        self.base_topic(room)
            + match self {
                Self::Zigbee => "/set",
                Self::Shelly => "/thermostat/0/command/target_t",
                Self::Fahrenheit => "/setpoint/set",
            }
    }

    pub(super) fn command_filter(self, room: &str) -> String {
        match self {
            // `set/#` also matches `set` itself.
            Self::Zigbee => self.command_topic(room) + "/#",
            Self::Shelly | Self::Fahrenheit => self.command_topic(room),
        }
    }

    /// What a message asks of this device, if it is a well-formed command for it. The range is not checked.
    pub(super) fn requested_setpoint(self, room: &str, topic: &str, payload: &str) -> Option<f64> {
        match (self, topic.strip_prefix(self.command_topic(room).as_str())?) {
            (Self::Zigbee, "") => json::number(json::member(payload, ZIGBEE_SETPOINT)?),
            (Self::Zigbee, rest) if rest.strip_prefix('/') == Some(ZIGBEE_SETPOINT) => json::number(payload),
            (Self::Shelly | Self::Fahrenheit, "") => json::number(payload),
            _ => None,
        }
    }

    /// The topic and payload of the retained message that describes the device.
    pub(super) fn announcement(self, room: &str) -> Option<(String, String)> {
        let (topic, template) = match self {
            Self::Zigbee => ("zigbee2mqtt/bridge/devices".to_owned(), include_str!("bridge-devices.json")),
            Self::Shelly => return None,
            Self::Fahrenheit => (
                format!("homeassistant/climate/{room}_thermostat/config"),
                include_str!("climate-config.json"),
            ),
        };
        let one_line: String = template.lines().map(str::trim_start).collect();
        Some((topic, one_line.replace("<room>", room)))
    }

    /// The topics and payloads that state the device's condition.
    pub(super) fn reports(self, room: &str, setpoint: f64) -> Vec<(String, String)> {
        let base = self.base_topic(room);
        match self {
            Self::Zigbee => vec![(base, zigbee_state(setpoint))],
            Self::Shelly => vec![
                (format!("{base}/status"), shelly_status(setpoint)),
                (format!("{base}/info"), shelly_info(setpoint)),
            ],
            Self::Fahrenheit => vec![(base + "/state", fahrenheit_state(setpoint))],
        }
    }
}

/// In percent. A valve is fully open when the room is 4 K too cold.
fn valve_position(setpoint: f64) -> f64 {
    ((setpoint - ROOM_CELSIUS) * 25.0).clamp(0.0, 100.0)
}

fn zigbee_state(setpoint: f64) -> String {
    let demand = valve_position(setpoint).round();
    let running = if demand > 0.0 { "heat" } else { "idle" };
    format!(
        r#"{{"battery":87,"linkquality":132,"local_temperature":{ROOM_CELSIUS},"{ZIGBEE_SETPOINT}":{setpoint},"pi_heating_demand":{demand},"running_state":"{running}","system_mode":"heat"}}"#
    )
}

fn shelly_temperature() -> String {
    format!(r#""tmp":{{"value":{ROOM_CELSIUS:.1},"units":"C","is_valid":true}}"#)
}

fn shelly_status(setpoint: f64) -> String {
    let measured = shelly_temperature();
    format!(
        r#"{{{measured},"target_t":{{"enabled":true,"value":{setpoint:.1},"units":"C"}},"temperature_offset":0.0,"bat":92}}"#
    )
}

fn shelly_info(setpoint: f64) -> String {
    let (position, measured) = (valve_position(setpoint), shelly_temperature());
    let thermostat = format!(
        r#"{{"pos":{position:.1},"target_t":{{"enabled":true,"value":{setpoint:.1},"value_op":8.0,"units":"C"}},{measured},"schedule":false,"schedule_profile":1,"boost_minutes":0,"window_open":false}}"#
    );
    format!(
        r#"{{"wifi_sta":{{"connected":true,"ssid":"building","ip":"192.0.2.41","rssi":-58}},"mac":"{SHELLY_MAC}","thermostats":[{thermostat}],"calibrated":true,"bat":{{"value":92,"voltage":3.981}},"charger":false}}"#
    )
}

fn fahrenheit_state(setpoint: f64) -> String {
    let action = if setpoint > ROOM_FAHRENHEIT { "heating" } else { "idle" };
    format!(r#"{{"temperature":{ROOM_FAHRENHEIT},"setpoint":{setpoint},"mode":"heat","action":"{action}"}}"#)
}
