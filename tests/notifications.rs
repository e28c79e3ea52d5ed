//! Channels, against servers on loopback.

use serde_json::{Value, json};

use crate::rig::Version::V5;
use crate::rig::*;

const STUFFY: &str = "co2~ > 1000 ppm; on=change";
const MARKUP: &str = "<!channel> @all [a](b) =?utf-8?q?x?= <b>\r\nBcc: x@example.com";

fn email(port: u16, more: &str) -> String {
    format!(
        "[[channel]]\nname = 'mail'\nkind = 'email'\nserver = '127.0.0.1:{port}'\nca = 'ca.pem'\nfrom = 'Gateway <gateway@example.com>'\ngather_seconds = 0\n{more}\n"
    )
}

fn chat(kind: &str, url: &str, more: &str) -> String {
    format!("[[channel]]\nname = '{kind}'\nkind = '{kind}'\nurl = '{url}'\n{more}\n")
}

fn mail_site(to: &str, rules: &str) -> (Site, MailServer) {
    let authority = Authority::new();
    let server = MailServer::start(&authority);
    let site = Site::new(
        &(email(server.port, &format!("to = {to}\nuser = 'gateway'\npassword = {{ file = 'password' }}"))
            + rules),
    );
    site.write("ca.pem", authority.pem());
    site.write("password", format!("{MAIL_PASSWORD}\r\n"));
    (site, server)
}

