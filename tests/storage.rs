//! The data folder: wear, power cuts and damage.

use std::fs;
use std::time::Duration;

use rusqlite::Connection;

use crate::rig::Version::V3;
use crate::rig::*;

const DATABASE: &str = "data/tildemq.db";
const JOURNAL: &str = "data/tildemq.journal";

async fn with_retained_messages() -> Site {
    let site = Site::new("");
    let gateway = site.start();
    let messages = (0..200).map(|number| Outgoing::new(&number.to_string(), [b'a'; 1000]).retained());
    gateway.client(V3, "p").await.send_all(messages).await;
    gateway.stop().await;
    site
}

fn refused(site: &Site) -> String {
    refusal(&["serve", "--data", "data", "--listen", "127.0.0.1:0"], &site.path(""))
}

#[tokio::test]
async fn an_idle_gateway_writes_nothing_and_a_changed_value_costs_kilobytes() {
    let site = with_retained_messages().await;
    let mut gateway = site.start();
    let mut device = gateway.client(V3, "p").await;
    let before = site.data_bytes();
    for count in 1..=3 {
        device.publish("not retained", "x").await;
        device.retain("7", [b'a'; 1000]).await;
        gateway.counts("messages/received", 2 * count).await;
    }
    assert_eq!((site.data_bytes(), gateway.metric("storage_syncs_total")), (before, 0));
    device.retain("7", [b'b'; 1000]).await;
    assert!((1..20_000).contains(&(site.data_bytes() - before)));
}

#[tokio::test]
async fn each_change_is_synced_unprompted_or_by_a_setting_before_its_acknowledgement() {
    let site = Site::new("");
    let mut gateway = site.start();
    gateway.client(V3, "p").await.send(Outgoing::new("a", "x").retained().qos(QoS::AtMostOnce)).await;
    gateway.measures("storage_syncs_total", |syncs| syncs == 1).await;
    drop(gateway);

    site.configure("storage.sync = 'always'");
    let mut gateway = site.start();
    let mut device = gateway.subscriber(V3, "p", "a").await;
    assert_eq!(device.texts().await, ["x"]);
    for count in 1..=5 {
        device.retain("b", count.to_string()).await;
        assert_eq!(gateway.metric("storage_syncs_total"), count);
    }
}

#[tokio::test]
async fn a_zero_filled_or_truncated_database_is_set_aside_and_the_gateway_starts() {
    let site = with_retained_messages().await;
    let sound = fs::read(site.path(DATABASE)).unwrap();
    let (half, zeros) = (sound.len() / 2, vec![0; sound.len()]);
    let damages =
        [&zeros[..], &sound[..half], &sound[..100], &[], &[&sound[..half], &zeros[half..]].concat()];
    for (number, damaged) in (1..).zip(damages) {
        site.write(DATABASE, damaged);
        let gateway = site.start();
        let mut client = gateway.subscriber(V3, "c", "#").await;
        client.retain("new", "x").await;
        assert_eq!(client.topics().await, ["new"]);
        let log = gateway.stop().await;
        assert!(
            log.contains("tildemq.db is damaged") && log.contains(&format!("damaged-{number}.db")),
            "{log}"
        );
        assert_eq!(fs::read(site.path(&format!("data/damaged-{number}.db"))).unwrap(), damaged);
    }
}

#[tokio::test]
async fn a_torn_journal_loses_only_its_last_commit_and_a_stop_leaves_everything_in_the_database() {
    let site = Site::new("");
    let gateway = site.start();
    let mut device = gateway.client(V3, "p").await;
    device.retain("whole", "x").await;
    device.retain("torn", "last payload").await;
    drop(gateway);
    let journal = fs::read(site.path(JOURNAL)).unwrap();
    let cut = journal.windows(12).position(|window| window == b"last payload").unwrap();
    site.write(JOURNAL, &journal[..cut]);

    let gateway = site.start();
    let mut client = gateway.subscriber(V3, "s", "#").await;
    assert_eq!(client.topics().await, ["whole"]);
    client.retain("new", "x").await;
    let log = gateway.stop().await;
    assert!(log.contains("tildemq.journal is torn or damaged"), "{log}");
    let database = Connection::open(site.path(DATABASE)).unwrap();
    assert_eq!(database.query_row("SELECT count(*) FROM retained", [], |row| row.get(0)), Ok(2));
    assert!(!site.path(JOURNAL).exists());
}

/// With the smallest quota the journal fills after a few dozen messages, so the kills fall among its flushes.
#[tokio::test]
async fn kills_among_flushes_lose_no_acknowledged_value() {
    const TOPICS: usize = 20;
    let (site, mut random) = (Site::new("storage.quota_bytes = 2_000_000"), fastrand::Rng::with_seed(1));
    let message =
        |number: usize| Outgoing::new(&(number % TOPICS).to_string(), format!("{number:2000}")).retained();
    let (mut gateway, mut next) = (site.start(), 0);
    for _ in 0..15 {
        let (mut device, acknowledged) = (gateway.client(V3, "p").await, next + random.usize(TOPICS..80));
        for number in next..acknowledged {
            assert!(device.send(message(number)).await);
        }
        next = acknowledged + 2 * TOPICS;
        let kill = async {
            tokio::time::sleep(Duration::from_micros(random.u64(..10_000))).await;
            drop(gateway);
        };
        tokio::join!(device.offer_all((acknowledged..next).map(message)), kill);
        gateway = site.start();
        let values = gateway.subscriber(V3, "s", "#").await.texts().await;
        let oldest = values.iter().map(|text| text.trim().parse::<usize>().unwrap()).min().unwrap();
        assert!(values.len() == TOPICS && oldest >= acknowledged - TOPICS, "{oldest}, {acknowledged}");
    }
}

#[tokio::test]
async fn a_second_gateway_on_the_folder_is_refused_by_name() {
    let site = Site::new("");
    let _first = site.start();
    assert!(refused(&site).contains("another tildemq is using the data folder data"));
}

#[tokio::test]
async fn a_newer_format_or_another_programs_database_is_refused_by_name_and_left_alone() {
    let site = with_retained_messages().await;
    for (pragma, cause) in [("user_version = 3", "format 3"), ("application_id = 1", "another program's")] {
        Connection::open(site.path(DATABASE)).unwrap().execute_batch(&format!("PRAGMA {pragma}")).unwrap();
        let (before, said) = (fs::read(site.path(DATABASE)).unwrap(), refused(&site));
        assert!(said.contains(DATABASE) && said.contains(cause), "{said}");
        assert_eq!(fs::read(site.path(DATABASE)).unwrap(), before);
    }
}
