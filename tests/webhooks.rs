//! Webhooks, and the outbox in which their calls wait.

use crate::rig::Version::V5;
use crate::rig::*;

const IS_HOT: &str = "temperature~ > 26 °C; on=change";

fn calling(url: &str) -> String {
    rule(
        "hot",
        IS_HOT,
        "",
        &format!("on = 'both'\nwebhook = '{url}'\npayload = '{{{{state}}}} {{{{source}}}}'"),
    )
}

#[tokio::test]
async fn a_call_names_the_gateway_and_is_tried_again_after_a_server_error() {
    let receiver = Receiver::start();
    let action = format!(
        "webhook = '{}/hook?from={{{{source}}}}'\npayload = {{ t = '{{{{temperature}}}}' }}",
        receiver.url
    );
    let gateway = Gateway::with_config(&rule("tell", "temperature~ > 26 °C", "", &action));
    gateway.client(V5, "probe").await.publish("lab/probe", HOT).await;
    for status in ["503 Busy", "200 OK"] {
        let call = receiver.next();
        assert!(
            call.head.starts_with("post /hook?from=lab%2fprobe ")
                && call.head.contains("user-agent: tildemq/"),
            "{}",
            call.head
        );
        assert_eq!(call.answer(status), r#"{"t":30}"#);
    }
}

#[tokio::test]
async fn calls_outlast_a_crash_in_order_and_one_that_was_taken_is_not_repeated() {
    let receiver = Receiver::start();
    let site = Site::new(&calling(&receiver.url));
    let gateway = site.start();
    let messages =
        [("a", HOT), ("b", HOT), ("a", COOL)].map(|(topic, payload)| Outgoing::new(topic, payload));
    assert!(gateway.client(V5, "probe").await.send_all(messages).await);
    let unanswered = receiver.next();
    drop((gateway, unanswered));

    let mut gateway = site.start();
    assert_eq!([(); 3].map(|()| receiver.take()), ["fired a", "fired b", "cleared a"]);
    gateway.measures("rules_waiting_calls", |calls| calls == 0).await;
    gateway.stop().await;
    let gateway = site.start();
    gateway.client(V5, "probe").await.publish("b", COOL).await;
    assert_eq!(receiver.take(), "cleared b");
}

#[tokio::test]
async fn retry_after_is_obeyed_and_a_corrected_address_takes_the_waiting_calls_at_once() {
    let (wrong, right, clock) = (Receiver::start(), Receiver::start(), Receiver::start());
    let beside = rule("clock", IS_HOT, "", &format!("webhook = '{}'", clock.url));
    let site = Site::new(&(calling(&wrong.url) + &beside));
    let mut gateway = site.start();
    gateway.client(V5, "probe").await.publish("a", HOT).await;
    wrong.next().answer("429 Wait\r\nRetry-After: 3600");
    // Without the header, it would have been tried as often.
    for status in ["503 Busy", "503 Busy", "200 OK"] {
        clock.next().answer(status);
    }
    assert!(wrong.try_next().is_none());
    site.configure(&calling(&right.url));
    gateway.reload();
    assert_eq!(right.take(), "fired a");
}

#[tokio::test]
async fn a_deleted_rule_stops_calling_but_clears_what_the_receiver_has_been_told() {
    let receiver = Receiver::start();
    let site = Site::new(&calling(&receiver.url));
    let mut gateway = site.start();
    let mut probe = gateway.client(V5, "probe").await;
    for topic in ["told", "refused", "waiting"] {
        probe.publish(topic, HOT).await;
    }
    assert_eq!(receiver.take(), "fired told");
    let in_flight = receiver.next();
    site.configure("");
    gateway.reload();
    assert_eq!(in_flight.answer("503 Busy"), "fired refused");
    assert_eq!(receiver.take(), "cleared told");
    gateway.measures("rules_waiting_calls", |calls| calls == 0).await;
    assert!(receiver.try_next().is_none());
}

#[tokio::test]
async fn a_call_that_the_receiver_always_fails_on_lets_others_pass() {
    let receiver = Receiver::start();
    let gateway = Gateway::with_config(&calling(&receiver.url));
    let messages =
        [("odd", HOT), ("odd", COOL), ("b", HOT)].map(|(topic, payload)| Outgoing::new(topic, payload));
    assert!(gateway.client(V5, "probe").await.send_all(messages).await);
    for _ in 0..3 {
        assert_eq!(receiver.next().answer("500 Oops"), "fired odd");
    }
    assert_eq!([(); 3].map(|()| receiver.take()), ["fired b", "fired odd", "cleared odd"]);
}

#[tokio::test]
async fn https_is_called_if_a_root_vouches_for_it_and_the_roots_are_read_once() {
    let authority = Authority::new();
    let [known, unknown] = [&authority, &Authority::new()].map(|by| Receiver::over(Some(by.server().into())));
    let site = Site::new(
        &(calling(&known.url) + &rule("other", IS_HOT, "", &format!("webhook = '{}'", unknown.url))),
    );
    site.write("ca.pem", authority.pem());
    let config = site.path("tildemq.toml").display().to_string();
    let mut gateway =
        Gateway::trusting(&site.path("ca.pem"), &["serve", "--listen", "127.0.0.1:0", "--config", &config]);
    let mut probe = gateway.client(V5, "probe").await;
    probe.publish("a", HOT).await;
    assert_eq!(known.take(), "fired a");
    assert!(gateway.logged("\"other\"").contains("certificate"));
    std::fs::remove_file(site.path("ca.pem")).unwrap();
    probe.publish("a", COOL).await;
    assert_eq!(known.take(), "cleared a");
    assert!(unknown.try_next().is_none());
}

#[tokio::test]
async fn two_actions_that_become_one_make_one_call() {
    let (first, second, right) = (Receiver::start(), Receiver::start(), Receiver::start());
    let site = Site::new(&format!(
        "{}[[rule.action]]\non = 'both'\nwebhook = '{}'",
        calling(&first.url),
        second.url
    ));
    let mut gateway = site.start();
    let mut probe = gateway.client(V5, "probe").await;
    probe.publish("a", HOT).await;
    let _unanswered = [first.next(), second.next()];
    site.configure(&calling(&right.url));
    gateway.reload();
    probe.publish("a", COOL).await;
    assert_eq!([right.take(), right.take()], ["fired a", "cleared a"]);
}
