//! Reason codes, the order of replies, and Receive Maximum.

use super::notation::encode;
use super::rig::Rig;
use super::script::play;

#[test]
fn an_acknowledgement_says_what_became_of_the_message() {
    for (topic, code) in [
        ("heard", ""),
        ("unheard", " 0x10"),
        ("secret", " 0x87 reason=the_access_rules*"),
        ("$SYS/x", " 0x87 reason=only_the_broker*"),
        ("$match/x", " 0x87"),
        ("$explain/x", " 0x87"),
        ("$share/g/t", " 0x87"),
        ("$SYS/broker/connection/b/state", " 0x10"),
    ] {
        Rig::new().set_rule("read = ['#']\nwrite = ['#', '$SYS/#']\ndeny = ['secret']").play(&format!(
            "s connects
             s subscribes heard
             s blocks
             new connects
             new > PUBLISH {topic} 1 qos=1 id=7; PUBLISH {topic} 1 qos=2 id=8
             new < PUBACK 7{code}; PUBREC 8{code}
             old connects level=4
             old > PUBLISH {topic} 1 qos=1 id=7; PUBLISH {topic} 1 qos=2 id=8
             old < PUBACK 7; PUBREC 8"
        ));
    }
}

#[test]
fn an_unknown_packet_id_is_answered_as_such() {
    play("a connects\n a > PUBREL 5; PUBREC 6; PUBACK 7; PUBCOMP 8\n a < PUBCOMP 5 0x92; PUBREL 6 0x92");
}

/// [MQTT-4.3.2-5]
#[test]
fn a_repeat_at_qos_1_is_a_new_message() {
    play(
        "a connects
         a subscribes t
         a > PUBLISH t 1 qos=1; PUBLISH t 1 qos=1 dup
         a < PUBACK 1; PUBACK 1; PUBLISH t 1; PUBLISH t 1",
    );
}

#[test]
fn an_acknowledgement_waits_for_the_disk_and_later_ones_wait_for_it() {
    Rig::durable().play(
        "a connects
         disk busy
         a > PUBLISH t 1 qos=1 id=1
         a < PUBACK 1 0x10
         a > PUBLISH t 2 qos=1 id=2 retain; PUBLISH t 3 qos=1 id=3; PUBLISH $SYS/x 4 qos=1 id=4
         wait 1
         disk works
         a < PUBACK 2 0x10; PUBACK 3 0x10; PUBACK 4 0x87",
    );
}

#[test]
fn what_cannot_be_stored_is_delivered_but_not_acknowledged() {
    Rig::durable().play(
        "disk fails
         s connects session_expiry=60
         s subscribes t
         new connects
         new > PUBLISH t 1 qos=1 id=1 retain; PUBLISH t 2 qos=1 id=2
         new < PUBACK 1 0x97 reason=*no_room*; PUBACK 2
         s < PUBLISH t 1; PUBLISH t 2
         old connects level=4
         old > PUBLISH t 3 qos=1 id=1; PUBLISH t 4 qos=1 id=2 retain; PUBLISH t 5 qos=1 id=3
         old < PUBACK 1; CLOSED
         s < PUBLISH t 3; PUBLISH t 4; PUBLISH t 5
         count refused/acknowledgements 2",
    );
}

/// [MQTT-3.3.4-9], [MQTT-4.9.0-3]
#[test]
fn no_more_are_in_flight_than_the_client_takes() {
    play(
        "s connects receive_max=2
         s subscribes t qos=2
         p connects
         p > PUBLISH t 1 qos=2 id=1; PUBLISH t 2 qos=1; PUBLISH t 3 qos=2 id=2; PUBLISH t 4 qos=1; PUBLISH t 5 qos=1
         p < PUBREC 1; PUBACK 1; PUBREC 2; PUBACK 1; PUBACK 1
         s < PUBLISH t 1 qos=2 id=1; PUBLISH t 2 qos=1 id=2
         s > PUBREC 1; PINGREQ
         s < PINGRESP; PUBREL 1
         s > PUBCOMP 1
         s < PUBLISH t 3 qos=2 id=3
         // [MQTT-4.4.0-2]
         s > PUBREC 3 0x80
         s < PUBLISH t 4 qos=1 id=4
         s > PUBACK 2 0x80
         s < PUBLISH t 5 qos=1 id=5",
    );
}

#[test]
fn at_most_32_are_in_flight() {
    let mut rig = Rig::new();
    rig.play("s connects level=4\n s subscribes t qos=1\n p connects");
    rig.send("p", &["PUBLISH t 1 qos=1"; 40].join("; "));
    assert_eq!((rig.take("p").len(), rig.take("s").len()), (40, 32));
}

/// [MQTT-4.9.0-1]
#[test]
fn a_new_connection_with_a_lower_maximum_gets_its_repeats_one_by_one() {
    play(
        "a connects session_expiry=60
         a subscribes t qos=1
         a > PUBLISH t 1 qos=1; PUBLISH t 2 qos=1
         a < PUBACK 1; PUBACK 1; PUBLISH t 1 qos=1 id=1; PUBLISH t 2 qos=1 id=2
         a hangs up
         a > CONNECT a resume receive_max=1
         a < CONNACK present; PUBLISH t 1 qos=1 id=1 dup
         a > PUBACK 1
         a < PUBLISH t 2 qos=1 id=2 dup",
    );
}

/// [MQTT-3.3.4-7]
#[test]
fn only_an_mqtt_5_client_is_held_to_the_brokers_receive_maximum() {
    let unreleased: Vec<_> = (1..=1024).map(|id| format!("PUBLISH t 1 qos=2 id={id}")).collect();
    for (level, answer) in [(5, "DISCONNECT 0x93; CLOSED"), (4, "PUBREC 2000")] {
        let mut rig = Rig::new();
        rig.play(&format!("a connects level={level}")).send("a", &unreleased.join("; "));
        assert_eq!(rig.take("a").len(), 1024);
        rig.play(&format!(
            "a > PUBLISH t 1; PUBLISH t 1 qos=2 id=5 dup; PUBREL 5; PUBLISH t 1 qos=2 id=1999
             a < PUBREC 5; PUBCOMP 5; PUBREC 1999*
             a > PUBLISH t 1 qos=2 id=2000
             a < {answer}"
        ));
    }
}

/// [MQTT-2.2.1-4]
#[test]
fn packet_ids_wrap_round_and_pass_over_one_that_is_in_use() {
    let mut rig = Rig::new();
    rig.play("a connects level=4\n a subscribes t qos=1\n a > PUBLISH t 1 qos=1\n a < PUBACK 1; PUBLISH t 1 qos=1 id=1");
    let (id, publish) = (rig.names["a"], encode("PUBLISH t 1 qos=1", false));
    let numbers: Vec<_> = (2..=u16::MAX).collect();
    for numbers in numbers.chunks(31) {
        rig.write(id, &publish.repeat(numbers.len()));
        let acks = numbers.iter().flat_map(|number| [[0x40, 2], number.to_be_bytes()]).flatten();
        rig.write(id, &acks.collect::<Vec<_>>());
    }
    assert_eq!(rig.take("a").last().unwrap(), "PUBLISH t 1 qos=1 id=65535");
    rig.play("a > PUBLISH t 2 qos=1\n a < PUBACK 1; PUBLISH t 2 qos=1 id=2");
}
