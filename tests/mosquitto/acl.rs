//! Matches follow Mosquitto's ACL file.

use super::{ACL, VALUES, user};
use crate::rig::Version::V5;
use crate::rig::*;

#[tokio::test]
#[ignore = "needs Mosquitto"]
async fn each_client_gets_matches_of_just_the_topics_that_mosquitto_lets_it_read() {
    for config in Mosquitto::acl_configs() {
        let sources = "public/a|lab|lab/a|lab/safe|hall|a room/x|home/ann/a|home/ann/diary|home/bob/diary|home//a|by/c|\
                       by/e/f|part/dev-e";
        let sources: Vec<_> = sources.split('|').collect();
        let site = Site::new("");
        site.write("acl", ACL);
        let mosquitto = Mosquitto::start(&site, &config).await;
        let (mut publisher, mut counts) = (mosquitto.publisher().await, Vec::new());
        for (name, id) in [
            ("", "c"),
            ("ann", "c"),
            ("bob", "d"),
            ("eve", "c"),
            ("+", "c"),
            ("ann", "#"),
            ("device", "d"),
            ("eve", "e"),
            ("eve", "e/f"),
        ] {
            let mut client = mosquitto.subscriber(user(name, id), "#").await;
            for filter in [&hot("#"), VALUES] {
                client.subscribe(filter).await;
            }
            let replayed = client.received().await;
            assert!(
                publisher.send_all(sources.iter().map(|topic| Outgoing::new(topic, HOT).retained())).await
            );
            let live = client.received().await;
            client.subscribe("$explain/temperature~").await;
            let explanation = client.only().await.json();

            let sorted = |mut topics: Vec<String>| {
                topics.sort();
                topics
            };
            let plain = |messages: &[Received]| {
                sorted(
                    messages
                        .iter()
                        .map(|one| one.topic.clone())
                        .filter(|topic| !topic.starts_with('$'))
                        .collect(),
                )
            };
            for messages in [&replayed, &live] {
                let matched =
                    messages.iter().filter_map(|one| one.topic.strip_prefix(&hot("")).map(String::from));
                assert_eq!(sorted(matched.collect()), plain(messages), "{name} as {id}");
                assert_eq!(
                    messages.iter().filter(|one| one.topic == VALUES).count(),
                    plain(messages).len(),
                    "{name} as {id}"
                );
            }
            let bound = explanation["bindings"]
                .as_array()
                .unwrap()
                .iter()
                .map(|one| one["topic"].as_str().unwrap().into());
            assert_eq!(sorted(bound.collect()), plain(&live), "{name} as {id}");
            counts.push(plain(&live).len());
            client.disconnect().await;
        }
        // Since 2.1, a name fills in exactly one whole level of a pattern.
        let partial = usize::from(Mosquitto::is_2_0());
        assert_eq!(counts, [2, 5, 1, 1, 0, 3, 0, partial, partial], "{config}");
    }
}

#[tokio::test]
#[ignore = "needs Mosquitto"]
async fn plain_messages_are_judged_by_mosquittos_acl() {
    for config in Mosquitto::acl_configs() {
        let site = Site::new("");
        site.write("acl", ACL);
        let mosquitto = Mosquitto::start(&site, &config).await;
        let mut reader = mosquitto.subscriber(user("ann", "reader"), "#").await;
        let mut bob = mosquitto.login(Login::new(V5, "bob").user("bob", "x")).await;
        let mut publisher = mosquitto.publisher().await;
        for _ in 0..2 {
            publisher.publish("lab/safe", HOT).await;
            publisher.publish("lab/a", HOT).await;
            assert_eq!(reader.topics().await, ["lab/a"], "{config}");
            assert!(!bob.send(Outgoing::new("lab/a", HOT)).await, "{config}");
            mosquitto.reload().await;
        }
    }
}

#[tokio::test]
#[ignore = "needs Mosquitto"]
async fn a_will_is_matched_unless_the_acl_forbids_it() {
    for config in Mosquitto::acl_configs() {
        let site = Site::new("");
        site.write("acl", ACL);
        let mosquitto = Mosquitto::start(&site, &config).await;
        let mut reader = mosquitto.subscriber(user("ann", "reader"), &hot("#")).await;
        assert!(
            !mosquitto
                .login(Login::new(V5, "bob").user("bob", "x"))
                .await
                .send(Outgoing::new("lab/no", HOT))
                .await
        );
        for name in ["bob", "device"] {
            drop(
                mosquitto
                    .login(
                        user(name, &format!("{name}-will")).will(Outgoing::new(&format!("lab/{name}"), HOT)),
                    )
                    .await,
            );
            mosquitto.lost(&format!("{name}-will")).await;
        }
        assert_eq!(reader.topics().await, [hot("lab/device")]);
    }
}
