//! Publishes a building to a broker, at a steady rate.

use std::future;
use std::time::{Duration, SystemTime};

use rumqttc::{
    AsyncClient, ConnectReturnCode, ConnectionError, Event, EventLoop, MqttOptions, Outgoing, QoS,
};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::{Building, DEFAULT_DEVICES};

const MOST_DEVICES: usize = 1_000_000;
const LOWEST_RATE: f64 = 0.001;
pub(crate) const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// After a stall, no more than this much of the missed traffic is made up for.
const LONGEST_CATCH_UP: Duration = Duration::from_secs(1);
/// How long the last messages get to reach the broker.
const CLOSING_TIME: Duration = Duration::from_secs(5);

/// A [`Building`] on one MQTT 3.1.1 connection, at QoS 0. Timestamps in payloads follow the wall clock.
#[derive(Clone)]
pub struct Fleet {
    /// The broker's name or address. The default is 127.0.0.1.
    pub host: String,
    /// The broker's port. The default is 1883.
    pub port: u16,
    /// A user name and password, which travel unencrypted.
    pub credentials: Option<(String, String)>,
    /// The building's seed. The default is 1.
    pub seed: u64,
    /// From 1 to 1,000,000. The default is [`DEFAULT_DEVICES`].
    pub devices: usize,
    /// Messages a second over the whole fleet, from 0.001; infinity is as fast as the broker reads. At the
    /// default, 25, each device of the default building reports about every 3 seconds.
    pub rate: f64,
    /// Stop after this many messages, start-up messages and any lost with a connection included.
    pub count: Option<u64>,
    /// Stop this long after first connecting.
    pub duration: Option<Duration>,
    /// How long to keep trying for the first connection. The default, 5 seconds, lets a broker start up.
    /// A connection that is lost later is tried again for as long as the fleet runs.
    pub patience: Duration,
}

impl Default for Fleet {
    fn default() -> Self {
        Self {
            host: "127.0.0.1".to_owned(),
            port: 1883,
            credentials: None,
            seed: 1,
            devices: DEFAULT_DEVICES,
            rate: 25.0,
            count: None,
            duration: None,
            patience: Duration::from_secs(5),
        }
    }
}

/// Why a fleet stopped early.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum FleetError {
    /// The number of devices is out of range.
    #[error("the number of devices must be from 1 to {MOST_DEVICES}, not {0}")]
    Devices(usize),
    /// The rate is out of range.
    #[error("the rate must be at least {LOWEST_RATE} messages a second, not {0}")]
    Rate(f64),
    /// No connection was made in time.
    #[error("cannot connect to {broker}: {reason}")]
    Unreachable {
        /// Host and port.
        broker: String,
        /// How the last attempt failed.
        reason: String,
    },
    /// The broker turned the fleet away, so trying again would not help.
    #[error("{broker} refused the connection: {reason}")]
    Refused {
        /// Host and port.
        broker: String,
        /// What the broker said.
        reason: &'static str,
    },
    /// The last messages could not be handed over.
    #[error("{broker} stopped reading before the last messages were sent")]
    Unfinished {
        /// Host and port.
        broker: String,
    },
}

/// What outlives a connection.
struct Progress {
    building: Building,
    sent: u64,
}

