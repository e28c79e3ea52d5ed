//! `tildemq demo`: the gateway with a simulated building, and queries to try on it.

use std::io::Write;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, ensure};
use rumqttc::{AsyncClient, MqttOptions, QoS};
use tildemq_firmware_sim::{Fleet, Thermostats};
use tokio::time::Instant;

use super::serve;
use crate::access::Login;
use crate::config::{Config, Flags, LoadMode, Setup};
use crate::diagnostics::{parse_toml, text};
use crate::listener::Address;

const SPREADSHEET: &[u8] = include_bytes!("../../../config/demo-building.csv");
const RULES: &str = include_str!("../../../config/demo-rules.toml");
const STORY: &str = include_str!("../../../config/demo-story.txt");

/// What each filter shows, and the filter.
const SUGGESTIONS: [(&str, &str); 14] = [
    ("Hot rooms, whatever the vendor calls the field", "$match/temperature~ > 26 °C/#"),
    (
        "Those on one floor, which only the building's spreadsheet knows",
        "$match/temperature~ > 26 °C, floor = 2/#",
    ),
    ("In your own unit, as bare numbers", "$match/temperature~ > 80 °F; format=value/#"),
    ("Stale air", "$match/co2~ > 1000 ppm/#"),
    ("Heavy loads", "$match/power~ > 1 kW/#"),
    ("Batteries to replace", "$match/battery level~ < 20 %/#"),
    ("Open doors and windows", "$match/contact~ = open/#"),
    ("Rooms by meaning, not by spelling", "$match/room~ = bathroom~/#"),
    (
        "A window that is open while the heating is on",
        "$match/(contact~ = open) while (heating = on) by room/#",
    ),
    (
        "A tap left running in an empty room",
        "$match/(tap = open) then (occupancy~ = false) within 5 min by room/#",
    ),
    (
        "Three makes of thermostat, which a rule turns down while the window is open",
        "$match/setpoint~, room = Library, owner = Facilities; format=value/#",
    ),
    ("Air that stays stuffy", "$match/co2~ > 1000 ppm for 10 s/#"),
    ("A sensor that has died", "$match/silent(temperature~) for 10 s/#"),
    ("How a query is read, and which fields it binds", "$explain/temperature~ > 26 °C"),
];

pub fn run(flags: Flags) -> anyhow::Result<ExitCode> {
    let mut setup = Setup::load(&flags, LoadMode::Start)?;
    setup.sources.name.get_or_insert("demo".into());
    setup.sources.built_in = Some(tildemq_sources::parse("demo-building.csv", SPREADSHEET)?);
    setup.engine.set_site(setup.sources.site());
    let first = &setup.config.listeners[0];
    ensure!(
        !first.websocket
            && first.certificate.is_none()
            && setup.access.admits(&Login::Anonymous { is_local: true }),
        "the simulated devices have no login, TLS or WebSocket; run the demo without this config"
    );
    serve::run_with(flags, setup, add_rules, async |listener, console| {
        let address = reachable(listener);
        // A closed pipe (`| head`) must not stop the demo.
        let _ = std::io::stdout().write_all(instructions(address, console.map(reachable)).as_bytes());
        let fleet = Fleet { host: address.ip().to_string(), port: address.port(), ..Fleet::default() };
        tokio::spawn(Thermostats::new("library").run(fleet.host.clone(), fleet.port));
        tokio::select! {
            outcome = fleet.run() => outcome.context("the simulated building stopped"),
            outcome = play_story(address) => outcome.context("the demo's story stopped"),
        }
    })
}

/// Adds the demo's rules, unless the config has its own.
fn add_rules(setup: &mut Setup) {
    if setup.config.rules.is_empty() {
        setup.config.rules = parse_toml::<Config>(Path::new(""), RULES).0.rules;
    }
}

/// Publishes each line of the story at its second, again and again.
async fn play_story(address: SocketAddr) -> anyhow::Result<()> {
    let options = MqttOptions::new("tildemq-demo-story", address.ip().to_string(), address.port());
    let ((client, mut connection), mut start) = (AsyncClient::new(options, 16), Instant::now());
    tokio::spawn(async move { while connection.poll().await.is_ok() {} });
    loop {
        for (_, line) in text::entries(STORY) {
            let (second, topic, payload) = line
                .split_once(' ')
                .and_then(|(a, rest)| rest.split_once(' ').map(|(b, c)| (a, b, c)))
                .context(line)?;
            tokio::time::sleep_until(start + Duration::from_secs(second.parse()?)).await;
            client.publish(topic, QoS::AtMostOnce, false, payload).await?;
        }
        start = Instant::now();
    }
}

/// The address at which this machine reaches its own listener.
fn reachable(listener: SocketAddr) -> SocketAddr {
    match listener {
        _ if !listener.ip().is_unspecified() => listener,
        SocketAddr::V4(_) => (Ipv4Addr::LOCALHOST, listener.port()).into(),
        SocketAddr::V6(_) => (Ipv6Addr::LOCALHOST, listener.port()).into(),
    }
}

fn instructions(address: SocketAddr, console: Option<SocketAddr>) -> String {
    let place = if address == Address::default().0 {
        String::new()
    } else {
        format!(" -h {} -p {}", address.ip(), address.port())
    };
    let mut text = format!("A simulated building is publishing to {address}. In another terminal, try:\n\n");
    for (purpose, filter) in SUGGESTIONS {
        text += &format!("  # {purpose}\n  mosquitto_sub{place} -v -t '{filter}'\n\n");
    }
    text.extend(console.map(|console| format!("Or open the console: http://{console}\n\n")));
    text + "Ctrl-C stops it.\n"
}
