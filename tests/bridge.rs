//! Bridges, here to a second gateway. The stress program has them to rumqttd and Mosquitto.

use crate::rig::Version::{V3, V5};
use crate::rig::*;

pub const PROTOCOLS: [&str; 2] = ["3.1.1", "5"];
pub const SPOOLED: &str = r#"bridge_spool_messages{bridge="up"}"#;

pub fn bridge(port: u16, protocol: &str, rest: &str) -> String {
    format!(
        "[[bridge]]\nname = 'up'\naddress = 'mqtt://127.0.0.1:{port}'\nprotocol = '{protocol}'\nkeep_alive_seconds = 5\n{rest}\n"
    )
}

/// The next texts that are new. A bridge may repeat what was in flight.
pub async fn distinct(client: &mut Client, count: usize) -> Vec<String> {
    let mut texts = Vec::new();
    while texts.len() < count {
        let text = client.next().await.text();
        texts.extend((!texts.contains(&text)).then_some(text));
    }
    texts
}

#[tokio::test]
async fn only_what_matters_crosses_already_normalised_under_the_prefix() {
    for protocol in PROTOCOLS {
        let upstream = Gateway::start();
        let mut far = upstream.subscriber(V5, "far", "#").await;
        let out = format!(
            "prefix = 'site'\nout = ['alarm/#', '+/fire', {{ filter = '{HOT_QUERY}; format=value', prefix = 'hot' }}]"
        );
        let gateway = Gateway::with_config(&bridge(upstream.port, protocol, &out));
        let mut device = gateway.client(V5, "d").await;
        device
            .send_all(
                [("cool", COOL), ("probe", HOT)]
                    .map(|(topic, payload)| Outgoing::new(topic, payload).retained()),
            )
            .await;
        device.send(Outgoing::new("alarm/fire", "on").retained().property("zone", "3")).await;
        device.publish("alarm/end", "x").await;
        let crossed = [far.next().await, far.next().await, far.next().await];
        assert_eq!(topics(&crossed), ["hot/probe", "site/alarm/fire", "site/alarm/end"]);
        assert_eq!(
            (crossed[0].text().as_str(), crossed[1].property("zone").len()),
            ("30", usize::from(protocol == "5"))
        );
        assert_eq!(upstream.subscriber(V3, "late", "#").await.topics().await, ["site/alarm/fire"]);
    }
}

#[tokio::test]
async fn the_spool_outlasts_a_restart_whatever_the_qos_and_drains_in_order_unprompted() {
    for protocol in PROTOCOLS {
        let upstream = Gateway::start();
        let (mut far, link) =
            (upstream.subscriber(V3, "far", "#").await, Proxy::to(upstream.port).await.unwrap());
        let site = Site::new(&bridge(link.port, protocol, "out = ['a']"));
        let numbers: Vec<_> = (0..900).map(|number| number.to_string()).collect();
        let levels = [QoS::AtMostOnce, QoS::ExactlyOnce, QoS::AtLeastOnce];
        for (part, qos) in numbers.chunks(300).zip(levels) {
            let gateway = site.start();
            gateway
                .client(V3, "d")
                .await
                .send_all(part.iter().map(|number| Outgoing::new("a", number).qos(qos)))
                .await;
            if qos == QoS::AtMostOnce {
                gateway.stop().await;
            }
        }
        let mut gateway = site.start();
        assert_eq!(gateway.metric(SPOOLED), 900);
        link.restore();
        assert_eq!(distinct(&mut far, 900).await, numbers);
        gateway.measures(SPOOLED, |count| count == 0).await;
        far.has_nothing().await;
    }
}

