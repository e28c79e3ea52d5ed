//! Alarms through the API and the command line.

use serde_json::{Value, json};

use crate::rig::Version::V5;
use crate::rig::*;

const STUFFY: &str = "co2~ > 1000 ppm; on=change";

fn co2(ppm: u32) -> String {
    json!({"co2_ppm": ppm}).to_string()
}

fn column(list: &Value, key: &str) -> Vec<Value> {
    list.as_array().unwrap().iter().map(|one| one[key].clone()).collect()
}

#[tokio::test]
async fn an_alarm_has_its_place_and_values_and_only_an_operator_who_may_read_it_can_acknowledge_it() {
    let access = "[[access]]\nuser = 'admin'\nwrite = ['#']\n[[access]]\nuser = '*'\nread = ['lab/#']\n";
    let rule = format!("[[rule]]\nname = 'air'\nquery = '{STUFFY}'\nseverity = 'high'");
    let config = format!(
        "site.files = ['devices.csv']\nconsole = {{ admins = ['admin'], operators = ['ann'] }}\n{access}{rule}"
    );
    let site = Site::new("");
    site.write("devices.csv", "Topic,Name,Room\nlab/air,Climate 101,101\n");
    site.configure(&format!("password_file = 'passwords'\n{config}"));
    ["admin", "ann", "bob"]
        .iter()
        .for_each(|user| assert_eq!(site.run(&["user", "add", user], user).code, 0));
    let mut gateway = site.start();
    let mut sensor = gateway.login(Login::new(V5, "sensor").user("admin", "admin")).await;
    for (topic, ppm) in [("lab/air", 1650), ("vault/air", 1200), ("lab/air", 1700)] {
        sensor.publish(topic, co2(ppm)).await;
    }
    let [admin, ann, bob] = ["admin", "ann", "bob"].map(|user| gateway.web().user(user));
    assert_eq!([&admin, &bob].map(|web| web.get("alarms")["count"].clone()), [2, 1]);
    let alarm = ann.get("alarms")["alarms"][0].take();
    assert_eq!(
        ["severity", "place", "device_name"].map(|key| alarm[key].clone()),
        ["high", "Room 101", "Climate 101"]
    );
    assert_eq!(["fired", "now"].map(|key| alarm[key]["values"]["co2"].clone()), [1650, 1700]);

    let acknowledge = |web: &Web, id: i64| {
        web.send("POST /api/alarms/acknowledge", json!({"ids": [id], "note": "on it"})).status
    };
    assert_eq!([acknowledge(&bob, 1), acknowledge(&ann, 2), acknowledge(&ann, 1)], [403, 404, 204]);
    assert_eq!(ann.send("POST /api/alarms/shelve", json!({"ids": [1]})).status, 400);
    drop(gateway);

    let mut gateway = site.start();
    let ann = gateway.web().user("ann");
    assert_eq!(ann.get("alarms")["alarms"][0]["acknowledged"]["user"], "ann");
    gateway.login(Login::new(V5, "sensor").user("admin", "admin")).await.publish("lab/air", co2(800)).await;
    let log = ann.get("alarms/log")["log"].take();
    assert_eq!(column(&log, "event"), ["cleared", "acknowledged", "fired"]);
    assert_eq!([&log[1]["user"], &log[1]["note"]], ["ann", "on it"]);
    assert_eq!(ann.get("alarms")["count"], 0);
}

#[tokio::test]
async fn an_acknowledgement_stops_the_escalation() {
    let (caretaker, manager) = (Receiver::start(), Receiver::start());
    let channel = |name: &str, url: &str| {
        format!("[[channel]]\nname = '{name}'\nkind = 'slack'\nurl = '{url}'\ngather_seconds = 0\n")
    };
    let actions = "notify = 'caretaker'\n[[rule.action]]\nnotify = 'manager'\nafter_seconds = 8";
    let site = Site::new(
        &(channel("caretaker", &caretaker.url)
            + &channel("manager", &manager.url)
            + &rule("air", STUFFY, "", actions)),
    );
    let mut gateway = site.start();
    gateway.client(V5, "sensor").await.publish("seen", co2(1650)).await;
    let url = gateway.web().url();
    assert_eq!(site.run(&["alarms", "acknowledge", "1", "--url", &url], "").code, 0);
    gateway.client(V5, "sensor").await.publish("missed", co2(1650)).await;
    assert!(caretaker.take().contains("seen: CO2 1,650 ppm since"));
    drop(gateway);

    // The first alarm is the older, so its escalation would come first, or in the same letter.
    let _gateway = site.start();
    let escalation = manager.take();
    assert!(
        escalation.contains("Not acknowledged. missed: CO2") && !escalation.contains("seen"),
        "{escalation}"
    );
}

