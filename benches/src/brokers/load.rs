//! One publisher of the simulator's traffic, and subscribers who each know what they are owed.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use crate::client::{Client, as_publish};
use crate::median::median;
use crate::process::Process;
use crate::queries;
use anyhow::{Context, anyhow, ensure};
use rumqttc::QoS;
use tildemq_firmware_sim::{Building, DEFAULT_DEVICES, Publication};

/// Messages before the measured ones: announcements, and each device's first reports.
const WARM_UP: usize = 2_000;
const BURST: usize = 100;
/// The least time between two single messages, in which a broker goes back to sleep.
const GAP: Duration = Duration::from_micros(500);
const TIMEOUT: Duration = Duration::from_secs(30);

/// Either way, the publisher waits for every delivery and acknowledgement before it writes again.
#[derive(Clone, Copy, PartialEq)]
pub enum Pace {
    /// A hundred messages in each write.
    Bursts,
    /// One at a time.
    Single,
}

#[derive(Clone, Copy)]
pub struct Load {
    pub qos: QoS,
    pub pace: Pace,
    pub count: usize,
}

pub struct Traffic {
    load: Load,
    messages: Vec<Publication>,
    /// Each subscriber's.
    filters: Vec<BTreeSet<String>>,
    /// For each message, the subscribers who are owed it.
    owed: Vec<Vec<usize>>,
}

/// In microseconds.
#[derive(Clone, Copy)]
pub struct Cost {
    pub cpu: f64,
    pub p99: f64,
}

impl Cost {
    pub fn median(costs: &[Cost]) -> Cost {
        Cost {
            cpu: median(costs.iter().map(|cost| cost.cpu)),
            p99: median(costs.iter().map(|cost| cost.p99)),
        }
    }
}

fn quantile(mut values: Vec<f64>, share: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    values[(values.len() as f64 * share) as usize]
}

impl Traffic {
    /// One subscriber takes everything.
    pub fn plain(load: Load) -> Traffic {
        let messages: Vec<_> = Building::new(1, DEFAULT_DEVICES).take(WARM_UP + load.count).collect();
        Traffic { load, filters: vec![["#".into()].into()], owed: vec![vec![0]; messages.len()], messages }
    }

    /// A hundred subscribers have a query each.
    pub fn by_queries(load: Load) -> anyhow::Result<Traffic> {
        let (plain, texts) = (Traffic::plain(load), queries::hundred());
        let (mut engine, ids) = queries::engine("", &texts)?;
        let filters = texts.iter().map(|query| [format!("$match/{query}/#")].into()).collect();
        Ok(Traffic { owed: queries::matches(&mut engine, &ids, &plain.messages), filters, ..plain })
    }

    /// The same messages to the same subscribers. Each topic gets a first level that stands for its audience.
    pub fn by_plain_filters(&self) -> Traffic {
        let (mut messages, mut filters) = (self.messages.clone(), vec![BTreeSet::new(); self.filters.len()]);
        let mut audiences = BTreeMap::new();
        for (message, owed) in messages.iter_mut().zip(&self.owed) {
            let next = audiences.len();
            let audience = *audiences.entry(owed).or_insert(next);
            message.topic = format!("{audience}/{}", message.topic);
            for &subscriber in owed {
                filters[subscriber].insert(format!("{audience}/#"));
            }
        }
        Traffic { load: self.load, messages, filters, owed: self.owed.clone() }
    }

    pub fn run(&self, port: u16, broker: &Process) -> anyhow::Result<Cost> {
        let (sent, delivered) = (vec![OnceLock::<Instant>::new(); self.messages.len()], AtomicUsize::new(0));
        std::thread::scope(|scope| {
            let mut readers = Vec::new();
            for (number, filters) in self.filters.iter().enumerate() {
                let mut client = Client::connect(port, &format!("reader-{number}"), false)?;
                filters.iter().try_for_each(|filter| client.subscribe(filter, self.load.qos))?;
                let own: Vec<_> =
                    (0..sent.len()).filter(|&index| self.owed[index].contains(&number)).collect();
                let (sent, delivered) = (&sent, &delivered);
                readers.push(scope.spawn(move || {
                    let mut delays = Vec::with_capacity(own.len());
                    for index in own {
                        let delay = client.receive(|_| sent[index].get().map(Instant::elapsed))?;
                        let delay = delay.context("a message came that was not owed")?;
                        delays.extend((index >= WARM_UP).then_some(delay.as_secs_f64() * 1e6));
                        delivered.fetch_add(1, Ordering::Relaxed);
                    }
                    // It stays connected until all are done.
                    anyhow::Ok((delays, client))
                }));
            }
            let (mut publisher, mut owed) = (Client::connect(port, "publisher", false)?, 0);
            let mut publish = |range: Range<usize>, pace| {
                let (size, gap) = if pace == Pace::Bursts { (BURST, Duration::ZERO) } else { (1, GAP) };
                for first in range.clone().step_by(size) {
                    let burst = first..range.end.min(first + size);
                    let messages: Vec<_> = self.messages[burst.clone()]
                        .iter()
                        .map(|sent| as_publish(sent, self.load.qos))
                        .collect();
                    let start = Instant::now();
                    for index in burst {
                        owed += self.owed[index].len();
                        sent[index].get_or_init(|| start);
                    }
                    let open = publisher.send_burst(messages)?;
                    std::thread::sleep(gap.saturating_sub(start.elapsed()));
                    publisher.await_acknowledgements(open)?;
                    wait_for(&delivered, owed)?;
                }
                publisher.ping()?;
                broker.cpu_seconds_when_idle()
            };
            let before = publish(0..WARM_UP, Pace::Bursts)?;
            let after = publish(WARM_UP..self.messages.len(), self.load.pace)?;
            let mut delays = Vec::new();
            for reader in readers {
                delays.extend(reader.join().map_err(|_| anyhow!("a subscriber failed"))??.0);
            }
            Ok(Cost { cpu: (after - before) * 1e6 / self.load.count as f64, p99: quantile(delays, 0.99) })
        })
    }
}

fn wait_for(delivered: &AtomicUsize, count: usize) -> anyhow::Result<()> {
    let start = Instant::now();
    while delivered.load(Ordering::Relaxed) < count {
        ensure!(start.elapsed() < TIMEOUT, "a delivery is missing");
        std::thread::sleep(Duration::from_micros(200));
    }
    Ok(())
}
