//! Rules that are added, renamed, edited and deleted, by a reload or across a restart.

use serde_json::json;

use crate::rig::Version::V5;
use crate::rig::*;

const OPEN: &str = r#"{"contact": "open"}"#;
const CLOSED: &str = r#"{"contact": "closed"}"#;
const IS_OPEN: &str = "contact~ = open; on=change";
const TELL: &str = "on = 'both'\npublish = 'alarms'\npayload = '{{rule}} {{state}} {{source}}'";

#[derive(Clone, Copy, Debug)]
enum Way {
    Reload,
    /// A reload that also replaces the engine.
    NewEngine,
    Restart,
}

const WAYS: [Way; 3] = [Way::Reload, Way::NewEngine, Way::Restart];

/// A gateway, and a client that misses none of its alarms.
struct Run {
    site: Site,
    gateway: Gateway,
    client: Client,
    changes: u16,
}

impl Run {
    async fn start(config: &str) -> Run {
        let site = Site::new(config);
        let gateway = site.start();
        let mut client = gateway.login(Login::persistent(V5, "manager")).await;
        client.subscribe("alarms/#").await;
        Run { site, gateway, client, changes: 0 }
    }

    async fn change(mut self, way: Way, config: &str) -> Run {
        self.changes += u16::from(matches!(way, Way::NewEngine));
        self.site.configure(&format!("matching.cache_mb = {}\n{config}", 48 + self.changes));
        let Way::Restart = way else {
            self.gateway.reload();
            return self;
        };
        self.client.disconnect().await;
        self.gateway.stop().await;
        let gateway = self.site.start();
        Run { client: gateway.login(Login::persistent(V5, "manager")).await, gateway, ..self }
    }
}

#[tokio::test]
async fn a_renamed_rule_keeps_its_situation_and_its_count() {
    for way in WAYS {
        let mut run = Run::start(&rule("old", IS_OPEN, "", TELL)).await;
        run.client.publish("hall/door", OPEN).await;
        assert_eq!(run.client.texts().await, ["old fired hall/door"]);
        let renamed = rule("new", IS_OPEN, "", TELL);
        let mut run = run.change(way, &renamed).await.change(Way::Restart, &renamed).await;
        assert_eq!(run.gateway.web().get("rules")["rules"][0]["firings"], 1, "{way:?}");
        run.client.publish("hall/door", OPEN).await;
        run.client.publish("hall/door", CLOSED).await;
        assert_eq!(run.client.texts().await, ["new cleared hall/door"], "{way:?}");
    }
}

#[tokio::test]
async fn an_alarm_that_is_retained_under_a_former_name_goes_when_it_clears() {
    let action = "on = 'both'\npublish = 'alarms/{{rule}}'\npayload = '{{state}}'\nretain = true";
    let mut run = Run::start(&rule("old", IS_OPEN, "", action)).await;
    run.client.publish("hall/door", OPEN).await;
    let renamed = rule("new", IS_OPEN, "", action);
    let mut run = run.change(Way::Reload, &renamed).await.change(Way::Restart, &renamed).await;
    run.client.publish("hall/door", CLOSED).await;
    let retained = run.gateway.subscriber(V5, "late", "alarms/#").await.only().await;
    assert_eq!((retained.topic.as_str(), retained.text().as_str()), ("alarms/new", "cleared"));
}

#[tokio::test]
async fn a_changed_or_deleted_rule_sends_the_clearing_that_it_owes() {
    for way in WAYS {
        let mut run = Run::start(&rule("r", IS_OPEN, "", TELL)).await;
        run.client.publish("hall/door", OPEN).await;
        assert_eq!(run.client.texts().await, ["r fired hall/door"]);
        let (fired, cleared) = ("r fired hall/door", "r cleared hall/door");
        for (config, expected) in [
            (rule("r", IS_OPEN, "topics = 'hall/#'", TELL), &[cleared, fired][..]),
            (rule("r", "contact~ = closed; on=change", "", TELL), &[cleared]),
            (rule("r", IS_OPEN, "", TELL), &[fired]),
            (String::new(), &[cleared]),
            (String::new(), &[]),
        ] {
            run = run.change(way, &config).await;
            assert_eq!(run.client.texts().await, expected, "{way:?} {config}");
        }
    }
}

