//! Users, their passwords and their rights, also from Mosquitto's files.

use rumqttc::v5::mqttbytes::v5::{ConnectReturnCode, Packet};

use crate::rig::Version::{V3, V5};
use crate::rig::*;

/// By `mosquitto_passwd` 2.0, with and without `-H sha512`. Both passwords are `secret`.
const MOSQUITTO_USERS: &str = "\
new:$7$101$iwraY6CGz6D69Z4t$+3XOD3iyMAwPRwKbwXg/ZmUzHdw9xdc/AmxnWC+Z44ErceDiBhXKENWKzqK/69qP7jpczRD0N8Fc4yYQi2lAvg==
old:$6$lhjcfpbCFufBbplZ$tZkgZiLUWmuu9uwMsKSPBmXAqDpL46kt3gmhbKJbRWsVvhkGFiYrGA7YP0CTwn80HSpoYtx/iavM6fZGl7r2lQ==
";

fn user(version: Version, name: &str) -> Login {
    Login::new(version, name).user(name, name)
}

async fn answer(gateway: &Gateway, login: Login) -> ConnectReturnCode {
    match Stepper::send_connect(gateway.port, login).await.read().await {
        Some(Packet::ConnAck(answer)) => answer.code,
        other => panic!("expected a CONNACK, got {other:?}"),
    }
}

