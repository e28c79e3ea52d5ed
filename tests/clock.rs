//! No step of the wall clock deletes data. A test cannot set that clock, so it moves the stored times instead.

use std::time::SystemTime;

use ciborium::Value;
use rusqlite::Connection;

use crate::reserve::bridge;
use crate::rig::Version::{V3, V5};
use crate::rig::*;

const DAY_MILLIS: i64 = 86_400_000;
const HISTORY: &[&str] = &["history", "number", "--json", "--data", "data"];

fn database(site: &Site) -> Connection {
    Connection::open(site.path("data/tildemq.db")).unwrap()
}

/// Moves every time in the rows of these tables. Any number within ten years of the present is taken for one.
fn shift_records(site: &Site, tables: &[&str], condition: &str, days: i64) {
    fn shift(value: &mut Value, millis: i64) {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i128;
        match value {
            Value::Map(fields) => fields.iter_mut().for_each(|(_, field)| shift(field, millis)),
            Value::Integer(time) if (i128::from(*time) - now).abs() < i128::from(3_650 * DAY_MILLIS) => {
                *time = (i64::try_from(*time).unwrap() + millis).into();
            }
            _ => {}
        }
    }
    let database = database(site);
    for table in tables {
        let mut select =
            database.prepare(&format!("SELECT rowid, data FROM {table} WHERE {condition}")).unwrap();
        let rows =
            select.query_map([], |row| Ok((row.get::<_, i64>(0)?, row.get::<_, Vec<u8>>(1)?))).unwrap();
        for (row, data) in rows.map(Result::unwrap).collect::<Vec<_>>() {
            let (mut record, mut shifted) = (ciborium::from_reader(&data[..]).unwrap(), Vec::new());
            shift(&mut record, days * DAY_MILLIS);
            ciborium::into_writer(&record, &mut shifted).unwrap();
            database
                .execute(&format!("UPDATE {table} SET data = ? WHERE rowid = ?"), (shifted, row))
                .unwrap();
        }
    }
}

/// Makes the folder one that was written so many days later by the wall clock. It has one batch, with one message.
fn shift_folder(site: &Site, days: i64) {
    const ARRIVAL: std::ops::Range<usize> = 17..25;
    shift_records(site, &["retained", "sessions", "queue", "spool", "clock"], "true", days);
    let (database, micros) = (database(site), days * DAY_MILLIS * 1_000);
    let mut batch: Vec<u8> =
        database.query_row("SELECT data FROM history WHERE owner = ''", [], |row| row.get(0)).unwrap();
    if batch[0] == 2 {
        batch = lz4_flex::decompress_size_prepended(&batch[1..]).unwrap();
    }
    let arrival = i64::from_le_bytes(batch[ARRIVAL].try_into().unwrap()) + micros;
    batch[ARRIVAL].copy_from_slice(&arrival.to_le_bytes());
    database.execute("UPDATE history SET data = ? WHERE owner = ''", [batch]).unwrap();
    database.execute("UPDATE history SET item = item + ?", [micros]).unwrap();
    database.execute("UPDATE clock SET item = item + ? WHERE owner = 'history'", [micros]).unwrap();
}

fn let_days_pass(site: &Site, days: i64) {
    shift_records(site, &["clock"], "owner = 'reading'", days);
}

/// A stopped gateway, whose one message is retained, queued, spooled and in the history.
struct Folder {
    site: Site,
    upstream: Gateway,
    link: Proxy,
}

impl Folder {
    fn login() -> Login {
        Login { session_expiry: 3 * 86_400, ..Login::persistent(V5, "absent") }
    }