#[tokio::test]
async fn a_link_that_silently_swallows_traffic_loses_nothing() {
    futures_util::future::join_all(PROTOCOLS.map(async |protocol| {
        let upstream = Gateway::start();
        let (mut far, link) =
            (upstream.subscriber(V3, "far", "#").await, Proxy::to(upstream.port).await.unwrap());
        link.restore();
        let mut gateway = Gateway::with_config(&bridge(link.port, protocol, "out = ['a']"));
        let mut device = gateway.client(V3, "d").await;
        device.publish("a", "before").await;
        gateway.measures(SPOOLED, |count| count == 0).await;
        link.swallow();
        device.send_all(["1", "2", "3"].map(|text| Outgoing::new("a", text))).await;
        gateway.measures(r#"bridge_connected{bridge="up"}"#, |connected| connected == 0).await;
        link.restore();
        assert_eq!(distinct(&mut far, 4).await, ["before", "1", "2", "3"]);
    }))
    .await;
}

#[tokio::test]
async fn inbound_the_gateway_stands_beside_a_broker_and_misses_nothing_while_it_is_down() {
    for protocol in PROTOCOLS {
        let existing = Gateway::start();
        let mut device = existing.client(V3, "d").await;
        device.retain("site/probe", HOT).await;
        let (site, login) = (
            Site::new(&bridge(existing.port, protocol, "prefix = 'site'\nin = ['#']")),
            Login::persistent(V3, "s"),
        );
        let gateway = site.start();
        let mut manager = gateway.login(login.clone()).await;
        manager.subscribe(&hot("#")).await;
        assert_eq!(manager.next().await.topic, hot("probe"));
        device.retain("site/probe", COOL).await;
        device.publish("site/$SYS/tildemq/clients", "7").await;
        device.publish("site/live", HOT).await;
        assert_eq!(manager.next().await.topic, hot("live"));
        assert_eq!(gateway.subscriber(V3, "late", "#").await.texts().await, [COOL]);
        gateway.counts("refused/messages", 1).await;
        gateway.stop().await;

        device.publish("site/missed", HOT).await;
        let gateway = site.start();
        assert_eq!(gateway.login(login).await.next().await.topic, hot("missed"));
    }
}

#[tokio::test]
async fn the_same_topics_in_both_directions_make_no_loop() {
    for protocol in PROTOCOLS {
        let mut upstream = Gateway::start();
        let gateway = Gateway::with_config(&bridge(upstream.port, protocol, "out = ['#']\nin = ['#']"));
        upstream.measures("subscriptions", |count| count == 1).await;
        let (mut near, mut far) =
            (gateway.subscriber(V3, "near", "#").await, upstream.subscriber(V3, "far", "#").await);
        // The same bytes from each side in turn: none may be taken for an echo, and none come twice.
        for topic in ["a", "a", "end"] {
            near.publish(topic, "x").await;
            assert_eq!([near.next().await.topic, far.next().await.topic], [topic; 2]);
            far.publish(topic, "x").await;
            assert_eq!([near.next().await.topic, far.next().await.topic], [topic; 2]);
        }
        near.has_nothing().await;
        far.has_nothing().await;
    }
}

#[tokio::test]
async fn two_gateways_that_bridge_to_each_other_make_no_loop() {
    let site = Site::new("");
    let mut first = site.start();
    first.metric("clients");
    let mut second = Gateway::with_config(&bridge(first.port, "5", "out = ['#']"));
    site.configure(&bridge(second.port, "5", "out = ['#']"));
    first.reload();
    let mut client = first.subscriber(V3, "c", "#").await;
    client.publish("a", "x").await;
    first.measures(r#"dropped_total{reason="looped"}"#, |count| count == 1).await;
    assert_eq!((client.received().await.len(), second.metric("messages_received_total")), (1, 1));
}

#[tokio::test]
async fn a_situation_that_has_crossed_clears_after_a_reload() {
    let upstream = Gateway::start();
    let mut far = upstream.subscriber(V5, "far", "#").await;
    let out = bridge(upstream.port, "5", &format!("out = ['{HOT_QUERY}; on=change']"));
    let site = Site::new(&out);
    let mut gateway = site.start();
    let mut device = gateway.client(V3, "d").await;
    for matching in ["", "matching.cache_mb = 12\n"] {
        device.publish("probe", HOT).await;
        assert_eq!(far.next().await.json()["state"], "fired");
        gateway.measures(SPOOLED, |count| count == 0).await;
        site.configure(&format!("{matching}{out}"));
        gateway.reload();
        device.publish("probe", COOL).await;
        assert_eq!(far.next().await.json()["state"], "cleared");
    }
}

#[tokio::test]
async fn it_logs_in_over_tls_with_a_password_or_a_certificate_and_checks_the_servers() {
    let listener = "[[listener]]\naddress = '127.0.0.1:0'\ncertificate = 'server.pem'\nkey = 'server.key'\n";
    let (cloud, authority) =
        (Site::with_users(&format!("{listener}{listener}client_ca = 'ca.pem'"), &["ann"]), Authority::new());
    authority.issue_to(&cloud, "server");
    cloud.write("ca.pem", authority.pem());
    let mut upstream = cloud.start();
    let ports = [upstream.port, upstream.next_port()];
    let mut far = upstream
        .login(Login { tls: authority.client(None), ..Login::new(V5, "far").user("ann", "ann") })
        .await;
    far.subscribe("#").await;
    for (port, login) in
        ports.into_iter().zip(["user = 'ann'\npassword = 'ann'", "certificate = 'own.pem'\nkey = 'own.key'"])
    {
        let site = Site::new(
            &bridge(port, "5", &format!("out = ['a']\nca = 'ca.pem'\n{login}")).replace("mqtt:", "mqtts:"),
        );
        authority.issue_to(&site, "own");
        site.write("ca.pem", Authority::new().pem());
        let mut gateway = site.start();
        gateway.client(V3, "d").await.publish("a", login).await;
        assert!(gateway.logged("no link to").contains("certificate"));
        site.write("ca.pem", authority.pem());
        gateway.reload();
        assert_eq!(far.next().await.text(), login);
    }
}

#[tokio::test]
async fn what_the_other_broker_will_never_take_is_counted_and_blocks_nothing() {
    let upstream =
        Gateway::with_config("limits.packet_bytes = 1000\naccess = [{ read = ['#'], write = ['ok'] }]");
    let mut far = upstream.subscriber(V3, "far", "#").await;
    let mut gateway = Gateway::with_config(&bridge(upstream.port, "5", "out = ['#']"));
    let messages =
        [Outgoing::new("ok", [b'a'; 2000]), Outgoing::new("forbidden", "x"), Outgoing::new("ok", "small")];
    gateway.client(V3, "d").await.send_all(messages).await;
    assert_eq!(far.next().await.text(), "small");
    for reason in ["too_large", "rejected"] {
        gateway.measures(&format!("dropped_total{{reason=\"{reason}\"}}"), |count| count == 1).await;
    }
}

#[tokio::test]
async fn a_spool_that_has_filled_the_quota_drains_and_one_with_a_limit_drops() {
    let upstream = Gateway::start();
    let (mut far, link) =
        (upstream.subscriber(V3, "far", "#").await, Proxy::to(upstream.port).await.unwrap());
    let site =
        Site::new(&format!("storage.quota_bytes = 2_000_000\n{}", bridge(link.port, "5", "out = ['#']")));
    let mut gateway = site.start();
    let names: Vec<_> = (0..150).map(|number| number.to_string()).collect();
    let messages = || names.iter().map(|topic| Outgoing::new(topic, [b'a'; 20_000]));
    let mut device = gateway.client(V5, "d").await;
    assert!(!device.send_all(messages()).await);
    let spooled = gateway.metric(SPOOLED) as usize;
    assert!(spooled > 40, "{spooled}");
    link.restore();
    for name in &names[..spooled] {
        assert_eq!(far.next().await.topic, *name);
    }
    gateway.measures("storage_failing", |failing| failing == 0).await;

    gateway.measures(SPOOLED, |count| count == 0).await;
    link.cut();
    site.configure(&format!(
        "storage.quota_bytes = 2_000_000\n{}",
        bridge(link.port, "5", "out = ['#']\nspool_bytes = 200_000")
    ));
    gateway.reload();
    assert!(device.send_all(messages()).await);
    // The last may have been acknowledged while they still waited to be routed.
    let expected = (150 - spooled + 140) as u64;
    gateway.measures(r#"dropped_total{reason="spool_full"}"#, |dropped| dropped == expected).await;
    assert_eq!(gateway.metric(SPOOLED), 10);
}

#[tokio::test]
async fn a_new_rule_sends_the_retained_messages_once() {
    let upstream = Gateway::start();
    let mut far = upstream.subscriber(V3, "far", "#").await;
    let site = Site::new("");
    site.start().client(V3, "d").await.retain("probe", HOT).await;
    site.configure(&bridge(upstream.port, "5", &format!("out = ['{HOT_QUERY}', 'end']")));
    for expected in [&["probe", "end"][..], &["end"]] {
        let mut gateway = site.start();
        gateway.client(V3, "d").await.publish("end", "x").await;
        gateway.measures(SPOOLED, |count| count == 0).await;
        assert_eq!(far.topics().await, expected);
        gateway.stop().await;
    }
}
