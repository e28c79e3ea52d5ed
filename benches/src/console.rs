//! The console's API with many devices, and what its visitors cost those who publish and subscribe.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::ensure;
use rumqttc::{Publish, QoS};
use tildemq_firmware_sim::{Building, DEFAULT_DEVICES};

use crate::bars::Bars;
use crate::client::Client;
use crate::gateway::Gateway;
use crate::median::{Comparison, median};

const ROUTES: [(&str, &str); 8] = [
    ("the devices", "devices"),
    ("a search", "devices?search=kitchen+power"),
    ("the overview", "overview"),
    ("the places", "places"),
    ("the review", "review/questions"),
    ("the suggestions", "suggestions"),
    ("a query", "trial?query=temperature~%3E26"),
    ("a query by meaning", "trial?query=room~%3Dbathroom~"),
];
const MESSAGES_A_DEVICE: usize = 20;
const STALLED_READERS: usize = 8;
const ROUNDS: usize = 5;
const MESSAGES_A_ROUND: usize = 40_000;
const SLICE: usize = 1_000;

pub fn run() -> anyhow::Result<()> {
    let mut bars = Bars::default();
    let (few, many) = (answer_times(500)?, answer_times(5_000)?);
    bars.at_most("times as long for ten times the devices", many / few, 20.0);
    stalled_readers(&mut bars)?;
    bars.finish()
}

/// Each slice ends with a message at QoS 1, whose acknowledgement lets the router catch up, so that its inbox stays small.
/// A `FencedPublisher` would add a query to the gateway that must have none.
fn publish(gateway: &Gateway, building: &mut Building, count: usize) -> anyhow::Result<()> {
    let mut client = Client::connect(gateway.port, "building", false)?;
    for _ in 0..count / SLICE {
        let messages = building.take(SLICE).enumerate().map(|(index, sent)| {
            let qos = if index + 1 == SLICE { QoS::AtLeastOnce } else { QoS::AtMostOnce };
            Publish::new(sent.topic, qos, sent.payload)
        });
        client.publish_all(messages, drop)?;
    }
    Ok(())
}

fn milliseconds(gateway: &Gateway, route: &str) -> anyhow::Result<f64> {
    let start = Instant::now();
    let answer = std::io::read_to_string(gateway.request(&format!("/api/{route}"))?)?;
    ensure!(answer.starts_with("HTTP/1.0 200"), "{route}: {answer}");
    Ok(start.elapsed().as_secs_f64() * 1e3)
}

/// Returns the sum of each route's median time.
fn answer_times(devices: usize) -> anyhow::Result<f64> {
    let folder = tempfile::tempdir()?;
    let gateway = Gateway::start(folder.path(), "")?;
    publish(&gateway, &mut Building::new(1, devices), devices * MESSAGES_A_DEVICE)?;
    let (before, mut sum) = (gateway.process.megabytes("VmRSS")?, 0.0);
    println!("{devices} devices");
    for (name, route) in ROUTES {
        let times = (0..=ROUNDS).map(|_| milliseconds(&gateway, route)).collect::<Result<Vec<_>, _>>()?;
        let (first, later) = (times[0], median(times[1..].iter().copied()));
        println!("  {name}: {first:.0} ms at first, then {later:.0}");
        sum += later;
    }
    println!("  MB: {before:.0} before, {:.0} after", gateway.process.megabytes("VmRSS")?);
    let (quiet, visited) = (round_trip(&gateway, false)?, round_trip(&gateway, true)?);
    println!("  a message's p99: {quiet:.2} ms, and {visited:.2} while a visitor asks without a pause");
    Ok(sum)
}

/// From a publish to its delivery, in milliseconds.
fn round_trip(gateway: &Gateway, has_visitor: bool) -> anyhow::Result<f64> {
    let (mut client, is_visited) =
        (Client::connect(gateway.port, "echo", false)?, AtomicBool::new(has_visitor));
    client.subscribe("echo", QoS::AtMostOnce)?;
    let mut once = |_| {
        std::thread::sleep(Duration::from_millis(1));
        let start = Instant::now();
        client.write(&rumqttc::Packet::Publish(Publish::new("echo", QoS::AtMostOnce, r#"{"temp": 20}"#)))?;
        client.receive(|_| start.elapsed().as_secs_f64() * 1e3)
    };
    let mut times = std::thread::scope(|scope| {
        let routes = ROUTES.iter().cycle().take_while(|_| is_visited.load(Ordering::Relaxed));
        scope.spawn(|| routes.for_each(|(_, route)| drop(milliseconds(gateway, route))));
        let times = (0..3_000).map(&mut once).collect::<Result<Vec<_>, _>>();
        is_visited.store(false, Ordering::Relaxed);
        times
    })?;
    times.sort_by(f64::total_cmp);
    Ok(times[times.len() * 99 / 100])
}

/// Two gateways take turns. One has readers of every reading, who read nothing.
fn stalled_readers(bars: &mut Bars) -> anyhow::Result<()> {
    let folders = [tempfile::tempdir()?, tempfile::tempdir()?];
    let start = |side: usize| Gateway::in_memory(folders[side].path(), "history.days = 0");
    let (gateways, mut buildings) =
        ([start(0)?, start(1)?], [(); 2].map(|()| Building::new(1, DEFAULT_DEVICES)));
    let _readers = (0..STALLED_READERS)
        .map(|_| gateways[1].request("/api/matches?query=*"))
        .collect::<Result<Vec<_>, _>>()?;
    // Until the sockets' buffers are full.
    let filling = Instant::now();
    while filling.elapsed() < Duration::from_secs(4) {
        (0..2).try_for_each(|side| publish(&gateways[side], &mut buildings[side], SLICE))?;
    }
    let before = gateways[1].process.megabytes("VmRSS")?;
    let mut cpu = |side: usize| {
        let used = gateways[side].process.cpu_seconds()?;
        publish(&gateways[side], &mut buildings[side], MESSAGES_A_ROUND)?;
        anyhow::Ok((gateways[side].process.cpu_seconds()? - used) * 1e6 / MESSAGES_A_ROUND as f64)
    };
    let cpu = Comparison::of(ROUNDS, || Ok((cpu(0)?, cpu(1)?)))?;
    ensure!(gateways[1].metric("queries")? == 1, "the readers were disconnected before the end");
    let [without, with] = [gateways[0].process.megabytes("VmRSS")?, gateways[1].process.megabytes("VmRSS")?];
    println!(
        "{STALLED_READERS} stalled readers: {:.1} µs of CPU a message against {:.1}; {with:.1} MB against {without:.1}",
        cpu.subject, cpu.baseline
    );
    bars.at_most("times the CPU", cpu.ratio, 1.25);
    bars.at_most("times the memory of when they stalled", with / before, 1.05);
    Ok(())
}
