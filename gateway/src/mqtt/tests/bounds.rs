//! Every limit on what clients can make the core hold.

use std::time::Duration;

use super::notation::encode;
use super::rig::Rig;
use super::script::play;

#[test]
fn connections_are_limited_but_a_takeover_gets_in() {
    Rig::with(|limits| limits.connections = 1).play(
        "a connects
         b > CONNECT b
         b < CONNACK 0x88 reason=limits.connections*; CLOSED
         b > CONNECT a
         a < DISCONNECT 0x8e; CLOSED
         b < CONNACK
         b hangs up
         c connects",
    );
}

#[test]
fn persistent_sessions_are_limited_but_clean_and_known_clients_get_in() {
    Rig::with(|limits| limits.persistent_sessions = 1).play(
        "a connects level=4 resume
         a hangs up
         b > CONNECT b level=4 resume
         b < CONNACK 0x03; CLOSED
         b connects
         a connects session_expiry=60",
    );
}

#[test]
fn the_oldest_socket_that_has_not_logged_in_makes_room() {
    Rig::with(|limits| limits.pending_connections = 2).play(
        "known connects
         a > RAW 10
         b > RAW 10
         c connects
         a < CLOSED
         count refused/connections 1",
    );
}

#[test]
fn a_closing_socket_that_makes_room_is_not_counted_as_refused() {
    Rig::with(|limits| limits.pending_connections = 1)
        .play("a connects\n a blocks\n a > AUTH\n b connects\n a < CLOSED\n count refused/connections 0");
}

#[test]
fn subscriptions_are_limited_but_one_can_be_replaced() {
    for (mut rig, first, second, reason) in [
        (Rig::with(|limits| limits.subscriptions_per_client = 1), "a", "b", "subscriptions_per_client"),
        (Rig::with(|limits| limits.queries_per_client = 1), "$match/a", "$match/b", "queries_per_client"),
        (Rig::with(|limits| limits.subscription_bytes = 1), "a", "$match/b", "subscription_bytes"),
    ] {
        rig.play(&format!(
            "a connects
             a > SUBSCRIBE {first},{second},{first}
             a < SUBACK 0x00,0x97,0x00 reason=limits.{reason}*
             a > UNSUBSCRIBE {first}
             a < UNSUBACK 0x00
             a subscribes {second}"
        ));
    }
}

#[test]
fn large_wills_share_a_limit_and_small_ones_are_always_taken() {
    Rig::with(|limits| limits.will_bytes = 15_000).play(
        "a connects will=t will.payload=[10000]
         b > CONNECT b will=t will.payload=[10000]
         b < CONNACK 0x88 reason=*will; CLOSED
         c connects will=t will.payload=[1500]
         a hangs up
         b connects will=t will.payload=[10000]",
    );
}

#[test]
fn a_full_retained_store_keeps_room_for_the_topics_that_it_has() {
    Rig::with(|limits| limits.retained_bytes = 16_000).play(
        "a connects
         a > PUBLISH a [14400] retain qos=1; PUBLISH b 1 retain qos=1; PUBLISH a [15000] retain qos=1
         a < PUBACK 1 0x10; PUBACK 1 0x97; PUBACK 1 0x10
         // The old value is no longer true, so it goes too.
         a > PUBLISH a [16000] retain qos=1
         a < PUBACK 1 0x97
         count retained/bytes 0
         count dropped/retained_full 2",
    );
}

#[test]
fn full_backlogs_leave_room_for_a_client_that_keeps_up() {
    let mut rig =
        Rig::with(|limits| (limits.total_backlog_bytes, limits.backlog_reserve_bytes) = (400_000, 100_000));
    for name in ["a", "b", "c", "d"] {
        rig.play(&format!("{name} connects session_expiry=60\n {name} subscribes t qos=1\n {name} hangs up"));
    }
    rig.play("s connects\n s subscribes t\n p connects");
    for _ in 0..100 {
        rig.play("p > PUBLISH t [10000] qos=1\n p < PUBACK 1\n s < PUBLISH t [10000]");
    }
    assert!((400_000..420_000).contains(&rig.metric("backlog/bytes")));
    rig.play("wait 60\n count backlog/bytes 0");
}

/// With 200 kB of retained messages, twice as much as one backlog and as much as all of them.
fn with_retained_messages() -> Rig {
    let mut rig = Rig::with(|limits| {
        (limits.backlog_bytes, limits.total_backlog_bytes, limits.backlog_reserve_bytes) =
            (100_000, 200_000, 50_000);
    });
    rig.play("p connects");
    retain_all(&mut rig);
    rig
}

fn retain_all(rig: &mut Rig) {
    for number in 0..20 {
        rig.send("p", &format!("PUBLISH r/{number} [10000] retain"));
    }
}

#[test]
fn stalled_replays_crowd_out_nobody_while_they_share_the_retained_messages() {
    let mut rig = with_retained_messages();
    for name in ["a", "b", "c", "d"] {
        rig.play(&format!("{name} connects\n {name} blocks\n {name} > SUBSCRIBE r/#"));
    }
    rig.play(
        "s connects
         s subscribes t
         p > PUBLISH t [20000]; PUBLISH t [20000]
         s < PUBLISH t [20000]; PUBLISH t [20000]
         s > SUBSCRIBE r/1
         s < SUBACK 0x00; PUBLISH r/1 [10000] retain",
    );
}

