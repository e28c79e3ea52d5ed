//! Plain subscriptions whose retained messages take more than a slice.

use super::rig::Rig;

/// Two slices, of two messages and of one. Replays then go on only when they are told to.
fn with_three_retained(mut rig: Rig) -> Rig {
    rig.play("p connects");
    for topic in ["t/1", "t/2", "t/3"] {
        rig.play(&format!("p > PUBLISH {topic} [140000] retain qos=1\n p < PUBACK 1 0x10"));
    }
    rig.play("replays pause");
    rig
}

const ALL: &str = "PUBLISH t/1 * retain; PUBLISH t/2 * retain; PUBLISH t/3 [140000] retain";

#[test]
fn others_are_served_between_its_slices_and_what_they_publish_follows_it() {
    with_three_retained(Rig::new()).play(&format!(
        "s connects
         s > SUBSCRIBE t/#
         replays step
         replays step
         p > PUBLISH t/3 new retain; PINGREQ
         p < PINGRESP
         o connects
         o > SUBSCRIBE t/3
         o < SUBACK 0x00; PUBLISH t/3 new retain
         s > PINGREQ
         s < PINGRESP
         replays step
         s < SUBACK 0x00; {ALL}; PUBLISH t/3 new"
    ));
}

#[test]
fn they_take_turns_and_a_message_does_not_overtake_its_publishers_subscription() {
    with_three_retained(Rig::new()).play(&format!(
        "a connects
         b connects
         gone connects
         a > SUBSCRIBE t/#
         gone > SUBSCRIBE t/#
         b > SUBSCRIBE t/#; PUBLISH t/own 1
         again > CONNECT gone
         again < CONNACK
         gone < DISCONNECT 0x8e; CLOSED
         replays step
         replays step
         replays step
         a < SUBACK 0x00; {ALL}
         replays resume
         b < SUBACK 0x00; {ALL}; PUBLISH t/own 1
         a < PUBLISH t/own 1
         count subscriptions 2"
    ));
}

#[test]
fn it_outlives_its_connection_and_keeps_its_place_through_a_crash() {
    let stored = "PUBLISH t/1 * retain; PUBLISH t/2 * retain; PUBLISH t/3 [140000] * retain; PUBLISH t/3 new qos=1 id=4";
    with_three_retained(Rig::durable()).play(&format!(
        "s connects session_expiry=100
         s > SUBSCRIBE t/# qos=1
         replays step
         p > PUBLISH t/3 new retain qos=1
         p < PUBACK 1
         again > CONNECT s resume session_expiry=100; SUBSCRIBE other; DISCONNECT
         again < CONNACK present; SUBACK 0x00; CLOSED
         s < DISCONNECT 0x8e; CLOSED
         replays resume
         p > PUBLISH commit 1 retain qos=1
         p < PUBACK 1 0x10
         crash
         s > CONNECT s resume
         s < CONNACK present; {stored}"
    ));
}

#[test]
fn rights_that_are_lost_meanwhile_hold_for_it_and_change_no_order() {
    let mut rig = with_three_retained(Rig::new());
    rig.play(
        "s connects
         s > SUBSCRIBE t/#
         replays step
         p > PUBLISH t/1 secret; PUBLISH t/3 new",
    );
    rig.set_rule("read = ['t/3']").play(
        "replays resume
         s < SUBACK 0x00; PUBLISH t/3 [140000] retain; PUBLISH t/3 new",
    );
}

#[test]
fn a_stored_slice_is_committed_before_the_next_is_queued() {
    let mut rig = with_three_retained(Rig::durable());
    rig.play("s connects session_expiry=100\n disk busy\n s > SUBSCRIBE t/# qos=1\n replays resume");
    assert_eq!(rig.metric("backlog/bytes") / 140_000, 2);
    rig.play(&format!("disk works\n s < SUBACK 0x01; {}", ALL.replace("] ", "] * ")));
}

#[test]
fn live_messages_follow_the_retained_ones_of_every_filter_unless_those_are_newer() {
    for (second, expected) in [
        ("other", "PUBLISH other 1 retain; PUBLISH t/1 2; PUBLISH t/1 3"),
        ("t/1", "PUBLISH t/1 2; PUBLISH t/1 3; PUBLISH t/1 3 retain"),
    ] {
        with_three_retained(Rig::new()).play(&format!(
            "s connects
             p > PUBLISH other 1 retain
             s > SUBSCRIBE t/#,{second}
             replays step
             p > PUBLISH t/1 2 retain; PUBLISH t/1 3 retain
             replays resume
             s < SUBACK 0x00,0x00; {ALL}; {expected}"
        ));
    }
}

#[test]
fn a_subscribe_that_ends_with_its_connection_holds_back_nothing() {
    with_three_retained(Rig::new()).play(
        "s connects session_expiry=100
         s > SUBSCRIBE live,t/#
         again > CONNECT s resume
         again < CONNACK present
         s < DISCONNECT 0x8e; CLOSED
         p > PUBLISH live 1
         replays resume
         again < PUBLISH live 1",
    );
}

#[test]
fn only_a_filter_that_would_send_more_than_all_retained_messages_is_refused() {
    let rig = Rig::with(|limits| (limits.backlog_bytes, limits.retained_bytes) = (1_000, 500_000));
    with_three_retained(rig).play(
        "s connects
         s > SUBSCRIBE t/1,t/2,t/3,t/1,t/2,none/#
         s < SUBACK 0x00,0x00,0x00,0x00,0x97,0x00; PUBLISH t/1 *; PUBLISH t/2 *; PUBLISH t/3 *; PUBLISH t/1 *",
    );
}
