//! Sessions that are taken over, absent or restored after a restart.

use std::io::{Read, Write};
use std::net::TcpStream;

use super::{ACL, VALUES};
use crate::rig::Version::{V3, V5};
use crate::rig::*;

#[tokio::test]
#[ignore = "needs Mosquitto"]
async fn a_replay_does_not_go_to_another_user_who_takes_the_id_at_that_moment() {
    for config in Mosquitto::acl_configs() {
        let site = Site::new("");
        site.write("acl", ACL);
        let mosquitto = Mosquitto::start(&site, &config).await;
        mosquitto.publisher().await.retain("lab/a", HOT).await;
        for (is_clean, is_in_one_iteration) in [(true, false), (true, true), (false, false), (false, true)] {
            let heard = take_over_a_new_subscriber(&mosquitto, is_clean, is_in_one_iteration).await;
            assert_eq!(heard.len(), 4, "more than a CONNACK: {}", String::from_utf8_lossy(&heard));
        }
    }
}

/// Ann subscribes, and bob connects with her id. Returns the bytes that he gets.
async fn take_over_a_new_subscriber(
    mosquitto: &Mosquitto<'_>,
    is_clean: bool,
    is_in_one_iteration: bool,
) -> Vec<u8> {
    let text = |text: &str| [&[0, text.len() as u8], text.as_bytes()].concat();
    let packet = |kind: u8, body: &[&[u8]]| [vec![kind, body.concat().len() as u8], body.concat()].concat();
    let flags = if is_clean { 0x82 } else { 0x80 };
    let connect = |name| packet(0x10, &[&text("MQTT"), &[4, flags, 0, 60], &text("shared"), &text(name)]);
    let subscribe = packet(0x82, &[&[0, 1], &text(&hot("#")), &[1]]);

    let [mut bob, mut ann] = [(); 2].map(|()| TcpStream::connect(("127.0.0.1", mosquitto.port)).unwrap());
    ann.write_all(&connect("ann")).unwrap();
    ann.read_exact(&mut [0; 4]).unwrap();
    let mut suback = [0; 5];
    if is_in_one_iteration {
        let both = || {
            ann.write_all(&subscribe).unwrap();
            bob.write_all(&connect("bob")).unwrap();
        };
        mosquitto.in_one_iteration(both).await;
        ann.read_exact(&mut suback).unwrap();
    } else {
        ann.write_all(&subscribe).unwrap();
        ann.read_exact(&mut suback).unwrap();
        bob.write_all(&connect("bob")).unwrap();
    }
    assert_eq!(suback, [0x90, 3, 0, 1, 1]);

    // His next connection ends the first, and gets whatever was queued.
    let mut heard = vec![0; 4];
    bob.read_exact(&mut heard).unwrap();
    let mut again = mosquitto.login(Login::persistent(V3, "shared").user("bob", "x")).await;
    again.has_nothing().await;
    again.disconnect().await;
    bob.read_to_end(&mut heard).unwrap();
    heard
}

#[tokio::test]
#[ignore = "needs Mosquitto"]
async fn what_waited_for_one_user_does_not_go_to_another_with_its_id() {
    for config in Mosquitto::acl_configs() {
        let site = Site::new("");
        site.write("acl", ACL);
        let mosquitto = Mosquitto::start(&site, &config).await;
        let login = |name| Login::persistent(V3, "shared").user(name, "x");
        let mut first = mosquitto.subscriber(login("ann"), &hot("#")).await;
        first.subscribe(VALUES).await;
        first.disconnect().await;
        for (name, expected) in [("ann", 2), ("bob", 0)] {
            mosquitto.publisher().await.publish("lab/a", HOT).await;
            let mut client = mosquitto.login(login(name)).await;
            assert_eq!(client.received().await.len(), expected, "{name}");
            client.disconnect().await;
        }
    }
}

#[tokio::test]
#[ignore = "needs Mosquitto"]
async fn retained_messages_announcements_and_subscriptions_outlast_a_restart() {
    let site = Site::new("");
    let mosquitto = Mosquitto::start(&site, "persistence true").await;
    let mut publisher = mosquitto.publisher().await;
    let announcement = r#"{"stat_t": "attic/x", "dev_cla": "temperature", "unit_of_meas": "°F"}"#;
    publisher.retain("attic/x", "86").await;
    publisher.retain("homeassistant/sensor/x/config", announcement).await;
    mosquitto.subscriber(Login::persistent(V5, "old"), &hot("lab")).await.disconnect().await;
    mosquitto.stop();

    let mosquitto = Mosquitto::start(&site, "persistence true").await;
    mosquitto.publisher().await.publish("lab", HOT).await;
    assert_eq!(mosquitto.login(Login::persistent(V5, "old")).await.topics().await, [hot("lab")]);
    assert_eq!(mosquitto.subscriber(Login::new(V3, "new"), VALUES).await.texts().await, ["30"]);
}

#[tokio::test]
#[ignore = "needs Mosquitto"]
async fn a_sweep_keeps_the_subscriptions_that_remain_and_shows_them_nothing() {
    let site = Site::new("");
    let mosquitto = Mosquitto::start(&site, "").await;
    let mut stays = mosquitto.subscriber(Login::new(V3, "stays"), &hot("#")).await;
    stays.subscribe(VALUES).await;
    mosquitto.subscriber(Login::persistent(V3, "absent"), &hot("+")).await.disconnect().await;
    // A sweep follows two seconds after a subscriber leaves.
    tokio::time::sleep(std::time::Duration::from_secs(3)).await;
    mosquitto.publisher().await.publish("lab", HOT).await;
    assert_eq!(stays.received().await.len(), 2);
    assert_eq!(mosquitto.login(Login::persistent(V3, "absent")).await.topics().await, [hot("lab")]);
}
