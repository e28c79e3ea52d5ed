//! What was acknowledged survives SIGKILL, which is what dropping a gateway sends.

use std::collections::BTreeSet;
use std::time::Duration;

use rumqttc::v5::mqttbytes::v5::{Filter, Packet, PubComp, PubRec, Publish};

use crate::rig::Version::{V3, V5};
use crate::rig::*;

#[tokio::test]
async fn an_acknowledged_retained_message_survives_with_its_properties_and_so_does_its_clearing() {
    let site = Site::new("");
    let gateway = site.start();
    let mut device = gateway.client(V5, "d").await;
    device.retain("gone", "x").await;
    let mut message = Outgoing::new("lab/probe", HOT).retained().expiring(600).property("theme", "kiln");
    message.properties.correlation_data = Some(vec![0, 255].into());
    device.send(message).await;
    let before = gateway.subscriber(V5, "s", &hot("#")).await.only().await;
    device.retain("gone", "").await;
    drop(gateway);

    let gateway = site.start();
    let mut after = gateway.subscriber(V5, "s", &hot("#")).await.only().await;
    assert!(after.properties.message_expiry_interval.unwrap() <= 600);
    after.properties.message_expiry_interval = before.properties.message_expiry_interval;
    assert_eq!((&after.properties, &after.json()["tags"]), (&before.properties, &before.json()["tags"]));
    assert_eq!(after.json()["time"].as_str().unwrap()[..19], before.json()["time"].as_str().unwrap()[..19]);
    assert_eq!(gateway.subscriber(V3, "s", "#").await.topics().await, ["lab/probe"]);
}

#[tokio::test]
async fn a_persistent_session_survives_with_its_subscriptions_and_its_queue_in_order() {
    for version in VERSIONS {
        let (site, login) = (Site::new(""), Login::persistent(version, "s"));
        let gateway = site.start();
        let mut subscriber = gateway.login(login.clone()).await;
        for filter in ["plain/#", "$share/g/shared", "dropped", &hot("probe")] {
            subscriber.subscribe(filter).await;
        }
        subscriber.unsubscribe("dropped").await;
        subscriber.disconnect().await;
        let mut topics: Vec<_> = (0..300).map(|number| format!("plain/{number}")).collect();
        gateway
            .client(version, "p")
            .await
            .send_all(topics.iter().map(|topic| Outgoing::new(topic, "x")))
            .await;
        drop(gateway);

        let gateway = site.start();
        gateway
            .client(version, "p")
            .await
            .send_all(["dropped", "shared", "probe"].map(|topic| Outgoing::new(topic, HOT)))
            .await;
        drop(gateway);

        let mut gateway = site.start();
        let mut back = gateway.login(login.clone()).await;
        topics.extend(["shared".into(), hot("probe")]);
        assert!(back.session_present);
        assert_eq!(back.topics().await, topics);
        gateway.measures("backlog_bytes", |bytes| bytes == 0).await;
        gateway.stop().await;
        site.start().login(login).await.has_nothing().await;
    }
}

#[tokio::test]
async fn a_delivery_that_the_subscriber_has_not_acknowledged_comes_again() {
    let (site, login) = (Site::new(""), Login::persistent(V5, "s"));
    let gateway = site.start();
    let mut silent = Stepper::connect(gateway.port, login.clone()).await;
    silent.subscribe("a").await;
    gateway.client(V3, "p").await.publish("a", "x").await;
    silent.message().await;
    drop(gateway);
    assert_eq!(site.start().login(login).await.texts().await, ["x"]);
}

#[tokio::test]
async fn qos_2_stays_exactly_once_in_both_directions() {
    let site = Site::new("");
    let (subscriber, publisher) = (Login::persistent(V5, "s"), Login::persistent(V5, "p"));
    let packet =
        |dup| Packet::Publish(Publish { pkid: 7, dup, ..Publish::new("a", QoS::ExactlyOnce, "x", None) });
    let gateway = site.start();
    let mut reader = Stepper::connect(gateway.port, subscriber.clone()).await;
    reader.subscribe("a").await;
    let mut writer = Stepper::connect(gateway.port, publisher.clone()).await;
    writer.write(packet(false)).await;
    assert!(matches!(writer.read().await, Some(Packet::PubRec(_))));
    let first = reader.message().await;
    drop(gateway);

    let gateway = site.start();
    let mut writer = Stepper::connect(gateway.port, publisher).await;
    writer.write(packet(true)).await;
    assert!(matches!(writer.read().await, Some(Packet::PubRec(_))));
    let mut reader = Stepper::connect(gateway.port, subscriber.clone()).await;
    let again = reader.message().await;
    assert_eq!((again.pkid, again.dup), (first.pkid, true));
    reader.write(Packet::PubRec(PubRec::new(again.pkid, None))).await;
    assert!(matches!(reader.read().await, Some(Packet::PubRel(_))));
    gateway.stop().await;

    let gateway = site.start();
    let mut reader = Stepper::connect(gateway.port, subscriber.clone()).await;
    assert!(matches!(reader.read().await, Some(Packet::PubRel(_))));
    reader.write(Packet::PubComp(PubComp::new(again.pkid, None))).await;
    reader.subscribe("b").await;
    gateway.login(subscriber).await.has_nothing().await;
}

