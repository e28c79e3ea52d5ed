//! QoS 2 goes by packet ids, which outlast a connection and a SIGKILL.

use std::collections::HashSet;

use rumqttc::v5::mqttbytes::v5::{Packet, PubComp, PubRec, PubRel, Publish};

use crate::rig::Version::V5;
use crate::rig::*;

/// The publisher's only packet id.
const ID: u16 = 7;

fn publish(text: &str, dup: bool) -> Packet {
    Packet::Publish(Publish { pkid: ID, dup, ..Publish::new("a", QoS::ExactlyOnce, text.to_owned(), None) })
}

fn release() -> Packet {
    Packet::PubRel(PubRel::new(ID, None))
}

async fn connect(gateway: &Gateway, id: &str) -> Stepper {
    Stepper::connect(gateway.port, Login::persistent(V5, id)).await
}

/// Sends a PUBLISH or a PUBREL, and waits for its answer.
async fn exchange(publisher: &mut Stepper, packet: Packet) {
    publisher.write(packet.clone()).await;
    match (packet, publisher.read().await) {
        (Packet::Publish(_), Some(Packet::PubRec(answer))) => assert_eq!(answer, PubRec::new(ID, None)),
        // A repeated PUBREL may be answered "packet identifier not found".
        (Packet::PubRel(_), Some(Packet::PubComp(answer))) => assert_eq!(answer.pkid, ID),
        (packet, answer) => panic!("{packet:?} was answered with {answer:?}"),
    }
}

/// [MQTT-4.3.3-12]. DUP is set if the first try was lost on its way.
#[tokio::test]
async fn after_its_release_a_packet_id_is_new_even_with_dup_and_the_same_payload() {
    let gateway = Gateway::start();
    let mut subscriber = gateway.subscriber(V5, "s", "a").await;
    for _ in 0..2 {
        let mut publisher = connect(&gateway, "p").await;
        for dup in [true, false, true] {
            exchange(&mut publisher, publish("x", dup)).await;
            exchange(&mut publisher, publish("x", true)).await;
            exchange(&mut publisher, release()).await;
            assert_eq!(subscriber.texts().await, ["x"]);
        }
    }
}

#[tokio::test]
async fn a_kill_at_any_step_of_a_publishers_handshake_neither_loses_nor_repeats_the_message() {
    let site = Site::new("");
    let mut gateway = site.start();
    connect(&gateway, "s").await.subscribe("a").await;
    // Equal payloads follow each other, so that only the id can tell a repeat.
    let texts = ["x", "x", "x", "x", "y", "y", "y", "y"];
    for (text, step) in texts.into_iter().zip((0..4).cycle()) {
        let mut publisher = connect(&gateway, "p").await;
        match step {
            0 => publisher.write(publish(text, false)).await,
            _ => exchange(&mut publisher, publish(text, false)).await,
        }
        match step {
            2 => publisher.write(release()).await,
            3 => exchange(&mut publisher, release()).await,
            _ => {}
        }
        drop(gateway);

        // The publisher takes the last answer to be lost, and sends its last packet again.
        gateway = site.start();
        let mut publisher = connect(&gateway, "p").await;
        if step < 2 {
            exchange(&mut publisher, publish(text, true)).await;
        }
        exchange(&mut publisher, release()).await;
    }
    assert_eq!(gateway.login(Login::persistent(V5, "s")).await.texts().await, texts);
}

/// The receiving side of the handshake.
#[derive(Default)]
struct Subscriber {
    unreleased: HashSet<u16>,
    texts: Vec<String>,
}

impl Subscriber {
    async fn answer_next_packet(&mut self, connection: &mut Stepper) {
        let answer = match connection.read().await {
            Some(Packet::Publish(message)) => {
                if self.unreleased.insert(message.pkid) {
                    self.texts.push(String::from_utf8(message.payload.into()).unwrap());
                }
                Packet::PubRec(PubRec::new(message.pkid, None))
            }
            Some(Packet::PubRel(release)) => {
                self.unreleased.remove(&release.pkid);
                Packet::PubComp(PubComp::new(release.pkid, None))
            }
            other => panic!("expected a PUBLISH or a PUBREL, got {other:?}"),
        };
        connection.write(answer).await;
    }
}

#[tokio::test]
async fn kills_among_a_subscribers_handshakes_neither_lose_nor_repeat_a_message() {
    const KILLS: usize = 10;
    /// Before a kill. It is more than can be in flight, so kills fall in both halves of the handshake.
    const MAX_PACKETS: usize = 100;
    let site = Site::new("");
    let mut gateway = site.start();
    connect(&gateway, "s").await.subscribe("a").await;
    let texts: Vec<_> = (0..KILLS * MAX_PACKETS).map(|number| number.to_string()).collect();
    let messages = texts.iter().map(|text| Outgoing::new("a", text).qos(QoS::ExactlyOnce));
    assert!(gateway.client(V5, "p").await.send_all(messages).await);

    let (mut subscriber, mut random) = (Subscriber::default(), fastrand::Rng::with_seed(1));
    for _ in 0..KILLS {
        let mut connection = connect(&gateway, "s").await;
        for _ in 0..random.usize(1..MAX_PACKETS) {
            subscriber.answer_next_packet(&mut connection).await;
        }
        drop(gateway);
        gateway = site.start();
    }
    let mut connection = connect(&gateway, "s").await;
    while subscriber.texts.last() != texts.last() {
        subscriber.answer_next_packet(&mut connection).await;
    }
    assert_eq!(subscriber.texts, texts);
}
