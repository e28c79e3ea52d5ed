//! Rules in the config file.

use std::time::{Duration, Instant};

use crate::rig::Version::V5;
use crate::rig::*;

fn alarm(query: &str) -> String {
    rule("alarm", query, "", "on = 'both'\npublish = 'alarms/{{source}}'\npayload = '{{state}}'")
}

#[tokio::test]
async fn one_rule_feeds_another_and_a_devices_text_stays_text() {
    let first = rule(
        "first",
        "temperature~ > 26 °C, room",
        "topics = 'lab/#'",
        "publish = 'hot/{{room}}'\npayload = { level = '{{temperature}}', in = '{{room}}' }",
    );
    let second = rule(
        "second",
        "level = 30",
        "topics = 'hot/#'",
        "publish = 'cmnd/fan'\npayload = 'ON'\nretain = true",
    );
    let gateway = Gateway::with_config(&(first + &second));
    let mut client = gateway.subscriber(V5, "c", "hot/#").await;
    client.publish("lab/probe", r#"{"temp_f": 86, "room": "a/#\"{{topic}}"}"#).await;
    let message = client.next().await;
    assert_eq!(message.topic, "hot/a%2F%23\"{{topic}}");
    assert_eq!(message.json(), serde_json::json!({"level": 30, "in": "a/#\"{{topic}}"}));
    assert_eq!(gateway.subscriber(V5, "fan", "cmnd/fan").await.only().await.text(), "ON");
}

#[tokio::test]
async fn a_loop_is_stopped_and_reported() {
    let pass = |from: &str, to: &str| {
        rule(
            from,
            "x = 1",
            &format!("topics = '{from}'"),
            &format!("publish = '{to}'\npayload = {{ x = 1 }}"),
        )
    };
    let mut gateway = Gateway::with_config(&(pass("ping", "pong") + &pass("pong", "ping")));
    let mut client = gateway.subscriber(V5, "c", "+").await;
    client.publish("ping", r#"{"x": 1}"#).await;
    assert_eq!(client.topics().await, ["ping", "pong", "ping"]);
    gateway.logged("ping > pong > ping");
}

#[tokio::test]
async fn a_cool_down_is_for_each_source_and_outlasts_a_reload_that_adds_a_rule() {
    let hot = rule(
        "hot",
        "temperature~ > 26 °C",
        "cooldown_seconds = 3600",
        "publish = 'alarms/{{source}}'\npayload = 'hot'",
    );
    let site = Site::new(&hot);
    let mut gateway = site.start();
    let mut client = gateway.subscriber(V5, "c", "alarms/#").await;
    for topic in ["lab/a", "lab/a", "lab/b"] {
        client.publish(topic, HOT).await;
    }
    assert_eq!(client.topics().await, ["alarms/lab/a", "alarms/lab/b"]);
    site.configure(
        &(hot + &rule("new", "temperature~ > 29 °C", "", "publish = 'alarms/new'\npayload = 'hot'")),
    );
    gateway.reload();
    client.publish("lab/a", HOT).await;
    assert_eq!(client.topics().await, ["alarms/new"]);
}

#[tokio::test]
async fn a_restart_neither_repeats_an_alarm_nor_acts_on_retained_messages() {
    let plain = rule(
        "plain",
        "temperature~ > 26 °C",
        "topics = 'old/#'",
        "publish = 'alarms/plain'\npayload = 'hot'",
    );
    let site = Site::new(&(alarm("temperature~ > 26 °C; on=change") + &plain));
    let gateway = site.start();
    let mut manager = gateway.login(Login::persistent(V5, "manager")).await;
    manager.subscribe("alarms/#").await;
    manager.retain("old/probe", HOT).await;
    assert_eq!(manager.received().await.len(), 2);
    manager.disconnect().await;
    gateway.stop().await;

    let gateway = site.start();
    let mut manager = gateway.login(Login::persistent(V5, "manager")).await;
    manager.has_nothing().await;
    manager.publish("old/probe", HOT).await;
    assert_eq!(manager.topics().await, ["alarms/plain"]);
    manager.publish("old/probe", COOL).await;
    assert_eq!(manager.texts().await, ["cleared"]);
}

#[tokio::test]
async fn a_firing_that_waits_for_a_cool_down_is_acted_on_after_a_crash() {
    let site = Site::new(
        &alarm("temperature~ > 26 °C; on=change")
            .replace("[[rule.action", "cooldown_seconds = 3600\n[[rule.action"),
    );
    let (gateway, login) = (site.start(), Login::persistent(V5, "manager"));
    let mut manager = gateway.login(login.clone()).await;
    manager.subscribe("alarms/#").await;
    manager.disconnect().await;
    let messages = [HOT, COOL, HOT].map(|payload| Outgoing::new("lab/probe", payload));
    assert!(gateway.client(V5, "probe").await.send_all(messages).await);
    drop(gateway);
    assert_eq!(site.start().login(login).await.texts().await, ["fired", "cleared", "fired"]);
}

#[tokio::test]
async fn timers_run_after_a_restart_with_an_announcement() {
    let site = Site::new(&alarm("co2~ > 1000 ppm for 1 s"));
    let config = r#"{"stat_t": "probe", "dev_cla": "temperature"}"#;
    site.start().client(V5, "hub").await.publish("homeassistant/sensor/x/config", config).await;
    let gateway = site.start();
    let mut client = gateway.subscriber(V5, "c", "alarms/#").await;
    client.subscribe("$match/silent(co2~) for 2 s/lab/#").await;
    client.publish("lab/air", r#"{"co2": 1500}"#).await;
    assert_eq!(client.next().await.topic, "alarms/lab/air");
    assert_eq!(client.next().await.json()["state"], "fired");
}

#[tokio::test]
async fn a_rule_hears_neither_its_own_alarm_nor_anothers_as_a_device() {
    let total = "sum(power~) > 8 kW";
    for payload in ["", "payload = { state = '{{state}}', power_kw = '{{power}}' }"] {
        let gateway = Gateway::with_config(&rule(
            "peak",
            total,
            "",
            &format!("on = 'both'\npublish = 'alarm'\n{payload}"),
        ));
        let mut client = gateway.subscriber(V5, "c", "alarm").await;
        for power in [9, 1, 0, 12, 0] {
            client.publish("meter", format!(r#"{{"power_kw": {power}}}"#)).await;
        }
        let states: Vec<_> =
            client.received().await.iter().map(|alarm| alarm.json()["state"].clone()).collect();
        assert_eq!(states, ["fired", "cleared", "fired", "cleared"], "{payload}");
    }

    let site = Site::new(
        &(rule("peak", total, "", "publish = 'alarms/peak'\nretain = true")
            + &rule("ghost", "count(power~) > 1", "", "publish = 'told/ghost'\npayload = 'x'")
            + &rule("by topic", "power~", "topics = 'alarms/#'", "publish = 'told/topic'\npayload = 'x'")
            + &rule("by state", "state = fired", "", "publish = 'told/state'\npayload = 'x'")),
    );
    let mut gateway = site.start();
    let (web, mut client) = (gateway.web(), gateway.subscriber(V5, "c", "told/#").await);
    let mut manager = gateway.subscriber(V5, "manager", "$match/power~/#").await;
    client.publish("meter", r#"{"power_kw": 9}"#).await;
    assert_eq!(client.topics().await, ["told/topic", "told/state"]);
    let delivery = manager.only().await;
    // As a flow in another program would.
    client.publish("copies/meter", delivery.payload).await;
    client.has_nothing().await;
    manager.has_nothing().await;
    assert_eq!(web.get("devices")["devices"].as_array().unwrap().len(), 1);
    gateway.stop().await;

    let gateway = site.start();
    gateway.subscriber(V5, "c", "$match/power~/#").await.has_nothing().await;
    assert_eq!(gateway.subscriber(V5, "c", "$match/power~/alarms/#").await.received().await.len(), 1);
    assert_eq!(site.run(&["history", "power~", "--json", "--data", "data"], "").objects().len(), 1);
}

#[tokio::test]
async fn subscribers_leave_room_for_rules_and_for_each_other() {
    let gateway = Gateway::with_config(&format!(
        "matching.situations.states = 40\n{}",
        alarm("leak = true; on=change")
    ));
    let flood = async |id: &str| {
        let mut greedy = gateway.client(V5, id).await;
        for hours in 1..=10 {
            greedy.subscribe(&format!("$match/silent(temperature~) for {hours} h/{id}/#")).await;
        }
        assert!(
            greedy.send_all((0..20).map(|number| Outgoing::new(&format!("{id}/probe{number}"), HOT))).await
        );
        greedy
    };
    let (_first, mut other) =
        (flood("a").await, gateway.subscriber(V5, "other", "$match/smoke = true; on=change").await);
    other.publish("hall/detector", r#"{"smoke": true}"#).await;
    assert_eq!(other.only().await.json()["state"], "fired");
    let _others = [flood("b").await, flood("c").await, flood("d").await, flood("e").await];
    other.subscribe("alarms/#").await;
    other.publish("cellar/floor", r#"{"leak": true}"#).await;
    assert_eq!(other.texts().await, ["fired"]);
}

#[tokio::test]
async fn a_rule_acts_on_a_state_that_a_bridge_learns_from_a_retained_message() {
    let upstream = Gateway::start();
    upstream.client(V5, "sensor").await.retain("cellar/floor", r#"{"leak": true}"#).await;
    let bridge = format!(
        "[[bridge]]\nname = 'up'\naddress = 'mqtt://127.0.0.1:{}'\nin = ['cellar/#']\n",
        upstream.port
    );
    let gateway = Gateway::with_config(&(bridge + &alarm("leak = true; on=change") + "retain = true"));
    assert_eq!(gateway.subscriber(V5, "c", "alarms/#").await.next().await.text(), "fired");
}

#[tokio::test]
async fn the_example_rules_name_the_room() {
    let example = include_str!("../config/tildemq.toml")
        .split("\n\n")
        .filter(|part| part.contains("#[[rule]]") && part.contains("#publish"));
    let rules = example
        .collect::<Vec<_>>()
        .join("\n")
        .replace("\n#[", "\n[")
        .replace("\n# ", "\n## ")
        .replace("\n#", "\n")
        .replace(" min\"", " s\"");
    let site = Site::new(&format!("site.files = ['rooms.csv']\n{rules}"));
    site.write("rooms.csv", "device,room\nwindow7,Library\nradiator2,Library\n");
    let gateway = site.start();
    let mut client = gateway.subscriber(V5, "c", "alarms/window/#").await;
    client.publish("z/window7", r#"{"contact": "open"}"#).await;
    client.publish("z/radiator2", r#"{"heating": "on"}"#).await;
    let alarm = client.next().await;
    assert_eq!((alarm.topic.as_str(), alarm.text().as_str()), ("alarms/window/Library", "fired"));
}

#[tokio::test]
async fn a_running_timer_survives_a_crash() {
    let site = Site::new(&rule(
        "slow",
        "temperature~ > 26 °C for 5 s",
        "",
        "publish = 'alarm'\npayload = '{{source}}'\nretain = true",
    ));
    let gateway = site.start();
    let mut probe = gateway.client(V5, "probe").await;
    probe.publish("lab/probe", HOT).await;
    gateway.counts("messages/received", 1).await;
    // Its acknowledgement shows that what came before is stored.
    probe.retain("other", "x").await;
    drop(gateway);
    let gateway = site.start();
    assert_eq!(gateway.subscriber(V5, "manager", "alarm").await.next().await.text(), "lab/probe");
}

#[test]
fn check_names_every_fault_of_a_rule() {
    let faulty = [
        (rule("a", "temperature~ >", "", "publish = 'x'"), "expected a value"),
        (rule("b", "co2~ > 1", "", "publish = 'x/{{flor}}'"), "flor"),
        (rule("c", "co2~ > 1", "", "publish = 'x'\non = 'cleared'"), "never clears"),
        (rule("f", "co2~ > 1; recent=1 s", "", "publish = 'x'\non = 'cleared'"), "never clears"),
        (rule("d", "co2~ > 1", "", "webhook = 'http://{{source}}/x'"), "host"),
        (rule("e", "co2~ > 1", "", "publish = 'x/#'"), "cannot hold"),
    ];
    let site = Site::new(&faulty.iter().map(|(rule, _)| rule.as_str()).collect::<String>());
    let outcome = site.run(&["check", "--config", "tildemq.toml"], "");
    let said = outcome.output + &outcome.errors;
    assert!(outcome.code != 0 && said.matches("tildemq.toml, line").count() == faulty.len(), "{said}");
    assert!(faulty.iter().all(|(_, word)| said.contains(word)), "{said}");
}

#[tokio::test]
async fn an_alarm_retained_for_one_device_goes_when_another_clears_its_group() {
    let gateway = Gateway::with_config(&(alarm("leak = true by *; on=change") + "retain = true"));
    let mut client = gateway.client(V5, "c").await;
    for (topic, is_wet) in [("a", true), ("b", true), ("a", false), ("b", false)] {
        client.publish(topic, format!(r#"{{"leak": {is_wet}}}"#)).await;
    }
    let retained = gateway.subscriber(V5, "late", "alarms/#").await.only().await;
    assert_eq!((retained.topic.as_str(), retained.text().as_str()), ("alarms/b", "cleared"));
}

#[tokio::test]
async fn messages_that_wait_to_be_put_in_order_outlast_a_stop_and_a_crash() {
    for (query, is_crash) in [("max(power~) > 8 kW", false), ("power~ > 8 kW; on=change", true)] {
        let site =
            Site::new(&format!("matching.situations.lateness_seconds = 3600\n{}retain = true", alarm(query)));
        let gateway = site.start();
        gateway.client(V5, "c").await.publish("meter", r#"{"power_kw": 9}"#).await;
        if is_crash {
            drop(gateway);
        } else {
            gateway.stop().await;
        }
        assert_eq!(site.start().subscriber(V5, "c", "alarms/#").await.texts().await, ["fired"], "{query}");
    }
}

#[tokio::test]
async fn an_aggregates_latest_values_are_saved_without_a_firing() {
    let site = Site::new(&(alarm("sum(power~) > 8 kW") + "retain = true"));
    let gateway = site.start();
    let mut client = gateway.client(V5, "c").await;
    for power in ["0", "5.25"] {
        client.publish("a", format!(r#"{{"power_kw": {power}}}"#)).await;
    }
    // The history's batch has the value too, so the rule's own entry is looked for.
    let is_saved = || {
        let journal = std::fs::read(site.path("data/tildemq.journal")).unwrap_or_default();
        let journal = String::from_utf8_lossy(&journal).into_owned();
        journal.split("situations").skip(1).any(|row| row.split("history").next().unwrap().contains("5.25"))
    };
    let deadline = Instant::now() + TIMEOUT;
    while !is_saved() {
        assert!(Instant::now() < deadline);
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    drop(gateway);
    let gateway = site.start();
    let mut client = gateway.subscriber(V5, "c", "alarms/#").await;
    client.publish("b", r#"{"power_kw": 5}"#).await;
    assert_eq!(client.texts().await, ["fired"]);
}
