//! A bridge keeps to the other broker's limits, and gets past the filters that it refuses.

use futures_util::future::join_all;

use crate::bridge::{PROTOCOLS, SPOOLED, bridge};
use crate::rig::Version::{V3, V5};
use crate::rig::mock_broker::{Answer, MockBroker, Script};
use crate::rig::*;

// CONNACK properties, with their values.
const SESSION_EXPIRY_ONE_HOUR: [u8; 5] = [0x11, 0, 0, 0x0E, 0x10];
const SERVER_KEEP_ALIVE_0: [u8; 3] = [0x13, 0, 0];
const RECEIVE_MAXIMUM_1: [u8; 3] = [0x21, 0, 1];
const MAXIMUM_QOS_0: [u8; 2] = [0x24, 0];
const NO_RETAIN: [u8; 2] = [0x25, 0];
const MAXIMUM_PACKET_100: [u8; 5] = [0x27, 0, 0, 0, 100];
const NO_WILDCARDS: [u8; 2] = [0x28, 0];

fn stating(properties: &[u8]) -> MockBroker {
    MockBroker::start(Script { properties: properties.into(), ..Script::default() })
}

/// Publishes 50 retained messages, and waits until they have all crossed.
async fn crosses(gateway: &mut Gateway, broker: &MockBroker) {
    let texts: Vec<_> = (0..50).map(|number| number.to_string()).collect();
    gateway
        .client(V5, "d")
        .await
        .send_all(texts.iter().map(|text| Outgoing::new("a", text).retained()))
        .await;
    gateway.measures(SPOOLED, |count| count == 0).await;
    broker.seen(|seen| assert_eq!(seen.texts(), texts));
}

#[tokio::test]
async fn a_subscribe_has_at_most_eight_filters() {
    let filters: Vec<_> = (0..19).map(|number| format!("f/{number}")).collect();
    for protocol in PROTOCOLS {
        let broker = MockBroker::start(Script::default());
        let _gateway = Gateway::with_config(&bridge(broker.port, protocol, &format!("in = {filters:?}")));
        broker.sees(|seen| seen.granted == filters).await;
        broker.seen(|seen| assert_eq!(seen.subscribes.iter().map(Vec::len).collect::<Vec<_>>(), [8, 8, 3]));
    }
}

#[tokio::test]
async fn a_refused_filter_is_named_and_holds_up_neither_the_others_nor_the_spool() {
    type OnFilter = fn(&str) -> Answer;
    let cases: [(_, OnFilter, _); 5] = [
        ("5", |filter| if filter == "bad" { Answer::Code(0x87) } else { Answer::Accept }, "SUBACK 0x87"),
        ("3.1.1", |filter| if filter == "bad" { Answer::Code(0x80) } else { Answer::Accept }, "SUBACK 0x80"),
        (
            "5",
            |filter| if filter == "bad" { Answer::Disconnect(0x8F) } else { Answer::Accept },
            "DISCONNECT 0x8F",
        ),
        (
            "5",
            |filter| if filter == "bad" { Answer::Disconnect(0x97) } else { Answer::Accept },
            "DISCONNECT 0x97",
        ),
        ("3.1.1", |filter| if filter == "bad" { Answer::Close } else { Answer::Accept }, "it closed"),
    ];
    join_all(cases.map(async |(protocol, on_filter, reason)| {
        let broker = MockBroker::start(Script { on_filter, keeps_session: true, ..Script::default() });
        let routes = "in = ['x', 'bad', 'y']\nout = ['a']\nclient_id = 'c'";
        let mut gateway = Gateway::with_config(&bridge(broker.port, protocol, routes));
        crosses(&mut gateway, &broker).await;
        gateway.logged(&format!("the subscription to `bad` was refused: {reason}"));
        broker.seen(|seen| assert_eq!(seen.granted, ["x", "y"], "{reason}"));
    }))
    .await;
}

#[tokio::test]
async fn filters_that_the_stated_limits_rule_out_are_not_sent() {
    let broker = stating(&[&NO_WILDCARDS[..], &MAXIMUM_PACKET_100].concat());
    let filters = ["a/#".into(), "b".repeat(60), "c".repeat(60), "d".repeat(100), "e".into()];
    let mut gateway = Gateway::with_config(&bridge(broker.port, "5", &format!("in = {filters:?}")));
    gateway.logged("`a/#` was refused: it takes no wildcards");
    gateway.logged("ddd` was refused: it takes no packet so large");
    broker.sees(|seen| seen.granted.len() == 3).await;
    broker.seen(|seen| assert_eq!(seen.subscribes, [&filters[1..2], &filters[2..3], &filters[4..]]));
}

