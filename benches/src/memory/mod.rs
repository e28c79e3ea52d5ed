//! The peak memory with every limit filled at once. `memory [MODE]` runs with a data `folder`, with `none`, or with
//! a folder and over `tls`.

mod clients;
mod messages;

use std::net::{TcpListener, TcpStream};
use std::time::Instant;

use anyhow::{Context, ensure};
use rumqttc::{Publish, QoS};

use crate::bars::Bars;
use crate::client::Client;
use crate::fence::FencedPublisher;
use crate::gateway::Gateway;
use crate::transport::Transport;

const MEGABYTES: usize = 200;
const MODES: [&str; 3] = ["folder", "none", "tls"];

/// A gateway that is being filled, and the clients that keep it full.
struct Filling<'a> {
    gateway: &'a Gateway,
    publisher: FencedPublisher,
    /// It publishes at QoS 1, and holds no subscription.
    producer: Client,
    /// The size of a packet that the gateway takes, and more than half of its limit.
    packet_bytes: usize,
    sessions: usize,
    /// Those that have situations and queries.
    subscribers: Vec<Client>,
    /// Those that do not read.
    stalled: Vec<Client>,
    /// The rest.
    idle: Vec<Client>,
    /// Sockets that never finish their CONNECT.
    pending: Vec<TcpStream>,
}

/// Fills one limit, and says how much that took.
type Step = fn(&mut Filling) -> anyhow::Result<String>;

/// Whatever needs a connection or a subscription comes before those run out. What times out comes last.
const STEPS: [(&str, Step); 14] = [
    ("history", messages::history),
    ("announcements", messages::announcements),
    ("webhook calls", messages::webhook_calls),
    ("entities", messages::entities),
    ("situations", messages::situations),
    ("retained", messages::retained),
    ("topics and shapes", messages::shapes),
    ("sessions", clients::sessions),
    ("wills", clients::wills),
    ("connections", clients::connections),
    ("subscriptions", clients::subscriptions),
    ("backlogs", messages::backlogs),
    ("unread output", messages::unread_output),
    ("partial packets", clients::partial_packets),
];

pub fn run(chosen: &[&str]) -> anyhow::Result<()> {
    ensure!(chosen.iter().all(|mode| MODES.contains(mode)), "the modes are: {}", MODES.join(", "));
    let mut bars = Bars::default();
    for mode in MODES.into_iter().filter(|mode| chosen.is_empty() || chosen.contains(mode)) {
        println!("{mode}");
        let folder = tempfile::tempdir()?;
        // It takes no call, so they all wait.
        let webhook = TcpListener::bind("127.0.0.1:0")?;
        let config = format!(
            "memory_mb = {MEGABYTES}
             home_assistant = {{ announce = true, topics = ['entities/#'] }}
             [[rule]]
             name = 'call'
             query = 'call = 1; format=raw'
             action = [{{ webhook = 'http://{}/' }}]",
            webhook.local_addr()?
        );
        let peak = fill(&match mode {
            "folder" => Gateway::start(folder.path(), &config)?,
            "tls" => Gateway::over(Transport::Tls, folder.path(), &config)?,
            _ => Gateway::in_memory(folder.path(), &config)?,
        })?;
        bars.at_most(&format!("{mode}: MB at the peak"), peak, MEGABYTES as f64);
    }
    bars.finish()
}

/// Returns the peak in megabytes.
fn fill(gateway: &Gateway) -> anyhow::Result<f64> {
    let mut healthy = Client::connect(gateway.endpoint(), "healthy", false)?;
    healthy.subscribe("healthy", QoS::AtLeastOnce)?;
    healthy.subscribe("$match/temperature~ > 26 °C/healthy", QoS::AtMostOnce)?;
    let mut filling = Filling {
        gateway,
        publisher: FencedPublisher::connect(gateway.endpoint())?,
        producer: Client::connect(gateway.endpoint(), "producer", false)?,
        packet_bytes: clients::packet_bytes(gateway.endpoint())?,
        sessions: 0,
        subscribers: Vec::new(),
        stalled: Vec::new(),
        idle: Vec::new(),
        pending: Vec::new(),
    };
    for (name, step) in STEPS {
        let start = Instant::now();
        let outcome = step(&mut filling).context(name)?;
        gateway.process.cpu_seconds_when_idle()?;
        let (now, peak) = (gateway.process.megabytes("VmRSS")?, gateway.process.megabytes("VmHWM")?);
        println!(
            "  {name}: {outcome}, in {:.0} s; {now:.0} MB, and {peak:.0} at the peak",
            start.elapsed().as_secs_f64()
        );
    }
    check_served(&mut healthy, &mut filling.producer).context("a healthy client is not served")?;
    gateway.process.megabytes("VmHWM")
}

/// It gets its PINGRESP, a delivery at QoS 1 and a match.
fn check_served(healthy: &mut Client, producer: &mut Client) -> anyhow::Result<()> {
    healthy.ping()?;
    producer.publish(Publish::new("healthy", QoS::AtLeastOnce, r#"{"temp": 30}"#))?;
    healthy.receive(|_| ())?;
    healthy.receive(|_| ())
}

impl Filling<'_> {
    /// Calls `add` with 0, 1 and so on until it says that the gateway is full, and returns how often.
    fn until_full(
        &mut self,
        mut add: impl FnMut(&mut Self, usize) -> anyhow::Result<bool>,
    ) -> anyhow::Result<usize> {
        let mut count = 0;
        loop {
            let is_full = add(self, count)?;
            count += 1;
            if is_full {
                return Ok(count);
            }
            // A missing limit must not take the machine down.
            let peak = self.gateway.process.megabytes("VmHWM")?;
            ensure!(peak < 3.0 * MEGABYTES as f64, "no limit was met by {peak:.0} MB");
        }
    }
}
