//! The plugin inside the real Mosquitto. These need that program, so they run only with `--ignored`.

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::rig::Version::{V3, V5};
use crate::rig::*;

const VALUES: &str = "$match/temperature~ > 26 °C; format=value";
const ACL: &str = "
topic read public/#
user device
topic write #
user ann
topic read lab/#
topic deny lab/safe
topic write hall
topic read home/ann/diary
user bob
topic readwrite a room/+
pattern read home/%u/#
pattern read by/%c
pattern deny home/%u/diary
pattern read part/dev-%c
";

fn user(name: &str, id: &str) -> Login {
    if name.is_empty() { Login::new(V3, id) } else { Login::new(V3, id).user(name, "x") }
}

#[tokio::test]
#[ignore = "needs Mosquitto"]
async fn two_lines_give_mosquitto_matches_replays_and_explanations() {
    for version in VERSIONS {
        let site = Site::new("[[matching.field]]\npath = 'x9'\nquantity = 'temperature'\nunit = '°F'");
        let mosquitto = Mosquitto::start(&site, "").await;
        let mut publisher = mosquitto.publisher().await;
        publisher.retain("lab/old", HOT).await;
        publisher.retain("lab/cleared", HOT).await;
        publisher.retain("lab/cleared", "").await;
        let mut plain = mosquitto.subscriber(Login::new(version, "plain"), "lab/new").await;
        let mut nested = mosquitto.subscriber(Login::new(version, "nested"), &hot("#")).await;
        let mut bare = mosquitto.subscriber(Login::new(version, "bare"), HOT_QUERY).await;
        publisher.publish("lab/new", r#"{"x9": 86}"#).await;
        publisher.publish("lab/cool", COOL).await;
        publisher.publish("$private/lab", HOT).await;

        let matches = nested.received().await;
        assert_eq!(topics(&matches), [hot("lab/old"), hot("lab/new")]);
        assert_eq!(
            (matches[1].json()["values"]["temperature"].as_f64(), matches[1].qos),
            (Some(30.0), QoS::AtLeastOnce)
        );
        assert!(
            version == V3
                || matches[1].property("score") == [matches[1].json()["score"].to_string()]
                    && matches[1].property("theme").len() == 1
        );
        assert_eq!(bare.topics().await, [HOT_QUERY; 2]);
        assert_eq!(plain.texts().await, [r#"{"x9": 86}"#]);
        plain.subscribe("$explain/temperature~").await;
        assert!(plain.only().await.text().contains("lab/cool"));

        nested.unsubscribe(&hot("#")).await;
        publisher.publish("lab/new", HOT).await;
        nested.has_nothing().await;
        mosquitto.stop();
    }
}

#[tokio::test]
#[ignore = "needs Mosquitto"]
async fn bad_queries_and_forged_matches_are_refused() {
    let site = Site::new("");
    let mosquitto = Mosquitto::start(&site, "").await;
    let mut client = mosquitto.subscriber(Login::new(V5, "s"), &hot("#")).await;
    for filter in ["$match/a >/#", "$match/#", "$match/+/a", "$match/rain~ > 5 mm/h", "$share/g/$match/a/#"] {
        assert!(client.is_refused(filter).await, "{filter}");
    }
    mosquitto.logged("column 4").await;
    assert!(!mosquitto.publisher().await.send(Outgoing::new(&hot("lab"), "forged")).await);
    drop(mosquitto.login(Login::new(V3, "forger").will(Outgoing::new(&hot("lab"), "forged"))).await);
    mosquitto.lost("forger").await;
    client.has_nothing().await;
}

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
async fn a_reload_that_mosquitto_rejects_does_not_lift_the_acl() {
    let site = Site::new("");
    site.write("acl", ACL);
    site.write("site.conf", "acl_file acl\n");
    let mosquitto = Mosquitto::start(&site, "").await;
    mosquitto.publisher().await.retain("lab/safe", HOT).await;
    site.write("site.conf", "max_queued_messages\n");
    mosquitto.reload().await;
    let mut reader = mosquitto.subscriber(user("ann", "reader"), "#").await;
    reader.subscribe(&hot("#")).await;
    mosquitto.publisher().await.publish("lab/a", HOT).await;
    assert_eq!(reader.topics().await, ["lab/a"]);
    mosquitto.logged("access rules that its config does not name").await;

    site.write("site.conf", "acl_file acl\n");
    mosquitto.reload().await;
    mosquitto.publisher().await.publish("lab/a", HOT).await;
    assert_eq!(reader.topics().await, ["lab/a".into(), hot("lab/a")]);
}

#[tokio::test]
#[ignore = "needs Mosquitto"]
async fn an_acl_file_that_breaks_at_a_reload_lets_nothing_through() {
    let site = Site::new("");
    site.write("acl", ACL);
    let mosquitto = Mosquitto::start(&site, "acl_file acl").await;
    let mut bob = mosquitto.login(Login::new(V5, "bob").user("bob", "x")).await;
    site.write("acl", "topics read #\n");
    mosquitto.reload().await;
    mosquitto.logged("`topics` is not").await;
    if Mosquitto::is_2_0() {
        assert!(!bob.send(Outgoing::new("lab/a", HOT)).await);
        mosquitto.logged("has not loaded its ACL file").await;
    } else {
        assert!(!mosquitto.ended());
    }
}

#[tokio::test]
#[ignore = "needs Mosquitto"]
async fn a_replay_does_not_go_to_another_user_who_takes_the_id_at_that_moment() {
    for config in Mosquitto::acl_configs() {
        let site = Site::new("");
        site.write("acl", ACL);
        let mosquitto = Mosquitto::start(&site, &config).await;
        mosquitto.publisher().await.retain("lab/a", HOT).await;
        for (is_clean, is_in_one_turn) in [(true, false), (true, true), (false, false), (false, true)] {
            let heard = take_over_a_new_subscriber(&mosquitto, is_clean, is_in_one_turn).await;
            assert_eq!(heard.len(), 4, "more than a CONNACK: {}", String::from_utf8_lossy(&heard));
        }
    }
}

/// Ann subscribes, and bob connects with her id. Returns the bytes that he gets.
async fn take_over_a_new_subscriber(
    mosquitto: &Mosquitto<'_>,
    is_clean: bool,
    is_in_one_turn: bool,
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
    if is_in_one_turn {
        let both = || {
            ann.write_all(&subscribe).unwrap();
            bob.write_all(&connect("bob")).unwrap();
        };
        mosquitto.in_one_turn(both).await;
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
async fn checking_a_retained_messages_source_does_not_match_it_again() {
    let site = Site::new("");
    let mosquitto = Mosquitto::start(&site, "check_retain_source true").await;
    let mut reader = mosquitto.subscriber(Login::new(V3, "reader"), &hot("#")).await;
    mosquitto.publisher().await.retain("lab", HOT).await;
    assert_eq!(mosquitto.subscriber(Login::new(V3, "plain"), "lab").await.topics().await, ["lab"]);
    assert_eq!(reader.topics().await, [hot("lab")]);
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

#[tokio::test]
#[ignore = "needs Mosquitto"]
async fn a_reload_brings_in_new_rules_and_takes_them_away() {
    let site = Site::new("");
    site.write("acl", ACL);
    let mosquitto = Mosquitto::start(&site, "").await;
    let (mut publisher, mut reader) =
        (mosquitto.publisher().await, mosquitto.subscriber(user("ann", "r"), "hall").await);
    reader.subscribe(&hot("#")).await;
    for (lines, expected) in
        [("acl_file acl", vec![hot("lab")]), ("", vec![hot("lab"), "hall".into(), hot("hall")])]
    {
        site.write("site.conf", lines);
        mosquitto.reload().await;
        publisher.publish("lab", HOT).await;
        publisher.publish("hall", HOT).await;
        assert_eq!(reader.topics().await, expected);
    }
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

/// A Home Assistant config that scales a topic's temperature by 0.1.
fn tenth(topic: &str) -> String {
    let template = "{{ value_json.temperature * 0.1 }}";
    format!(
        r#"{{"stat_t": "{topic}", "dev_cla": "temperature", "unit_of_meas": "°C", "val_tpl": "{template}"}}"#
    )
}

/// What 95 on a topic is delivered as.
async fn reading(mosquitto: &Mosquitto<'_>, topic: &str) -> String {
    let filter = format!("$match/temperature~; format=value/{topic}");
    let mut manager = mosquitto.subscriber(user("manager", "manager"), &filter).await;
    manager.publish(topic, r#"{"temperature": 95}"#).await;
    let text = manager.only().await.text();
    manager.disconnect().await;
    text
}

#[tokio::test]
#[ignore = "needs Mosquitto"]
async fn an_announcement_counts_under_a_prefix_or_for_its_publishers_own_topics_also_after_a_restart() {
    for config in Mosquitto::acl_configs() {
        let site = Site::new("matching.discovery_prefixes = ['ha']");
        site.write(
            "acl",
            "user manager\ntopic #\nuser hub\ntopic ha/#\ntopic homeassistant/#\n\
             user sensor\ntopic write hall/probe\ntopic read secret/#\npattern write devices/%c/#\n",
        );
        let config = format!("{config}\npersistence true");
        let mut mosquitto = Mosquitto::start(&site, &config).await;
        let will = Outgoing::new("devices/s1/sensor/w/config", tenth("secret/tank")).retained();
        let mut sensor = mosquitto.login(user("sensor", "s1").will(will)).await;
        sensor.retain("devices/s1/sensor/x/config", tenth("secret/boiler")).await;
        sensor.retain("devices/s1/sensor/y/config", tenth("devices/s1/state")).await;
        sensor.retain("devices/s1/sensor/z/config", tenth("hall/probe")).await;
        drop(sensor);
        mosquitto.lost("s1").await;
        let mut hub = mosquitto.login(user("hub", "hub")).await;
        hub.retain("ha/sensor/x/config", tenth("lab/probe")).await;
        hub.retain("homeassistant/sensor/x/config", tenth("attic/probe")).await;
        for _ in 0..2 {
            for (topic, expected) in [
                ("secret/boiler", "95"),
                ("secret/tank", "95"),
                ("devices/s1/state", "9.5"),
                ("hall/probe", "9.5"),
                ("lab/probe", "9.5"),
                ("attic/probe", "95"),
            ] {
                assert_eq!(reading(&mosquitto, topic).await, expected, "{topic} with {config}");
            }
            mosquitto.stop();
            mosquitto = Mosquitto::start(&site, &config).await;
        }
    }
}

#[tokio::test]
#[ignore = "needs Mosquitto"]
async fn an_announcement_from_a_bridge_counts_only_near_its_own_topic_also_after_a_restart() {
    let (far_site, site) = (Site::new(""), Site::new(""));
    let far = Mosquitto::start(&far_site, "").await;
    site.write("acl", "user manager\ntopic #\n");
    let config = "acl_file acl\npersistence true";
    let bridge = format!("connection up\naddress 127.0.0.1:{}\ntopic devices/# in 1", far.port);
    let mut publisher = far.publisher().await;
    publisher.retain("devices/far/sensor/x/config", tenth("secret/boiler")).await;
    publisher.retain("devices/far/sensor/y/config", tenth("devices/far/state")).await;

    let mut mosquitto = Mosquitto::start(&site, &format!("{config}\n{bridge}")).await;
    let mut manager = mosquitto.subscriber(user("manager", "waits"), "devices/#").await;
    for _ in 0..2 {
        manager.next().await;
    }
    for _ in 0..2 {
        assert_eq!(reading(&mosquitto, "secret/boiler").await, "95");
        assert_eq!(reading(&mosquitto, "devices/far/state").await, "9.5");
        mosquitto.stop();
        mosquitto = Mosquitto::start(&site, config).await;
    }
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

#[tokio::test]
#[ignore = "needs Mosquitto"]
async fn a_config_that_it_cannot_serve_stops_mosquitto_with_the_cause() {
    let other = format!("other {}\nplugin_use other", Mosquitto::own_plugin("dynamic_security"));
    let mut cases = vec![
        ("matching.units = 'imperial'", String::new(), "tildemq.toml"),
        ("", "acl_file missing".into(), "cannot read missing"),
        ("", "plugin other.so".into(), "another plugin is loaded"),
    ];
    if !Mosquitto::is_2_0() {
        cases.push(("", format!("plugin_load {other}"), "another plugin is loaded"));
        cases.push((
            "",
            format!("{}\nlistener 0 open.sock", Mosquitto::acl_configs()[1]),
            "different ACL files",
        ));
    }
    for (config, lines, cause) in cases {
        let site = Site::new(config);
        let mosquitto = Mosquitto::spawn(&site, &lines);
        mosquitto.logged(cause).await;
        assert!(!mosquitto.ended());
    }
}

#[tokio::test]
#[ignore = "needs Mosquitto"]
async fn the_sites_files_are_used() {
    let site = Site::new("site.files = ['assets.csv']");
    site.write("assets.csv", "client id,floor\npublisher,2\n");
    let mosquitto = Mosquitto::start(&site, "").await;
    let mut reader = mosquitto.subscriber(Login::new(V3, "r"), "$match/floor; format=value/#").await;
    mosquitto.publisher().await.publish("lab", HOT).await;
    assert_eq!(reader.texts().await, ["2"]);
}