#[tokio::test]
async fn the_command_lists_and_shelves_and_an_alarm_follows_its_rule() {
    let air = |name: &str, severity: &str| {
        rule(name, STUFFY, &format!("severity = '{severity}'"), "publish = 'out'")
    };
    let site = Site::new(&air("air", "low"));
    let mut gateway = site.start();
    gateway.client(V5, "sensor").await.publish("lab", co2(1650)).await;
    let url = gateway.web().url();
    let alarms = |words: &[&str]| site.run(&[&["alarms", "--url", &url], words].concat(), "");
    assert!(
        alarms(&[]).output.contains("1   unacknowledged  low       air   lab     lab: CO2 1,650 ppm since"),
        "{}",
        alarms(&[]).output
    );
    assert!(alarms(&["shelve", "7", "--for", "2h"]).errors.contains("no alarm 7"));
    assert_eq!(alarms(&["shelve", "1", "--for", "2h", "--note", "being mended"]).code, 0);

    site.configure(&air("renamed", "critical"));
    gateway.reload();
    let alarm = alarms(&["--json"]).objects()[0]["alarms"][0].take();
    assert_eq!(
        ["rule", "severity", "state"].map(|key| alarm[key].clone()),
        ["renamed", "critical", "shelved"]
    );
    site.configure("");
    gateway.reload();
    assert_eq!(alarms(&["unshelve", "1"]).code, 0);
    let log = alarms(&["log"]).output;
    assert!(log.contains("being mended") && log.contains("since the rule has changed"), "{log}");
    assert_eq!(alarms(&["list"]).errors, "there are none\n");
}

#[tokio::test]
async fn a_cool_down_hides_no_alarm_from_the_list() {
    let site = Site::new(&rule("air", STUFFY, "cooldown_seconds = 3600", "publish = 'out'"));
    let mut gateway = site.start();
    let mut sensor = gateway.client(V5, "sensor").await;
    for (ppm, state) in
        [(1650, "unacknowledged"), (700, "returned"), (1650, "unacknowledged"), (700, "returned")]
    {
        sensor.publish("lab", co2(ppm)).await;
        assert_eq!(gateway.web().get("alarms")["alarms"][0]["state"], state);
    }
    let url = gateway.web().url();
    assert_eq!(site.run(&["alarms", "ack", "--rule", "air", "--url", &url], "").code, 0);
    assert_eq!(gateway.web().get("alarms")["count"], 0);
}

#[tokio::test]
async fn a_reminder_has_the_present_value_and_an_all_clear_is_not_the_alarms_own_text() {
    let chat = Receiver::start();
    let channel =
        format!("[[channel]]\nname = 'chat'\nkind = 'slack'\nurl = '{}'\ngather_seconds = 0\n", chat.url);
    let site = Site::new(
        &(channel
            + &rule("air", STUFFY, "", "notify = 'chat'\npayload = 'Air the room'\nrepeat_seconds = 1")),
    );
    let gateway = site.start();
    let mut sensor = gateway.client(V5, "sensor").await;
    let next_with =
        |text: &str| std::iter::repeat_with(|| chat.take()).find(|body| body.contains(text)).unwrap();
    sensor.publish("lab", co2(1450)).await;
    sensor.publish("lab", co2(4800)).await;
    assert!(next_with("Now").contains("Not acknowledged. Air the room. Now: CO2 4,800 ppm"));
    sensor.publish("lab", co2(700)).await;
    assert!(next_with("All clear").contains("All clear. lab: CO2 700 ppm"));
}
