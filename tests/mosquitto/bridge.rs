//! Mosquitto's own bridge, as a client of the gateway.

use crate::rig::Version::V5;
use crate::rig::*;

#[tokio::test]
#[ignore = "needs Mosquitto"]
async fn a_bridge_with_default_settings_carries_messages_both_ways_without_an_echo() {
    let gateway = Gateway::start();
    gateway.client(V5, "p").await.retain("ready", "x").await;
    let site = Site::new("");
    let bridge = format!("connection up\naddress 127.0.0.1:{}\ntopic # both", gateway.port);
    let mosquitto = Mosquitto::start(&site, &bridge).await;
    let mut clients =
        [gateway.subscriber(V5, "s", "#").await, mosquitto.subscriber(Login::new(V5, "s"), "#").await];
    // It reaches Mosquitto once the bridge has subscribed.
    for client in &mut clients {
        assert_eq!(client.next().await.topic, "ready");
    }
    // The sides take turns, so an echo would come before the next message.
    for number in 0..6 {
        let topic = format!("message/{number}");
        clients[number % 2].publish(&topic, "x").await;
        for client in &mut clients {
            assert_eq!(client.next().await.topic, topic);
        }
    }
    let state = gateway.subscriber(V5, "state", "$SYS/broker/connection/+/state").await.texts().await;
    assert_eq!(state, ["1"]);
}
