//! Starting with a config, and reloading it.

use super::{ACL, user};
use crate::rig::Version::V5;
use crate::rig::*;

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
