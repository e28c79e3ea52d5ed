//! What happens at each limit, and that it is counted.

use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

use crate::rig::Version::{V3, V5};
use crate::rig::*;

#[tokio::test]
async fn at_the_limit_of_connections_a_newcomer_is_refused_but_a_client_may_take_over_its_own() {
    let mut gateway = Gateway::with_config("limits.connections = 2");
    let (first, _second) = (gateway.client(V3, "1").await, gateway.client(V5, "2").await);
    assert!(Client::try_connect(gateway.port, Login::new(V3, "3")).await.is_none());
    let _again = gateway.client(V5, "2").await;
    first.disconnect().await;
    gateway.measures("clients", |clients| clients == 1).await;
    gateway.client(V3, "3").await;
    assert_eq!(gateway.metric(r#"refused_total{kind="connections"}"#), 1);
}

#[tokio::test]
async fn at_the_limit_of_persistent_sessions_clean_and_known_clients_still_connect() {
    let gateway = Gateway::with_config("limits.persistent_sessions = 1");
    gateway.login(Login::persistent(V3, "known")).await.disconnect().await;
    assert!(Client::try_connect(gateway.port, Login::persistent(V5, "new")).await.is_none());
    assert!(gateway.login(Login::persistent(V3, "known")).await.session_present);
    gateway.client(V3, "known").await;
    gateway.login(Login::persistent(V5, "new")).await;
}

#[tokio::test]
async fn subscriptions_and_queries_are_limited_for_each_client_and_for_all() {
    let mut gateway = Gateway::with_config(
        "[limits]\nsubscriptions_per_client = 3\nqueries_per_client = 1\nsubscription_bytes = 50_000",
    );
    let mut client = gateway.subscriber(V5, "c", "$match/a").await;
    for (filter, is_refused) in
        [("$match/b", true), ("$match/a", false), ("1", false), ("2", false), ("3", true), ("2", false)]
    {
        assert_eq!(client.is_refused(filter).await, is_refused, "{filter}");
    }
    client.unsubscribe("$match/a").await;
    client.subscribe("$match/b").await;
    let mut greedy = gateway.subscriber(V5, "greedy", &"x".repeat(30_000)).await;
    assert!(greedy.is_refused("y").await);
    assert_eq!(gateway.metric(r#"refused_total{kind="subscriptions"}"#), 3);
}

#[tokio::test]
async fn at_the_limit_of_retained_messages_a_new_topic_is_delivered_but_not_acknowledged() {
    let mut gateway = Gateway::with_config("limits.retained_bytes = 100_000");
    let mut client = gateway.subscriber(V5, "c", "#").await;
    assert!(
        !client
            .send_all((0..12).map(|number| Outgoing::new(&number.to_string(), [b'a'; 10_000]).retained()))
            .await
    );
    assert_eq!(client.received().await.len(), 12);
    client.retain("0", [b'b'; 10_100]).await;
    assert_eq!(gateway.subscriber(V3, "s", "#").await.received().await.len(), 8);
    assert_eq!(gateway.metric(r#"dropped_total{reason="retained_full"}"#), 4);
    gateway.counts("dropped/retained_full", 4).await;
}

#[tokio::test]
async fn all_backlogs_together_are_limited_and_a_client_that_keeps_up_loses_nothing() {
    let mut gateway = Gateway::with_config("limits.total_backlog_bytes = 500_000");
    for number in 0..5 {
        gateway.login(Login::persistent(V3, &number.to_string())).await.subscribe("a").await;
    }
    gateway.measures("clients", |clients| clients == 0).await;
    let mut client = gateway.subscriber(V3, "c", "a").await;
    for _ in 0..100 {
        client.publish("a", [b'a'; 10_000]).await;
    }
    assert_eq!(client.received().await.len(), 100);
    assert!((490_000..560_000).contains(&gateway.metric("backlog_bytes")));
    // The five share the messages that fit, which are about half.
    assert!((250..280).contains(&gateway.metric(r#"dropped_total{reason="backlog_full"}"#)));
}

#[tokio::test]
async fn sockets_that_never_log_in_are_closed_and_quiet_clients_are_not() {
    let mut gateway = Gateway::with_config("");
    let mut quiet = Stepper::connect(gateway.port, Login::new(V5, "quiet")).await;
    let mut silent = TcpStream::connect(("127.0.0.1", gateway.port)).await.unwrap();
    tokio::time::timeout(TIMEOUT, silent.read_to_end(&mut Vec::new())).await.unwrap().unwrap();
    quiet.subscribe("a").await;
    assert_eq!(gateway.metric(r#"refused_total{kind="connections"}"#), 1);
}

#[tokio::test]
async fn metrics_and_sys_have_the_same_counters() {
    let mut gateway =
        Gateway::with_config("bridge = [{ name = 'up', address = 'mqtt://127.0.0.1:0', out = ['a'] }]");
    let page = gateway.get("/metrics", "");
    let (head, body) = page.split_once("\r\n\r\n").unwrap();
    assert!(head.contains("text/plain; version=0.0.4"));
    assert!(
        body.contains(
            "# TYPE tildemq_bridge_sent_total counter\ntildemq_bridge_sent_total{bridge=\"up\"} 0\n"
        ),
        "{body}"
    );
    let mut topics = gateway.subscriber(V3, "s", "$SYS/tildemq/#").await.topics().await;
    topics.sort();
    topics.dedup();
    assert_eq!(topics.len(), body.lines().filter(|line| !line.starts_with('#')).count());
    assert!(gateway.get("/other", "").contains(" 404 "));
}
