//! What the gateway tells a client about a refusal, or about the end of its connection.

use rumqttc::v5::mqttbytes::v5::{
    ConnectReturnCode, DisconnectReasonCode, Filter, Packet, Subscribe, SubscribeReasonCode, UnsubAckReason,
    Unsubscribe,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::rig::Version::V5;
use crate::rig::*;

/// [MQTT-3.1.4-3]
#[tokio::test]
async fn a_connection_that_is_taken_over_is_told_so() {
    let gateway = Gateway::start();
    for version in VERSIONS {
        let id = format!("{version:?}");
        let old = Stepper::connect(gateway.port, Login::new(V5, &id)).await;
        let _new = gateway.client(version, &id).await;
        assert_eq!(old.disconnected().await, DisconnectReasonCode::SessionTakenOver);
    }
}

#[tokio::test]
async fn an_idle_client_is_told_that_the_gateway_stops() {
    let gateway = Gateway::start();
    let client = Stepper::connect(gateway.port, Login::new(V5, "c")).await;
    gateway.signal("TERM");
    assert_eq!(client.disconnected().await, DisconnectReasonCode::ServerShuttingDown);
    gateway.stopped().await;
}

#[tokio::test]
async fn a_suback_says_why_a_query_is_refused_and_grants_the_other_filters() {
    let gateway = Gateway::start();
    let mut client = Stepper::connect(gateway.port, Login::new(V5, "c")).await;
    let filters = ["a", "$match/a >/#", HOT_QUERY].map(|filter| Filter::new(filter, QoS::AtMostOnce));
    client.write(Packet::Subscribe(Subscribe { pkid: 1, ..Subscribe::new_many(filters, None) })).await;
    let Some(Packet::SubAck(answer)) = client.read().await else { panic!("no SUBACK") };
    let granted = SubscribeReasonCode::Success(QoS::AtMostOnce);
    assert_eq!(answer.return_codes, [granted, SubscribeReasonCode::TopicFilterInvalid, granted]);
    let reason = answer.properties.and_then(|properties| properties.reason_string).unwrap_or_default();
    assert!(reason.contains("column 4"), "{reason}");
}

#[tokio::test]
async fn an_unsuback_says_whether_there_was_a_subscription() {
    let gateway = Gateway::start();
    let mut client = Stepper::connect(gateway.port, Login::new(V5, "c")).await;
    client.subscribe("a").await;
    for expected in [UnsubAckReason::Success, UnsubAckReason::NoSubscriptionExisted] {
        client.write(Packet::Unsubscribe(Unsubscribe { pkid: 2, ..Unsubscribe::new("a", None) })).await;
        let Some(Packet::UnsubAck(answer)) = client.read().await else { panic!("no UNSUBACK") };
        assert_eq!(answer.reasons, [expected]);
    }
}

#[tokio::test]
async fn a_will_with_a_wildcard_in_its_topic_is_refused_in_the_connack() {
    let gateway = Gateway::start();
    let login = Login::new(V5, "c").will(Outgoing::new("a/+", "offline"));
    let Some(Packet::ConnAck(answer)) = Stepper::send_connect(gateway.port, login).await.read().await else {
        panic!("no CONNACK")
    };
    assert_eq!(answer.code, ConnectReturnCode::TopicNameInvalid);
}

/// [MQTT-3.1.2-2] of 3.1.1
#[tokio::test]
async fn an_unknown_protocol_level_is_refused_in_a_connack() {
    const CONNECT_AT_LEVEL_9: &[u8] = b"\x10\x0d\0\x04MQTT\x09\x02\0\0\0\x01c";
    const UNACCEPTABLE_VERSION: [u8; 4] = [0x20, 2, 0, 1];
    let gateway = Gateway::start();
    let (mut socket, mut answer) =
        (TcpStream::connect(("127.0.0.1", gateway.port)).await.unwrap(), Vec::new());
    socket.write_all(CONNECT_AT_LEVEL_9).await.unwrap();
    tokio::time::timeout(TIMEOUT, socket.read_to_end(&mut answer)).await.unwrap().unwrap();
    assert_eq!(answer, UNACCEPTABLE_VERSION);
}