#[tokio::test]
async fn a_server_keep_alive_of_zero_brings_no_flood_of_pings() {
    let broker = stating(&SERVER_KEEP_ALIVE_0);
    let config = bridge(broker.port, "5", "out = ['a']").replace("seconds = 5", "seconds = 600");
    crosses(&mut Gateway::with_config(&config), &broker).await;
    broker.seen(|seen| assert_eq!((seen.connections, seen.pings), (1, 0)));
}

#[tokio::test]
async fn a_shorter_server_keep_alive_replaces_the_configured_one() {
    let broker = stating(&[0x13, 0, 1]);
    let config = bridge(broker.port, "5", "out = ['a']").replace("seconds = 5", "seconds = 600");
    let _gateway = Gateway::with_config(&config);
    broker.sees(|seen| seen.pings > 0).await;
    assert_eq!(broker.seen(|seen| seen.connections), 1);
}

#[tokio::test]
async fn the_receive_maximum_is_kept_to() {
    let broker = stating(&RECEIVE_MAXIMUM_1);
    crosses(&mut Gateway::with_config(&bridge(broker.port, "5", "out = ['a']\nin = ['b']")), &broker).await;
    broker.seen(|seen| assert_eq!((seen.connections, seen.largest_burst), (1, 1)));
}

#[tokio::test]
async fn a_broker_without_qos_1_or_retained_messages_still_gets_everything() {
    let stated = Script { properties: [MAXIMUM_QOS_0, NO_RETAIN].concat(), ..Script::default() };
    let unstated = Script::publishing(|message, _| match (message.qos, message.retain) {
        (1, _) => Answer::Disconnect(0x9B),
        (_, true) => Answer::Disconnect(0x9A),
        _ => Answer::Accept,
    });
    for script in [stated, unstated] {
        let broker = MockBroker::start(script);
        let mut gateway = Gateway::with_config(&bridge(broker.port, "5", "out = ['a']"));
        crosses(&mut gateway, &broker).await;
        assert!(broker.seen(|seen| seen.accepted.iter().all(|message| message.qos == 0 && !message.retain)));
        gateway.logged("takes only QoS 0");
        gateway.logged("retains nothing");
    }
}

#[tokio::test]
async fn the_log_says_when_inbound_messages_are_kept_less_well_than_was_asked() {
    let broker = MockBroker::start(Script {
        properties: SESSION_EXPIRY_ONE_HOUR.into(),
        on_filter: |_| Answer::Code(0),
        after_suback: vec![0xE0, 1, 0x8B],
        ..Script::default()
    });
    let mut gateway = Gateway::with_config(&bridge(broker.port, "5", "in = ['a']\nclient_id = 'c'"));
    gateway.logged("grants a session expiry of 3600 seconds");
    gateway.logged("`a` was granted only QoS 0");
    assert!(gateway.logged("no link to").ends_with("DISCONNECT 0x8B, server shutting down"));
    gateway.logged("has not kept the session");
}

#[tokio::test]
async fn an_inbound_message_that_is_too_large_is_counted_and_ends_no_connection() {
    let mut after_suback = bytes::BytesMut::new();
    for (pkid, bytes) in [(1, 2000), (2, 200_000), (3, 10)] {
        let packet = rumqttc::Publish::new("a", rumqttc::QoS::AtLeastOnce, vec![b'x'; bytes]);
        rumqttc::Publish { pkid, retain: true, ..packet }.write(&mut after_suback).unwrap();
    }
    let broker = MockBroker::start(Script { after_suback: after_suback.into(), ..Script::default() });
    let config = format!("limits.packet_bytes = 1000\n{}", bridge(broker.port, "3.1.1", "in = ['a']"));
    let mut gateway = Gateway::with_config(&config);
    broker.sees(|seen| seen.acknowledged == [1, 2, 3]).await;
    assert_eq!(gateway.metric(r#"dropped_total{reason="too_large"}"#), 2);
    assert_eq!(gateway.subscriber(V3, "s", "a").await.texts().await, ["x".repeat(10)]);
}

#[tokio::test]
async fn a_stopping_gateway_first_sends_what_waits_for_a_slow_broker() {
    let slowly = Script::publishing(|_, _| {
        std::thread::sleep(std::time::Duration::from_millis(20));
        Answer::Accept
    });
    let broker = MockBroker::start(Script { properties: RECEIVE_MAXIMUM_1.into(), ..slowly });
    let mut gateway = Gateway::with_config(&bridge(broker.port, "5", "out = ['a']"));
    gateway.measures(r#"bridge_connected{bridge="up"}"#, |count| count == 1).await;
    let texts: Vec<_> = (0..30).map(|number| number.to_string()).collect();
    gateway.client(V5, "d").await.send_all(texts.iter().map(|text| Outgoing::new("a", text))).await;
    gateway.stop().await;
    broker.seen(|seen| assert_eq!(seen.texts(), texts));
}
