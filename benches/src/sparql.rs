//! What SPARQL costs: a question, a standing query for each event, and a runaway to the other clients.

use std::time::Instant;

use anyhow::ensure;
use rumqttc::{Publish, QoS};

use crate::bars::Bars;
use crate::client::Client;
use crate::gateway::Gateway;
use crate::median::Comparison;

const DEVICES: usize = 1_000;
const PAIRS: usize = 5;
const ROUND_TRIPS: usize = 2_000;
const ABOVE_RATING: &str = "SELECT ?room ?c { ?o sosa:observedProperty quantity:temperature ; sosa:hasSimpleResult ?c ; sosa:madeBySensor ?d .
    ?d brick:hasLocation/rdfs:label ?room ; field:rated ?rated FILTER (?c > ?rated) }";
const ENDLESS: &str = "SELECT (COUNT(*) AS ?n) { ?a ?b ?c . ?d ?e ?f . ?g ?h ?i }";

/// The last device is the only hot one.
fn readings() -> impl Iterator<Item = Publish> {
    (1..=DEVICES).map(|number| {
        let payload = format!(
            r#"{{"temperature": {}, "humidity": 40, "battery": 90}}"#,
            if number == DEVICES { 30 } else { 20 }
        );
        Publish::new(format!("z/th-{number}"), QoS::AtMostOnce, payload)
    })
}

fn start(folder: &std::path::Path, config: &str) -> anyhow::Result<(Gateway, Client)> {
    let rows = (1..=DEVICES).map(|number| format!("th-{number},R{},{},26\n", number / 4, number / 100));
    std::fs::write(
        folder.join("site.csv"),
        rows.fold(String::from("Device,Room,Floor,Rated\n"), |all, row| all + &row),
    )?;
    let gateway = Gateway::in_memory(
        folder,
        &format!("site.files = ['site.csv']\nlimits.sparql_seconds = 3\n{config}"),
    )?;
    let client = Client::connect(gateway.port, "building", false)?;
    Ok((gateway, client))
}

fn target(query: &str) -> String {
    query.bytes().fold(String::from("/api/sparql?query="), |all, byte| format!("{all}%{byte:02X}"))
}

pub fn run() -> anyhow::Result<()> {
    let (folder, mut bars) = (tempfile::tempdir()?, Bars::default());
    for (name, window) in [("no window", ""), ("the latest samples", "window = '1 h'\nlatest = true")] {
        let (gateway, mut client) = start(
            folder.path(),
            &format!("[[sparql]]\nname = 'hot'\nquery = \"\"\"{ABOVE_RATING}\"\"\"\n{window}"),
        )?;
        let mut reader = Client::connect(gateway.port, "reader", false)?;
        reader.subscribe("$sparql/hot", QoS::AtMostOnce)?;
        let mut seconds = 0.0;
        // The first round starts the worker, and fills the window.
        for _ in 0..2 {
            let start = Instant::now();
            client.publish_all(readings(), drop)?;
            reader.receive(|_| ())?;
            seconds = start.elapsed().as_secs_f64();
        }
        ensure!(
            gateway.dropped("sparql_behind")? + gateway.dropped("sparql_failed")? == 0,
            "events were passed over"
        );
        println!("standing, {name}: {:.2} ms an event", seconds * 1e3 / DEVICES as f64);
    }

    let (gateway, mut client) = start(folder.path(), "")?;
    client.publish_all(readings(), drop)?;
    client.subscribe("$match/temperature~ > 26 °C/#", QoS::AtMostOnce)?;
    let (start, answer) = (Instant::now(), std::io::read_to_string(gateway.request(&target(ABOVE_RATING))?)?);
    ensure!(answer.contains("R250"), "{answer}");
    println!("once, over the latest samples of {DEVICES} devices: {:.2} s", start.elapsed().as_secs_f64());

    let mut round_trip = || {
        let start = Instant::now();
        for _ in 0..ROUND_TRIPS {
            client.publish(Publish::new("z/th-1", QoS::AtMostOnce, r#"{"temperature": 30}"#))?;
            client.receive(|_| ())?;
        }
        anyhow::Ok(start.elapsed().as_secs_f64() * 1e6 / ROUND_TRIPS as f64)
    };
    let Comparison { baseline, subject, ratio } = Comparison::of(PAIRS, || {
        let (alone, runaway) = (round_trip()?, gateway.request(&target(ENDLESS))?);
        std::thread::sleep(std::time::Duration::from_secs(1));
        let (beside, answer) = (round_trip()?, std::io::read_to_string(runaway)?);
        ensure!(answer.contains("sparql_seconds"), "{answer}");
        Ok((alone, beside))
    })?;
    println!("a match's round trip: {baseline:.0} µs alone, {subject:.0} µs beside a runaway query");
    bars.at_most("times as long", ratio, 2.0);
    bars.finish()
}
