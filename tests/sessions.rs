//! Persistent sessions: nothing at QoS 1 or 2 is lost between two connections.

use std::collections::BTreeSet;

use rumqttc::v5::mqttbytes::v5::{Packet, PubAck, PubComp, PubRec, PubRel, Publish};

use crate::rig::Version::{V3, V5};
use crate::rig::*;

#[tokio::test]
async fn messages_and_matches_wait_in_order_for_an_absent_client() {
    for version in VERSIONS {
        let gateway = Gateway::start();
        let login = Login::persistent(version, "away");
        let mut away = gateway.login(login.clone()).await;
        assert!(!away.session_present);
        away.subscribe("note/+").await;
        away.subscribe(&hot("probe/+")).await;
        away.disconnect().await;
        gateway.counts("clients", 1).await;

        let mut publisher = gateway.client(version, "p").await;
        publisher.send(Outgoing::new("note/qos0", "x").qos(QoS::AtMostOnce)).await;
        let names = (0..1500).map(|number| [format!("note/{number}"), format!("probe/{number}")]);
        publisher.send_all(names.clone().flatten().map(|topic| Outgoing::new(&topic, HOT))).await;
        let mut back = gateway.login(login).await;
        assert!(back.session_present);
        assert_eq!(
            back.topics().await,
            names.flat_map(|[note, probe]| [note, hot(&probe)]).collect::<Vec<_>>()
        );
        publisher.publish("probe/live", HOT).await;
        assert_eq!(back.topics().await, [hot("probe/live")]);
    }
}

#[tokio::test]
async fn a_session_that_ends_with_its_connection_cannot_be_resumed() {
    for version in VERSIONS {
        let gateway = Gateway::start();
        let old = gateway.subscriber(version, "c", "a").await;
        let mut new = gateway.login(Login::persistent(version, "c")).await;
        old.closed().await;
        assert!(!new.session_present);
        new.publish("a", "x").await;
        new.has_nothing().await;
    }
}

#[tokio::test]
async fn unfinished_handshakes_go_on_first_and_in_order_under_their_old_ids() {
    let gateway = Gateway::start();
    let login = Login::persistent(V5, "c");
    let mut old = Stepper::connect(gateway.port, login.clone()).await;
    old.subscribe("#").await;
    let mut publisher = gateway.client(V3, "p").await;
    let mut sent = Vec::new();
    for (topic, qos) in [("released", QoS::ExactlyOnce), ("one", QoS::AtLeastOnce), ("two", QoS::ExactlyOnce)]
    {
        publisher.send(Outgoing::new(topic, "x").qos(qos)).await;
        sent.push(old.message().await);
    }
    let release = Packet::PubRel(PubRel::new(sent[0].pkid, None));
    old.write(Packet::PubRec(PubRec::new(sent[0].pkid, None))).await;
    assert_eq!(old.read().await.unwrap(), release);
    drop(old);
    publisher.publish("later", "x").await;

    // Twice: a resumed connection may break as well.
    for _ in 0..2 {
        let mut new = Stepper::connect(gateway.port, login.clone()).await;
        assert_eq!(new.read().await.unwrap(), release);
        for first in &sent[1..] {
            let again = new.message().await;
            assert_eq!((&again.topic, again.pkid, again.dup), (&first.topic, first.pkid, true));
        }
        let later = new.message().await;
        assert_eq!(later.topic, "later");
        assert!(sent.iter().all(|first| first.pkid != later.pkid));
    }
    let mut last = Stepper::connect(gateway.port, login).await;
    assert_eq!(last.read().await.unwrap(), release);
    last.write(Packet::PubComp(PubComp::new(sent[0].pkid, None))).await;
}

#[tokio::test]
async fn no_message_is_lost_while_a_subscriber_resets_and_takes_itself_over() {
    const COUNT: usize = 3000;
    let gateway = Gateway::start();
    let login = Login::persistent(V5, "c");
    let mut subscriber = Stepper::connect(gateway.port, login.clone()).await;
    subscriber.subscribe("a").await;
    let mut publisher = gateway.client(V3, "p").await;
    let publishing = publisher.send_all((0..COUNT).map(|number| Outgoing::new("a", number.to_string())));
    let receiving = async {
        let mut seen = BTreeSet::new();
        for step in 1.. {
            let message = subscriber.message().await;
            let number: usize = std::str::from_utf8(&message.payload).unwrap().parse().unwrap();
            assert!(number <= seen.len(), "{number} came before {}", seen.len());
            seen.insert(number);
            if seen.len() == COUNT {
                return;
            }
            subscriber.write(Packet::PubAck(PubAck::new(message.pkid, None))).await;
            if step % 100 == 0 {
                subscriber.reset();
                subscriber = Stepper::connect(gateway.port, login.clone()).await;
            } else if step % 50 == 0 {
                subscriber = Stepper::connect(gateway.port, login.clone()).await;
            }
        }
    };
    tokio::join!(publishing, receiving);
}

#[tokio::test]
async fn a_connection_that_breaks_before_its_connack_leaves_no_session() {
    let gateway = Gateway::start();
    // While the gateway is paused, each CONNECT is followed by its reset before either is read.
    gateway.signal("STOP");
    for number in 0..20 {
        Stepper::send_connect(gateway.port, Login::new(V5, &number.to_string())).await.reset();
    }
    gateway.signal("CONT");
    gateway.counts("sessions", 1).await;
}

#[tokio::test]
async fn a_crowd_of_clients_can_connect_at_once() {
    let gateway = Gateway::start();
    let mut crowd = Vec::new();
    for number in 0..100 {
        crowd.push(Stepper::send_connect(gateway.port, Login::new(V5, &number.to_string())).await);
    }
    for client in &mut crowd {
        assert!(matches!(client.read().await, Some(Packet::ConnAck(_))));
    }
    gateway.counts("clients", 101).await;
}

#[tokio::test]
async fn a_qos_2_message_that_its_publisher_repeats_after_reconnecting_is_delivered_once() {
    let gateway = Gateway::start();
    let mut subscriber = gateway.subscriber(V3, "s", "a").await;
    for (text, dup, expected) in [("x", false, 1), ("x", true, 0), ("y", true, 1), ("y", false, 1)] {
        let mut publisher = Stepper::connect(gateway.port, Login::persistent(V5, "p")).await;
        let message = Publish { pkid: 7, dup, ..Publish::new("a", QoS::ExactlyOnce, text, None) };
        publisher.write(Packet::Publish(message)).await;
        assert_eq!(publisher.read().await.unwrap(), Packet::PubRec(PubRec::new(7, None)));
        assert_eq!(subscriber.received().await.len(), expected, "{text} {dup}");
        if dup {
            publisher.write(Packet::PubRel(PubRel::new(7, None))).await;
            assert_eq!(publisher.read().await.unwrap(), Packet::PubComp(PubComp::new(7, None)));
        }
    }
}

#[tokio::test]
async fn the_gateway_hangs_up_on_a_client_that_has_sent_disconnect() {
    const DISCONNECT: [u8; 2] = [0xe0, 0];
    let gateway = Gateway::start();
    let mut client = Stepper::connect(gateway.port, Login::new(V5, "c")).await;
    client.write_bytes(&DISCONNECT).await;
    assert_eq!(client.read().await, None);
}
