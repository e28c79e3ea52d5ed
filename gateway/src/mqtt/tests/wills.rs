//! Wills: when they are published, their delay, and what a restart does to them.

use super::rig::Rig;
use super::script::play;

const WATCHER: &str = "w connects\n w subscribes # as_published";

/// [MQTT-3.1.2-8], [MQTT-3.14.4-3]
#[test]
fn a_will_is_published_unless_its_client_disconnects_normally() {
    for (ending, is_published) in [
        ("a > DISCONNECT\n a < CLOSED", false),
        ("a > DISCONNECT 0x04\n a < CLOSED", true),
        ("a > DISCONNECT 0x80\n a < CLOSED", true),
        // Section 3.14.2.2.2.
        ("a > DISCONNECT session_expiry=5\n a < DISCONNECT 0x82; CLOSED", true),
        ("a hangs up", true),
        ("a > RAW 30 05 00\n a hangs up", true),
        ("a > RAW 00 00\n a < DISCONNECT 0x81; CLOSED", true),
        ("wait 15\n a < DISCONNECT 0x8d; CLOSED", true),
        ("b > CONNECT a\n b < CONNACK\n a < DISCONNECT 0x8e; CLOSED", true),
    ] {
        let will = if is_published { "w < PUBLISH t gone" } else { "" };
        play(&format!("{WATCHER}\n a connects will=t keep_alive=10\n {ending}\n {will}\n wait 100"));
    }
}

/// [MQTT-3.1.2-15], [MQTT-3.1.3-10]
#[test]
fn a_will_is_a_message_like_any_other_and_follows_its_clients_last() {
    play(
        "w connects
         w subscribes $match/go
         a connects will=t will.qos=1 will.retain will.expiry=9 will.property=b:1 will.property=a:2
         wait 100
         router busy
         a > PUBLISH t going; DISCONNECT 0x04
         wait 1
         a < CLOSED
         router free
         w < PUBLISH $match/go going; PUBLISH $match/go gone expiry=9 property=b:1 property=a:2
         w > SUBSCRIBE t qos=2
         w < SUBACK 0x02; PUBLISH t gone qos=1 id=1 retain expiry=9 property=b:1 property=a:2",
    );
}

/// [MQTT-3.1.2-8]
#[test]
fn a_delayed_will_comes_after_its_delay_or_with_the_end_of_the_session() {
    for (delay, expiry) in [(5, 60), (60, 5)] {
        play(&format!(
            "{WATCHER}
             a connects will=t will.delay={delay} session_expiry={expiry}
             a hangs up
             wait 4.75
             wait 0.25
             w < PUBLISH t gone
             wait 100"
        ));
    }
}

/// [MQTT-3.1.3-9]
#[test]
fn resuming_withdraws_a_delayed_will_and_a_clean_start_publishes_it() {
    for (connect, outcome) in [("a resume", "a < CONNACK present"), ("a", "a < CONNACK\n w < PUBLISH t gone")]
    {
        play(&format!(
            "{WATCHER}
             a connects will=t will.delay=5 session_expiry=60
             a hangs up
             a > CONNECT {connect}
             {outcome}
             wait 100"
        ));
    }
}

#[test]
fn a_forbidden_will_reaches_nobody() {
    for topic in ["secret", "$SYS/x"] {
        Rig::new().set_rule("read = ['#', '$SYS/#']\nwrite = ['open', '$SYS/#']").play(&format!(
            "{WATCHER}\n w subscribes $SYS/#\n a connects will={topic}\n a hangs up\n count refused/messages 1"
        ));
    }
}

#[test]
fn after_a_crash_a_client_has_as_long_to_connectas_it_may_be_silent() {
    for (options, seconds) in [
        ("keep_alive=20", 30.0),
        ("keep_alive=1", 5.0),
        ("", 90.0),
        ("keep_alive=20 will.delay=40 session_expiry=60", 40.0),
    ] {
        Rig::durable().play(&format!(
            "a connects will=t {options}
             crash
             {WATCHER}
             wait {}
             wait 0.5
             w < PUBLISH t gone
             // A commit, which a will starts too.
             b connects session_expiry=1
             crash
             {WATCHER}
             wait 200",
            seconds - 0.25
        ));
    }
}

#[test]
fn a_client_that_returns_after_a_crash_has_no_will_published() {
    for connect in ["a connects", "a connects will=t", "renamed connects will=t"] {
        Rig::durable().play(&format!("a connects will=t\n crash\n {WATCHER}\n {connect}\n wait 200"));
    }
}

#[test]
fn a_withdrawn_will_does_not_come_back_with_a_restart() {
    let mut rig = Rig::durable();
    rig.play("a connects will=t\n a > DISCONNECT\n a < CLOSED").crash(true);
    rig.play(&format!("{WATCHER}\n wait 200"));
}

#[test]
fn stopping_publishes_no_will_and_keeps_it_for_the_next_start() {
    let mut rig = Rig::durable();
    rig.play(&format!("{WATCHER}\n a connects will=t")).core.begin_stopping();
    rig.play("a hangs up").crash(true);
    rig.play(&format!("{WATCHER}\n wait 91\n w < PUBLISH t gone"));
}

#[test]
fn a_will_that_the_router_has_not_read_at_a_crash_is_routed_after_it() {
    let mut rig = Rig::durable();
    rig.play("a connects will=t\n router busy\n a hangs up").crash(true);
    assert_eq!(rig.router.routed, ["gone"]);
}
