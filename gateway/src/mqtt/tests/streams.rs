//! Feeds the core any bytes beside a well-behaved client. The random test and the fuzz target share it.

use std::time::Duration;

use super::notation;
use super::rig::{Disk, Rig};

const PACKET_BYTES: usize = 2_000;
const LIMIT_BYTES: usize = 20_000;
/// What one packet can weigh, full of empty properties, and so how far it can take a total past its limit.
const OVERSHOOT_BYTES: usize = 30 * PACKET_BYTES;

/// Each stream gets a connection. `seed` decides where they are cut, and how the socket, the router and the disk stall.
///
/// Panics if the core sends a malformed packet, exceeds a limit, fails the bystander or keeps anything of a connection.
pub fn check(streams: &[&[u8]], seed: u64) -> Rig {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut rig = Rig::with(|limits| {
        limits.packet_bytes = PACKET_BYTES;
        (limits.backlog_bytes, limits.retained_bytes, limits.inbox_bytes) =
            (LIMIT_BYTES, LIMIT_BYTES, LIMIT_BYTES);
        limits.subscriptions_per_client = 8;
    });
    // A user's session cannot be taken over, and no stream is likely to guess this topic.
    let topic = format!("$bystander/{}", random.u64(..));
    rig.play(&format!("bystander connects user={topic}\n bystander subscribes {topic}"));
    rig.write_bytes = random.usize(1..200);
    let mut senders: Vec<_> = streams.iter().map(|stream| (rig.open(is_v5(stream)), *stream)).collect();
    while !senders.iter().all(|(_, rest)| rest.is_empty()) {
        let (id, rest) = &mut senders[random.usize(..streams.len())];
        let longest = if random.bool() { 8 } else { 400 };
        let piece = rest.split_off(..random.usize(1..longest).min(rest.len())).unwrap();
        rig.router.is_busy = random.u8(..4) == 0;
        rig.disk = [Disk::Busy, Disk::Failing, Disk::Working][random.usize(..10).min(2)];
        rig.change_socket(*id, |socket| socket.is_blocked = random.u8(..4) == 0);
        rig.write(*id, piece);
        if random.u8(..8) == 0 {
            rig.wait(Duration::from_millis(random.u64(..100)));
        }
        assert!(rig.metric("retained/bytes") <= LIMIT_BYTES);
        assert!(rig.metric("inbox/bytes") <= 2 * LIMIT_BYTES + (1 + streams.len()) * OVERSHOOT_BYTES);
        assert!(rig.metric("backlog/bytes") <= streams.len() * 4 * (LIMIT_BYTES + OVERSHOOT_BYTES));
    }
    (rig.router.is_busy, rig.disk) = (false, Disk::Working);
    for (id, _) in &senders {
        rig.change_socket(*id, |socket| (socket.is_blocked, socket.has_hung_up) = (false, true));
    }
    rig.wait(Duration::from_secs(1));
    for (id, _) in &senders {
        let received = rig.sockets.remove(id).unwrap().received;
        assert_eq!(received.last().map(String::as_str), Some("CLOSED"), "{received:?}");
        // [MQTT-3.2.0-1], [MQTT-3.2.0-2], [MQTT-3.14.4-1]
        let places = |start| {
            (0..received.len()).filter(|index| received[*index].starts_with(start)).collect::<Vec<_>>()
        };
        assert!(received.len() == 1 || places("CONNACK") == [0], "{received:?}");
        assert!(places("DISCONNECT").iter().all(|index| index + 2 == received.len()), "{received:?}");
    }
    rig.play(&format!(
        "bystander > PUBLISH {topic} 1 qos=1
         bystander < PUBACK 1; PUBLISH {topic} 1
         count clients 1
         count inbox/bytes 0"
    ));
    rig
}

/// Whether the server will answer in MQTT 5.
fn is_v5(stream: &[u8]) -> bool {
    let body =
        stream.iter().skip(1).position(|byte| *byte < 0x80).map_or(&[][..], |digits| &stream[2 + digits..]);
    let level =
        body.strip_prefix(b"\0\x04MQTT").or(body.strip_prefix(b"\0\x06MQIsdp")).and_then(<[u8]>::first);
    level.is_some_and(|level| level & 0x7f == 5)
}

/// A conversation that is valid, or nearly so, for mutations to start from.
pub fn plausible(random: &mut fastrand::Rng) -> Vec<u8> {
    let mut connect = format!("CONNECT {}", pick(random, "a a b -"));
    for choices in [
        "level=3 level=4 level=132 level=5 level=5 level=5",
        "resume session_expiry=5 keep_alive=1",
        "resume session_expiry=5 will=a/b will=$SYS/x",
        "will.delay=1 will.retain will.qos=2 will.expiry=0 will.property=a:b",
        "receive_max=1 max_packet=60 alias_max=2 problems=0 user=u",
    ] {
        connect += &format!(" {}", pick(random, choices));
    }
    let is_v5 = notation::is_v5(&connect);
    let mut stream = notation::encode(&connect, is_v5);
    for _ in 0..random.usize(..60) {
        let (id, qos) = (random.u8(1..5), random.u8(..3));
        let filter = pick(random, "# a/+ a/b,a/# é $share/g/# $match/x $match/bad a/#/b");
        let packet = match random.u8(..100) {
            0..45 => {
                let (topic, payload) = (pick(random, "a a/b é $SYS/x"), pick(random, "- x [50] [1500]"));
                let extra = pick(
                    random,
                    "retain retain dup alias=1 expiry=0 expiry=1 property=theme:a type=t response=r",
                );
                format!("PUBLISH {topic} {payload} qos={qos} id={id} {extra}")
            }
            45..60 if is_v5 => {
                format!(
                    "SUBSCRIBE {filter} qos={qos} {}",
                    pick(random, "no_local as_published handling=1 subscription=9")
                )
            }
            45..65 => format!("SUBSCRIBE {filter} qos={qos}"),
            65..70 => format!("UNSUBSCRIBE {filter}"),
            70..95 => format!("{} {id}", pick(random, "PUBACK PUBREC PUBREL PUBCOMP")),
            95..99 => "PINGREQ".into(),
            _ => format!("DISCONNECT {}", pick(random, "0x00 0x04 session_expiry=1")),
        };
        stream.extend(notation::encode(&packet, is_v5));
    }
    stream
}

fn pick(random: &mut fastrand::Rng, words: &'static str) -> &'static str {
    random.choice(words.split(' ').collect::<Vec<_>>()).unwrap()
}
