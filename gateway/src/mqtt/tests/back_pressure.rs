//! Order and waiting, while the router is busy or a client is slow.

use std::time::Duration;

use super::rig::Rig;
use super::script::play;
use crate::input::OWN_CLIENT;
use crate::mqtt::{Message, Publication, Publisher, QoS, Settings};

#[test]
fn plain_traffic_and_pings_do_not_wait_for_a_busy_router() {
    play(
        "s connects keep_alive=1
         s subscribes t
         router busy
         s > SUBSCRIBE $match/hot; PINGREQ
         s < PINGRESP
         p connects
         p > PUBLISH t 1 qos=1 id=1; PUBLISH t 2 qos=1 id=2
         s < PUBLISH t 1
         wait 0.04
         s < PUBLISH t 2
         p < PUBACK 1
         wait 0.01
         p < PUBACK 2
         // Its next packet waits for its query, so its silence is not held against it.
         s > UNSUBSCRIBE t
         wait 10
         router free
         s < SUBACK 0x00; UNSUBACK 0x00",
    );
}

#[test]
fn a_ping_passes_replies_that_wait_for_the_router() {
    play(
        "a connects
         a subscribes $match/hot
         router busy
         a > UNSUBSCRIBE $match/hot; SUBSCRIBE t; PINGREQ
         a < PINGRESP
         router free
         a < UNSUBACK 0x00; SUBACK 0x00",
    );
}

#[test]
fn a_message_that_is_acknowledged_before_it_is_routed_outlasts_a_crash() {
    let mut rig = Rig::durable();
    rig.play(
        "s connects session_expiry=60
         s subscribes t qos=1
         s subscribes $match/hot qos=1
         s hangs up
         p connects
         router busy
         p > PUBLISH t hot qos=1
         wait 0.04
         p < PUBACK 1
         crash
         s > CONNECT s resume
         s < CONNACK present; PUBLISH t hot qos=1 id=1; PUBLISH $match/hot hot qos=1 id=2",
    );
    rig.crash(false);
    assert!(rig.router.routed.is_empty());
}

/// [MQTT-4.6.0-5]
#[test]
fn each_publishers_order_is_kept_however_the_router_stalls() {
    for tags_plain_deliveries in [false, true] {
        let (mut rig, mut random) = (Rig::new(), fastrand::Rng::with_seed(1));
        rig.core.reconfigure(Settings { tags_plain_deliveries, ..rig.settings() }, rig.now);
        rig.play("a connects\n b connects level=4\n s connects\n s subscribes t\n s subscribes $match/-");
        for number in 0..300 {
            rig.router.is_busy = random.u8(..8) > 0;
            for name in ["a", "b"] {
                rig.send(
                    name,
                    &format!("PUBLISH t -{name}{number} qos={} id={}", random.u8(..3), number + 1),
                );
            }
            rig.wait(Duration::from_millis(random.u64(..30)));
        }
        rig.router.is_busy = false;
        rig.wait(Duration::from_secs(1));
        let received = rig.take("s");
        for start in ["PUBLISH t -a", "PUBLISH t -b", "PUBLISH $match/- -a", "PUBLISH $match/- -b"] {
            let numbers =
                received.iter().filter_map(|packet| packet.strip_prefix(start)?.parse::<u32>().ok());
            assert!(numbers.eq(0..300), "{start}");
        }
    }
}

#[test]
fn a_flood_fills_the_inbox_and_then_waits_in_its_socket_while_others_go_on() {
    let mut rig = Rig::with(|limits| limits.inbox_bytes = 200_000);
    rig.play("flood connects keep_alive=1\n a connects\n a subscribes t\n router busy");
    rig.send("flood", &["PUBLISH f [1000]"; 1000].join("; "));
    rig.play("wait 5\n a > PUBLISH t 1\n a < PUBLISH t 1");
    assert!((200_000..204_000).contains(&rig.metric("inbox/bytes")));
    assert!(rig.sockets[&rig.names["flood"]].unsent.len() > 800_000);
    rig.play("router free\n count inbox/bytes 0\n count messages/received 1001");
}

#[test]
fn one_large_message_in_the_inbox_stops_no_other_publisher() {
    Rig::with(|limits| limits.inbox_bytes = 100_000).play(
        "camera connects
         a connects
         a subscribes t
         router busy
         camera > PUBLISH still [1000000]
         a > PUBLISH t 1
         a < PUBLISH t 1",
    );
}

#[test]
fn a_slow_subscriber_loses_only_its_own_messages() {
    let mut rig = Rig::with(|limits| limits.backlog_bytes = 100_000);
    rig.play(
        "slow connects\n slow subscribes t\n slow blocks\n quick connects\n quick subscribes t\n p connects",
    );
    for _ in 0..500 {
        rig.play("p > PUBLISH t [1000] qos=1\n p < PUBACK 1\n quick < PUBLISH t [1000]");
    }
    assert!(rig.metric("backlog/bytes") < 102_000);
    rig.change_socket(rig.names["slow"], |socket| socket.is_blocked = false);
    assert_eq!(rig.take("slow").len() + rig.metric("dropped/backlog_full"), 500);
    rig.play("count backlog/bytes 0\n p > PUBLISH t 1\n slow < PUBLISH t 1\n quick < PUBLISH t 1");
}

