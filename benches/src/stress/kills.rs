//! SIGKILL at random moments under QoS 1 load.

use std::collections::HashSet;
use std::time::Duration;

use crate::client::Client;
use crate::gateway::Gateway;
use crate::transport::{Endpoint, Transport};
use anyhow::ensure;
use rumqttc::{Publish, QoS};

use super::{LARGE_BACKLOGS, number};

const KILLS: usize = 100;
const PUBLISHERS: usize = 4;
const TOPICS_EACH: usize = 25;
/// More than one publisher sends between two kills.
const NUMBERS_EACH: usize = 1_000_000;

pub fn run(transport: Transport) -> anyhow::Result<()> {
    let (folder, mut random) = (tempfile::tempdir()?, fastrand::Rng::with_seed(1));
    let start = || Gateway::over(transport, folder.path(), LARGE_BACKLOGS);
    Client::connect(start()?.endpoint(), "reader", true)?.subscribe("load/#", QoS::AtLeastOnce)?;
    let (mut acknowledged, mut received, mut stale) = (Vec::new(), HashSet::new(), 0);
    for round in 0..KILLS {
        let gateway = start()?;
        stale += count_stale(gateway.endpoint(), &acknowledged)?;
        let (endpoint, life) = (gateway.endpoint(), Duration::from_micros(random.u64(5_000..300_000)));
        std::thread::scope(|scope| {
            let load = |publisher| {
                scope.spawn(move || {
                    publish(endpoint, publisher, (round * PUBLISHERS + publisher) * NUMBERS_EACH)
                })
            };
            let publishers: Vec<_> = (0..PUBLISHERS).map(load).collect();
            // In every third round the subscriber is away, and its queue grows.
            if round % 3 > 0 {
                scope.spawn(|| read(endpoint, &mut received).is_ok());
            }
            std::thread::sleep(life);
            drop(gateway);
            acknowledged.extend(publishers.into_iter().flat_map(|thread| thread.join().unwrap_or_default()));
        });
    }
    let gateway = start()?;
    stale += count_stale(gateway.endpoint(), &acknowledged)?;
    Client::connect(gateway.endpoint(), "last", false)?
        .publish_all([Publish::new("load/end", QoS::AtLeastOnce, "end")].into_iter(), drop)?;
    read(gateway.endpoint(), &mut received)?;
    let lost = acknowledged.iter().filter(|number| !received.contains(number)).count();
    println!(
        "  {KILLS} kills, {} messages acknowledged: {lost} lost, {stale} retained values stale",
        acknowledged.len()
    );
    ensure!(lost == 0 && stale == 0 && acknowledged.len() > 10 * KILLS);
    Ok(())
}

fn topic(number: usize) -> String {
    format!("load/{}/{}", number / NUMBERS_EACH % PUBLISHERS, number % TOPICS_EACH)
}

/// Publishes retained numbers until the gateway dies, and returns those that were acknowledged.
fn publish(endpoint: Endpoint, publisher: usize, first: usize) -> Vec<usize> {
    let message = |number| Publish {
        retain: true,
        ..Publish::new(topic(number), QoS::AtLeastOnce, number.to_string())
    };
    let mut acknowledged = Vec::new();
    let _ = Client::connect(endpoint, &format!("writer {publisher}"), false).and_then(|mut client| {
        client.publish_all((first..first + NUMBERS_EACH).map(message), |position| {
            acknowledged.push(first + position)
        })
    });
    acknowledged
}

/// Reads until a message is no number.
fn read(endpoint: Endpoint, received: &mut HashSet<usize>) -> anyhow::Result<()> {
    let mut client = Client::connect(endpoint, "reader", true)?;
    while client.receive(|message| number(&message.payload).map(|number| received.insert(number)))?.is_some()
    {
    }
    Ok(())
}

/// How many topics retain something older than their last acknowledged number, or nothing.
fn count_stale(endpoint: Endpoint, acknowledged: &[usize]) -> anyhow::Result<usize> {
    let mut latest: std::collections::HashMap<_, _> =
        acknowledged.iter().map(|&number| (topic(number), number)).collect();
    let mut client = Client::connect(endpoint, "checker", false)?;
    client.subscribe("load/#", QoS::AtMostOnce)?;
    // An explanation comes after the retained messages.
    client.write(&rumqttc::Packet::Subscribe(rumqttc::Subscribe {
        pkid: 2,
        ..rumqttc::Subscribe::new("$explain/end", QoS::AtMostOnce)
    }))?;
    loop {
        match client.read()? {
            rumqttc::Packet::Publish(message) if message.topic.starts_with('$') => return Ok(latest.len()),
            rumqttc::Packet::Publish(message)
                if number(&message.payload) >= latest.get(&message.topic).copied() =>
            {
                latest.remove(&message.topic);
            }
            _ => {}
        }
    }
}
