//! CONNECT, keep-alive, and the ways in which a connection ends.

use std::num::NonZeroU16;
use std::sync::Arc;

use super::rig::Rig;
use super::script::play;
use crate::access::{Access, Users};
use crate::mqtt::Settings;

#[test]
fn all_three_versions_talk_to_each_other() {
    play(
        "old connects level=3
         old subscribes t
         common connects level=4
         common subscribes t
         new > CONNECT new
         new < CONNACK receive_max=1024 max_packet=4194304 alias_max=16
         new subscribes t
         new > PUBLISH t 1 type=text
         old < PUBLISH t 1
         common < PUBLISH t 1
         new < PUBLISH t 1 type=text
         old > PUBLISH t 2
         old < PUBLISH t 2
         common < PUBLISH t 2
         new < PUBLISH t 2",
    );
}

#[test]
fn a_connect_is_refused_with_the_code_of_its_version_and_nothing_after_it_is_served() {
    for (connect, answer) in [
        // [MQTT-3.1.2-1]
        ("a protocol=HTTP", ""),
        // [MQTT-3.1.2-2] of 3.1.1
        ("a level=6", "CONNACK 0x01; "),
        ("a level=2", "CONNACK 0x01; "),
        // [MQTT-3.1.3-8] of 3.1.1
        ("- level=4 resume", "CONNACK 0x02; "),
        // [MQTT-3.1.3-8]
        ("[1025]", "CONNACK 0x85; "),
        ("[1025] level=3", "CONNACK 0x02; "),
        ("a\0b", "CONNACK 0x85; "),
        // [MQTT-3.1.4-2]
        ("a user=u password=wrong", "CONNACK 0x86 reason=*password*; "),
        ("a user=u password=wrong level=4", "CONNACK 0x04; "),
        ("a password=missing", "CONNACK 0x87; "),
        ("a user=u password=missing level=4", "CONNACK 0x05; "),
        ("a user=u password=busy", "CONNACK 0x88; "),
        ("a user=u password=busy level=4", "CONNACK 0x03; "),
        // [MQTT-4.12.0-1]
        ("a auth=SCRAM-SHA-1", "CONNACK 0x8c; "),
        // [MQTT-4.7.0-1]
        ("a will=t/#", "CONNACK 0x90; "),
        ("a will=t/# level=4", ""),
        // [MQTT-3.1.4-1]
        ("a will=t will.qos=3", "CONNACK 0x81; "),
        ("a will=t will.qos=3 level=4", ""),
        ("a receive_max=0", "CONNACK 0x81; "),
        // [MQTT-1.5.4-2]
        ("a will=t will.type=\0", "CONNACK 0x81; "),
        // [MQTT-3.2.2-19]
        ("a max_packet=18", "CONNACK 0x83 reason=none; "),
        ("- max_packet=53", "CONNACK 0x83; "),
    ] {
        // [MQTT-3.1.4-6]
        play(&format!(
            "watcher connects
             watcher subscribes #
             a > CONNECT {connect}; PUBLISH t 1
             a < {answer}CLOSED
             count clients 1"
        ));
    }
}

/// [MQTT-3.1.0-1]
#[test]
fn a_first_packet_that_is_no_connect_closes_the_socket_at_its_first_byte() {
    for start in ["PINGREQ", "RAW 47", "RAW 16 03 01"] {
        play(&format!("a > {start}\n a < CLOSED\n count refused/connections 1"));
    }
}

/// [MQTT-3.2.2-16]
#[test]
fn an_empty_client_id_is_given_a_new_one() {
    Rig::with(|limits| limits.keep_alive_seconds = NonZeroU16::new(60)).play(
        "a > CONNECT - max_packet=54
         a < CONNACK assigned=* server_keep_alive=60
         b > CONNECT - resume keep_alive=5
         b < CONNACK assigned=*
         c > CONNECT - level=4
         c < CONNACK
         count clients 3",
    );
}

