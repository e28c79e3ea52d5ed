//! An announcement whose effect shows in the delivered value.

use super::Client;

/// A Home Assistant config that scales a topic's temperature by 0.1.
pub fn scaling_config(topic: &str) -> String {
    let template = "{{ value_json.temperature * 0.1 }}";
    format!(
        r#"{{"stat_t": "{topic}", "dev_cla": "temperature", "unit_of_meas": "°C", "val_tpl": "{template}"}}"#
    )
}

/// What a temperature of 95 on a topic is delivered as. The client must be allowed to read and write the topic.
pub async fn delivered_value(mut client: Client, topic: &str) -> String {
    client.subscribe(&format!("$match/temperature~; format=value/{topic}")).await;
    client.publish(topic, r#"{"temperature": 95}"#).await;
    let text = client.only().await.text();
    client.disconnect().await;
    text
}