#[test]
fn replaced_messages_that_stalled_replays_keep_alive_are_bounded() {
    let mut rig = with_retained_messages();
    for name in ["a", "b"] {
        rig.play(&format!("{name} connects\n {name} blocks\n {name} > SUBSCRIBE r/#; UNSUBSCRIBE r/#"));
        retain_all(&mut rig);
    }
    rig.play(
        "s connects
         s subscribes nothing/retained
         s > SUBSCRIBE r/1
         s < SUBACK 0x97 reason=limits.total_backlog_bytes*
         wait 31
         a < CLOSED
         b < CLOSED
         count backlog/bytes 0
         s > SUBSCRIBE r/1
         s < SUBACK 0x00; PUBLISH r/1 [10000] retain",
    );
}

#[test]
fn when_the_buffers_are_full_the_connection_that_holds_most_is_closed() {
    let mut rig = Rig::with(|limits| limits.buffer_bytes = 300_000);
    rig.play("a connects\n b connects\n c connects\n small connects\n small > RAW c0");
    for (name, length) in [("a", 100_000), ("b", 150_000), ("c", 60_000)] {
        rig.send(name, "RAW 30 ff ff 7f");
        rig.write(rig.names[name], &vec![0; length]);
    }
    rig.play("b < DISCONNECT 0x97 reason=*buffers*; CLOSED\n small > RAW 00\n small < PINGRESP");
    assert_eq!(rig.core.buffer_bytes, 160_008);
}

#[test]
fn replies_that_wait_count_among_the_buffers() {
    let mut rig = Rig::with(|limits| limits.buffer_bytes = 50_000);
    rig.play("a connects\n a blocks");
    let packet = encode(&format!("UNSUBSCRIBE {}", ["t"; 1_000].join(",")), true);
    rig.write(rig.names["a"], &packet.repeat(100));
    rig.play("a < CLOSED");
}

#[test]
fn the_lists_in_a_packet_are_bounded() {
    let filters = |count| vec!["t"; count].join(",");
    let properties = |prefix: &str, count| format!(" {prefix}property=a:[60000]").repeat(count);
    for (packet, answer) in [
        (format!("SUBSCRIBE {}", filters(16_384)), "SUBACK *"),
        (format!("SUBSCRIBE {}", filters(16_385)), "DISCONNECT 0x97; CLOSED"),
        (format!("UNSUBSCRIBE {}", filters(16_384)), "UNSUBACK *"),
        (format!("UNSUBSCRIBE {}", filters(16_385)), "DISCONNECT 0x97; CLOSED"),
        (format!("PUBLISH t [300000] qos=1{}", properties("", 4)), "PUBACK 1 0x10"),
        (format!("PUBLISH t 1 qos=1{}", properties("", 5)), "DISCONNECT 0x97; CLOSED"),
        (format!("PUBACK 1{}", properties("", 5)), "DISCONNECT 0x97; CLOSED"),
        (format!("DISCONNECT{}", properties("", 5)), "DISCONNECT 0x97; CLOSED"),
        (format!("CONNECT b{}", properties("", 4)), "CONNACK"),
        (format!("CONNECT b{}", properties("", 5)), "CONNACK 0x97; CLOSED"),
        (format!("CONNECT b will=t{}", properties("will.", 5)), "CONNACK 0x97; CLOSED"),
    ] {
        play(&format!("a connects\n a > {packet}\n a < {answer}"));
    }
}

#[test]
fn connections_that_come_and_go_cannot_fill_the_inbox_with_wills() {
    let mut rig = Rig::with(|limits| (limits.inbox_bytes, limits.packet_bytes) = (10_000, 2_000));
    rig.play("router busy");
    for number in 0..100 {
        rig.send("a", &format!("CONNECT {number} will=t will.payload=[1000]; DISCONNECT 0x04"));
    }
    assert!(rig.metric("inbox/bytes") < 24_000);
    rig.router.is_busy = false;
    rig.wait(Duration::from_secs(1));
    assert_eq!(rig.router.routed.len(), 100);
}

#[test]
fn a_message_that_waits_for_many_counts_once_towards_all_backlogs() {
    let mut rig =
        Rig::with(|limits| (limits.total_backlog_bytes, limits.backlog_reserve_bytes) = (50_000, 0));
    let names = ["a", "b", "c"];
    for name in names {
        rig.play(&format!("{name} connects\n {name} subscribes t qos=1"));
    }
    let deliveries: String = names.map(|name| format!("\n {name} < PUBLISH t [100000] qos=1 id=1")).concat();
    rig.play(&format!("p connects\n p > PUBLISH t [100000] qos=1\n p < PUBACK 1{deliveries}"));
    for name in names {
        assert_eq!(rig.metric("backlog/bytes") / 100_000, 1);
        rig.send(name, "PUBACK 1");
    }
    rig.play("count backlog/bytes 0\n count dropped/backlog_full 0");
}