#[tokio::test]
#[ignore = "needs aiosmtpd"]
async fn an_alarm_reaches_aiosmtpd_over_starttls_after_its_outage_and_a_restart() {
    let (port, authority) = (free_port(), Authority::new());
    let site =
        Site::new(&(email(port, "to = 'care@example.com'") + &rule("air", STUFFY, "", "notify = 'mail'")));
    site.write("ca.pem", authority.pem());
    authority.issue_to(&site, "smtp");
    let mut gateway = site.start();
    gateway.client(V5, "sensor").await.publish("lab", r#"{"co2_ppm": 1650, "room": "101"}"#).await;
    gateway.logged("notification will be tried again");
    drop(gateway);

    let mut gateway = site.start();
    gateway.logged("notification will be tried again");
    let server = Aiosmtpd::start(&site, port);
    assert!(server.next().subject().unwrap().starts_with("Room 101: CO2 1,650 ppm since "));
    gateway.client(V5, "sensor").await.publish("lab", r#"{"co2_ppm": 700, "room": "101"}"#).await;
    assert!(server.next().subject().unwrap().starts_with("All clear. Room 101: CO2 700 ppm at "));
}

#[tokio::test]
async fn mail_waits_for_a_wrong_password_to_be_mended_and_a_devices_text_stays_text() {
    let (site, server) = mail_site(
        "'care@example.com'",
        &format!("[matching]\nzone = 'Asia/Tokyo'\n{}", rule("air", STUFFY, "", "notify = 'mail'")),
    );
    site.write("password", "not-this-one");
    let mut gateway = site.start();
    gateway
        .client(V5, "sensor")
        .await
        .publish("lab", json!({"co2_ppm": 1650, "room": MARKUP}).to_string())
        .await;
    gateway.logged("wrong login");
    let shown = ["channels", "rules", "health"].map(|route| gateway.web().get(route).to_string()).concat();
    assert!(shown.contains("wrong login"));
    let since: jiff::Timestamp =
        gateway.web().get("alarms")["alarms"][0]["since"].as_str().unwrap().parse().unwrap();

    site.write("password", MAIL_PASSWORD);
    gateway.reload();
    let mail = server.next();
    let line = format!(
        "<!channel> @all [a](b) =?utf-8?q?x?= <b>  Bcc: x@example.com: CO2 1,650 ppm since {}",
        (since + jiff::SignedDuration::from_hours(9)).strftime("%H:%M")
    );
    assert_eq!(mail.subject(), Some(&*line.replace("=?", "= ?")));
    assert!(mail.bcc().is_none() && mail.body_text(0).unwrap().starts_with(&line));
    let all = shown + &gateway.stop().await;
    assert!(!all.contains(MAIL_PASSWORD) && !all.contains("not-this-one"));
}

#[tokio::test]
async fn a_report_is_a_table_and_one_dead_address_keeps_it_from_no_other() {
    let report = rule("Rooms", "avg(temperature~) by room; every=1 s", "", "notify = 'mail'");
    let (site, server) = mail_site("['gone@example.com', 'care@example.com']", &report);
    let mut gateway = site.start();
    gateway.client(V5, "sensor").await.publish("lab", r#"{"temp_c": 21.5, "room": "<i>Lab"}"#).await;
    let mail = std::iter::repeat_with(|| server.next())
        .find(|mail| mail.body_text(0).unwrap().contains("21.5"))
        .unwrap();
    assert!(mail.body_text(0).unwrap().contains("ROOM    TEMPERATURE"), "{:?}", mail.body_text(0));
    assert!(mail.body_html(0).unwrap().contains("<td>&lt;i&gt;Lab</td><td>21.5 °C</td>"));
    gateway.logged("for gone@example.com");
}

#[test]
fn a_channel_is_tested_with_one_command_and_an_unknown_authority_gets_no_password() {
    let (site, server) = mail_site("'care@example.com'", "");
    assert_eq!(site.run(&["notify", "mail"], "").code, 0);
    assert_eq!(server.next().subject(), Some("Test from tildemq"));
    site.write("ca.pem", Authority::new().pem());
    let refused = site.run(&["notify", "mail"], "");
    assert!(refused.code != 0 && refused.errors.contains("certificate"), "{}", refused.errors);
}

#[tokio::test]
async fn each_chat_service_gets_its_own_format_with_no_markup_from_a_device() {
    let [ntfy, slack, teams] = [(); 3].map(|()| Receiver::start());
    let channels = chat(
        "ntfy",
        &format!("{}/school", ntfy.url),
        "token = { env = 'CARGO_PKG_NAME' }\ngather_seconds = 0",
    ) + &chat("slack", &format!("{}/secret-path", slack.url), "gather_seconds = 0")
        + &chat("teams", &teams.url, "gather_seconds = 0");
    let actions =
        ["ntfy", "slack", "teams"].map(|name| format!("notify = '{name}'")).join("\n[[rule.action]]\n");
    let mut gateway =
        Gateway::with_config(&(channels + &rule("air", STUFFY, "severity = 'critical'", &actions)));
    gateway
        .client(V5, "sensor")
        .await
        .publish("lab", json!({"co2_ppm": 1650, "room": MARKUP}).to_string())
        .await;

    let call = ntfy.next();
    assert!(
        call.head.starts_with("post / ") && call.head.contains("authorization: bearer tildemq"),
        "{}",
        call.head
    );
    let body: Value = serde_json::from_str(&call.answer("200 OK")).unwrap();
    assert_eq!(
        [&body["topic"], &body["priority"], &body["message"]],
        [&json!("school"), &json!(5), &json!("air · lab · critical alarm 1")]
    );
    slack.next().answer("404 Not Found");
    let body = slack.take();
    assert!(body.contains("&lt;!channel&gt;") && !body.contains("@all") && !body.contains("]("), "{body}");
    let card: Value = serde_json::from_str(&teams.next().answer("202 Accepted")).unwrap();
    let first = &card["attachments"][0]["content"]["body"][0]["inlines"][0];
    assert!(
        first["type"] == "TextRun" && first["text"].as_str().unwrap().starts_with("<!channel>"),
        "{card}"
    );
    gateway.logged("404");
    assert!(!(gateway.web().get("channels").to_string() + &gateway.stop().await).contains("secret-path"));
}

#[tokio::test]
async fn a_hub_that_goes_down_with_a_hundred_devices_makes_one_notification() {
    let slack = Receiver::start();
    let gateway = Gateway::with_config(
        &(chat("slack", &slack.url, "gather_seconds = 1")
            + &rule("offline", "offline(temperature~)", "", "notify = 'slack'")),
    );
    let mut hub = gateway.client(V5, "hub").await;
    assert!(hub.send_all((0..100).map(|at| Outgoing::new(&format!("zigbee2mqtt/probe {at}"), HOT))).await);
    hub.publish("zigbee2mqtt/bridge/state", "offline").await;
    let letter = slack.take();
    assert!(
        letter.contains("100 alarms: offline") && letter.contains(" more") && letter.len() < 4000,
        "{letter}"
    );
    hub.publish("zigbee2mqtt/bridge/state", "online").await;
    assert!(slack.take().contains("100 alarms ended: offline"));
}

#[test]
fn mistakes_in_channels_and_their_rules_are_named() {
    let slack = chat("slack", "http://127.0.0.1/", "");
    for (config, cause) in [
        (rule("r", STUFFY, "", "notify = 'nobody'"), "the config has no channel of that name"),
        (
            slack.clone() + &rule("r", "co2~ > 1 ppm", "", "notify = 'slack'\nrepeat_seconds = 60"),
            "only an alarm is repeated",
        ),
        (slack.clone() + "to = 'a@example.com'", "has no `to`"),
        (slack.repeat(2), "two channels"),
        (chat("ntfy", "https://ntfy.sh", ""), "ends in the topic"),
        (
            chat("ntfy", "https://ntfy.sh/a", "token = { env = 'NO_SUCH_VARIABLE' }"),
            "no variable `NO_SUCH_VARIABLE`",
        ),
        (
            email(25, "to = 'a@example.com'\nsecurity = 'none'\nuser = 'a'\npassword = 'b'")
                .replace("127.0.0.1", "mail.example.com"),
            "only over TLS",
        ),
        (rule("r", "co2~ > 1 ppm", "", "set = 'fan~'\nto = 'on'\nrestore = true"), "never clears"),
        (rule("r", STUFFY, "", "set = 'setpoint~'\nto = 8"), "needs its unit"),
    ] {
        let outcome = Site::new(&config).run(&["check"], "");
        assert!(outcome.code != 0 && outcome.errors.contains(cause), "{config}: {}", outcome.errors);
    }
}