#[test]
fn a_socket_that_takes_nothing_for_30_seconds_is_dropped() {
    play(
        "a connects
         a blocks
         a > PINGREQ
         wait 29
         a reads
         a < PINGRESP
         a blocks
         a > PINGREQ
         wait 29.75
         wait 0.25
         a < CLOSED",
    );
}

#[test]
fn a_closing_socket_has_two_seconds_to_take_the_reason() {
    play("a connects\n a blocks\n a > AUTH\n count clients 0\n wait 1.75\n wait 0.25\n a < CLOSED");
}

#[test]
fn a_client_that_does_not_read_its_replies_is_not_read_either() {
    let mut rig = Rig::new();
    rig.play("a connects\n a blocks");
    let id = rig.names["a"];
    rig.write(id, &[0xc0, 0].repeat(100_000));
    assert!(rig.sockets[&id].unsent.len() > 50_000);
    rig.change_socket(id, |socket| socket.is_blocked = false);
    assert_eq!(rig.take("a").len(), 100_000);
}

#[test]
fn a_plain_delivery_does_not_overtake_a_match_of_its_publishers_earlier_message() {
    for (ending, repeat) in [("router free", ""), ("crash\n s > CONNECT s resume", "CONNACK present; ")] {
        Rig::durable().play(&format!(
            "s connects session_expiry=60
             s subscribes t qos=1
             s subscribes $match/hot qos=1
             plain connects
             plain subscribes t
             p connects
             router busy
             p > PUBLISH u hot qos=1 id=1; PUBLISH t 2 qos=1 id=2
             wait 0.1
             p < PUBACK 1; PUBACK 2
             plain < PUBLISH t 2
             {ending}
             s < {repeat}PUBLISH $match/hot hot qos=1 id=1; PUBLISH t 2 qos=1 id=2"
        ));
    }
}

#[test]
fn the_brokers_own_messages_are_not_held_behind_a_client_that_has_its_id() {
    let mut rig = Rig::new();
    rig.play("s connects\n s subscribes t\n s subscribes $match/hot\n router busy");
    rig.play(&format!("a > CONNECT {OWN_CLIENT}; PUBLISH u 1\n a < CONNACK"));
    rig.core.accept(&mut Publication::new(
        Message::new("t", "2", QoS::AtMostOnce),
        Publisher::Broker,
        rig.now,
    ));
    rig.run();
    rig.play("s < PUBLISH t 2");
}

#[test]
fn a_flood_is_paced_while_a_subscriber_is_behind_and_not_once_its_backlog_is_full() {
    let mut rig = Rig::with(|limits| limits.backlog_bytes = 2_000_000);
    rig.play("slow connects\n slow subscribes t qos=1\n p connects");
    let flood: Vec<_> = (1..=20_000).map(|id| format!("PUBLISH t 1 qos=1 id={id}")).collect();
    rig.send("p", &flood.join("; "));
    assert!((1_000..2_000).contains(&rig.metric("messages/received")));
    rig.wait(Duration::from_millis(20));
    assert!((2_000..3_000).contains(&rig.metric("messages/received")));
    assert_eq!(rig.metric("dropped/backlog_full"), 0);
    rig.wait(Duration::from_millis(100));
    assert_eq!(rig.metric("messages/received"), 20_000);
}

#[test]
fn a_takeover_waits_for_the_packets_that_the_older_connection_has_sent() {
    let mut rig = Rig::new();
    rig.play("s connects\n s subscribes #\n a connects will=gone\n router busy");
    rig.send("a", "PUBLISH t 1; PUBLISH t 2; DISCONNECT");
    rig.send("b", "CONNECT a");
    rig.wait(Duration::from_millis(10));
    assert_eq!(rig.take("s"), ["PUBLISH t 1", "PUBLISH t 2"]);
    rig.play("a < CLOSED\n b < CONNACK\n wait 1");
}

#[test]
fn a_client_publishes_and_leaves_while_its_query_waits_for_the_router() {
    play(
        "s connects
         s subscribes t
         a connects
         router busy
         a > SUBSCRIBE $match/hot; PUBLISH t 1
         s < PUBLISH t 1",
    );
}

#[test]
fn while_nobody_awaits_matches_a_few_messages_gather_unless_something_depends_on_them() {
    let many = ["PUBLISH t 1"; 32].join("; ");
    for (packets, may_gather, needs_router) in [
        ("PUBLISH t 1; PUBLISH t 2 retain", true, false),
        ("PUBLISH t 1", false, true),
        ("PUBLISH t 1; PUBLISH t 2 qos=1", true, true),
        ("PUBLISH t 1; PINGREQ", true, true),
        ("PUBLISH homeassistant/sensor/x/config 1", true, true),
        (&many, true, true),
    ] {
        let mut rig = Rig::new();
        rig.core.let_messages_gather(may_gather);
        rig.play("a connects\n router busy").send("a", packets);
        assert_eq!(rig.core.needs_router(), needs_router, "{packets}");
    }
}
