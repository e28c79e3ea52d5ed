//! What waits for an absent bridge or client leaves room for everything else.

use rusqlite::Connection;

use crate::rig::Version::{V3, V5};
use crate::rig::*;

const QUOTA: &str = "storage.quota_bytes = 2_000_000";

pub fn bridge(name: &str, port: u16, filters: &str) -> String {
    format!("[[bridge]]\nname = '{name}'\naddress = 'mqtt://127.0.0.1:{port}'\nout = [{filters}]\n")
}

/// Publishes until not even a small message is acknowledged, and returns how many were.
pub async fn fill(device: &mut Client, topic: &str) -> u64 {
    let mut acknowledged = 0;
    for size in [20_000, 2_100, 50] {
        while device.send(Outgoing::new(topic, vec![0xff; size])).await {
            acknowledged += 1;
            assert!(acknowledged < 5_000, "everything was acknowledged");
        }
    }
    acknowledged
}

/// Readings of 8 KB each, which do not compress.
pub async fn fill_history(gateway: &mut Gateway, bytes: u64) {
    let mut random = fastrand::Rng::with_seed(1);
    let readings = (0..bytes / 7_500).map(|number| {
        let pad: String = (0..8_000).map(|_| random.alphanumeric()).collect();
        Outgoing::new("lab/counter", format!(r#"{{"number": {number}, "pad": "{pad}"}}"#))
    });
    assert!(gateway.client(V5, "sensor").await.send_all(readings).await);
    gateway.measures("history_bytes", |stored| stored >= bytes).await;
}

pub async fn retain_many(device: &mut Client, count: usize, size: usize) {
    for number in 0..count {
        device.retain(&format!("local/{number}"), vec![0xff; size]).await;
    }
}

#[tokio::test]
async fn an_outage_takes_the_historys_room_and_leaves_some_for_other_topics_and_bridges() {
    let upstream = Gateway::start();
    let (mut far, link) =
        (upstream.subscriber(V3, "far", "#").await, Proxy::to(upstream.port).await.unwrap());
    let bridges = bridge("down", link.port, "'down'") + &bridge("up", upstream.port, "'up'");
    let site = Site::new(&format!("{QUOTA}\n{bridges}"));
    let mut gateway = site.start();
    fill_history(&mut gateway, 700_000).await;
    let mut device = gateway.client(V5, "d").await;
    let spooled = fill(&mut device, "down").await;
    assert!(spooled > 45, "{spooled}");
    assert!(gateway.get("/healthz", "").contains(" 503 "));
    gateway.logged("cannot store: the disk or storage.quota_bytes is nearly full");

    retain_many(&mut device, 100, 200).await;
    device.publish("up", "x").await;
    assert_eq!(far.next().await.topic, "up");
    assert!(site.data_bytes() <= 2_000_000, "{}", site.data_bytes());
    drop(gateway);

    let mut gateway = site.start();
    assert_eq!(gateway.subscriber(V3, "s", "local/#").await.received().await.len(), 100);
    assert_eq!(gateway.metric(r#"bridge_spool_messages{bridge="down"}"#), spooled);
}

#[tokio::test]
async fn an_absent_clients_queue_leaves_room_for_other_topics_and_clients() {
    let (site, logins) = (Site::new(QUOTA), ["much", "little"].map(|id| Login::persistent(V5, id)));
    let gateway = site.start();
    for login in &logins {
        let mut client = gateway.login(login.clone()).await;
        client.subscribe(&login.id).await;
        client.disconnect().await;
    }
    let mut device = gateway.client(V5, "d").await;
    let queued = fill(&mut device, "much").await;
    device.publish("little", "x").await;
    retain_many(&mut device, 100, 200).await;
    drop(gateway);

    let gateway = site.start();
    for (login, count) in logins.into_iter().zip([queued, 1]) {
        assert_eq!(gateway.login(login).await.received().await.len() as u64, count);
    }
}

#[tokio::test]
async fn an_alarm_is_stored_behind_a_full_spool() {
    let upstream = Gateway::start();
    let (mut far, link) =
        (upstream.subscriber(V3, "far", "#").await, Proxy::to(upstream.port).await.unwrap());
    let alarm = format!("{HOT_QUERY}; on=change");
    let rule = "[[rule]]\nname = 'hot'\nquery = 'temperature~ > 26 °C; on=change'\n[[rule.action]]\npublish = 'alarm'";
    let site = Site::new(&format!(
        "{QUOTA}\n{}{rule}",
        bridge("up", link.port, &format!("'up', 'alarm', '{alarm}'"))
    ));
    let gateway = site.start();
    let mut device = gateway.client(V5, "d").await;
    let spooled = fill(&mut device, "up").await;
    device.publish("lab/probe", HOT).await;
    drop(gateway);

    let states = "SELECT count(*) FROM situations WHERE item LIKE '%lab/probe%'";
    let database = Connection::open(site.path("data/tildemq.db")).unwrap();
    assert_eq!(database.query_row(states, [], |row| row.get(0)), Ok(1));
    drop(database);
    link.restore();
    let _gateway = site.start();
    for _ in 0..spooled {
        assert_eq!(far.next().await.topic, "up");
    }
    for topic in ["lab/probe", "alarm"] {
        let fired = far.next().await;
        assert_eq!((fired.topic.as_str(), &fired.json()["state"]), (topic, &"fired".into()));
    }
}
