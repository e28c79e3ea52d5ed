//! What a packet may hold: faults, properties, sizes and topic aliases.

use super::notation::encode;
use super::rig::Rig;
use super::script::play;
use crate::mqtt::{Message, Options, qos};

#[test]
fn a_fault_closes_the_connection_and_mqtt_5_is_told_why() {
    for (packet, code) in [
        // [MQTT-3.1.0-2]
        ("CONNECT a", "0x82 reason=*second_CONNECT"),
        ("PINGRESP", "0x82 reason=*only_servers*"),
        ("AUTH", "0x82 reason=AUTH*"),
        ("RAW 00 00", "0x81"),
        ("RAW 30 ff ff ff ff", "0x81"),
        // [MQTT-3.6.1-1]
        ("RAW 60 02 00 01", "0x81"),
        // [MQTT-3.3.1-4]
        ("PUBLISH t 1 qos=3", "0x81"),
        // [MQTT-2.2.1-3]
        ("PUBLISH t 1 qos=1 id=0", "0x81"),
        // [MQTT-1.5.4-1]
        ("RAW 30 04 00 01 ff 00", "0x81 reason=*UTF-8"),
        ("RAW 30 03 00 05 61", "0x81"),
        // [MQTT-3.3.2-2]
        ("PUBLISH t/+ 1", "0x90"),
        // [MQTT-4.7.3-1], [MQTT-4.7.3-2]
        ("PUBLISH - 1", "0x90"),
        ("PUBLISH t\0 1", "0x90"),
        // [MQTT-3.8.3-2]
        ("RAW 82 03 00 01 00", "0x82"),
    ] {
        for (level, answer) in [(5, &*format!("DISCONNECT {code}; ")), (4, "")] {
            play(&format!(
                "watcher connects
                 watcher subscribes #
                 a connects level={level}
                 a > PINGREQ; {packet}; PUBLISH t 2
                 a < PINGRESP; {answer}CLOSED"
            ));
        }
    }
}

/// [MQTT-1.5.4-2]
#[test]
fn a_null_character_in_a_property_reaches_no_subscriber() {
    for property in ["type=\0", "response=\0", "property=\0:b", "property=a:\0"] {
        play(&format!(
            "s connects\n s subscribes t\n p connects\n p > PUBLISH t 1 {property}\n p < DISCONNECT 0x81; CLOSED"
        ));
    }
}

/// [MQTT-3.3.2-4], [MQTT-3.3.2-15] to [MQTT-3.3.2-18], [MQTT-3.3.2-20]
#[test]
fn properties_pass_through_unaltered_and_in_order() {
    let properties =
        "expiry=9 utf8=1 type=text response=r correlation=\0 property=b:1 property=a:[200] property=b:-";
    play(&format!(
        "a connects\n a subscribes t\n a > PUBLISH t 1 {properties}\n a < PUBLISH t 1 {properties}"
    ));
}

#[test]
fn payloads_of_every_length_of_length_arrive_whole() {
    for level in [4, 5] {
        let mut rig = Rig::new();
        rig.write_bytes = 5000;
        rig.play(&format!("a connects level={level}\n a subscribes t"));
        for length in (122..=126).chain(8191..=8194).chain(16_378..=16_382).chain(2_097_147..=2_097_149) {
            let packets = format!("PUBLISH t [{length}]; PUBLISH t 1");
            rig.play(&format!("a > {packets}\n a < {packets}"));
        }
    }
}

/// [MQTT-3.2.2-15]
#[test]
fn the_brokers_maximum_packet_size_is_exact_and_is_judged_by_the_header() {
    assert_eq!(encode("PUBLISH t [94]", true).len(), 100);
    Rig::with(|limits| limits.packet_bytes = 100).play(
        "a > CONNECT a
         a < CONNACK max_packet=100
         a subscribes t
         a > PUBLISH t [94]
         a < PUBLISH t [94]
         a > RAW 30 63
         a < DISCONNECT 0x95; CLOSED",
    );
}

