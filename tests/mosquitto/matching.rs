//! Matches, replays and explanations inside Mosquitto.

use crate::rig::Version::{V3, V5};
use crate::rig::*;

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
async fn the_sites_files_are_used() {
    let site = Site::new("site.files = ['assets.csv']");
    site.write("assets.csv", "client id,floor\npublisher,2\n");
    let mosquitto = Mosquitto::start(&site, "").await;
    let mut reader = mosquitto.subscriber(Login::new(V3, "r"), "$match/floor; format=value/#").await;
    mosquitto.publisher().await.publish("lab", HOT).await;
    assert_eq!(reader.texts().await, ["2"]);
}
