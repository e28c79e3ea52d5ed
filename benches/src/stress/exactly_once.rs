//! SIGKILL at random moments under QoS 2 load, between persistent clients that follow the protocol exactly.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use rumqttc::{Packet, PubComp, PubRec, PubRel, Publish, QoS};

use super::{LARGE_BACKLOGS, number};
use crate::client::Client;
use crate::gateway::Gateway;
use crate::transport::{Endpoint, Transport};

const KILLS: usize = 25;
const PUBLISHERS: usize = 4;
/// More than one publisher sends.
const NUMBERS_EACH: usize = 10_000_000;
/// A publisher has only these packet ids, so a broker that remembers one past its PUBREL loses a message.
const IDS: u16 = 10;

pub fn run(transport: Transport) -> anyhow::Result<()> {
    let (folder, mut random) = (tempfile::tempdir()?, fastrand::Rng::with_seed(1));
    let start = || Gateway::over(transport, folder.path(), LARGE_BACKLOGS);
    Client::connect(start()?.endpoint(), "reader", true)?.subscribe("load/#", QoS::ExactlyOnce)?;
    let mut publishers: Vec<_> = (0..PUBLISHERS).map(Publisher::new).collect();
    let mut subscriber = Subscriber::default();
    for round in 0..KILLS {
        let gateway = start()?;
        let endpoint = gateway.endpoint();
        // Each client ends with an error when the gateway dies.
        std::thread::scope(|scope| {
            for publisher in &mut publishers {
                scope.spawn(move || publisher.run(endpoint, NUMBERS_EACH).is_ok());
            }
            // In every third round the subscriber is away, and its queue grows.
            if round % 3 > 0 {
                scope.spawn(|| subscriber.run(endpoint).is_ok());
            }
            std::thread::sleep(Duration::from_micros(random.u64(5_000..300_000)));
            drop(gateway);
        });
    }
    let gateway = start()?;
    for publisher in &mut publishers {
        publisher.run(gateway.endpoint(), publisher.begun)?;
    }
    Client::connect(gateway.endpoint(), "last", false)?.publish(Publish::new(
        "load/end",
        QoS::AtLeastOnce,
        "end",
    ))?;
    subscriber.run(gateway.endpoint())?;

    let sent: Vec<_> =
        publishers.iter().flat_map(|one| (0..one.begun).map(|position| one.number(position))).collect();
    let lost = sent.iter().filter(|number| !subscriber.received.contains_key(number)).count();
    let duplicates: usize = subscriber.received.values().map(|times| times - 1).sum();
    println!("  {KILLS} kills, {} messages: {lost} lost, {duplicates} duplicates", sent.len());
    ensure!(lost == 0 && duplicates == 0 && sent.len() > 10 * KILLS);
    Ok(())
}

/// The sender's session state, which outlasts its connections.
struct Publisher {
    index: usize,
    /// How many messages it has tried to send.
    begun: usize,
    /// In the order in which they were first sent.
    in_flight: Vec<InFlight>,
}

struct InFlight {
    id: u16,
    number: usize,
    is_released: bool,
}

impl InFlight {
    /// After a PUBREC only the PUBREL may be sent again [MQTT-4.3.3-1].
    fn packet(&self, is_repeat: bool) -> Packet {
        if self.is_released {
            return Packet::PubRel(PubRel::new(self.id));
        }
        let topic = format!("load/{}", self.number / NUMBERS_EACH);
        let message = Publish::new(topic, QoS::ExactlyOnce, self.number.to_string());
        Packet::Publish(Publish { pkid: self.id, dup: is_repeat, ..message })
    }
}

impl Publisher {
    fn new(index: usize) -> Publisher {
        Publisher { index, begun: 0, in_flight: Vec::new() }
    }

    fn number(&self, position: usize) -> usize {
        self.index * NUMBERS_EACH + position
    }

    /// Sends again what is in flight [MQTT-4.4.0-1], and goes on until `total` messages are complete.
    fn run(&mut self, endpoint: Endpoint, total: usize) -> anyhow::Result<()> {
        let mut client = Client::connect(endpoint, &format!("writer {}", self.index), true)?;
        self.in_flight.iter().try_for_each(|message| client.queue(&message.packet(true)))?;
        loop {
            while self.begun < total
                && let Some(id) = (1..=IDS).find(|&id| self.position(id).is_err())
            {
                let message = InFlight { id, number: self.number(self.begun), is_released: false };
                client.queue(&message.packet(false))?;
                self.in_flight.push(message);
                self.begun += 1;
            }
            if self.in_flight.is_empty() {
                return Ok(());
            }
            match client.read()? {
                Packet::PubRec(PubRec { pkid }) => {
                    let position = self.position(pkid)?;
                    self.in_flight[position].is_released = true;
                    client.queue(&self.in_flight[position].packet(false))?;
                }
                Packet::PubComp(PubComp { pkid }) => {
                    self.in_flight.remove(self.position(pkid)?);
                }
                other => bail!("unexpected: {other:?}"),
            }
        }
    }

    fn position(&self, id: u16) -> anyhow::Result<usize> {
        self.in_flight.iter().position(|message| message.id == id).context("no such packet id is in flight")
    }
}

/// The receiver's session state, and what it has passed on to its application.
#[derive(Default)]
struct Subscriber {
    unreleased: HashSet<u16>,
    /// How often each number came.
    received: HashMap<usize, usize>,
}

impl Subscriber {
    /// Reads until a message is no number. A packet id is a repeat until its PUBREL, and new after it [MQTT-4.3.3-2].
    fn run(&mut self, endpoint: Endpoint) -> anyhow::Result<()> {
        let mut client = Client::connect(endpoint, "reader", true)?;
        loop {
            match client.read()? {
                Packet::Publish(message) => {
                    let Some(number) = number(&message.payload) else { return Ok(()) };
                    if self.unreleased.insert(message.pkid) {
                        *self.received.entry(number).or_default() += 1;
                    }
                    client.queue(&Packet::PubRec(PubRec::new(message.pkid)))?;
                }
                Packet::PubRel(PubRel { pkid }) => {
                    self.unreleased.remove(&pkid);
                    client.queue(&Packet::PubComp(PubComp::new(pkid)))?;
                }
                other => bail!("unexpected: {other:?}"),
            }
        }
    }
}