#[tokio::test]
async fn subscription_options_survive() {
    let (site, login) = (Site::new(""), Login::persistent(V5, "s"));
    let filter = Filter { nolocal: true, preserve_retain: true, ..Filter::new("a", QoS::AtMostOnce) };
    site.start().login(login.clone()).await.subscribe_with(filter, Some(42)).await;
    let gateway = site.start();
    let mut back = gateway.login(login).await;
    back.publish("a", "own").await;
    gateway.client(V3, "p").await.retain("a", "other").await;
    let message = back.only().await;
    assert_eq!(
        (message.qos, message.retain, message.properties.subscription_identifiers),
        (QoS::AtMostOnce, true, vec![42])
    );
}

#[tokio::test]
async fn a_session_that_has_ended_or_expired_stays_gone() {
    let site = Site::new("");
    let brief = Login { session_expiry: 1, ..Login::persistent(V5, "brief") };
    let gateway = site.start();
    for login in [Login::persistent(V3, "cleaned"), brief.clone()] {
        gateway.login(login).await.subscribe("#").await;
    }
    gateway.client(V3, "cleaned").await.retain("a", "x").await;
    drop(gateway);
    let mut gateway = site.start();
    gateway.measures("sessions", |count| count == 0).await;
    assert!(!gateway.login(brief).await.session_present);
    assert!(!gateway.login(Login::persistent(V3, "cleaned")).await.session_present);
}

#[tokio::test]
async fn what_discovery_has_taught_survives_although_it_was_not_retained() {
    let site = Site::new("");
    let gateway = site.start();
    let mut device = gateway.client(V3, "d").await;
    for (name, unit) in [("z", "K"), ("y", "°F"), ("x", "°C")] {
        let config = format!(r#"{{"stat_t": "probe", "dev_cla": "temperature", "unit_of_meas": "{unit}"}}"#);
        device.publish(&format!("homeassistant/sensor/{name}/config"), config).await;
    }
    device.publish("homeassistant/sensor/x/config", "").await;
    device.publish("spBv1.0/site/NBIRTH/edge", b"\x12\x0a\x0a\x04Temp\x10\x07\x20\x03").await;
    drop(gateway);

    let gateway = site.start();
    let mut subscriber = gateway.subscriber(V3, "s", "$match/temperature~; format=value").await;
    subscriber.publish("probe", "86").await;
    subscriber.publish("spBv1.0/site/NDATA/edge", b"\x12\x04\x10\x07\x50\x15").await;
    assert_eq!(subscriber.texts().await, ["30", "21"]);
}

/// The kills fall among the firings. The publisher sends its messages again after each, as a device would.
#[tokio::test]
async fn sixty_kills_lose_no_alarm() {
    const KILLS: usize = 60;
    const PROBES: usize = 40;
    let action = "publish = 'alarms'\npayload = '{{source}}'";
    let (site, login) = (
        Site::new(&rule("hot", "temperature~ > 26 °C; on=change", "", action)),
        Login::persistent(V5, "manager"),
    );
    let mut gateway = site.start();
    let mut manager = gateway.login(login.clone()).await;
    manager.subscribe("alarms").await;
    manager.disconnect().await;
    let topics: Vec<_> = (0..KILLS * PROBES).map(|number| format!("lab/probe{number}")).collect();
    let mut random = fastrand::Rng::with_seed(1);
    for round in topics.chunks(PROBES) {
        let messages = || round.iter().map(|topic| Outgoing::new(topic, HOT));
        let (mut probes, mut watcher) =
            (gateway.client(V5, "probes").await, gateway.subscriber(V5, "w", "alarms").await);
        let (alarms, pause) = (random.usize(1..PROBES / 2), Duration::from_micros(random.u64(..2000)));
        let kill = async {
            for _ in 0..alarms {
                watcher.next().await;
            }
            std::thread::sleep(pause);
            drop(gateway);
        };
        tokio::join!(probes.offer_all(messages()), kill);
        gateway = site.start();
        assert!(gateway.client(V5, "probes").await.send_all(messages()).await);
    }
    let told: BTreeSet<_> = gateway.login(login).await.texts().await.into_iter().collect();
    let lost: Vec<_> = topics.iter().filter(|topic| !told.contains(*topic)).collect();
    assert!(lost.is_empty(), "{} lost: {lost:?}", lost.len());
}