/// [MQTT-3.1.2-24], [MQTT-3.1.2-25]
#[test]
fn a_clients_maximum_packet_size_is_exact_and_what_exceeds_it_counts_as_sent() {
    for (qos, fitting) in [("", 94), (" qos=1", 92), ("", 19_992)] {
        let (most, larger) = (encode(&format!("PUBLISH t [{fitting}]{qos}"), true).len(), fitting + 1);
        let mut rig = Rig::new();
        rig.play(&format!("s connects max_packet={most} receive_max=1\n s subscribes t qos=1\n p connects"));
        rig.send("p", &format!("PUBLISH t [{larger}]{qos}; PUBLISH t [{fitting}]{qos}"));
        rig.take("p");
        rig.play(&format!("s < PUBLISH t [{fitting}]*\n count dropped/too_large 1"));
    }
}

/// [MQTT-4.7.3-3]
#[test]
fn a_match_whose_topic_is_too_long_for_any_packet_is_dropped() {
    let mut rig = Rig::new();
    rig.play("a connects");
    let options = Options { qos: qos(0), no_local: false, retain_as_published: false, id: None };
    let messages = [65_536, 65_535].map(|length| Message::new("x".repeat(length), "1", options.qos).into());
    rig.core.send_answers(rig.core.sessions.id_of("a").unwrap(), options, messages.into(), false);
    rig.run();
    rig.play("a < PUBLISH [65535] 1\n count dropped/too_large 1");
}

/// [MQTT-3.1.2-29], [MQTT-3.9.2-1], [MQTT-3.14.2-3]
#[test]
fn a_reason_string_is_left_out_if_it_is_not_wanted_or_does_not_fit() {
    for (options, in_suback, in_disconnect) in [
        ("", "no_such_word", "AUTH*"),
        ("problems=0", "none", "AUTH*"),
        ("max_packet=21", "no_such_word", "none"),
        ("max_packet=20", "none", "none"),
    ] {
        play(&format!(
            "a connects {options}
             a > SUBSCRIBE $match/bad
             a < SUBACK 0x8f reason={in_suback}
             a > AUTH
             a < DISCONNECT 0x82 reason={in_disconnect}; CLOSED"
        ));
    }
}

/// [MQTT-3.3.2-12], [MQTT-3.3.2-7]
#[test]
fn a_clients_topic_aliases_last_as_long_as_its_connection() {
    play(
        "s connects
         s subscribes #
         p connects session_expiry=60
         p > PUBLISH a 1 alias=16; PUBLISH - 2 alias=16; PUBLISH b 3 alias=16; PUBLISH - 4 alias=16
         s < PUBLISH a 1; PUBLISH a 2; PUBLISH b 3; PUBLISH b 4
         p hangs up
         p > CONNECT p resume; PUBLISH - 5 alias=16
         p < CONNACK present; DISCONNECT 0x82; CLOSED",
    );
}

/// [MQTT-3.3.2-8], [MQTT-3.3.2-9]
#[test]
fn a_topic_alias_out_of_range_is_a_fault() {
    for alias in [0, 17] {
        play(&format!("a connects\n a > PUBLISH t 1 alias={alias}\n a < DISCONNECT 0x94; CLOSED"));
    }
}

/// [MQTT-3.3.2-11]
#[test]
fn the_broker_uses_as_many_aliases_as_the_client_allows() {
    play(
        "a connects alias_max=1
         a subscribes #
         a > PUBLISH a 1; PUBLISH b 2; PUBLISH a 3; PUBLISH b 4
         a < PUBLISH a 1 alias=1; PUBLISH b 2; PUBLISH - 3 alias=1; PUBLISH b 4",
    );
}

#[test]
fn an_alias_that_makes_a_packet_too_large_is_left_out_and_not_taken_as_known() {
    play(
        "a connects alias_max=1 max_packet=100
         a subscribes t
         a > PUBLISH t [94]; PUBLISH t 1
         a < PUBLISH t [94]; PUBLISH t 1 alias=1",
    );
}

#[test]
fn mqtt_3_1_may_flag_a_repeated_subscribe_and_is_not_told_of_its_session() {
    play(
        "a connects level=3 resume
         a > RAW 8a 06 00 01 00 01 74 00
         a < SUBACK 0x00
         a hangs up
         a connects level=3 resume
         a > PUBLISH t 1
         a < PUBLISH t 1",
    );
}
