//! A bridge sets aside the message that the other broker refuses, and no other.

use futures_util::future::join_all;
use serde_json::Value;

use crate::bridge::{SPOOLED, bridge, distinct};
use crate::rig::Version::{V3, V5};
use crate::rig::mock_broker::{Answer, MockBroker, Script};
use crate::rig::*;

const REJECTED: &str = r#"dropped_total{reason="rejected"}"#;
const FILE: &str = "data/rejected-up.jsonl";

/// A gateway whose bridge finds these messages in its spool when it first connects, so that many are in flight.
async fn spooled(port: u16, protocol: &str, messages: Vec<Outgoing>) -> (Site, Gateway, Proxy) {
    let link = Proxy::to(port).await.unwrap();
    let site = Site::new(&bridge(link.port, protocol, "out = ['#']"));
    let mut gateway = site.start();
    gateway.metric(SPOOLED);
    assert!(gateway.client(V5, "d").await.send_all(messages).await);
    // Resets the reconnection delay to its shortest.
    gateway.reload();
    link.restore();
    (site, gateway, link)
}

fn numbers(count: usize) -> Vec<String> {
    (0..count).map(|number| number.to_string()).collect()
}

fn on(topic: &str, texts: &[String]) -> Vec<Outgoing> {
    texts.iter().map(|text| Outgoing::new(topic, text)).collect()
}

fn refusing(answer: Answer) -> MockBroker {
    MockBroker::start(Script::publishing(move |message, _| {
        if message.topic.starts_with("bad") { answer } else { Answer::Accept }
    }))
}

