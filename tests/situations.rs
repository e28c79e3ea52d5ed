//! Situations as subscriptions. `plugin/tests` has their logic.

use crate::rig::Version::V5;
use crate::rig::*;

#[tokio::test]
async fn a_timer_fires_without_a_message_and_the_next_message_clears_it() {
    for version in VERSIONS {
        let gateway = Gateway::start();
        let mut manager = gateway.subscriber(version, "manager", &format!("{HOT_QUERY} for 1 s/#")).await;
        let mut probe = gateway.client(version, "probe").await;
        probe.publish("lab/probe", HOT).await;
        probe.publish("lab/probe", HOT).await;
        let fired = manager.next().await;
        assert_eq!(fired.topic, format!("{HOT_QUERY} for 1 s/lab/probe"));
        assert_eq!(
            (&fired.json()["state"], &fired.json()["events"][0]["values"]["temperature"]),
            (&"fired".into(), &30.into())
        );
        probe.publish("lab/probe", COOL).await;
        assert_eq!(manager.next().await.json()["state"], "cleared");
        manager.unsubscribe(&format!("{HOT_QUERY} for 1 s/#")).await;
        gateway.counts("queries", 0).await;
    }
}

#[tokio::test]
async fn an_aggregate_uses_only_topics_that_its_subscriber_may_read() {
    let access = "[[access]]\nread = ['hall/#']\n[[access]]\nclient = 'manager'\nread = ['#']\nwrite = ['#']";
    let (gateway, filter) = (Gateway::with_config(access), "$match/sum(power~) > 1 kW/#");
    let (mut guest, mut manager) =
        (gateway.subscriber(V5, "guest", filter).await, gateway.subscriber(V5, "manager", filter).await);
    manager.publish("vault/meter", r#"{"power_w": 900}"#).await;
    manager.publish("hall/meter", r#"{"power_w": 200}"#).await;
    assert_eq!(manager.next().await.json()["aggregate"]["value"], 1.1);
    manager.publish("hall/meter", r#"{"power_w": 1500}"#).await;
    let seen = guest.next().await;
    assert_eq!((&seen.json()["aggregate"]["value"], seen.property("state")), (&1.5.into(), vec!["fired"]));
    assert!(!seen.text().contains("vault"));
}

#[tokio::test]
async fn a_new_subscriber_learns_what_is_active_from_retained_messages() {
    let gateway = Gateway::start();
    let mut device = gateway.client(V5, "device").await;
    device.retain("a/window", r#"{"contact": "open", "room": "lab"}"#).await;
    device.retain("a/radiator", r#"{"heating": "on", "room": "lab"}"#).await;
    for id in ["first", "second"] {
        let mut manager =
            gateway.subscriber(V5, id, "$match/(contact~ = open) while (heating = on) by room").await;
        assert_eq!(manager.next().await.json()["events"].as_array().unwrap().len(), 2);
    }
}

#[tokio::test]
async fn reaching_the_bound_is_reported() {
    let mut gateway = Gateway::with_config("matching.situations.states_per_query = 2");
    let mut client = gateway.subscriber(V5, "c", &format!("{HOT_QUERY} for 1 h")).await;
    assert!(client.send_all((0..5).map(|number| Outgoing::new(&format!("lab/probe{number}"), HOT))).await);
    gateway.measures(r#"dropped_total{reason="situation_full"}"#, |count| count > 0).await;
}

#[tokio::test]
async fn clearing_a_retained_message_clears_a_situation_that_started_from_it() {
    let gateway = Gateway::start();
    let mut client = gateway.client(V5, "c").await;
    client.retain("lab/probe/temperature", "30").await;
    client.subscribe(&format!("{HOT_QUERY}; on=change")).await;
    assert_eq!(client.only().await.json()["state"], "fired");
    client.retain("lab/probe/temperature", "").await;
    assert_eq!(client.only().await.json()["state"], "cleared");
}

#[tokio::test]
async fn a_reload_that_takes_a_topic_away_clears_its_situation_and_leaves_the_others() {
    let access = |read: &str| format!("[[access]]\nread = [{read}]\nwrite = ['#']");
    let (site, query) = (Site::new(&access("'lab/#', 'hall/#'")), "temperature~ > 26 °C; on=change");
    let mut gateway = site.start();
    let mut stream = gateway.web().watch(&format!("{query}&topics=lab/#"));
    let mut client = gateway.subscriber(V5, "c", &format!("$match/{query}")).await;
    for topic in ["lab/probe", "hall/probe", "vault/probe"] {
        client.publish(topic, HOT).await;
    }
    assert_eq!((client.received().await.len(), &stream.next().unwrap()["state"]), (2, &"fired".into()));
    site.configure(&access("'hall/#', 'vault/#'"));
    gateway.reload();
    let told: Vec<_> = client.received().await.iter().map(Received::json).collect();
    let transitions: Vec<_> = told.iter().map(|one| [&one["state"], &one["source"]]).collect();
    assert_eq!(transitions, [["cleared", "lab/probe"], ["fired", "vault/probe"]]);
    assert!(told[0]["reason"] == "rule" && told[0].get("values").is_none(), "{}", told[0]);
    assert_eq!(stream.map(|one| one["state"].clone()).collect::<Vec<_>>(), ["cleared"]);
    client.publish("hall/probe", COOL).await;
    assert_eq!(client.only().await.json()["state"], "cleared");
}

#[tokio::test]
async fn a_stream_keeps_its_situation_through_a_reload() {
    let site = Site::new("");
    let mut gateway = site.start();
    let mut stream = gateway.web().watch("temperature~ > 26 °C; on=change");
    let mut probe = gateway.client(V5, "probe").await;
    probe.publish("lab/probe", HOT).await;
    for config in ["", "matching.cache_mb = 40"] {
        site.configure(config);
        gateway.reload();
    }
    probe.publish("lab/probe", COOL).await;
    assert_eq!([(); 2].map(|()| stream.next().unwrap()["state"].clone()), ["fired", "cleared"]);
}

#[tokio::test]
async fn a_bridge_clears_the_situation_that_a_reload_takes_from_it() {
    let upstream = Gateway::start();
    let mut far = upstream.subscriber(V5, "far", "#").await;
    let bridge = |out: &str| {
        format!("[[bridge]]\nname = 'up'\naddress = 'mqtt://127.0.0.1:{}'\nout = ['{out}']", upstream.port)
    };
    let site = Site::new(&bridge(&format!("{HOT_QUERY}; on=change/#")));
    let mut gateway = site.start();
    gateway.client(V5, "probe").await.publish("lab/probe", HOT).await;
    assert_eq!(far.next().await.json()["state"], "fired");
    gateway.measures(r#"bridge_spool_messages{bridge="up"}"#, |count| count == 0).await;
    site.configure(&bridge("other"));
    gateway.reload();
    assert_eq!(far.next().await.json()["state"], "cleared");
}
