//! What a rule's templates can name.

use serde_json::json;

use crate::rig::Version::V5;
use crate::rig::*;

#[tokio::test]
async fn the_device_the_reason_and_the_time_are_there_in_any_format() {
    let action = "on = 'both'\npublish = 'out'\npayload = '{{device}} {{reason}} {{epoch}} {{local_time}}'";
    let gateway = Gateway::with_config(&format!(
        "[matching]\nzone = 'Asia/Kolkata'\n{}",
        rule("r", "temperature~ > 26 °C; on=change; format=value", "", action)
    ));
    let mut client = gateway.subscriber(V5, "probe", "out").await;
    for (payload, reason) in [(HOT, ""), (COOL, "condition")] {
        client.publish("lab", payload).await;
        let text = client.only().await.text();
        let epoch: i64 = text.split(' ').nth(2).unwrap().parse().unwrap();
        let local = jiff::Timestamp::from_second(epoch + 19_800).unwrap().strftime("%Y-%m-%d %H:%M:%S");
        assert_eq!(text, format!("lab {reason} {epoch} {local}"));
        assert!((jiff::Timestamp::now().as_second() - epoch).abs() < 600);
    }
}

#[tokio::test]
async fn a_name_that_the_query_cannot_give_is_refused_by_the_api_and_warned_of_in_the_config() {
    let site = Site::new(&rule("r", "temperature~ > 26 °C", "", "publish = 'out'\npayload = '{{temp}}'"));
    let checked = site.run(&["check"], "");
    assert!(
        checked.code == 0 && checked.errors.contains("`{{temp}}` would always be empty"),
        "{}",
        checked.errors
    );
    let mut gateway = site.start();
    for (query, name, status) in [
        ("temperature~ > 26 °C", "temp", 400),
        ("temperature~ > 26 °C", "aggregate.value", 400),
        ("temperature~ > 26 °C; format=value", "temperature", 400),
        ("temperature~ > 26 °C", "Temperature", 204),
        ("count(leak~ = true) by floor > 1", "count", 204),
        ("*", "humidity", 204),
    ] {
        let rule = json!({"name": "new", "query": query, "action": [{"publish": "out", "payload": format!("{{{{{name}}}}}")}]});
        assert_eq!(gateway.web().send("PUT /api/rules", rule).status, status, "{name} of {query}");
    }
    assert!(gateway.stop().await.contains("`{{temp}}` would always be empty"));
}

#[tokio::test]
async fn a_topic_keeps_its_slashes_if_it_is_from_the_site_and_never_if_it_is_from_a_device() {
    let actions = "publish = '{{siren}}/set'\n[[rule.action]]\npublish = 'out/{{siren}}'";
    let site = Site::new(&format!(
        "site.files = ['site.csv']\n{}",
        rule("r", "leak~ = true, siren", "topics = 'in/+'", actions)
    ));
    site.write("site.csv", "Topic,Siren\nin/a,cellar/horn\nin/b,cellar/horn\n");
    let gateway = site.start();
    let mut client = gateway.subscriber(V5, "probe", "#").await;
    client.publish("in/a", r#"{"leak": true}"#).await;
    client.publish("in/b", r#"{"leak": true, "siren": "door/lock"}"#).await;
    assert_eq!(
        client.topics().await,
        ["in/a", "cellar/horn/set", "out/cellar%2Fhorn", "in/b", "door%2Flock/set", "out/door%2Flock"]
    );
}
