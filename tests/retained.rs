//! Retained messages, plain and through queries, and their expiry.

use std::time::Duration;

use rumqttc::v5::mqttbytes::v5::{Filter, Packet, RetainForwardRule, Subscribe};

use crate::rig::Version::{V3, V5};
use crate::rig::*;

#[tokio::test]
async fn retained_messages_pass_through_the_query_on_subscribe() {
    for version in VERSIONS {
        let gateway = Gateway::start();
        let mut publisher = gateway.client(version, "p").await;
        for (topic, payload) in [("lab", HOT), ("lab/cool", COOL), ("lab/probe", HOT), ("labs", HOT)] {
            publisher.retain(topic, payload).await;
        }
        let messages = gateway.subscriber(version, "s", &hot("lab/#")).await.received().await;
        assert_eq!(topics(&messages), [hot("lab"), hot("lab/probe")]);
        assert!(messages.iter().all(|message| message.retain));
        assert_eq!(gateway.subscriber(version, "s", HOT_QUERY).await.topics().await, [HOT_QUERY; 3]);
    }
}

#[tokio::test]
async fn a_replayed_match_equals_the_live_one_with_its_time_of_arrival() {
    let gateway = Gateway::start();
    let mut early = gateway.subscriber(V5, "early", HOT_QUERY).await;
    gateway
        .client(V5, "p")
        .await
        .send(Outgoing::new("probe", HOT).retained().property("theme", "kiln"))
        .await;
    let live = early.only().await;
    tokio::time::sleep(Duration::from_millis(50)).await;
    let replayed = gateway.subscriber(V5, "late", HOT_QUERY).await.only().await;
    assert_eq!(replayed, Received { retain: true, ..live });
}

#[tokio::test]
async fn a_match_is_never_itself_retained() {
    for version in VERSIONS {
        let gateway = Gateway::start();
        let mut early = gateway.subscriber(version, "early", &hot("#")).await;
        let mut publisher = gateway.client(version, "p").await;
        for (topic, replacement) in [("cooled", COOL), ("cleared", "")] {
            publisher.retain(topic, HOT).await;
            publisher.retain(topic, replacement).await;
        }
        assert_eq!(early.topics().await, [hot("cooled"), hot("cleared")]);
        gateway.subscriber(version, "late", &hot("#")).await.has_nothing().await;
        assert_eq!(gateway.subscriber(version, "late", "#").await.topics().await, ["cooled"]);
    }
}

#[tokio::test]
async fn a_live_delivery_keeps_the_retain_flag_only_on_request() {
    for filter in ["#".into(), hot("#")] {
        let gateway = Gateway::start();
        let mut old = gateway.subscriber(V3, "old", &filter).await;
        let mut usual = gateway.subscriber(V5, "usual", &filter).await;
        let mut bridge = gateway.client(V5, "bridge").await;
        bridge
            .subscribe_with(Filter { preserve_retain: true, ..Filter::new(filter, QoS::AtLeastOnce) }, None)
            .await;
        let mut publisher = gateway.client(V3, "p").await;
        publisher.retain("probe", HOT).await;
        assert_eq!(
            [old.only().await.retain, usual.only().await.retain, bridge.only().await.retain],
            [false, false, true]
        );
        publisher.publish("probe", HOT).await;
        assert!(!bridge.only().await.retain);
    }
}

#[tokio::test]
async fn retain_handling_is_obeyed() {
    use RetainForwardRule::{Never, OnEverySubscribe, OnNewSubscribe};
    let gateway = Gateway::start();
    gateway.client(V3, "p").await.retain("probe", HOT).await;
    for path in ["#".into(), hot("#")] {
        for (retain_forward_rule, expected) in [(OnEverySubscribe, 2), (OnNewSubscribe, 1), (Never, 0)] {
            let filter = Filter { retain_forward_rule, ..Filter::new(&path, QoS::AtLeastOnce) };
            let mut subscriber = gateway.client(V5, "s").await;
            subscriber.subscribe_with(filter.clone(), None).await;
            subscriber.subscribe_with(filter.clone(), None).await;
            assert_eq!(subscriber.received().await.len(), expected, "{filter:?}");
        }
    }
}

#[tokio::test]
async fn a_replay_is_never_cut_short() {
    // Far less room than the replay takes.
    let gateway = Gateway::with_config("limits.backlog_bytes = 100_000");
    let names: Vec<_> = (0..3000).map(|number| format!("probe/{number:04}")).collect();
    gateway
        .client(V3, "p")
        .await
        .send_all(names.iter().map(|topic| Outgoing::new(topic, HOT).retained()))
        .await;
    for version in VERSIONS {
        for prefix in [String::new(), hot("")] {
            let mut subscriber = gateway.subscriber(version, "s", &format!("{prefix}#")).await;
            for topic in &names {
                assert_eq!(subscriber.next().await.topic, format!("{prefix}{topic}"));
            }
            subscriber.has_nothing().await;
        }
    }
}

#[tokio::test]
async fn a_message_has_no_expiry_unless_it_is_given_one() {
    let gateway = Gateway::start();
    let login = Login::persistent(V5, "away");
    let mut away = gateway.login(login.clone()).await;
    away.subscribe("probe").await;
    away.disconnect().await;
    gateway.client(V5, "p").await.retain("probe", HOT).await;
    let queued = gateway.login(login).await.only().await;
    let retained = gateway.subscriber(V5, "s", "probe").await.only().await;
    assert_eq!([queued, retained].map(|message| message.properties.message_expiry_interval), [None; 2]);
}