impl Fleet {
    /// Publishes until `count` or `duration` is reached, or the future is dropped.
    pub async fn run(self) -> Result<(), FleetError> {
        if !(1..=MOST_DEVICES).contains(&self.devices) {
            return Err(FleetError::Devices(self.devices));
        }
        if self.rate.is_nan() || self.rate < LOWEST_RATE {
            return Err(FleetError::Rate(self.rate));
        }
        let building = Building::new(self.seed, self.devices);
        let (mut client, mut events) = self.connect(Instant::now().checked_add(self.patience)).await?;
        let end = self.duration.and_then(|duration| Instant::now().checked_add(duration));
        let mut progress = Progress { building, sent: 0 };
        loop {
            let publishing = async {
                tokio::select! {
                    () = self.publish(&client, &mut progress) => {}
                    () = reach(end) => {}
                }
                // The request waits behind the last messages, so `drive` ends once they are written.
                let closing = async {
                    client.disconnect().await.ok();
                    future::pending::<()>().await;
                };
                timeout(CLOSING_TIME, closing).await.ok();
            };
            let lost = tokio::select! {
                () = publishing => return Err(FleetError::Unfinished { broker: self.broker() }),
                outcome = drive(&mut events) => match outcome {
                    Ok(()) => break,
                    Err(error) => error,
                },
            };
            tracing::warn!("lost the connection to {}, reconnecting: {}", self.broker(), reason(&lost));
            sleep(RETRY_PAUSE).await;
            (client, events) = self.connect(end).await?;
            progress.building.announce_again();
        }
        // Closing before the broker does could reset the connection, and discard what it has not yet read.
        timeout(CLOSING_TIME, async { while events.poll().await.is_ok() {} }).await.ok();
        tracing::info!("sent {} messages", progress.sent);
        Ok(())
    }

    async fn connect(&self, give_up: Option<Instant>) -> Result<(AsyncClient, EventLoop), FleetError> {
        // Unseeded, so that two fleets do not take over each other's session.
        let mut options =
            MqttOptions::new(format!("tildemq-sim-{:08x}", fastrand::u32(..)), &self.host, self.port);
        if let Some((user, password)) = &self.credentials {
            options.set_credentials(user, password);
        }
        loop {
            let (client, mut events) = AsyncClient::new(options.clone(), 256);
            let Err(error) = events.poll().await else {
                tracing::info!("connected to {}", self.broker());
                return Ok((client, events));
            };
            if let Some(reason) = refusal(&error) {
                return Err(FleetError::Refused { broker: self.broker(), reason });
            }
            if give_up.is_some_and(|time| Instant::now() >= time) {
                return Err(FleetError::Unreachable { broker: self.broker(), reason: reason(&error) });
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    async fn publish(&self, client: &AsyncClient, progress: &mut Progress) {
        let interval = Duration::from_secs_f64(self.rate.recip());
        let mut due = Instant::now();
        while self.count.is_none_or(|count| progress.sent < count) {
            let now = Instant::now();
            if due > now {
                sleep_until(due).await;
            } else if now - due > LONGEST_CATCH_UP {
                due = now;
            }
            due += interval;
            let Some(next) = progress.building.next_stamped(Some(SystemTime::now())) else { return };
            if client.publish(next.topic, QoS::AtMostOnce, next.retain, next.payload).await.is_err() {
                return;
            }
            progress.sent += 1;
        }
    }

    fn broker(&self) -> String {
        format!("{}:{}", self.host, self.port)
    }
}

/// Runs the connection until it has said goodbye, or fails.
async fn drive(events: &mut EventLoop) -> Result<(), ConnectionError> {
    while events.poll().await? != Event::Outgoing(Outgoing::Disconnect) {}
    Ok(())
}

async fn reach(time: Option<Instant>) {
    match time {
        Some(time) => sleep_until(time).await,
        None => future::pending().await,
    }
}

fn refusal(error: &ConnectionError) -> Option<&'static str> {
    let ConnectionError::ConnectionRefused(code) = error else { return None };
    match code {
        ConnectReturnCode::BadUserNamePassword | ConnectReturnCode::NotAuthorized => {
            Some("not authorised; check the user name and password")
        }
        ConnectReturnCode::RefusedProtocolVersion => Some("it does not speak MQTT 3.1.1"),
        ConnectReturnCode::BadClientId => Some("it rejects the client identifier"),
        ConnectReturnCode::ServiceUnavailable | ConnectReturnCode::Success => None,
    }
}

fn reason(error: &ConnectionError) -> String {
    match error {
        ConnectionError::Io(error) => error.to_string(),
        other => other.to_string(),
    }
}
