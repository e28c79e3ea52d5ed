//! What a site's uplink carries in a day, and what its readings cost a central gateway.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant, SystemTime};

use anyhow::ensure;
use rumqttc::{Publish, QoS};
use tildemq_firmware_sim::Building;
use tildemq_plugin::uplink::{Reduction, STATUS_TOPIC, Uplink};
use tildemq_plugin::{Engine, Message, Settings, Site, Table};

use crate::bars::Bars;
use crate::client::Client;
use crate::gateway::Gateway;

const DEVICES: usize = 200;
const PREFIX: &str = "oak/";
/// What an MQTT 5 PUBLISH at QoS 1 and its PUBACK add to a topic and a payload, with the bridge's user property.
const PACKET_BYTES: usize = 48;
const STATUSES_A_DAY: usize = 288;
const MINUTE: Duration = Duration::from_secs(60);

pub fn run() -> anyhow::Result<()> {
    let mut bars = Bars::default();
    let day = 1440 * MINUTE;
    let plain: Vec<_> = traffic(day).map(|(topic, payload, _)| size(&topic, &payload)).collect();
    let plain_bytes = plain.iter().sum::<usize>() as f64;
    println!("{DEVICES} devices, plain: {} messages and {:.1} MB a day", plain.len(), plain_bytes / 1e6);
    let reduced =
        |only_changes, interval_seconds| Reduction { only_changes, interval_seconds, compress: true };
    for (name, query, reduction, bar) in [
        ("readings", "*", Reduction::default(), None),
        ("compressed", "*", reduced(false, None), None),
        ("only changes", "*", reduced(true, None), None),
        ("summaries of 15 min", "*", reduced(true, Some(900)), Some(0.4)),
        ("the same, of meters", "energy~ or volume~", reduced(true, Some(900)), None),
    ] {
        let sent = relayed(query, reduction, day)?;
        let status = STATUSES_A_DAY * size(STATUS_TOPIC, &edge()?.status(true));
        let bytes = (status + sent.iter().map(|(topic, payload)| size(topic, payload)).sum::<usize>()) as f64;
        println!("{name}: {} messages and {:.1} MB a day", sent.len() + STATUSES_A_DAY, bytes / 1e6);
        bar.into_iter().for_each(|bar| bars.at_most("times the plain bytes", bytes / plain_bytes, bar));
    }
    centre(20, "memory_mb = 1000")?;
    centre(200, "memory_mb = 2000\nmatching.cache_mb = 2000\nhistory.days = 0")?;
    bars.finish()
}

fn size(topic: &str, payload: &[u8]) -> usize {
    PACKET_BYTES + PREFIX.len() + topic.len() + payload.len()
}

/// Each device reports about once a minute. A gateway gives no two messages one time.
fn traffic(time: Duration) -> impl Iterator<Item = (String, Vec<u8>, SystemTime)> {
    let mut building = Building::new(1, DEVICES).peekable();
    let end = building.peek().map_or(SystemTime::UNIX_EPOCH, |first| first.time + time);
    let stamped = (1..).zip(building.take_while(move |sent| sent.time < end));
    stamped.map(|(at, sent)| (sent.topic, sent.payload, sent.time + Duration::from_micros(at)))
}

/// Its spreadsheet gives each topic a room and a floor.
fn edge() -> anyhow::Result<Engine> {
    let topics: BTreeSet<_> = traffic(3 * MINUTE).map(|(topic, ..)| topic).collect();
    let rows = topics.iter().enumerate().map(|(at, topic)| format!("{topic},Room {},{}\n", at / 8, at / 100));
    let sheet = tildemq_sources::parse(
        "assets.csv",
        format!("Topic,Room,Floor\n{}", rows.collect::<String>()).as_bytes(),
    )?;
    let mut engine = Engine::new(&Settings::default(), Table::builtin())?;
    engine.set_site(Site::named([&sheet], &[], Some("oak")));
    Ok(engine)
}

fn relayed(query: &str, reduction: Reduction, time: Duration) -> anyhow::Result<Vec<(String, Vec<u8>)>> {
    let (mut engine, mut uplink, mut sent) = (edge()?, Uplink::new(reduction, 8 << 20), Vec::new());
    let query = engine.subscribe(&format!("{query}; format=readings"))?;
    for (topic, payload, time) in traffic(time) {
        let event = engine.publish(&Message::new(&topic, &payload, time));
        if event.matched().next().is_some() {
            sent.extend(uplink.offer(&event, query));
        }
    }
    Ok(sent)
}