    /// The message lasts for a day, the session for 3 and the history for 7.
    async fn new() -> Folder {
        let upstream = Gateway::start();
        let link = Proxy::to(upstream.port).await.unwrap();
        let site = Site::new(&bridge("up", link.port, "'lab/#'"));
        let gateway = site.start();
        let mut absent = gateway.login(Folder::login()).await;
        absent.subscribe("lab/#").await;
        absent.disconnect().await;
        let message = Outgoing::new("lab/counter", r#"{"number": 1}"#).retained().expiring(86_400);
        assert!(gateway.client(V5, "sensor").await.send(message).await);
        gateway.stop().await;
        Folder { site, upstream, link }
    }

    /// What a start leaves of it.
    async fn kept(self) -> Vec<&'static str> {
        let mut far = self.upstream.subscriber(V3, "far", "lab/#").await;
        self.link.restore();
        let mut gateway = self.site.start();
        let mut back = gateway.login(Folder::login()).await;
        gateway.measures(r#"bridge_spool_messages{bridge="up"}"#, |count| count == 0).await;
        let mut found = vec![
            ("retained", !gateway.subscriber(V3, "s", "lab/#").await.received().await.is_empty()),
            ("queued", !back.received().await.is_empty()),
            ("spooled", !far.received().await.is_empty()),
            ("session", back.session_present),
        ];
        gateway.stop().await;
        found.push(("history", !self.site.run(HISTORY, "").objects().is_empty()));
        found.into_iter().filter(|(_, is_kept)| *is_kept).map(|(name, _)| name).collect()
    }
}

const EVERYTHING: [&str; 5] = ["retained", "queued", "spooled", "session", "history"];

#[tokio::test]
async fn a_start_with_the_clock_400_days_off_deletes_nothing() {
    for (days, is_first_release) in [(-400, false), (-400, true), (400, false), (400, true)] {
        let folder = Folder::new().await;
        shift_folder(&folder.site, days);
        if is_first_release {
            database(&folder.site).execute_batch("DROP TABLE clock").unwrap();
        }
        assert_eq!(folder.kept().await, EVERYTHING, "{days}, {is_first_release}");
    }
}

#[tokio::test]
async fn time_that_has_passed_deletes_each_thing_in_its_turn_whatever_the_clock_says() {
    for shift in [0, 400] {
        for (days, kept) in [(2, &EVERYTHING[3..]), (4, &EVERYTHING[4..]), (8, &[])] {
            let folder = Folder::new().await;
            shift_folder(&folder.site, shift);
            let_days_pass(&folder.site, days);
            assert_eq!(folder.kept().await, kept, "{shift}, {days}");
        }
    }
}

/// A folder that was begun with the clock 400 days ahead, and has had one more message since that was put right.
async fn set_back() -> Folder {
    let folder = Folder::new().await;
    shift_folder(&folder.site, 400);
    let gateway = folder.site.start();
    gateway.client(V5, "sensor").await.publish("hall/counter", r#"{"number": 2}"#).await;
    gateway.stop().await;
    folder
}

#[tokio::test]
async fn what_comes_after_the_clock_is_set_back_is_found() {
    let Folder { site, .. } = &set_back().await;
    let found = site.run(&[HISTORY, &["--until", "now"]].concat(), "").objects();
    assert_eq!(Vec::from_iter(found.iter().map(|one| &one["topic"])), ["hall/counter"]);
    let answer = site.start().web().get("/api/history?query=number").to_string();
    assert!(answer.contains("hall/counter") && !answer.contains("lab/counter"), "{answer}");
}

#[tokio::test]
async fn a_clock_that_was_once_ahead_makes_no_device_seem_silent() {
    let Folder { site, .. } = &set_back().await;
    let alarm = |name, query| rule(name, query, "", &format!("publish = '{name}'\nretain = true"));
    site.configure(&(alarm("silent", "silent(number) for 1 d") + &alarm("heard", "number = 2; on=change")));
    let gateway = site.start();
    let mut client = gateway.client(V5, "c").await;
    for topic in ["silent", "heard"] {
        client.subscribe(topic).await;
    }
    assert_eq!(client.topics().await, ["heard"]);
}
