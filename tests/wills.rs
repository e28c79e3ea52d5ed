//! Wills: when they go out, and that they are messages like any other.

use rumqttc::v5::mqttbytes::v5::{Disconnect, DisconnectReasonCode, Packet};

use crate::rig::Version::{V3, V5};
use crate::rig::*;

fn will(topic: &str) -> Outgoing {
    Outgoing::new(topic, "offline").retained()
}

#[tokio::test]
async fn a_will_passes_through_queries_and_is_retained() {
    for version in VERSIONS {
        let gateway = Gateway::start();
        let mut matcher = gateway.subscriber(version, "m", &hot("#")).await;
        drop(gateway.login(Login::new(version, "d").will(Outgoing::new("kiln/$last", HOT).retained())).await);
        assert_eq!(matcher.next().await.topic, hot("kiln/$last"));
        assert_eq!(gateway.subscriber(version, "s", "#").await.texts().await, [HOT]);
        matcher.has_nothing().await;
    }
}

#[tokio::test]
async fn a_disconnect_cancels_the_will() {
    for version in VERSIONS {
        let gateway = Gateway::start();
        let mut device = gateway.login(Login::new(version, "d").will(will("d"))).await;
        device.subscribe(HOT_QUERY).await;
        gateway.counts("queries", 1).await;
        device.disconnect().await;
        gateway.counts("queries", 0).await;
        gateway.subscriber(version, "s", "#").await.has_nothing().await;
    }
}

#[tokio::test]
async fn a_disconnect_may_ask_for_the_will() {
    const DISCONNECT_WITH_WILL: [u8; 4] = [0xe0, 2, 0x04, 0];
    let gateway = Gateway::start();
    let mut subscriber = gateway.subscriber(V3, "s", "#").await;
    let mut device = Stepper::connect(gateway.port, Login::new(V5, "d").will(will("d"))).await;
    device.write_bytes(&DISCONNECT_WITH_WILL).await;
    drop(device);
    assert_eq!(subscriber.next().await.text(), "offline");
}

#[tokio::test]
async fn a_device_that_takes_itself_over_ends_up_online() {
    for login in
        [Login::new(V3, "d"), Login::persistent(V3, "d"), Login::new(V5, "d"), Login::persistent(V5, "d")]
    {
        let gateway = Gateway::start();
        let mut subscriber = gateway.subscriber(V3, "s", "#").await;
        let old = gateway.login(login.clone().will(will("d"))).await;
        let mut new = gateway.login(login).await;
        new.retain("d", "online").await;
        old.closed().await;
        assert_eq!(subscriber.texts().await, ["offline", "online"]);
    }
}

#[tokio::test]
async fn a_delayed_will_goes_out_when_the_delay_or_the_session_ends_unless_the_client_returns() {
    let gateway = Gateway::start();
    let mut subscriber = gateway.subscriber(V3, "s", "#").await;
    let delayed = |id, delay, session_expiry| Login {
        will_delay: Some(delay),
        session_expiry,
        ..Login::persistent(V5, id).will(will(id))
    };
    drop(gateway.login(delayed("returns", 1000, 1000)).await);
    gateway.login(Login { session_expiry: 0, ..Login::persistent(V5, "returns") }).await.disconnect().await;

    drop(gateway.login(delayed("delay ends", 1, 1000)).await);
    assert_eq!(subscriber.next().await.topic, "delay ends");
    drop(gateway.login(delayed("session expires", 1000, 1)).await);
    assert_eq!(subscriber.next().await.topic, "session expires");
    drop(gateway.login(delayed("starts clean", 1000, 1000)).await);
    subscriber.has_nothing().await;
    gateway.client(V5, "starts clean").await;
    assert_eq!(subscriber.topics().await, ["starts clean"]);
}

#[tokio::test]
async fn after_a_kill_only_a_client_that_was_connected_and_does_not_return_has_its_will_published() {
    // After a restart a client has 1.5 times its keep-alive to return, so all these wills would be due together.
    let login = |id| Login { keep_alive: 10, ..Login::new(V5, id).will(will(id)) };
    let site = Site::new("");
    let gateway = site.start();
    let mut left = Stepper::connect(gateway.port, login("left")).await;
    left.write(Packet::Disconnect(Disconnect::new(DisconnectReasonCode::NormalDisconnection))).await;
    assert_eq!(left.read().await, None);
    let _returns = Stepper::connect(gateway.port, login("returns")).await;
    let _gone = Stepper::connect(gateway.port, login("gone")).await;
    drop(gateway);

    let gateway = site.start();
    let _back = gateway.login(login("returns")).await;
    let mut subscriber = gateway.subscriber(V3, "s", "#").await;
    let message = subscriber.next().await;
    assert_eq!((message.topic.as_str(), message.text()), ("gone", "offline".into()));
    subscriber.has_nothing().await;
}
