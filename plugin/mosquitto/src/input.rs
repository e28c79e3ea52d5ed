//! The one place where a message is made for the engine, so that none lacks its steady time.

use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime};

use tildemq_plugin::Message;

static START: LazyLock<Instant> = LazyLock::new(Instant::now);

/// A message as Mosquitto shows it.
#[derive(Clone, Copy)]
pub struct Incoming<'a> {
    pub topic: &'a str,
    pub payload: &'a [u8],
    pub qos: u8,
    pub retain: bool,
}

/// When a message came, by the wall clock and by one that is never set.
#[derive(Clone, Copy)]
pub struct Arrival {
    wall: SystemTime,
    steady: Duration,
}

impl Arrival {
    pub fn now() -> Arrival {
        Arrival { wall: SystemTime::now(), steady: START.elapsed() }
    }
}

impl<'a> Incoming<'a> {
    #[allow(clippy::disallowed_methods, reason = "this is where it is allowed")]
    pub fn for_engine(self, client: &'a str, arrival: Arrival) -> Message<'a> {
        Message::new(self.topic, self.payload, arrival.wall)
            .with_steady_time(arrival.steady)
            .with_client(client)
            .with_retain(self.retain)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_engines_timers_run_on_the_steady_time() {
        let (mut engine, arrival) = (crate::settings::engine(None).unwrap().0, Arrival::now());
        engine.subscribe("n > 0 for 10 s").unwrap();
        let message = Incoming { topic: "a", payload: br#"{"n": 1}"#, qos: 0, retain: false };
        engine.publish_as(&message.for_engine("c", arrival), &|_| true);
        let fired = [5, 60].map(|seconds| {
            engine.advance(arrival.steady + Duration::from_secs(seconds));
            engine.take_occurrences().len()
        });
        assert_eq!(fired, [0, 1]);
    }
}
