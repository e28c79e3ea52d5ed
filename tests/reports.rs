//! `$now`, `every=` and `when=` in a running gateway, and what is said of queries that bind nothing.

use std::time::Duration;

use serde_json::{Value, json};

use crate::reserve::bridge;
use crate::rig::Version::{V3, V5};
use crate::rig::*;

const ACCESS: &str = "site.files = ['rooms.csv']\nconsole.admins = ['ann']
[[access]]\nuser = 'ann'\nread = ['#']\nwrite = ['#']
[[access]]\nuser = 'bob'\nread = ['hall/#']";
const BY_ROOM: &str = "avg(temperature~) by room";

fn as_user(name: &str) -> Login {
    Login::new(V5, name).user(name, name)
}

fn values(table: &Value) -> Value {
    table["rows"].as_array().unwrap().iter().map(|row| row["values"].clone()).collect()
}

async fn two_rooms() -> (Site, Gateway) {
    let site = Site::with_users(ACCESS, &["ann", "bob"]);
    site.write("rooms.csv", "Device,Room\nleft,Hall\nright,Hall\nsafe,=Vault\n");
    let gateway = site.start();
    let mut ann = gateway.login(as_user("ann")).await;
    for (topic, payload) in
        [("hall/left", HOT), ("hall/right", HOT), ("hall/right", COOL), ("vault/safe", HOT)]
    {
        ann.publish(topic, payload).await;
    }
    (site, gateway)
}

#[tokio::test]
async fn the_present_is_sent_once_obeys_the_access_rules_and_outlasts_a_restart() {
    let (site, gateway) = two_rooms().await;
    let (hall, vault) =
        (json!({"room": "Hall", "temperature": 25}), json!({"room": "=Vault", "temperature": 30}));
    gateway.stop().await;
    let mut gateway = site.start();
    for (user, expected) in [("ann", json!([vault, hall])), ("bob", json!([hall]))] {
        let (mut client, filter) = (gateway.login(as_user(user)).await, format!("$now/{BY_ROOM}"));
        client.subscribe(&filter).await;
        let table = client.next().await;
        assert_eq!((&table.topic, values(&table.json())), (&filter, expected.clone()));
        client.has_nothing().await;
        assert!(client.is_refused("$now/increase(energy~)").await);
        assert_eq!(values(&gateway.web().user(user).get(&format!("now?query={BY_ROOM}"))), expected);
        let arguments =
            ["now", BY_ROOM, "--json", "--user", user, "--config", "tildemq.toml", "--data", "data"];
        let outcome = site.run(&arguments, "");
        assert_eq!(outcome.errors, "");
        assert_eq!(values(&outcome.objects()[0]), expected);
    }
    let (web, mut ann) = (gateway.web().user("ann"), gateway.login(as_user("ann")).await);
    assert!(!ann.send(Outgoing::new(&format!("$now/{BY_ROOM}"), "forged")).await);
    let csv = web.send("GET /api/now?query=temperature~ > 26 °C&format=csv", "").body;
    let lines: Vec<_> = csv.lines().map(|line| line.rsplit_once(',').unwrap().0).collect();
    assert_eq!(
        lines,
        ["device,name,room,temperature,temperature unit", "left,left,Hall,30,°C", "safe,safe,'=Vault,30,°C"]
    );
    let text = web.send(&format!("GET /api/now?query={BY_ROOM}&format=table&topics=hall/#"), "").body;
    assert!(text.starts_with("ROOM  TEMPERATURE  AGE\nHall  25 °C "), "{text}");
    assert_eq!(web.status("GET /api/now?query=temperature~ > "), 400);
}