#[tokio::test]
async fn with_users_nobody_gets_in_without_a_right_password() {
    let site = Site::with_users("", &["ann"]);
    let gateway = site.start();
    for version in VERSIONS {
        gateway.login(user(version, "ann")).await;
        let nameless = Login::new(version, "c");
        for (name, password) in [("ann", "Ann"), ("ann", ""), ("bob", "ann"), ("", "")] {
            assert!(Client::try_connect(gateway.port, nameless.clone().user(name, password)).await.is_none());
        }
    }
    assert_eq!(answer(&gateway, Login::new(V5, "c")).await, ConnectReturnCode::NotAuthorized);
    assert_eq!(
        answer(&gateway, Login::new(V5, "c").user("ann", "hunter2")).await,
        ConnectReturnCode::BadUserNamePassword
    );
    let log = gateway.stop().await;
    assert!(log.contains(r#"is wrong (from 127.0.0.1, user "ann""#) && !log.contains("hunter2"), "{log}");
}

#[tokio::test]
async fn allowing_anonymous_clients_lets_nobody_claim_a_name() {
    let site = Site::with_users("allow_anonymous = true", &["ann"]);
    let gateway = site.start();
    gateway.client(V3, "c").await;
    assert_eq!(
        answer(&gateway, Login::new(V5, "c").user("ann", "")).await,
        ConnectReturnCode::BadUserNamePassword
    );

    let site = Site::new("acl_file = 'acl'");
    site.write("acl", "user ann\ntopic #");
    let gateway = site.start();
    assert!(gateway.login(user(V3, "ann")).await.is_refused("a").await);
}

#[tokio::test]
async fn a_flood_of_bad_logins_stalls_neither_clients_nor_other_logins() {
    let site = Site::with_users("", &["ann", "bob", "cat"]);
    let mut gateway = site.start();
    let mut bob = gateway.login(user(V3, "bob")).await;
    bob.subscribe("a").await;
    let mut flood = Vec::new();
    for guess in 0..300 {
        flood.push(
            Stepper::send_connect(gateway.port, Login::new(V5, "x").user("ann", &guess.to_string())).await,
        );
    }
    gateway.login(user(V5, "cat")).await.publish("a", "x").await;
    assert_eq!(bob.texts().await, ["x"]);
    let mut codes = Vec::new();
    for mut attempt in flood {
        let Some(Packet::ConnAck(answer)) = attempt.read().await else { panic!("no CONNACK") };
        codes.push(answer.code);
    }
    assert!(
        codes.contains(&ConnectReturnCode::ServerUnavailable) && !codes.contains(&ConnectReturnCode::Success)
    );
    assert_eq!(gateway.metric(r#"refused_total{kind="logins"}"#), 300);
    assert!(gateway.stop().await.lines().count() < 10);
}

#[tokio::test]
async fn mosquittos_files_work_however_they_were_saved() {
    let acl = "# anonymous\ntopic read public/#\n\nuser new\ntopic public/#\ntopic read  my room/#\ntopic deny public/safe\n\
               user old\ntopic write my room/#\npattern readwrite own/%u/%c\n";
    let clean = |text: &str| text.as_bytes().to_vec();
    let windows = |text: &str| {
        format!("\u{feff}{}", text.replace('\n', " \r\n")).encode_utf16().flat_map(u16::to_le_bytes).collect()
    };
    for save in [clean, windows] {
        let site = Site::new("password_file = 'users'\nacl_file = 'acl'\nallow_anonymous = true");
        site.write("users", save(MOSQUITTO_USERS));
        site.write("acl", save(acl));
        let gateway = site.start();
        let topics = ["public/a", "public/safe", "my room/a", "own/new/c", "own/old/c"];
        for (name, reads, writes) in
            [("", "11000", "00000"), ("new", "10110", "10010"), ("old", "00001", "00101")]
        {
            let login =
                if name.is_empty() { Login::new(V5, "c") } else { Login::new(V5, "c").user(name, "secret") };
            let (mut client, mut found) = (gateway.login(login).await, (String::new(), String::new()));
            for topic in topics {
                found.0.push(if client.is_refused(topic).await { '0' } else { '1' });
                found.1.push(if client.send(Outgoing::new(topic, "x")).await { '1' } else { '0' });
            }
            assert_eq!(found, (reads.into(), writes.into()), "{name}");
            client.disconnect().await;
            gateway.client(V3, "c").await.disconnect().await;
        }
        assert!(Client::try_connect(gateway.port, user(V3, "new")).await.is_none());
        assert!(Client::try_connect(gateway.port, user(V3, "old")).await.is_none());
    }
}

#[tokio::test]
async fn queries_replays_explanations_and_groups_reveal_only_a_users_own_topics() {
    let site = Site::with_users(
        "access = [{ user = 'tenant-*', read = ['flats/%u/#'], write = ['flats/%u/#'] }]",
        &["tenant-1", "tenant-2"],
    );
    let gateway = site.start();
    let (mut one, mut two) =
        (gateway.login(user(V5, "tenant-1")).await, gateway.login(user(V5, "tenant-2")).await);
    one.retain("flats/tenant-1/probe", HOT).await;
    two.retain("flats/tenant-2/probe", HOT).await;
    for filter in ["#", HOT_QUERY, &hot("#"), "$share/g/#", &format!("$share/g/{HOT_QUERY}"), "$explain/*"] {
        one.subscribe(filter).await;
    }
    two.publish("flats/tenant-2/probe", HOT).await;
    let seen: Vec<_> = one.received().await.iter().map(|message| message.text() + &message.topic).collect();
    assert!(
        seen.len() == 4 && seen.iter().all(|text| text.contains("tenant-1") && !text.contains("tenant-2")),
        "{seen:?}"
    );
}

#[tokio::test]
async fn a_session_is_its_users_even_across_a_restart() {
    let site = Site::with_users("", &["ann", "bob"]);
    let login = |name| Login::persistent(V5, "same id").user(name, name);
    let gateway = site.start();
    let mut ann = gateway.login(login("ann")).await;
    ann.subscribe("a").await;
    assert_eq!(answer(&gateway, login("bob")).await, ConnectReturnCode::NotAuthorized);
    ann.disconnect().await;
    gateway.login(user(V3, "bob")).await.publish("a", "for ann").await;
    drop(gateway);

    let mut gateway = site.start();
    assert_eq!(
        answer(&gateway, Login { clean: true, ..login("bob") }).await,
        ConnectReturnCode::NotAuthorized
    );
    site.run(&["user", "remove", "ann"], "");
    gateway.reload();
    let mut bob = gateway.login(login("bob")).await;
    assert!(!bob.session_present);
    bob.has_nothing().await;
}

#[tokio::test]
async fn metrics_under_another_name_need_a_user_who_may_read_them() {
    let site = Site::with_users("access = [{ user = 'ann', read = ['$SYS/#'] }]", &["ann", "bob"]);
    let mut gateway = site.start();
    // `ann:ann`, `ann:bob` and `bob:bob`.
    for (credentials, status) in
        [("YW5uOmFubg==", " 200 "), ("YW5uOmJvYg==", " 401 "), ("Ym9iOmJvYg==", " 401 "), ("", " 401 ")]
    {
        let response = gateway
            .get("/metrics", &format!("Host: gateway.example\r\nAuthorization: Basic {credentials}\r\n"));
        assert!(response.contains(status), "{credentials}: {response}");
    }
    assert!(gateway.get("/healthz", "Host: gateway.example\r\n").contains(" 200 "));
}
