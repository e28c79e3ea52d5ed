//! `tildemq demo`.

use crate::rig::Version::V3;
use crate::rig::*;

#[tokio::test]
async fn every_line_that_the_demo_prints_delivers() {
    let gateway = Gateway::run(&["demo", "--listen", "127.0.0.1:0"]);
    let command = format!("  mosquitto_sub -h 127.0.0.1 -p {} -v -t '", gateway.port);
    let lines = std::iter::repeat_with(|| gateway.printed()).take_while(|line| !line.contains("Ctrl-C"));
    let filters: Vec<_> =
        lines.filter_map(|line| Some(line.strip_prefix(&command)?.strip_suffix('\'')?.to_owned())).collect();
    assert_eq!(filters.len(), 14);

    let (explanations, queries): (Vec<_>, Vec<_>) =
        filters.iter().partition(|filter| filter.starts_with("$explain/"));
    let mut subscribers = Vec::new();
    for filter in &queries {
        subscribers.push(gateway.subscriber(V3, filter, filter).await);
    }
    for (filter, subscriber) in queries.iter().zip(&mut subscribers) {
        println!("waiting for {filter}");
        assert!(subscriber.next().await.topic.starts_with(filter.trim_end_matches('#')));
    }
    let hot_room = subscribers[0].next().await.json()["source"].to_string();
    let explanation = gateway.subscriber(V3, "e", explanations[0]).await.only().await.json().to_string();
    assert!(explanation.contains(&hot_room), "{hot_room} is not in {explanation}");
    gateway.stop().await;
}

#[tokio::test]
async fn the_window_rule_turns_the_librarys_thermostats_down_and_back() {
    let gateway = Gateway::run(&["demo", "--listen", "127.0.0.1:0"]);
    let mut subscriber = gateway
        .subscriber(V3, "s", "$match/setpoint~, room = Library, owner = Facilities; format=value/#")
        .await;
    for (end, expected) in [
        ("library_valve", "8"),
        ("status", "8"),
        ("state", "10"),
        ("library_valve", "21"),
        ("status", "20.5"),
    ] {
        while Some(subscriber.next().await)
            .is_none_or(|next| !next.topic.ends_with(end) || next.text() != expected)
        {}
    }
    assert!(!gateway.stop().await.contains("nothing was sent"));
}
