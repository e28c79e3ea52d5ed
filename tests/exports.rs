//! `[[export]]` against a store whose answers the test gives, `/metrics/readings`, and backfilling.

use crate::rig::Version::*;
use crate::rig::*;

const SPOOLED: &str = r#"export_spool_messages{export="db"}"#;
const REJECTED: &str = r#"dropped_total{reason="rejected"}"#;

fn exporting(store: &Receiver, rest: &str) -> Site {
    Site::new(&format!("[[export]]\nname = 'db'\nurl = '{}/write?db=site'\n{rest}", store.url))
}

async fn publish(gateway: &Gateway, values: impl IntoIterator<Item = u32>) {
    let reading = |value| Outgoing::new("lab/probe", format!(r#"{{"co2": {value}}}"#)).qos(QoS::AtLeastOnce);
    assert!(gateway.client(V3, "d").await.send_all(values.into_iter().map(reading)).await);
}

fn values(lines: &str) -> Vec<u32> {
    lines
        .lines()
        .map(|line| line.split_once(" value=").unwrap().1.split(' ').next().unwrap().parse().unwrap())
        .collect()
}

/// Answers as a store that takes no batch with a bad line, until it has so many.
fn take(
    store: &Receiver,
    count: usize,
    is_bad: impl Fn(&[u32]) -> bool,
    (status, text): (&str, &str),
) -> Vec<u32> {
    let mut taken = Vec::new();
    while taken.len() < count {
        let call = store.next();
        if is_bad(&values(&call.body)) {
            call.answer_with(status, text);
        } else {
            taken.extend(values(&call.answer("204 No Content")));
        }
    }
    taken.sort_unstable();
    taken
}

#[tokio::test]
async fn lines_outlast_a_kill_and_any_fault_that_is_not_theirs_and_the_history_gives_the_same() {
    let store = Receiver::start();
    let site = exporting(&store, "headers = { Authorization = { file = 'token' } }");
    site.write("token", "Token secret\n");
    let gateway = site.start();
    publish(&gateway, 400..420).await;
    let first = store.next();
    assert!(
        first.head.starts_with("post /write?db=site ") && first.head.contains("authorization: token secret")
    );
    gateway.stop().await;
    let gateway = site.start();
    publish(&gateway, 420..440).await;
    drop(gateway);

    let mut gateway = site.start();
    std::iter::from_fn(|| store.try_next()).for_each(drop);
    for status in
        ["401 Unauthorized", "404 Not Found", "400 Bad Request", "400 Bad Request", "503 Service Unavailable"]
    {
        store.next().answer_with(status, "database is required");
    }
    assert!(!gateway.logged("the lines are kept").contains("secret"));
    let sent = store.take();
    assert_eq!(values(&sent), Vec::from_iter(400..440));
    gateway.measures(SPOOLED, |count| count == 0).await;
    assert_eq!(gateway.metric(REJECTED), 0);
    gateway.stop().await;
    let past = site.run(&["history", "--data", "data", "--format", "influx", "co2~ < 420"], "").output;
    assert_eq!(past.lines().collect::<Vec<_>>(), sent.lines().take(20).collect::<Vec<_>>());
}

#[tokio::test]
async fn a_refused_line_costs_that_line() {
    for refusal in [("400 Bad Request", "unable to parse 'co2'"), ("422 Unprocessable Entity", "no")] {
        let store = Receiver::start();
        let site = exporting(&store, "");
        let mut gateway = site.start();
        publish(&gateway, 400..440).await;
        let taken = take(&store, 39, |values| values.contains(&407), refusal);
        assert_eq!(taken, Vec::from_iter((400..440).filter(|value| *value != 407)));
        gateway.measures(SPOOLED, |count| count == 0).await;
        assert_eq!(gateway.metric(REJECTED), 1);
        let kept = std::fs::read_to_string(site.path("data/rejected-export.db.jsonl")).unwrap();
        assert!(kept.lines().count() == 1 && kept.contains("value=407 "), "{kept}");
    }
}

#[tokio::test]
async fn a_batch_that_is_too_large_goes_in_parts_and_one_that_is_partly_written_is_not_sent_again() {
    let store = Receiver::start();
    let site = exporting(&store, "");
    let mut gateway = site.start();
    publish(&gateway, 400..440).await;
    assert_eq!(
        take(&store, 40, |values| values.len() > 6, ("413 Payload Too Large", "")),
        Vec::from_iter(400..440)
    );
    gateway.measures(SPOOLED, |count| count == 0).await;
    gateway.client(V3, "d").await.publish("lab/all", r#"{"co2": 500, "temp": 20, "humidity": 40}"#).await;
    store.next().answer_with("400 Bad Request", "partial write: points beyond retention policy dropped=2");
    gateway.measures(REJECTED, |count| count == 2).await;
    publish(&gateway, [600]).await;
    assert_eq!(values(&store.take()), [600]);
}

#[tokio::test]
async fn another_node_of_a_cluster_is_tried() {
    let store = Receiver::start();
    let dead = format!("'http://127.0.0.1:{}/write'", free_port());
    let gateway = Gateway::with_config(&format!("[[export]]\nurl = [{dead}, '{}/write', {dead}]", store.url));
    publish(&gateway, [400]).await;
    assert_eq!(values(&store.take()), [400]);
}

#[test]
fn mistakes_are_named() {
    let url = "url = 'http://db/write'";
    for (table, cause) in [
        ("url = 'db:8086'", "expected a URL"),
        ("url = 'http://u:hunter2@db/write'", "give a login as `headers"),
        ("url = 'http://db/write?db=a&precision=s'", "leave `precision` out"),
        ("url = []", "the list is empty"),
        (&format!("{url}\nquery = 'co2~ > 1 for 5 min'"), "no place for a situation"),
        (&format!("{url}\nquery = '*; format=cbor'"), "format"),
        (&format!("{url}\n[[export]]\n{url}"), "there are two exports"),
    ] {
        let errors = Site::new(&format!("[[export]]\n{table}")).run(&["check"], "").errors;
        assert!(errors.contains(cause) && !errors.contains("hunter2"), "{table}: {errors}");
    }
}

#[tokio::test]
async fn a_scrape_has_what_its_user_may_read_also_after_a_restart() {
    let access =
        "[[access]]\nuser = 'ann'\nread = ['lab/#']\n[[access]]\nuser = 'bob'\nread = ['#']\nwrite = ['#']";
    let site = Site::with_users(&format!("site.name = 'Oak'\n{access}"), &["ann", "bob"]);
    let gateway = site.start();
    let mut device = gateway.login(Login::new(V3, "d").user("bob", "bob")).await;
    for (topic, payload) in
        [("lab/probe", HOT), ("hall/probe", COOL), ("lab/gone", HOT), ("lab/gone/availability", "offline")]
    {
        device.publish(topic, payload).await;
    }
    gateway.stop().await;
    let (mut gateway, line) =
        (site.start(), r#"tildemq_temperature_celsius{device="lab/probe",point="temp_f",site="Oak"} 30"#);
    let web = gateway.web();
    assert_eq!(web.status("GET /metrics/readings"), 401);
    let scrape = |user| web.user(user).send("GET /metrics/readings", "").body;
    let samples = |text: &str| {
        text.lines().filter(|line| line.starts_with("tildemq_temp")).map(String::from).collect::<Vec<_>>()
    };
    assert_eq!(samples(&scrape("ann")), [line]);
    assert_eq!(samples(&scrape("bob")).len(), 2);
}
