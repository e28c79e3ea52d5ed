//! Thermostats that obey commands: their shared state, and their connection to a broker.

mod json;
mod model;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rumqttc::{AsyncClient, ClientError, Event, EventLoop, MqttOptions, Packet, QoS};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout_at};

use crate::fleet::RETRY_PAUSE;
pub use model::ThermostatModel;

const REPORT_INTERVAL: Duration = Duration::from_secs(3);
/// A larger command ends the connection, which is then made again.
const MAX_PACKET_BYTES: usize = 1 << 20;

/// Three thermostats in a room at 19 °C, on one connection. Clones share their setpoints.
#[derive(Clone)]
pub struct Thermostats {
    shared: Arc<Shared>,
}

struct Shared {
    room: String,
    /// Indexed by `ThermostatModel as usize`.
    states: Mutex<[State; 3]>,
    report_due: Notify,
}

struct State {
    setpoint: f64,
    unreported: bool,
}

impl Thermostats {
    /// One of each model. `room` goes into their names: `zigbee2mqtt/<room>_valve`,
    /// `shellies/shellytrv-8CF681A1B2C3`, `thermostats/<room>_thermostat/...`.
    /// Anything in it but ASCII letters, digits and `-` becomes `_`.
    pub fn new(room: &str) -> Thermostats {
        let room =
            room.chars().map(|c| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' }).collect();
        let states =
            ThermostatModel::ALL.map(|model| State { setpoint: model.dial().initial, unreported: false });
        Self { shared: Arc::new(Shared { room, states: Mutex::new(states), report_due: Notify::new() }) }
    }

    /// The topics and payloads that they would report now.
    pub fn reports(&self) -> Vec<(String, String)> {
        let of = |model: ThermostatModel| model.reports(&self.shared.room, self.setpoint(model));
        ThermostatModel::ALL.into_iter().flat_map(of).collect()
    }

    /// In the device's own unit.
    pub fn setpoint(&self, model: ThermostatModel) -> f64 {
        self.states()[model as usize].setpoint
    }

    /// As a person would at the device: to the nearest step, and no further than the ends of its range.
    /// It is reported at once, or on reconnecting.
    pub fn turn(&self, model: ThermostatModel, setpoint: f64) {
        let dial = model.dial();
        self.set(model, setpoint.clamp(dial.min, dial.max));
    }

    /// Connects (MQTT 3.1.1, clean session, subscriptions at QoS 1), announces, reports every 3 seconds,
    /// obeys, and reconnects every 250 ms for ever, keeping the setpoints. It ends only when dropped.
    pub async fn run(self, host: String, port: u16) {
        // Unseeded, so that two sets of thermostats do not take over each other's session.
        let mut options = MqttOptions::new(format!("tildemq-trv-{:08x}", fastrand::u32(..)), host, port);
        options.set_max_packet_size(MAX_PACKET_BYTES, MAX_PACKET_BYTES);
        loop {
            let (client, mut events) = AsyncClient::new(options.clone(), 16);
            // Otherwise a report waits for the TCP acknowledgement of the PUBACK before it.
            events.network_options.set_tcp_nodelay(true);
            let subscribed = Notify::new();
            tokio::select! {
                () = self.receive(&mut events, &subscribed) => {}
                _ = self.send(&client, &subscribed) => {}
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    /// Drives the connection and obeys commands, until the connection fails.
    async fn receive(&self, events: &mut EventLoop, subscribed: &Notify) {
        while let Ok(event) = events.poll().await {
            match event {
                Event::Incoming(Packet::SubAck(_)) => subscribed.notify_one(),
                Event::Incoming(Packet::Publish(command)) => self.obey(&command.topic, &command.payload),
                _ => {}
            }
        }
    }

    /// Publishes nothing until every subscription is acknowledged, so whoever has seen a device can command it.
    async fn send(&self, client: &AsyncClient, subscribed: &Notify) -> Result<(), ClientError> {
        let room = &self.shared.room;
        for model in ThermostatModel::ALL {
            client.subscribe(model.command_filter(room), QoS::AtLeastOnce).await?;
            subscribed.notified().await;
        }
        for model in ThermostatModel::ALL {
            if let Some((topic, payload)) = model.announcement(room) {
                client.publish(topic, QoS::AtMostOnce, true, payload.into_bytes()).await?;
            }
        }
        loop {
            for state in self.states().iter_mut() {
                state.unreported = true;
            }
            let next_round = Instant::now() + REPORT_INTERVAL;
            while Instant::now() < next_round {
                self.report(client).await?;
                timeout_at(next_round, self.shared.report_due.notified()).await.ok();
            }
        }
    }

    async fn report(&self, client: &AsyncClient) -> Result<(), ClientError> {
        for model in ThermostatModel::ALL {
            let Some(setpoint) = self.take_unreported(model) else { continue };
            for (topic, payload) in model.reports(&self.shared.room, setpoint) {
                client.publish(topic, QoS::AtMostOnce, false, payload.into_bytes()).await?;
            }
        }
        Ok(())
    }

    fn take_unreported(&self, model: ThermostatModel) -> Option<f64> {
        let state = &mut self.states()[model as usize];
        std::mem::take(&mut state.unreported).then_some(state.setpoint)
    }

    fn obey(&self, topic: &str, payload: &[u8]) {
        let Ok(payload) = str::from_utf8(payload) else { return };
        for model in ThermostatModel::ALL {
            if let Some(setpoint) = model.requested_setpoint(&self.shared.room, topic, payload) {
                self.set(model, setpoint);
            }
        }
    }

    /// Ignores a setpoint that is out of range or NaN.
    fn set(&self, model: ThermostatModel, setpoint: f64) {
        let dial = model.dial();
        if (dial.min..=dial.max).contains(&setpoint) {
            let setpoint = (setpoint / dial.step).round() * dial.step;
            self.states()[model as usize] = State { setpoint, unreported: true };
            self.shared.report_due.notify_one();
        }
    }

    fn states(&self) -> MutexGuard<'_, [State; 3]> {
        self.shared.states.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