#[tokio::test]
async fn the_publishers_expiry_ends_and_counts_down_retained_and_queued_messages_and_their_matches() {
    let gateway = Gateway::start();
    let filters = ["#".to_owned(), hot("#")];
    for filter in &filters {
        let mut away = gateway.login(Login::persistent(V5, filter)).await;
        away.subscribe(filter).await;
        away.disconnect().await;
    }
    gateway.counts("clients", 1).await;
    let messages = [("lasting", 1000), ("brief", 1)]
        .map(|(topic, life)| Outgoing::new(topic, HOT).retained().expiring(life));
    gateway.client(V5, "p").await.send_all(messages).await;
    tokio::time::sleep(Duration::from_millis(1100)).await;
    for filter in &filters {
        let queued = gateway.login(Login::persistent(V5, filter)).await.only().await;
        let retained = gateway.subscriber(V5, "s", filter).await.only().await;
        for message in [queued, retained] {
            assert!(message.topic.ends_with("lasting"));
            assert!(matches!(message.properties.message_expiry_interval, Some(900..1000)), "{message:?}");
        }
    }
    gateway.counts("dropped/expired", 2).await;
}

#[tokio::test]
async fn the_configured_expiry_is_for_messages_without_their_own() {
    let gateway = Gateway::with_config("limits.message_expiry_seconds = 1");
    let messages = [Outgoing::new("own", "x").expiring(1000), Outgoing::new("none", "x")];
    gateway.client(V5, "p").await.send_all(messages.map(Outgoing::retained)).await;
    tokio::time::sleep(Duration::from_millis(1100)).await;
    assert_eq!(gateway.subscriber(V3, "s", "#").await.topics().await, ["own"]);
}

/// So many that going through them takes a while.
async fn retain_hot(gateway: &Gateway, count: usize) -> Client {
    let mut publisher = gateway.client(V5, "p").await;
    assert!(
        publisher
            .send_all((0..count).map(|number| Outgoing::new(&format!("z/{number}"), HOT).retained()))
            .await
    );
    publisher
}

#[tokio::test]
async fn a_value_that_comes_during_a_replay_follows_the_retained_one_also_after_a_restart() {
    let site = Site::new("");
    let mut gateway = site.start();
    let mut publisher = retain_hot(&gateway, 1000).await;
    let mut away = Stepper::connect(gateway.port, Login::persistent(V5, "s")).await;
    let filter = Filter::new("$match/temperature~ > 26 °C; format=raw/z/#", QoS::AtLeastOnce);
    away.write(Packet::Subscribe(Subscribe { pkid: 1, ..Subscribe::new(filter, None) })).await;
    while gateway.metric("queries") == 0 {}
    publisher.retain("z/999", r#"{"temp": 99}"#).await;
    gateway.stop().await;

    let gateway = site.start();
    let received = gateway.login(Login::persistent(V5, "s")).await.received().await;
    let last = received.iter().rfind(|one| one.topic.ends_with("z/999")).unwrap();
    assert_eq!(last.text(), r#"{"temp": 99}"#);
}

#[tokio::test]
async fn a_replay_that_waits_through_a_restart_crowds_out_no_live_message() {
    let site = Site::new("limits.backlog_bytes = 50_000");
    let gateway = site.start();
    retain_hot(&gateway, 300).await;
    Stepper::connect(gateway.port, Login::persistent(V5, "s")).await.subscribe("z/#").await;
    gateway.stop().await;

    let gateway = site.start();
    gateway.client(V5, "p").await.publish("z/live", "x").await;
    let mut back = gateway.login(Login::persistent(V5, "s")).await;
    for _ in 0..300 {
        assert_eq!(back.next().await.text(), HOT);
    }
    assert_eq!(back.only().await.topic, "z/live");
}

#[tokio::test]
async fn a_query_whose_retained_matches_find_no_room_is_refused_and_gets_none() {
    let gateway =
        Gateway::with_config("limits = { total_backlog_bytes = 200_000, retained_bytes = 100_000 }");
    let mut publisher = retain_hot(&gateway, 180).await;
    let mut stalled = Stepper::connect(gateway.port, Login::new(V5, "stalled")).await;
    stalled.subscribe(&hot("z/#")).await;
    let mut second = gateway.client(V5, "second").await;
    assert!(second.is_refused(&hot("z/#")).await);
    publisher.publish("z/live", HOT).await;
    second.has_nothing().await;
    second.subscribe(&hot("z/1")).await;
    assert_eq!(second.topics().await, [hot("z/1")]);
}

#[tokio::test]
async fn a_persistent_sessions_situation_starts_from_the_retained_messages_after_a_restart() {
    let (site, filter) = (Site::new(""), "$match/sum(power~) > 1000 W/#");
    let gateway = site.start();
    gateway.client(V5, "p").await.retain("a", r#"{"power_w": 600}"#).await;
    gateway.login(Login::persistent(V5, "s")).await.subscribe(filter).await;
    gateway.stop().await;

    let gateway = site.start();
    gateway.client(V5, "p").await.retain("b", r#"{"power_w": 600}"#).await;
    assert_eq!(gateway.login(Login::persistent(V5, "s")).await.only().await.json()["state"], "fired");
}
