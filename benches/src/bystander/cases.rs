//! Heavy work. Each case lasts until its last match or its last SUBACK has arrived.

use std::time::{Duration, Instant};

use anyhow::{bail, ensure};
use rumqttc::{Packet, Publish, QoS, Subscribe, SubscribeReasonCode};
use serde_json::json;
use tildemq_firmware_sim::Building;

use super::probes::{self, Waits};
use crate::client::{Client, as_publish};
use crate::fence::FencedPublisher;
use crate::gateway::Gateway;
use crate::queries;
use crate::readers::Readers;

const RETAINED: usize = 50_000;
/// One retained message in so many matches, so in any order of reading the last match is near the end.
const RARITY: usize = 100;
/// No more replays of them all fit in the default limit on backlogs.
const PLAIN_SUBSCRIBERS: usize = 5;
const LISTED_DEVICES: usize = 5_000;
const SCANS: usize = 20;
const ADDRESSES_A_SCAN: usize = 300;
const QUERIES_A_CLIENT: usize = 10;
const DEVICES: usize = 200;
/// Enough messages for each of those devices to report once.
const REPORTS: usize = 2 * DEVICES;
const RELOAD_TIMEOUT: Duration = Duration::from_secs(120);

pub fn one_subscribe(gateway: &Gateway) -> anyhow::Result<Waits> {
    over_retained(gateway, &["temperature~ > 26 °C"])
}

pub fn three_subscribes(gateway: &Gateway) -> anyhow::Result<Waits> {
    over_retained(gateway, &["temperature~ > 26 °C", "humidity~ > 70 %", "battery level~ < 20 %"])
}

pub fn situation(gateway: &Gateway) -> anyhow::Result<Waits> {
    over_retained(gateway, &["temperature~ > 26 °C; on=change"])
}

/// Persistent sessions take all retained messages at QoS 1, so each is stored for each of them.
pub fn plain(gateway: &Gateway) -> anyhow::Result<Waits> {
    retain_many(gateway)?;
    let connect = |number| Client::connect(gateway.port, &format!("all {number}"), true);
    let mut subscribers = (0..PLAIN_SUBSCRIBERS).map(connect).collect::<Result<Vec<_>, _>>()?;
    probes::during(gateway.port, || {
        for subscriber in &mut subscribers {
            let request = Subscribe::new("site/#", QoS::AtLeastOnce);
            subscriber.write(&Packet::Subscribe(Subscribe { pkid: 1, ..request }))?;
        }
        for subscriber in &mut subscribers {
            let Packet::SubAck(answer) = subscriber.read()? else { bail!("expected a SUBACK") };
            ensure!(answer.return_codes != [SubscribeReasonCode::Failure], "a subscription was refused");
        }
        Ok(())
    })
}

