//! Clients that have nothing to do with the work, and time their own round trips.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::anyhow;
use rumqttc::{Connect, LastWill, Packet, Publish, QoS};

use crate::client::Client;

const PAUSE: Duration = Duration::from_millis(5);
const DEVICES: usize = 10;
const KEEP_ALIVE_SECONDS: u16 = 2;
const PING_PERIOD: Duration = Duration::from_millis(500);
/// Time after the work for a wrong will to be published.
const AFTERMATH: Duration = Duration::from_millis(500);
/// A reading like any device's, which none of the cases' own queries matches.
const READING: &str = r#"{"temp": 19.5, "co2": 450}"#;

/// How long the work took, and the longest round trip of each kind, in milliseconds.
pub struct Waits {
    pub work: f64,
    pub ping: f64,
    pub delivery: f64,
    pub acknowledgement: f64,
    pub matched: f64,
    /// How many devices were taken for dead, though they pinged in time.
    pub wills: usize,
}

type RoundTrip = Box<dyn FnMut() -> anyhow::Result<()> + Send>;

pub fn during(port: u16, work: impl FnOnce() -> anyhow::Result<()>) -> anyhow::Result<Waits> {
    let mut pinger = Client::connect(port, "pinger", false)?;
    let mut publisher = Client::connect(port, "acknowledged", false)?;
    let mut round_trips: [RoundTrip; 4] = [
        Box::new(move || pinger.ping()),
        delivery(port, "bystander/plain", "")?,
        Box::new(move || {
            publisher.publish(Publish::new("bystander/acknowledged", QoS::AtLeastOnce, READING))
        }),
        delivery(port, "bystander/matched", "$match/co2~ > 400 ppm/")?,
    ];
    round_trips.iter_mut().try_for_each(|round_trip| round_trip())?;
    let mut watcher = Client::connect(port, "watcher", false)?;
    watcher.subscribe("bystander/will", QoS::AtMostOnce)?;
    let mut devices = (0..DEVICES).map(|number| device(port, number)).collect::<Result<Vec<_>, _>>()?;

    let is_over = &AtomicBool::new(false);
    let (work, longest) = std::thread::scope(|scope| {
        let threads = round_trips.map(|round_trip| scope.spawn(move || longest(round_trip, is_over)));
        scope.spawn(|| keep_alive(&mut devices, is_over));
        let start = Instant::now();
        let work = work().map(|()| milliseconds(start));
        std::thread::sleep(AFTERMATH);
        is_over.store(true, Ordering::Relaxed);
        (work, threads.map(|thread| thread.join().map_err(|_| anyhow!("a bystander failed"))?))
    });
    let [ping, delivery, acknowledgement, matched] = longest;
    Ok(Waits {
        work: work?,
        ping: ping?,
        delivery: delivery?,
        acknowledgement: acknowledgement?,
        matched: matched?,
        wills: count_wills(&mut watcher)?,
    })
}

/// From one client to another at QoS 0. `prefix` goes before the topic in the filter.
fn delivery(port: u16, topic: &'static str, prefix: &str) -> anyhow::Result<RoundTrip> {
    let mut publisher = Client::connect(port, &format!("to {topic}"), false)?;
    let mut subscriber = Client::connect(port, &format!("from {topic}"), false)?;
    subscriber.subscribe(&format!("{prefix}{topic}"), QoS::AtMostOnce)?;
    Ok(Box::new(move || {
        publisher.publish(Publish::new(topic, QoS::AtMostOnce, READING))?;
        subscriber.receive(|_| ())
    }))
}

fn longest(mut round_trip: RoundTrip, is_over: &AtomicBool) -> anyhow::Result<f64> {
    let mut longest = 0.0;
    while !is_over.load(Ordering::Relaxed) {
        let start = Instant::now();
        round_trip()?;
        longest = milliseconds(start).max(longest);
        std::thread::sleep(PAUSE);
    }
    Ok(longest)
}

fn device(port: u16, number: usize) -> anyhow::Result<Client> {
    let request = Connect {
        keep_alive: KEEP_ALIVE_SECONDS,
        last_will: Some(LastWill::new("bystander/will", "offline", QoS::AtMostOnce, false)),
        ..Connect::new(format!("device {number}"))
    };
    Client::connect_with(port, request, Duration::from_secs(60))
}

/// Pings on time, whether or not the answers come.
fn keep_alive(devices: &mut [Client], is_over: &AtomicBool) {
    while !is_over.load(Ordering::Relaxed) {
        for device in devices.iter_mut() {
            // One that has been disconnected is counted by its will.
            let _ = device.write(&Packet::PingReq);
        }
        std::thread::sleep(PING_PERIOD);
    }
}

fn count_wills(watcher: &mut Client) -> anyhow::Result<usize> {
    watcher.publish(Publish::new("bystander/will", QoS::AtMostOnce, "end"))?;
    let mut count = 0;
    while watcher.receive(|message| message.payload != "end")? {
        count += 1;
    }
    Ok(count)
}

fn milliseconds(since: Instant) -> f64 {
    since.elapsed().as_secs_f64() * 1e3
}