#[tokio::test]
async fn the_console_adds_a_rule_to_what_is_true_and_deletes_it_with_a_reason() {
    let mut run = Run::start("").await;
    run.client.publish("hall/door", OPEN).await;
    let mut run = run.change(Way::Restart, "").await;
    let web = run.gateway.web();
    web.change(
        "POST /api/rules",
        json!({"name": "r", "query": IS_OPEN, "action": [{"on": "both", "publish": "alarms"}]}),
    );
    assert_eq!(run.client.only().await.json()["state"], "fired");
    web.change("DELETE /api/rules?name=r", "");
    let cleared = run.client.only().await.json();
    assert_eq!([&cleared["state"], &cleared["reason"], &cleared["source"]], ["cleared", "rule", "hall/door"]);
}

#[tokio::test]
async fn a_mistake_in_the_overrides_clears_no_alarm() {
    let mut run = Run::start("").await;
    run.site.write("data/overrides.toml", rule("r", IS_OPEN, "", TELL));
    run.gateway.reload();
    run.client.publish("hall/door", OPEN).await;
    assert_eq!(run.client.texts().await, ["r fired hall/door"]);
    run.site.write("data/overrides.toml", "[[rule");
    let mut run = run.change(Way::Restart, "").await;
    run.client.has_nothing().await;
    run.client.publish("hall/door", CLOSED).await;
    assert_eq!(run.client.texts().await, ["r cleared hall/door"]);
}

#[tokio::test]
async fn a_new_rule_starts_from_an_open_door_and_a_dead_sensor_but_not_from_a_removed_one() {
    for way in WAYS {
        let mut run = Run::start("").await;
        run.client.publish("hall/door", OPEN).await;
        run.client.retain("yard/gate", OPEN).await;
        for (topic, payload) in
            [("shut/door", OPEN), ("shut/door", CLOSED), ("dead/probe", HOT), ("gone/probe", HOT)]
        {
            run.client.publish(topic, payload).await;
        }
        run.client.retain("gone/probe", "").await;
        // This waits until the probes have been silent for long enough.
        let mut clock = run.gateway.subscriber(V5, "clock", "$match/tick = 1 for 2 s").await;
        clock.publish("clock", r#"{"tick": 1}"#).await;
        clock.next().await;
        clock.publish("clock", r#"{"tick": 1}"#).await;
        let rules = rule("open", IS_OPEN, "", TELL) + &rule("dead", "silent(temperature~) for 2 s", "", TELL);
        let mut run = run.change(way, &rules).await;
        let expected = ["open fired hall/door", "open fired yard/gate", "dead fired dead/probe"];
        assert_eq!(run.client.texts().await, expected, "{way:?}");
        run.client.retain("yard/gate", "").await;
        assert_eq!(run.client.texts().await, ["open cleared yard/gate"], "{way:?}");
    }
}

#[tokio::test]
async fn an_edit_gives_no_all_clear_for_what_only_the_rule_still_knows() {
    let config = |topics| format!("history.days = 0\n{}", rule("r", IS_OPEN, topics, TELL));
    let mut run = Run::start(&config("")).await;
    let now = jiff::Timestamp::now().as_second();
    run.client.publish("hall/door", format!(r#"{{"contact": "open", "ts": {now}}}"#)).await;
    assert_eq!(run.client.texts().await, ["r fired hall/door"]);
    let mut run = run.change(Way::Restart, &config("")).await;
    run.client.publish("hall/door", format!(r#"{{"contact": "closed", "ts": {}}}"#, now - 600)).await;
    let mut run = run.change(Way::Reload, &config("topics = 'hall/#'")).await;
    assert_eq!(run.client.texts().await, ["r cleared hall/door", "r fired hall/door"]);
}