fn retain_many(gateway: &Gateway) -> anyhow::Result<()> {
    let message = |number: usize| {
        let (temperature, humidity, battery) =
            if number.is_multiple_of(RARITY) { (30, 80, 10) } else { (21, 45, 90) };
        let payload = format!(r#"{{"temperature":{temperature},"humidity":{humidity},"battery":{battery}}}"#);
        let topic = format!("site/room{}/sensor{number}", number / 10);
        Publish { retain: true, ..Publish::new(topic, QoS::AtLeastOnce, payload) }
    };
    let mut publisher = Client::connect(gateway.port, "site", false)?;
    publisher.publish_all((0..RETAINED).map(message), drop)?;
    gateway.process.cpu_seconds_when_idle()?;
    ensure!(gateway.dropped("retained_full")? == 0, "not all messages are retained");
    Ok(())
}

/// A client for each query subscribes at the same moment.
fn over_retained(gateway: &Gateway, queries: &[&str]) -> anyhow::Result<Waits> {
    retain_many(gateway)?;
    let connect = |query: &&str| Client::connect(gateway.port, query, false);
    let mut subscribers = queries.iter().map(connect).collect::<Result<Vec<_>, _>>()?;
    probes::during(gateway.port, || {
        for (subscriber, query) in subscribers.iter_mut().zip(queries) {
            let request = Subscribe::new(format!("$match/{query}/#"), QoS::AtMostOnce);
            subscriber.write(&Packet::Subscribe(Subscribe { pkid: 1, ..request }))?;
        }
        for subscriber in &mut subscribers {
            for _ in 0..RETAINED / RARITY {
                while !matches!(subscriber.read()?, Packet::Publish(_)) {}
            }
        }
        Ok(())
    })
}

/// One client asks for several tables, each of which has a row for every device or room.
pub fn present(gateway: &Gateway) -> anyhow::Result<Waits> {
    let message = |number: usize| {
        let payload =
            json!({"temperature": 21, "humidity": 45, "battery": 90, "room": number / 5}).to_string();
        Publish::new(format!("site/sensor{number}"), QoS::AtLeastOnce, payload)
    };
    Client::connect(gateway.port, "site", false)?.publish_all((0..LISTED_DEVICES).map(message), drop)?;
    gateway.process.cpu_seconds_when_idle()?;
    let mut asker = Client::connect(gateway.port, "asker", false)?;
    probes::during(gateway.port, || {
        for (query, expected) in
            [("humidity~", LISTED_DEVICES), ("avg(humidity~) by room", LISTED_DEVICES / 5)]
        {
            asker.subscribe(&format!("$now/{query}"), QoS::AtMostOnce)?;
            let table =
                asker.receive(|table| serde_json::from_slice::<serde_json::Value>(&table.payload))??;
            let rows = table["rows"].as_array().map_or(0, Vec::len);
            ensure!(rows == expected, "`{query}` has {rows} rows");
        }
        Ok(())
    })
}

/// Every key of every scan is new to the gateway.
pub fn scans(gateway: &Gateway) -> anyhow::Result<Waits> {
    Readers::start(gateway.port, &queries::hundred(), QUERIES_A_CLIENT)?;
    let mut random = fastrand::Rng::with_seed(1);
    let mut beacon = |_| {
        let address = [(); 6].map(|()| format!("{:02X}", random.u8(..))).join(":");
        (address, json!({"rssi": random.i32(-95..-40)}))
    };
    let scan = |_| {
        let beacons: serde_json::Value = (0..ADDRESSES_A_SCAN).map(&mut beacon).collect();
        Publish::new("ble/scanner/scan", QoS::AtMostOnce, beacons.to_string())
    };
    let (scans, mut scanner) =
        ((0..SCANS).map(scan).collect::<Vec<_>>(), FencedPublisher::connect(gateway.port)?);
    probes::during(gateway.port, || scanner.publish(scans))
}

/// The reload adds a synonym. The work is over when that holds, and each device has reported again.
pub fn reload(gateway: &Gateway) -> anyhow::Result<Waits> {
    let (mut publisher, mut building) = (FencedPublisher::connect(gateway.port)?, Building::new(1, DEVICES));
    let mut load = |count| {
        publisher.publish(building.by_ref().take(count).map(|sent| as_publish(&sent, QoS::AtMostOnce)))
    };
    let mut checker = Client::connect(gateway.port, "checker", false)?;
    checker.subscribe("$match/temperature~ > 20 °C; format=raw/checker/#", QoS::AtMostOnce)?;
    let mut reload_under_load = |synonym: &str, load: &mut dyn FnMut(usize) -> anyhow::Result<()>| {
        ensure!(!means_temperature(&mut checker, synonym)?, "`{synonym}` needs no reload");
        gateway.reload(&config(synonym))?;
        let start = Instant::now();
        while !means_temperature(&mut checker, synonym)? {
            ensure!(start.elapsed() < RELOAD_TIMEOUT, "the reload has had no effect");
            load(10)?;
            std::thread::sleep(Duration::from_millis(10));
        }
        anyhow::Ok(())
    };
    // The first reload brings the rules, so that the timed one finds them with state.
    reload_under_load("grd", &mut load)?;
    Readers::start(gateway.port, &queries::many(1_000), QUERIES_A_CLIENT)?;
    load(5 * REPORTS)?;
    probes::during(gateway.port, || {
        reload_under_load("xqz", &mut load)?;
        load(REPORTS)
    })
}

/// Publishes the key and then a known one, and sees which matches first.
fn means_temperature(checker: &mut Client, key: &str) -> anyhow::Result<bool> {
    let message = |key: &str| Publish::new("checker/probe", QoS::AtMostOnce, json!({key: 25}).to_string());
    let known = message("temperature");
    checker.send_burst([message(key), known.clone()])?;
    let is_matched = checker.receive(|first| first.payload != known.payload)?;
    if is_matched {
        checker.receive(|_| ())?;
    }
    Ok(is_matched)
}

fn config(synonym: &str) -> String {
    let queries = [
        "temperature~ > 26 °C; on=change",
        "co2~ > 1000 ppm for 10 min",
        "silent(temperature~) for 30 min",
        "avg(temperature~) by room over 15 min > 26 °C",
        "sum(power~) by floor > 8 kW",
    ];
    let rule = |(number, query)| {
        format!(
            "[[rule]]\nname = 'rule {number}'\nquery = '{query}'\naction = [{{ publish = 'alarms/{number}' }}]\n"
        )
    };
    let rules: String = queries.into_iter().enumerate().map(rule).collect();
    format!("matching.synonyms = [['temperature', '{synonym}']]\n{rules}")
}
