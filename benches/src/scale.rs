//! What a message costs in a large site beside a small one, and what many new queries cost there.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Context;
use rumqttc::QoS;
use tempfile::TempDir;
use tildemq_firmware_sim::{Building, Publication};

use crate::bars::Bars;
use crate::client::{Client, as_publish};
use crate::fence::FencedPublisher;
use crate::gateway::Gateway;
use crate::median::{Comparison, rounds};
use crate::queries;
use crate::readers::Readers;

const FEW: usize = 100;
const MANY: usize = 5_000;
const PAIRS: usize = 5;
const NEW_QUERIES: usize = 1_000;
const QUERIES_A_CLIENT: usize = 10;
const MINUTE: Duration = Duration::from_secs(60);

pub fn run() -> anyhow::Result<()> {
    let mut bars = Bars::default();
    // Enough for each of the many devices to report once.
    let count = second_minute(MANY).count();
    let (mut small, mut large) = (Site::warm(FEW, count)?, Site::warm(MANY, count)?);
    let (pairs, matches_before) = (rounds(PAIRS), [&small, &large].map(|site| site.readers.received()));
    let cpu = Comparison::of(pairs, || Ok((small.cpu_seconds(count)?, large.cpu_seconds(count)?)))?;
    for (devices, site, seconds, before) in
        [(FEW, &small, cpu.baseline, matches_before[0]), (MANY, &large, cpu.subject, matches_before[1])]
    {
        let matches = (site.readers.received() - before) as f64 / (pairs * count) as f64;
        let each = seconds * 1e6 / count as f64;
        println!("{devices} devices: {each:.1} µs of CPU and {matches:.1} matches a message");
    }
    bars.at_most("times the CPU", cpu.ratio, 2.0);

    // A gateway may put off a query's work until each device's next message.
    let (start, used) = (Instant::now(), large.gateway.process.cpu_seconds()?);
    Readers::start(large.gateway.port, &queries::many(100 + NEW_QUERIES)[100..], QUERIES_A_CLIENT)?;
    let granted = start.elapsed().as_secs_f64();
    large.cpu_seconds(count)?;
    println!(
        "{NEW_QUERIES} new queries: granted in {granted:.2} s; with each device's next report, {:.2} s more CPU than usual",
        large.gateway.process.cpu_seconds()? - used - cpu.subject
    );
    bars.finish()
}

/// A gateway with a hundred queries and a site file, and its devices.
struct Site {
    gateway: Gateway,
    readers: Readers,
    publisher: FencedPublisher,
    building: Building,
    _folder: TempDir,
}

impl Site {
    /// Every device has announced itself and reported, and then `count` more messages have gone by.
    fn warm(devices: usize, count: usize) -> anyhow::Result<Site> {
        let folder = tempfile::tempdir()?;
        std::fs::write(folder.path().join("assets.csv"), asset_list(devices))?;
        let gateway = Gateway::in_memory(folder.path(), "site.files = ['assets.csv']")?;
        let mut publisher = FencedPublisher::connect(gateway.port)?;
        check_site_is_used(gateway.port, &mut publisher, devices)
            .context("no device is found in the site file")?;
        let readers = Readers::start(gateway.port, &queries::hundred(), QUERIES_A_CLIENT)?;
        let mut site =
            Site { gateway, readers, publisher, building: Building::new(1, devices), _folder: folder };
        site.cpu_seconds(first_minute_length(devices) + count)?;
        Ok(site)
    }

    /// For the building's next messages.
    fn cpu_seconds(&mut self, count: usize) -> anyhow::Result<f64> {
        let before = self.gateway.process.cpu_seconds()?;
        self.publisher
            .publish(self.building.by_ref().take(count).map(|sent| as_publish(&sent, QoS::AtMostOnce)))?;
        Ok(self.gateway.process.cpu_seconds_when_idle()? - before)
    }
}

/// Only the file knows of owners.
fn check_site_is_used(port: u16, publisher: &mut FencedPublisher, devices: usize) -> anyhow::Result<()> {
    let (mut client, filter) = (Client::connect(port, "checker", false)?, "$match/owner = Facilities/#");
    client.subscribe(filter, QoS::AtMostOnce)?;
    publisher.publish(second_minute(devices).take(20).map(|sent| as_publish(&sent, QoS::AtMostOnce)))?;
    client.receive(|_| ())?;
    client.unsubscribe(filter)
}

/// Start-up messages, and each device's first report.
fn first_minute_length(devices: usize) -> usize {
    minute(Building::new(1, devices)).count()
}

/// One report of each device.
fn second_minute(devices: usize) -> impl Iterator<Item = Publication> {
    minute(Building::new(1, devices).skip(first_minute_length(devices)))
}

fn minute(messages: impl Iterator<Item = Publication>) -> impl Iterator<Item = Publication> {
    let mut end = None;
    messages.take_while(move |sent| sent.time < *end.get_or_insert(sent.time + MINUTE))
}

/// A row for each device, under the levels that its topics share. Five devices share a room.
fn asset_list(devices: usize) -> String {
    let mut prefixes = BTreeMap::<usize, Vec<String>>::new();
    for sent in second_minute(devices) {
        let levels: Vec<_> = sent.topic.split('/').map(String::from).collect();
        let shared = prefixes.entry(sent.device).or_insert_with(|| levels.clone());
        shared.truncate(shared.iter().zip(&levels).take_while(|(known, level)| known == level).count());
    }
    let row = |(device, levels): (usize, Vec<String>)| {
        let room = device / 5;
        let kind = ["Office", "Kitchen", "Lab", "Meeting room", "Corridor"][room % 5];
        format!("asset-{device},{},{kind} {room},{},Facilities\n", levels.join("/"), room % 3)
    };
    std::iter::once("device,topic,room,floor,owner\n".into()).chain(prefixes.into_iter().map(row)).collect()
}