fn kept(site: &Site, file: &str) -> Vec<Value> {
    let text = std::fs::read_to_string(site.path(file)).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[tokio::test]
async fn however_one_message_is_refused_it_is_set_aside_and_the_others_arrive_in_order() {
    let cases = [
        ("5", Answer::Disconnect(0x90), "DISCONNECT 0x90, topic name invalid"),
        ("5", Answer::Disconnect(0x81), "DISCONNECT 0x81, malformed packet"),
        ("5", Answer::Disconnect(0x87), "DISCONNECT 0x87, not authorized"),
        ("5", Answer::Code(0x83), "PUBACK 0x83, implementation specific error"),
        ("5", Answer::Code(0x87), "PUBACK 0x87, not authorized"),
        ("5", Answer::Code(0x95), "PUBACK 0x95, packet too large"),
        ("5", Answer::Close, "it closed the connection"),
        ("3.1.1", Answer::Close, "it closed the connection"),
    ];
    join_all(cases.map(async |(protocol, answer, reason)| {
        let (broker, good) = (refusing(answer), numbers(30));
        let mut messages = on("good", &good);
        messages.insert(5, Outgoing::new("bad", "poison").property("zone", "3"));
        let (site, mut gateway, _link) = spooled(broker.port, protocol, messages).await;
        gateway.measures(SPOOLED, |count| count == 0).await;
        broker.seen(|seen| assert_eq!(seen.texts(), good, "{reason}"));
        assert_eq!((gateway.metric(REJECTED), gateway.metric(r#"bridge_sent_total{bridge="up"}"#)), (1, 30));
        let line = gateway.logged("message set aside");
        assert!(line.contains(&format!("topic \"bad\": {reason}")) && line.contains(FILE), "{line}");
        let [record] = &kept(&site, FILE)[..] else { panic!("{reason}") };
        assert_eq!([&record["topic"], &record["payload"], &record["reason"]], ["bad", "poison", reason]);
        assert_eq!(record["properties"]["user-properties"][0]["zone"], "3");
    }))
    .await;
}

#[tokio::test]
async fn a_plain_refusal_needs_no_later_message_and_repeats_none() {
    for answer in [Answer::Code(0x83), Answer::Disconnect(0x90)] {
        let broker = refusing(answer);
        let messages = ["bad", "good", "bad"].map(|topic| Outgoing::new(topic, topic));
        let (_site, mut gateway, _link) = spooled(broker.port, "5", messages.into()).await;
        gateway.measures(SPOOLED, |count| count == 0).await;
        assert_eq!((gateway.metric(REJECTED), broker.seen(|seen| seen.accepted.len())), (2, 1), "{answer:?}");
    }
}

#[tokio::test]
async fn a_run_of_refused_messages_is_got_past() {
    let broker = refusing(Answer::Close);
    let messages = [on("bad", &numbers(8)), vec![Outgoing::new("good", "end")]].concat();
    let (_site, mut gateway, _link) = spooled(broker.port, "3.1.1", messages).await;
    gateway.measures(SPOOLED, |count| count == 0).await;
    broker.seen(|seen| assert_eq!(seen.texts(), ["end"]));
    assert_eq!(gateway.metric(REJECTED), 8);
}

#[tokio::test]
async fn a_topic_that_is_known_to_be_refused_in_a_puback_costs_no_more_connections() {
    let broker = refusing(Answer::Code(0x80));
    let pair = || ["bad", "good"].map(|topic| Outgoing::new(topic, "x"));
    let (_site, mut gateway, _link) = spooled(broker.port, "5", pair().into()).await;
    gateway.measures(SPOOLED, |count| count == 0).await;
    let connections = broker.seen(|seen| seen.connections);
    gateway.client(V5, "d").await.send_all((0..50).flat_map(|_| pair())).await;
    gateway.measures(SPOOLED, |count| count == 0).await;
    assert_eq!((gateway.metric(REJECTED), broker.seen(|seen| seen.connections)), (51, connections));
}

#[tokio::test]
async fn a_message_that_gets_no_answer_on_a_live_link_is_sent_again() {
    let broker = MockBroker::start(Script::publishing(|_, seen| {
        if seen.refused == 0 { Answer::Ignore } else { Answer::Accept }
    }));
    let mut gateway = Gateway::with_config(&bridge(broker.port, "3.1.1", "out = ['#']"));
    gateway.client(V3, "d").await.publish("a", "x").await;
    gateway.measures(SPOOLED, |count| count == 0).await;
    gateway.logged("it answers pings, but sent no acknowledgement");
    broker.seen(|seen| assert_eq!(seen.texts(), ["x"]));
}

#[tokio::test]
async fn a_message_that_is_hung_up_on_is_kept_until_a_later_one_shows_that_it_is_at_fault() {
    let broker = refusing(Answer::Close);
    let (_site, mut gateway, _link) = spooled(broker.port, "3.1.1", vec![Outgoing::new("bad", "x")]).await;
    broker.sees(|seen| seen.refused >= 4).await;
    gateway.logged("the message on \"bad\" does not get across");
    assert_eq!(gateway.metric(SPOOLED), 1);
    gateway.client(V3, "d").await.publish("good", "later").await;
    gateway.measures(SPOOLED, |count| count == 0).await;
    broker.seen(|seen| assert_eq!(seen.texts(), ["later"]));
    assert_eq!(gateway.metric(REJECTED), 1);
}

#[tokio::test]
async fn a_broker_that_takes_nothing_for_a_while_loses_nothing() {
    let cases = [
        ("3.1.1", Answer::Close, 7),
        ("5", Answer::Code(0x80), 7),
        ("5", Answer::Disconnect(0x87), 7),
        ("5", Answer::Code(0x97), 3),
        ("5", Answer::Disconnect(0x97), 3),
    ];
    join_all(cases.map(async |(protocol, answer, connections)| {
        let (broker, all) = (MockBroker::start(Script::publishing(move |_, _| answer)), numbers(25));
        let (site, mut gateway, _link) = spooled(broker.port, protocol, on("a", &all)).await;
        broker.sees(|seen| seen.connections >= connections).await;
        broker.accept_everything();
        gateway.measures(SPOOLED, |count| count == 0).await;
        // A probe may have gone ahead, and then it comes again in its turn.
        let arrived: Vec<_> = broker.seen(|seen| seen.accepted.iter().map(|one| one.text.clone()).collect());
        assert!(arrived.ends_with(&all), "{answer:?}: {arrived:?}");
        assert!(gateway.metric(REJECTED) == 0 && !site.path(FILE).exists(), "{answer:?}");
    }))
    .await;
}

#[tokio::test]
async fn a_link_that_keeps_breaking_loses_nothing() {
    // Each character is the fate of one PUBLISH: taken, hung up on, or taken before a DISCONNECT that blames it.
    join_all(["+-", "+--", "---+--+-+++", "!"].map(async |pattern| {
        let mut fates = pattern.chars().cycle();
        let broker = MockBroker::start(Script::publishing(move |_, _| match fates.next() {
            Some('+') => Answer::Accept,
            Some('-') => Answer::Close,
            _ => Answer::AcceptAndDisconnect(0x90),
        }));
        let all = numbers(5);
        let (_site, mut gateway, _link) = spooled(broker.port, "5", on("a", &all)).await;
        gateway.measures(SPOOLED, |count| count == 0).await;
        let mut arrived: Vec<_> = broker.seen(|seen| seen.texts().into_iter().map(String::from).collect());
        arrived.sort();
        assert_eq!((arrived, gateway.metric(REJECTED)), (all, 0), "{pattern}");
    }))
    .await;
}

#[tokio::test]
async fn a_real_broker_that_hangs_up_on_a_large_message_gets_the_rest() {
    let upstream = Gateway::with_config("limits.packet_bytes = 1000");
    let mut far = upstream.subscriber(V3, "far", "#").await;
    let messages = ["before".into(), "a".repeat(2000), "after".into()];
    let (_site, mut gateway, _link) = spooled(upstream.port, "3.1.1", on("a", &messages)).await;
    assert_eq!(distinct(&mut far, 2).await, ["before", "after"]);
    gateway.measures(SPOOLED, |count| count == 0).await;
    assert_eq!(gateway.metric(REJECTED), 1);
}

#[tokio::test]
async fn the_newest_that_were_set_aside_are_kept_within_a_bound_as_a_capture() {
    let broker = refusing(Answer::Code(0x87));
    let mut messages = vec![Outgoing::new("bad", [0xFF; 200_000]); 10];
    messages.push(Outgoing::new("bad/last", HOT));
    let (site, mut gateway, _link) = spooled(broker.port, "5", messages).await;
    gateway.measures(REJECTED, |count| count == 11).await;
    let (older, newer) = (kept(&site, "data/rejected-up.1.jsonl"), kept(&site, FILE));
    assert_eq!((older.len(), newer.len()), (3, 2));
    assert_eq!(newer[0]["payload_hex"], "ff".repeat(200_000));
    assert!(site.run(&["match", "temperature~ > 26 °C", FILE], "").output.contains("bad/last"));
}

#[tokio::test]
async fn without_a_data_folder_the_log_has_the_start_of_the_payload() {
    let broker = refusing(Answer::Disconnect(0x99));
    let mut gateway = Gateway::with_config(&bridge(broker.port, "5", "out = ['#']"));
    gateway.client(V3, "d").await.publish("bad", "poison").await;
    assert!(gateway.logged("message set aside").ends_with("its payload starts \"poison\""));
}
