//! Retained messages.

use super::rig::Rig;
use super::script::play;

/// [MQTT-3.3.1-5] to [MQTT-3.3.1-8]
#[test]
fn the_last_retained_message_is_kept_until_an_empty_one_clears_it() {
    play(
        "a connects
         a > PUBLISH t 1 retain; PUBLISH t 2 retain qos=1; PUBLISH t 3; SUBSCRIBE t qos=2
         a < PUBACK 1 0x10; SUBACK 0x02; PUBLISH t 2 qos=1 id=1 retain
         a > PUBLISH t - retain
         a < PUBLISH t -
         a subscribes t
         count retained/bytes 0",
    );
}

#[test]
fn a_filter_finds_just_its_topics() {
    for (filter, topics) in
        [("a", "a"), ("a/#", "a a/b"), ("a/+", "a/b"), ("+", "a a! ab"), ("+/b", "/b a/b"), ("$s/#", "$s/b")]
    {
        let mut rig = Rig::new();
        rig.play("a connects");
        for topic in ["a", "a!", "a/b", "ab", "/b", "$s/b"] {
            rig.send("a", &format!("PUBLISH {topic} 1 retain"));
        }
        let expected: String = topics.split(' ').map(|topic| format!("; PUBLISH {topic} 1 retain")).collect();
        rig.play(&format!("a > SUBSCRIBE {filter}\n a < SUBACK 0x00{expected}"));
    }
}

/// [MQTT-3.3.1-9] to [MQTT-3.3.1-11]
#[test]
fn retain_handling_says_when_they_are_sent() {
    for filter in ["t", "$match/hot"] {
        let sent = &*format!("; PUBLISH {filter} hot retain");
        for (handling, first, again) in [(0, sent, sent), (1, sent, ""), (2, "", "")] {
            play(&format!(
                "a connects
                 a > PUBLISH t hot retain; SUBSCRIBE {filter} handling={handling}
                 a < SUBACK 0x00{first}
                 a > SUBSCRIBE {filter} handling={handling}
                 a < SUBACK 0x00{again}"
            ));
        }
    }
}

/// [MQTT-3.3.2-5], [MQTT-3.3.2-6]
#[test]
fn a_retained_message_expires() {
    play(
        "a connects
         a > PUBLISH t 1 retain expiry=10
         wait 4
         a > SUBSCRIBE t
         a < SUBACK 0x00; PUBLISH t 1 retain expiry=6
         wait 6
         a subscribes t
         count retained/bytes 0",
    );
}

#[test]
fn a_query_that_begins_before_a_retained_message_is_routed_gets_it_once() {
    play(
        "s connects
         p connects
         router busy
         s > SUBSCRIBE $match/hot
         p > PUBLISH t hot retain
         router free
         s < SUBACK 0x00; PUBLISH $match/hot hot",
    );
}

#[test]
fn they_outlast_a_crash_and_so_does_their_clearing() {
    Rig::durable().play(
        "a connects
         a > PUBLISH a 1 retain qos=1 type=text; PUBLISH b 2 retain qos=1
         a < PUBACK 1 0x10; PUBACK 1 0x10
         a > PUBLISH b - retain qos=1
         a < PUBACK 1 0x10
         crash
         a > CONNECT a; SUBSCRIBE #
         a < CONNACK; SUBACK 0x00; PUBLISH a 1 retain type=text",
    );
}

#[test]
fn only_those_that_may_be_read_are_sent() {
    let mut rig = Rig::new();
    rig.play("a connects\n a > PUBLISH open 1 retain; PUBLISH secret 2 retain");
    rig.set_rule("read = ['open']").play("a > SUBSCRIBE #\n a < SUBACK 0x00; PUBLISH open 1 retain");
}
