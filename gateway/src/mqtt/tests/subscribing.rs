//! Filters, subscription options, shared subscriptions, queries and bridges.

use super::rig::Rig;
use super::script::play;

/// [MQTT-3.8.4-6], [MQTT-3.9.3-1]
#[test]
fn each_filter_gets_its_own_code_and_the_first_refusal_its_reason() {
    let filters = "t,$match/bad,a/#/b,secret,$match/hot,$share/+/t,$share//t,$share/g,secret/#";
    Rig::new().set_rule("read = ['#']\ndeny = ['secret/#']").play(&format!(
        "new connects
         new > SUBSCRIBE {filters} qos=1
         new < SUBACK 0x01,0x8f,0x8f,0x87,0x01,0x8f,0x8f,0x8f,0x01 reason=no_such_word
         old connects level=4
         old > SUBSCRIBE {filters} qos=2
         old < SUBACK 0x02,0x80,0x80,0x80,0x02,0x80,0x80,0x80,0x02
         count subscriptions 6"
    ));
}

/// [MQTT-3.8.4-8]
#[test]
fn a_delivery_has_the_lower_of_the_two_qos() {
    for (published, granted) in (0..9).map(|pair| (pair / 3, pair % 3)) {
        let mut rig = Rig::new();
        rig.play(&format!("s connects\n s subscribes t qos={granted}\n p connects"));
        rig.send("p", &format!("PUBLISH t 1 qos={published}"));
        let expected =
            ["PUBLISH t 1", "PUBLISH t 1 qos=1 id=1", "PUBLISH t 1 qos=2 id=1"][published.min(granted)];
        assert_eq!(rig.take("s"), [expected]);
    }
}

/// [MQTT-3.3.4-5], [MQTT-3.8.4-3], [MQTT-4.7.2-1]
#[test]
fn each_subscription_gets_a_copy_with_its_identifier() {
    play(
        "a connects
         a subscribes # subscription=268435455
         a subscribes t subscription=1
         a subscribes t subscription=200
         a > PUBLISH t 1; PUBLISH $t 2
         a < PUBLISH t 1 subscription=268435455; PUBLISH t 1 subscription=200",
    );
}

/// [MQTT-3.8.3-3], [MQTT-3.3.1-12], [MQTT-3.3.1-13]
#[test]
fn no_local_and_retain_as_published_hold_for_filters_and_queries() {
    for filter in ["t", "$match/hot"] {
        play(&format!(
            "a connects
             a subscribes {filter} no_local as_published
             b connects
             b subscribes {filter}
             a > PUBLISH t hot retain
             b < PUBLISH {filter} hot
             b > PUBLISH t hot retain; PUBLISH t hotter
             a < PUBLISH {filter} hot retain; PUBLISH {filter} hotter
             b < PUBLISH {filter} hot; PUBLISH {filter} hotter"
        ));
    }
}

/// [MQTT-3.10.4-1] to [MQTT-3.10.4-3], [MQTT-3.11.3-1]
#[test]
fn unsubscribing_stops_new_messages_and_finishes_those_begun() {
    play(
        "a connects
         a subscribes t qos=2
         a > PUBLISH t 1 qos=2
         a < PUBREC 1; PUBLISH t 1 qos=2 id=1
         a > UNSUBSCRIBE +,t,t; PUBLISH t 2; PUBREC 1
         a < UNSUBACK 0x11,0x00,0x11; PUBREL 1
         count subscriptions 0",
    );
}

#[test]
fn the_router_forgets_a_query_at_its_unsubscribe_or_with_its_session() {
    let mut rig = Rig::new();
    rig.play(
        "a connects
         a subscribes $match/hot
         a subscribes $match/cold
         router busy
         a > UNSUBSCRIBE $match/hot
         wait 1
         router free
         a < UNSUBACK 0x00",
    );
    assert_eq!(rig.router.query_count(), 1);
    assert_eq!(rig.play("a hangs up").router.query_count(), 0);
}

#[test]
fn a_query_whose_session_ends_while_it_waits_is_not_kept() {
    let mut rig = Rig::new();
    rig.play(
        "a connects
         router busy
         a > SUBSCRIBE $match/hot
         b > CONNECT a
         a < DISCONNECT 0x8e; CLOSED
         b < CONNACK
         router free
         count subscriptions 0",
    );
    assert_eq!(rig.router.query_count(), 0);
}

/// [MQTT-4.8.2-3], [MQTT-3.8.3-4]
#[test]
fn the_members_of_a_group_take_turns_and_get_no_retained_messages() {
    play(
        "p connects
         p > PUBLISH t 0 retain; SUBSCRIBE $share/g/t no_local
         p < SUBACK 0x8f reason=*no-local
         a connects
         a subscribes $share/g/t qos=1
         b connects level=4
         b subscribes $share/g/t
         c connects
         c subscribes $share/h/t
         p > PUBLISH t 1 qos=1; PUBLISH t 2 qos=1; PUBLISH t 3
         p < PUBACK 1; PUBACK 1
         a < PUBLISH t 1 qos=1 id=1; PUBLISH t 3
         b < PUBLISH t 2
         c < PUBLISH t 1; PUBLISH t 2; PUBLISH t 3",
    );
}

#[test]
fn a_member_that_is_absent_comes_last_and_one_that_may_not_read_never() {
    Rig::new().set_rule("client = 'ok*'\nread = ['#']\nwrite = ['#']").play(
        "outsider connects
         outsider subscribes $share/g/# qos=1
         ok1 connects session_expiry=60
         ok1 subscribes $share/g/# qos=1
         ok1 hangs up
         ok2 connects
         ok2 subscribes $share/g/#
         ok2 > PUBLISH t 1; PUBLISH t 2
         ok2 < PUBLISH t 1; PUBLISH t 2
         ok2 > UNSUBSCRIBE $share/g/#; PUBLISH t 3 qos=1
         ok2 < UNSUBACK 0x00; PUBACK 1
         ok1 > CONNECT ok1 resume
         ok1 < CONNACK present; PUBLISH t 3 qos=1 id=1",
    );
}

/// With its default `try_private`, it sets the top bit of the protocol level.
#[test]
fn a_mosquitto_bridge_gets_no_echo_and_keeps_the_retain_flag() {
    for level in [0x83, 0x84, 0x85] {
        play(&format!(
            "local connects
             local subscribes #
             bridge connects level={level} resume will=$SYS/broker/connection/b/state will.retain
             bridge > PUBLISH $SYS/broker/connection/b/state 1 retain
             bridge subscribes #
             bridge > PUBLISH t 1
             local < PUBLISH t 1
             local > PUBLISH t 2 retain
             local < PUBLISH t 2
             bridge < PUBLISH t 2 retain
             count refused/messages 0"
        ));
    }
}

#[test]
fn a_message_that_has_left_by_one_of_our_bridges_is_dropped() {
    let mut rig = Rig::new();
    rig.core.set_bridges(vec![("cloud".into(), "ours".into())]);
    rig.play(
        "a connects
         a subscribes t
         a > PUBLISH t 1 qos=1 property=tildemq-via:ours; PUBLISH t 2 property=tildemq-via:theirs
         a < PUBACK 1 0x10; PUBLISH t 2 property=tildemq-via:theirs
         count dropped/looped 1",
    );
}