/// It bridges to a broker that its sites publish to, runs two rules, and exports every point.
fn centre(sites: usize, config: &str) -> anyhow::Result<()> {
    let folders = [tempfile::tempdir()?, tempfile::tempdir()?];
    let (hub, (store, exported)) = (Gateway::in_memory(folders[0].path(), "history.days = 0")?, store()?);
    let rule = |name, query| {
        format!("[[rule]]\nname = '{name}'\nquery = '{query}'\n[[rule.action]]\npublish = '{name}'\n")
    };
    let rules = rule("hot", "temperature~ > 40 °C for 10 min") + &rule("down", "offline(uplink) by site");
    let bridge = format!("[[bridge]]\nname = 'hub'\naddress = 'mqtt://127.0.0.1:{}'\nin = ['#']", hub.port);
    let export = format!("[[export]]\nname = 'db'\nurl = 'http://127.0.0.1:{store}/write'");
    let centre = Gateway::start(folders[1].path(), &format!("{config}\n{rules}{bridge}\n{export}"))?;
    wait(|| Ok(hub.metric("subscriptions")? > 0))?;
    let idle = centre.process.megabytes("RssAnon")?;

    let sent = relayed("*", Reduction::default(), 5 * MINUTE)?;
    let (warming, measured) = sent.split_at(sent.len() / 2);
    let (mut client, mut count) = (Client::connect(hub.port, "sites", false)?, 0);
    let mut feed = |messages: &[(String, Vec<u8>)]| {
        for some in messages.chunks(4000 / sites) {
            let of_site = |site| {
                some.iter().map(move |(topic, payload)| {
                    let payload = String::from_utf8_lossy(payload)
                        .replace(r#""site":"oak""#, &format!(r#""site":"s{site}""#));
                    Publish::new(format!("s{site}/{topic}"), QoS::AtLeastOnce, payload)
                })
            };
            client.publish_all((0..sites).flat_map(of_site), drop)?;
            count += (some.len() * sites) as u64;
            wait(|| Ok(centre.metric(r#"bridge_received_total{bridge="hub"}"#)? >= count))?;
        }
        wait(|| Ok(centre.metric(r#"export_spool_messages{export="db"}"#)? == 0))
    };
    feed(warming)?;
    let before = (centre.process.cpu_seconds_when_idle()?, exported.load(Ordering::Relaxed), Instant::now());
    feed(measured)?;
    let (messages, seconds) = ((measured.len() * sites) as f64, before.2.elapsed().as_secs_f64());
    let cpu = (centre.process.cpu_seconds_when_idle()? - before.0) * 1e6 / messages;
    let bytes = (exported.load(Ordering::Relaxed) - before.1) as f64 / messages;
    let memory = (centre.process.megabytes("RssAnon")? - idle) / sites as f64;
    let points: usize = sent
        .iter()
        .map(|(_, payload)| String::from_utf8_lossy(payload).matches("\"quantity\"").count())
        .sum();
    println!(
        "a centre of {sites} sites: {cpu:.0} µs of CPU and {bytes:.0} bytes of export a message of {:.1} points, \
         {:.0} messages a second, {memory:.1} MB a site",
        points as f64 / sent.len() as f64,
        messages / seconds
    );
    ensure!(
        centre.metric("messages_undecodable_total")? + centre.dropped("spool_full")? == 0,
        "readings were lost"
    );
    Ok(())
}

fn wait(is_done: impl Fn() -> anyhow::Result<bool>) -> anyhow::Result<()> {
    let start = Instant::now();
    while !is_done()? {
        ensure!(start.elapsed() < 2 * MINUTE, "the centre has stalled");
        std::thread::sleep(Duration::from_millis(20));
    }
    Ok(())
}

/// Takes every write, and counts its bytes. Returns its port.
fn store() -> anyhow::Result<(u16, Arc<AtomicU64>)> {
    let (listener, bytes) = (TcpListener::bind("127.0.0.1:0")?, Arc::new(AtomicU64::new(0)));
    let (port, counter) = (listener.local_addr()?.port(), bytes.clone());
    let serve = move |socket: std::net::TcpStream| {
        let (mut reader, mut head) = (BufReader::new(socket), String::new());
        while reader.read_line(&mut head)? > 2 {}
        let length = crate::process::number_after(&head.to_lowercase(), "content-length:")?;
        counter.fetch_add(
            std::io::copy(&mut reader.by_ref().take(length), &mut std::io::sink())?,
            Ordering::Relaxed,
        );
        anyhow::Ok(reader.get_mut().write_all(b"HTTP/1.1 204 No Content\r\n\r\n")?)
    };
    std::thread::spawn(move || listener.incoming().flatten().for_each(|socket| _ = serve(socket)));
    Ok((port, bytes))
}