#[tokio::test]
async fn a_report_starts_from_the_last_messages_and_holds_only_what_its_subscriber_may_read() {
    let (_site, gateway) = two_rooms().await;
    for (user, rooms) in [("ann", 2), ("bob", 1)] {
        let mut client = gateway.login(as_user(user)).await;
        client.subscribe(&format!("$match/{BY_ROOM}; every=1 s/#")).await;
        let report = client.next().await;
        assert_eq!(report.topic, format!("$match/{BY_ROOM}; every=1 s/report"));
        assert_eq!(values(&report.json()).as_array().unwrap().len(), rooms);
    }
}

/// Adds up reports until they have `total`, and returns when each ended.
async fn add_up(client: &mut Client, total: f64) -> Vec<Value> {
    let (mut sum, mut times) = (0.0, Vec::new());
    while sum < total {
        let report = client.next().await.json();
        sum += report["rows"][0]["values"]["energy"].as_f64().unwrap_or_default();
        assert!(
            times.last().is_none_or(|last| *last == report["from"]) && times.len() < 60,
            "{report}: {sum}"
        );
        times.push(report["time"].clone());
    }
    assert_eq!(sum, total);
    times
}

#[tokio::test]
async fn reports_of_rules_subscribers_and_bridges_lose_nothing_in_a_restart() {
    const QUERY: &str = "increase(energy~); every=1 s";
    let upstream = Gateway::start();
    let up = bridge("up", upstream.port, &format!("'$match/{QUERY}/meters/#'"));
    let site = Site::new(&(rule("hourly", QUERY, "", "publish = 'energy'") + &up));
    let mut far = upstream.subscriber(V3, "far", "#").await;
    let logins = || ["subscriber", "of rule"].map(|id| Login::persistent(V5, id));

    let gateway = site.start();
    for (login, filter) in logins().into_iter().zip([&format!("$match/{QUERY}/#"), "energy"]) {
        let mut client = gateway.login(login).await;
        client.subscribe(filter).await;
        client.disconnect().await;
    }
    let mut meter = gateway.client(V5, "meter").await;
    for register in [500, 503] {
        meter.publish("meters/main", json!({"energy_kwh": register}).to_string()).await;
    }
    gateway.stop().await;
    tokio::time::sleep(Duration::from_secs(3)).await;

    let gateway = site.start();
    gateway.client(V5, "meter").await.publish("meters/main", r#"{"energy_kwh": 510}"#).await;
    for login in logins() {
        add_up(&mut gateway.login(login).await, 10.0).await;
    }
    add_up(&mut far, 10.0).await;
}

#[tokio::test]
async fn a_report_goes_on_when_its_subscriber_is_granted_more_and_for_a_clean_session_after_a_stop() {
    const FILTER: &str = "$match/increase(energy~); every=1 s/#";
    let site = Site::with_users(ACCESS, &["ann", "bob"]);
    site.write("rooms.csv", "Device,Room\nmeter,Hall\n");
    let (mut gateway, away) = (site.start(), || Login::persistent(V5, "away").user("bob", "bob"));
    let mut bob = gateway.login(away()).await;
    bob.subscribe(FILTER).await;
    bob.disconnect().await;
    let mut ann = gateway.login(as_user("ann")).await;
    ann.subscribe(FILTER).await;
    for register in [500, 503] {
        ann.publish("hall/meter", json!({"energy_kwh": register}).to_string()).await;
    }
    add_up(&mut ann, 3.0).await;
    site.configure(&format!(
        "password_file = 'passwords'\n{}",
        ACCESS.replace("['hall/#']", "['hall/#', 'yard/#']")
    ));
    gateway.reload();
    ann.publish("hall/meter", r#"{"energy_kwh": 510}"#).await;
    add_up(&mut gateway.login(away()).await, 10.0).await;
    add_up(&mut ann, 7.0).await;
    gateway.stop().await;

    let gateway = site.start();
    let mut ann = gateway.login(as_user("ann")).await;
    ann.subscribe(FILTER).await;
    ann.publish("hall/meter", r#"{"energy_kwh": 512}"#).await;
    add_up(&mut ann, 2.0).await;
}

#[test]
fn a_schedule_is_closed_on_the_days_of_its_calendar_file() {
    let site = Site::new(
        "[matching]\nzone = 'Europe/Berlin'
[matching.schedule.school]\nhours = 'mon-fri 08:00-16:00'\nholiday_files = 'terms.ics'",
    );
    assert!(site.run(&["check"], "").errors.contains("terms.ics"));
    let event = "BEGIN:VEVENT\r\nDTSTART;VALUE=DATE:20260303\r\nDTEND;VALUE=DATE:20260305\r\nEND:VEVENT";
    site.write("terms.ics", format!("\u{feff}BEGIN:VCALENDAR\r\n{event}\r\nEND:VCALENDAR\r\n"));
    let times = ["02T06:59", "02T07:00", "03T09:00", "04T09:00", "05T14:59", "05T15:00", "07T09:00"];
    let line = |time| {
        json!({"tst": format!("2026-03-{time}:00Z"), "topic": "a", "payload": {"co2": 1500}}).to_string()
    };
    let arguments = ["match", "--json", "--config", "tildemq.toml", "co2~ > 1400 ppm; when=school"];
    let found = site.run(&arguments, times.map(line).join("\n")).objects();
    assert_eq!(Vec::from_iter(found.iter().map(|one| &one["line"])), [2, 5]);
}

#[tokio::test]
async fn every_way_of_asking_says_that_a_term_binds_nothing() {
    const QUERY: &str = "temperature~ > 26, rom = Hall";
    let is_warned = |answer: &Value| {
        answer["warnings"][0]["warning"].as_str().is_some_and(|text| text.contains("`room`?"))
    };
    let (site, mut gateway) = two_rooms().await;
    let (web, mut ann) = (gateway.web().user("ann"), gateway.login(as_user("ann")).await);
    ann.subscribe(&format!("$explain/{QUERY}")).await;
    assert!(is_warned(&ann.next().await.json()));
    for route in ["trial", "history", "now"] {
        assert!(is_warned(&web.get(&format!("{route}?query={QUERY}"))), "{route}");
    }
    let rule = json!({"name": "hot", "query": QUERY, "action": [{"publish": "out"}]});
    assert!(is_warned(&web.send("POST /api/rules/trial", &rule).json()));
    web.change("POST /api/rules", &rule);
    assert!(is_warned(&web.get("rules")["rules"][0]));
    gateway.stop().await;
    let capture = r#"{"topic": "hall/left", "payload": {"temp": 30}}"#;
    for command in [&["match"][..], &["history", "--data", "data"], &["now", "--data", "data"]] {
        let errors = site.run(&[command, &[QUERY, "--config", "tildemq.toml"]].concat(), capture).errors;
        assert!(errors.contains("`room`?"), "{command:?}: {errors}");
    }
}

#[tokio::test]
async fn a_trials_timers_run_to_the_present() {
    let mut gateway = Gateway::start();
    gateway.client(V5, "sensor").await.publish("lab/probe", HOT).await;
    tokio::time::sleep(Duration::from_millis(1100)).await;
    let rule =
        json!({"name": "dead", "query": "silent(temperature~) for 1 s", "action": [{"publish": "out"}]});
    let trial = gateway.web().send("POST /api/rules/trial?since=7d", rule).json();
    assert_eq!(trial["firings"], 1);
    assert!((1..600).contains(&trial["history"]["seconds"].as_u64().unwrap()), "{trial}");
}

#[test]
fn check_warns_of_more_days_than_there_is_room_for() {
    let said = |days: u16| {
        let outcome =
            Site::new(&format!("storage.folder = 'data'\nhistory.days = {days}")).run(&["check"], "");
        assert_eq!(outcome.code, 0);
        outcome.output + &outcome.errors
    };
    assert!(said(366).contains("history.days is 366, but") && !said(7).contains("history.days is"));
    assert!(said(7).contains("the history lasts 7 days"));
}
