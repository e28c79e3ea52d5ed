//! What a session keeps, and for how long.

use std::num::NonZeroU32;

use super::rig::Rig;
use super::script::play;

/// [MQTT-3.1.2-23], [MQTT-4.1.0-2], [MQTT-3.2.2-3]
#[test]
fn a_session_lasts_as_long_as_its_client_has_asked() {
    for (connect, disconnect, seconds, present) in [
        ("", "", 0.0, ""),
        ("session_expiry=10", "", 9.9, " present"),
        ("session_expiry=10", "", 10.0, ""),
        ("session_expiry=10", " session_expiry=20", 19.9, " present"),
        ("session_expiry=10", " session_expiry=0", 0.0, ""),
        ("session_expiry=4294967295", "", 5e9, " present"),
        ("level=4", "", 0.0, ""),
        ("level=4 resume", "", 5e9, " present"),
    ] {
        play(&format!(
            "a connects {connect}
             wait 100
             a > DISCONNECT{disconnect}
             a < CLOSED
             wait {seconds}
             a > CONNECT a resume
             a < CONNACK{present}"
        ));
    }
}

#[test]
fn the_configured_expiry_is_only_for_clients_that_cannot_give_one() {
    Rig::with(|limits| limits.session_expiry_seconds = NonZeroU32::new(10)).play(
        "old connects level=4 resume
         old subscribes t
         old hangs up
         new connects session_expiry=4294967295
         new hangs up
         wait 9.75
         count sessions 2
         wait 0.25
         count sessions 1
         count subscriptions 0",
    );
}

/// [MQTT-3.1.2-4], [MQTT-3.2.2-2]
#[test]
fn a_clean_start_discards_the_session_also_on_the_disk() {
    Rig::durable().play(
        "a connects session_expiry=60
         a subscribes t qos=1
         a > PUBLISH t 1 qos=2
         a < PUBLISH t 1 qos=1 id=1; PUBREC 1
         a hangs up
         a connects session_expiry=60
         count backlog/bytes 0
         crash
         a > CONNECT a resume; PUBLISH t 2; PUBREL 1
         a < CONNACK present; PUBCOMP 1 0x92",
    );
}

/// [MQTT-4.4.0-1], [MQTT-3.3.1-1], [MQTT-4.5.0-1]
#[test]
fn what_was_unfinished_goes_first_on_a_new_connection_and_at_no_other_time() {
    play(
        "s connects session_expiry=600
         s subscribes t qos=2
         p connects
         p > PUBLISH t 1 qos=2 id=1; PUBLISH t 2 qos=1; PUBLISH t 3 qos=2 id=2
         p < PUBREC 1; PUBACK 1; PUBREC 2
         s < PUBLISH t 1 qos=2 id=1; PUBLISH t 2 qos=1 id=2; PUBLISH t 3 qos=2 id=3
         s > PUBREC 1
         s < PUBREL 1
         wait 300
         s hangs up
         p > PUBLISH t 4; PUBLISH t 5 qos=1
         p < PUBACK 1
         s > CONNECT s resume
         s < CONNACK present; PUBREL 1; PUBLISH t 2 qos=1 id=2 dup; PUBLISH t 3 qos=2 id=3 dup; PUBLISH t 5 qos=1 id=4",
    );
}

/// [MQTT-3.3.2-5], [MQTT-3.3.2-6]
#[test]
fn a_waiting_message_expires() {
    Rig::with(|limits| limits.message_expiry_seconds = NonZeroU32::new(4)).play(
        "s connects session_expiry=60
         s subscribes t qos=1
         s hangs up
         p connects
         p > PUBLISH t 1 qos=1 expiry=9; PUBLISH t 2 qos=1 expiry=5; PUBLISH t 3 qos=1; PUBLISH t 4 qos=1 expiry=0
         p < PUBACK 1; PUBACK 1; PUBACK 1; PUBACK 1
         wait 5
         s > CONNECT s resume
         s < CONNACK present; PUBLISH t 1 qos=1 id=1 expiry=4
         count dropped/expired 3
         p > PUBLISH t 5 expiry=0; PUBLISH t 6
         s < PUBLISH t 5 expiry=1; PUBLISH t 6",
    );
}

#[test]
fn what_was_granted_or_acknowledged_outlasts_a_crash() {
    Rig::durable().play(
        "s connects session_expiry=60
         s subscribes t qos=1 subscription=3
         s subscribes $match/hot qos=1
         s subscribes u qos=1
         s > UNSUBSCRIBE u
         s < UNSUBACK 0x00
         s hangs up
         crash
         p connects
         p > PUBLISH t hot qos=1; PUBLISH u 2 qos=1
         p < PUBACK 1; PUBACK 1 0x10
         crash
         s > CONNECT s resume
         s < CONNACK present; PUBLISH t hot qos=1 id=1 subscription=3; PUBLISH $match/hot hot qos=1 id=2",
    );
}

#[test]
fn a_client_that_was_connected_at_a_crash_counts_as_leaving_at_the_start() {
    Rig::durable().play("a connects session_expiry=10\n wait 100\n crash\n wait 9.75\n count sessions 1\n wait 0.5\n count sessions 0");
}

#[test]
fn new_access_rules_hold_for_messages_that_wait() {
    let mut rig = Rig::new();
    rig.play(
        "s connects session_expiry=60
         s subscribes # qos=1
         s subscribes $match/hot qos=1
         s hangs up
         p connects
         p > PUBLISH secret hot qos=1; PUBLISH open hot qos=1
         p < PUBACK 1; PUBACK 1",
    );
    rig.set_rule("read = ['open']").play(
        "s > CONNECT s resume
         s < CONNACK present; PUBLISH open hot qos=1 id=1; PUBLISH $match/hot hot qos=1 id=2
         count dropped/forbidden 2",
    );
}
