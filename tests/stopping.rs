//! SIGTERM and SIGINT.

use rumqttc::v5::mqttbytes::v5::{DisconnectReasonCode, Packet, PubAck};

use crate::rig::Version::{V3, V5};
use crate::rig::*;

#[tokio::test]
async fn a_stopping_gateway_first_delivers_what_it_has_acknowledged() {
    let mut gateway = Gateway::start();
    let mut subscriber = Stepper::connect(gateway.port, Login::new(V5, "s")).await;
    subscriber.subscribe("a").await;
    // More than can be in flight, so the rest still waits when the signal comes.
    let numbers: Vec<_> = (0..200).map(|number| number.to_string()).collect();
    gateway.client(V3, "p").await.send_all(numbers.iter().map(|number| Outgoing::new("a", number))).await;
    gateway.signal("TERM");
    gateway.logged("stopping");
    for number in numbers {
        let message = subscriber.message().await;
        assert_eq!(message.payload, number);
        subscriber.write(Packet::PubAck(PubAck::new(message.pkid, None))).await;
    }
    assert_eq!(subscriber.disconnected().await, DisconnectReasonCode::ServerShuttingDown);
    gateway.stopped().await;
}

#[tokio::test]
async fn a_subscriber_that_never_answers_does_not_keep_the_gateway_running() {
    let gateway = Gateway::start();
    let mut silent = Stepper::connect(gateway.port, Login::new(V5, "s")).await;
    silent.subscribe("a").await;
    gateway.client(V3, "p").await.publish("a", "x").await;
    assert!(gateway.stop().await.contains("stopping"));
}

#[tokio::test]
async fn either_signal_closes_connections_sends_no_wills_and_frees_the_port() {
    let mut gateway = Gateway::start();
    for signal in ["TERM", "INT"] {
        let address = format!("127.0.0.1:{}", gateway.port);
        let device = gateway.login(Login::new(V5, "d").will(Outgoing::new("d", "offline"))).await;
        let subscriber = gateway.subscriber(V3, "s", "#").await;
        gateway.signal(signal);
        device.closed().await;
        assert_eq!(subscriber.closed().await, []);
        gateway.stopped().await;
        gateway = Gateway::run(&["serve", "--listen", &address]);
    }
}
