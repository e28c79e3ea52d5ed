//! Which topics an announcement may describe.

use super::user;
use crate::rig::*;

async fn manager(mosquitto: &Mosquitto<'_>) -> Client {
    mosquitto.login(user("manager", "manager")).await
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
        let will = Outgoing::new("devices/s1/sensor/w/config", scaling_config("secret/tank")).retained();
        let mut sensor = mosquitto.login(user("sensor", "s1").will(will)).await;
        sensor.retain("devices/s1/sensor/x/config", scaling_config("secret/boiler")).await;
        sensor.retain("devices/s1/sensor/y/config", scaling_config("devices/s1/state")).await;
        sensor.retain("devices/s1/sensor/z/config", scaling_config("hall/probe")).await;
        drop(sensor);
        mosquitto.lost("s1").await;
        let mut hub = mosquitto.login(user("hub", "hub")).await;
        hub.retain("ha/sensor/x/config", scaling_config("lab/probe")).await;
        hub.retain("homeassistant/sensor/x/config", scaling_config("attic/probe")).await;
        for _ in 0..2 {
            for (topic, expected) in [
                ("secret/boiler", "95"),
                ("secret/tank", "95"),
                ("devices/s1/state", "9.5"),
                ("hall/probe", "9.5"),
                ("lab/probe", "9.5"),
                ("attic/probe", "95"),
            ] {
                assert_eq!(
                    delivered_value(manager(&mosquitto).await, topic).await,
                    expected,
                    "{topic} with {config}"
                );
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
    publisher.retain("devices/far/sensor/x/config", scaling_config("secret/boiler")).await;
    publisher.retain("devices/far/sensor/y/config", scaling_config("devices/far/state")).await;

    let mut mosquitto = Mosquitto::start(&site, &format!("{config}\n{bridge}")).await;
    let mut waiter = mosquitto.subscriber(user("manager", "waits"), "devices/#").await;
    for _ in 0..2 {
        waiter.next().await;
    }
    for _ in 0..2 {
        assert_eq!(delivered_value(manager(&mosquitto).await, "secret/boiler").await, "95");
        assert_eq!(delivered_value(manager(&mosquitto).await, "devices/far/state").await, "9.5");
        mosquitto.stop();
        mosquitto = Mosquitto::start(&site, config).await;
    }
}