/// [MQTT-3.2.0-1]
#[test]
fn packets_may_follow_the_connect_at_once() {
    play(
        "a > CONNECT a; SUBSCRIBE t; PUBLISH t 1; PINGREQ
         a < CONNACK; SUBACK 0x00; PINGRESP; PUBLISH t 1",
    );
}

#[test]
fn a_socket_has_25_seconds_to_send_its_connect() {
    play("a > RAW 10 20\n wait 20\n a > RAW 00\n wait 4.75\n wait 0.25\n a < CLOSED");
}

/// [MQTT-3.1.2-22]
#[test]
fn a_client_is_disconnected_after_one_and_a_half_times_its_keep_alive() {
    for (level, ending) in [(5, "DISCONNECT 0x8d; CLOSED"), (4, "CLOSED")] {
        play(&format!(
            "patient connects keep_alive=0
             a connects keep_alive=2 level={level}
             wait 2.75
             a > PINGREQ
             a < PINGRESP
             wait 2.75
             wait 0.25
             a < {ending}
             wait 100000
             count clients 1"
        ));
    }
}

/// [MQTT-3.2.2-21], [MQTT-3.2.2-22]
#[test]
fn only_mqtt_5_clients_are_held_to_the_longest_keep_alive() {
    Rig::with(|limits| limits.keep_alive_seconds = NonZeroU16::new(60)).play(
        "long > CONNECT long keep_alive=120
         long < CONNACK server_keep_alive=60
         none > CONNECT none
         none < CONNACK server_keep_alive=60
         exact connects keep_alive=60
         exact hangs up
         old connects keep_alive=120 level=4
         wait 89.75
         wait 0.25
         long < DISCONNECT 0x8d; CLOSED
         none < DISCONNECT 0x8d; CLOSED",
    );
}

/// [MQTT-3.1.4-3]
#[test]
fn a_second_connection_takes_over_with_what_was_in_flight() {
    play(
        "a connects session_expiry=60
         a subscribes t qos=1
         a > PUBLISH t 1 qos=1
         a < PUBACK 1; PUBLISH t 1 qos=1 id=1
         b > CONNECT a resume
         a < DISCONNECT 0x8e reason=another_connection*; CLOSED
         b < CONNACK present; PUBLISH t 1 qos=1 id=1 dup
         count clients 1",
    );
}

#[test]
fn another_users_session_cannot_be_taken_over() {
    play(
        "a connects user=ann
         b > CONNECT a user=bob
         b < CONNACK 0x87 reason=another_user*; CLOSED
         b > CONNECT a
         b < CONNACK 0x87; CLOSED
         b > CONNECT a user=ann
         a < DISCONNECT 0x8e; CLOSED
         b < CONNACK",
    );
}

#[test]
fn a_login_that_a_reload_makes_void_is_disconnected() {
    let mut rig = Rig::new();
    rig.play("a connects user=ann\n b connects\n b > PINGREQ\n b < PINGRESP");
    let users = Users::read(tempfile::NamedTempFile::new().unwrap().path(), &mut Default::default());
    let access = Arc::new(Access::new(false, Some(users), None));
    rig.core.reconfigure(Settings { access, ..rig.settings() }, rig.now);
    rig.run();
    rig.play("b < DISCONNECT 0x87; CLOSED\n count clients 1");
}

#[test]
fn a_stopping_broker_takes_nothing_new_and_lets_subscribers_finish() {
    let mut rig = Rig::new();
    rig.play(
        "s connects
         s subscribes # qos=1
         p connects will=w
         p > PUBLISH t 1 qos=1
         p < PUBACK 1
         s < PUBLISH t 1 qos=1 id=1",
    );
    rig.core.begin_stopping();
    rig.play(
        "late > CONNECT late
         late < CONNACK 0x88; CLOSED
         p > PUBLISH t 2 qos=1
         p < DISCONNECT 0x8b; CLOSED",
    );
    assert!(!rig.core.is_flushed());
    assert!(rig.play("s > PUBACK 1").core.is_flushed());
    rig.core.close_all(rig.now);
    assert!(!rig.core.is_all_written());
    rig.run();
    assert!(rig.play("s < DISCONNECT 0x8b; CLOSED").core.is_all_written());
}
