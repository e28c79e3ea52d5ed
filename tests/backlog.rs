//! A slow subscriber costs a bounded backlog, and harms nobody else.

use bytes::BytesMut;
use rumqttc::v5::mqttbytes::v5::{Filter, Packet, Publish, Subscribe, SubscribeReasonCode};

use crate::rig::Version::{V3, V5};
use crate::rig::*;

#[tokio::test]
async fn a_full_backlog_keeps_the_oldest_and_counts_the_rest() {
    let gateway = Gateway::with_config("limits.backlog_bytes = 100_000");
    let login = Login::persistent(V3, "away");
    let mut away = gateway.login(login.clone()).await;
    away.subscribe("#").await;
    away.disconnect().await;
    gateway.counts("clients", 1).await;
    let mut present = gateway.subscriber(V3, "present", "#").await;
    let mut publisher = gateway.client(V3, "p").await;
    let names: Vec<_> = (0..30).map(|number| number.to_string()).collect();
    for topic in &names {
        publisher.publish(topic, [b'a'; 10_000]).await;
        assert_eq!(present.next().await.topic, *topic);
    }
    let mut back = gateway.login(login).await;
    assert_eq!(back.topics().await, names[..10]);
    publisher.publish("again", "x").await;
    assert_eq!(back.topics().await, ["again"]);
    gateway.counts("dropped/backlog_full", 20).await;
    assert_eq!(gateway.stop().await.matches("message dropped").count(), 1);
}

#[tokio::test]
async fn bursts_do_not_outrun_a_subscriber_that_reads() {
    let gateway = Gateway::with_config("limits.backlog_bytes = 100_000");
    let mut subscriber = gateway.subscriber(V3, "s", "a").await;
    let mut publishers = Vec::new();
    for number in 0..50 {
        publishers.push(Stepper::connect(gateway.port, Login::new(V5, &number.to_string())).await);
    }
    let mut packet = BytesMut::new();
    Packet::Publish(Publish::new("a", QoS::AtMostOnce, "1", None)).write(&mut packet, None).unwrap();
    // While the gateway is paused the bursts pile up, so that it reads them all at once.
    gateway.signal("STOP");
    for publisher in &mut publishers {
        publisher.write_bytes(&packet.repeat(100)).await;
    }
    gateway.signal("CONT");
    for publisher in &mut publishers {
        publisher.subscribe("b").await;
    }
    assert_eq!(subscriber.received().await.len(), 5000);
}

#[tokio::test]
async fn a_client_that_takes_no_replay_cannot_pile_up_more() {
    let gateway = Gateway::with_config("limits = { backlog_bytes = 100_000, retained_bytes = 1_000_000 }");
    let retained = (0..500).map(|number| Outgoing::new(&number.to_string(), [b'a'; 1000]).retained());
    gateway.client(V3, "p").await.send_all(retained).await;
    let mut stalled = Stepper::connect(gateway.port, Login::new(V5, "stalled")).await;
    stalled.subscribe("#").await;
    let filters = ["+", "+/#"].map(|filter| Filter::new(filter, QoS::AtLeastOnce));
    stalled.write(Packet::Subscribe(Subscribe { pkid: 2, ..Subscribe::new_many(filters, None) })).await;
    loop {
        if let Packet::SubAck(answer) = stalled.read().await.unwrap() {
            let granted = SubscribeReasonCode::Success(QoS::AtLeastOnce);
            return assert_eq!(answer.return_codes, [granted, SubscribeReasonCode::QuotaExceeded]);
        }
    }
}

#[tokio::test]
async fn a_connection_that_is_stuck_in_a_write_can_be_taken_over_without_loss() {
    let gateway = Gateway::with_config("limits.backlog_bytes = 100_000_000");
    let login = Login::persistent(V5, "c");
    let mut stuck = Stepper::connect(gateway.port, login.clone()).await;
    stuck.subscribe("#").await;
    // More than the sockets hold.
    let names: Vec<_> = (0..40).map(|number| number.to_string()).collect();
    gateway
        .client(V3, "p")
        .await
        .send_all(names.iter().map(|topic| Outgoing::new(topic, vec![0xff; 500_000])))
        .await;
    assert_eq!(gateway.login(login).await.topics().await, names);
}
