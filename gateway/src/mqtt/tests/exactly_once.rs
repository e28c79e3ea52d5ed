//! QoS 2, within a connection, across connections and across crashes.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::rig::{Disk, Rig};
use super::script::play;
use crate::store::{Key, Table};

/// [MQTT-4.3.3-10], [MQTT-4.3.3-12]
#[test]
fn a_packet_id_means_a_repeat_until_it_is_released_and_no_longer() {
    for interruption in ["", "p hangs up\n p > CONNECT p resume session_expiry=60\n p < CONNACK present"] {
        play(&format!(
            "s connects
             s subscribes t
             p connects session_expiry=60
             p > PUBLISH t 1 qos=2 id=65535
             p < PUBREC 65535
             s < PUBLISH t 1
             {interruption}
             p > PUBLISH t 1 qos=2 id=65535 dup; PUBLISH t other qos=2 id=65535; PUBREL 65535
             p < PUBREC 65535; PUBREC 65535; PUBCOMP 65535
             {interruption}
             p > PUBLISH t 1 qos=2 id=65535 dup
             p < PUBREC 65535
             s < PUBLISH t 1"
        ));
    }
}

/// [MQTT-4.3.3-9]
#[test]
fn the_id_of_a_refused_message_is_free() {
    Rig::with(|limits| limits.retained_bytes = 1).play(
        "a connects
         a subscribes t
         a > PUBLISH $SYS/x 1 qos=2; PUBLISH t 2 qos=2 retain
         a < PUBREC 1 0x87; PUBLISH t 2; PUBREC 1 0x97
         a > PUBLISH t 3 qos=2
         a < PUBREC 1; PUBLISH t 3",
    );
}

#[test]
fn a_receipt_of_the_first_release_tells_a_repeat_by_its_digest() {
    // The first eight bytes of the SHA-256 of the topic, a null and the payload.
    let sum = ring::digest::digest(&ring::digest::SHA256, b"t\x001");
    let digest = u64::from_be_bytes(*sum.as_ref().first_chunk().unwrap());
    for (packet, routed) in [("t 1 dup", 0), ("t 2 dup", 1), ("t 1", 1)] {
        let mut rig = Rig::durable();
        rig.play("p connects session_expiry=60");
        let receipt = BTreeMap::from([("digest", digest), ("order", 1)]);
        rig.store.insert(Key::new(Table::Receipts, &"p".into(), 7), &receipt);
        rig.crash(true);
        rig.play(&format!(
            "p > CONNECT p resume; PUBLISH {packet} qos=2 id=7\n p < CONNACK present; PUBREC 7*"
        ));
        assert_eq!(rig.router.routed.len(), routed, "{packet}");
    }
}

const MESSAGES: usize = 2;

/// A publisher that uses the same packet id for each message, and a subscriber, both as the standard has them.
#[derive(Default)]
struct Clients {
    /// How many messages the publisher has completed.
    completed: usize,
    is_releasing: bool,
    /// The subscriber's unreleased packet ids.
    open: BTreeSet<String>,
    delivered: Vec<String>,
    /// Packets on their way to the broker.
    outgoing: VecDeque<(&'static str, String)>,
}

impl Clients {
    fn publish(&mut self, flags: &str) {
        if self.is_releasing {
            self.outgoing.push_back(("p", "PUBREL 1".into()));
        } else if self.completed < MESSAGES {
            self.outgoing.push_back(("p", format!("PUBLISH t hot{} qos=2{flags}", self.completed)));
        }
    }

    fn read(&mut self, packet: &str) {
        match *packet.split(' ').collect::<Vec<_>>() {
            ["PUBREC", "1"] => {
                self.is_releasing = true;
                self.publish("");
            }
            ["PUBCOMP", "1", ..] => {
                (self.is_releasing, self.completed) = (false, self.completed + 1);
                self.publish("");
            }
            ["PUBLISH", topic, payload, "qos=2", id, ..] => {
                if self.open.insert(id[3..].into()) {
                    self.delivered.push(format!("{topic} {payload}"));
                }
                self.outgoing.push_back(("s", format!("PUBREC {}", &id[3..])));
            }
            ["PUBREL", id] => {
                self.open.remove(id);
                self.outgoing.push_back(("s", format!("PUBCOMP {id}")));
            }
            ["CONNACK", "present", ..] => {}
            _ => panic!("{packet}"),
        }
    }

    /// Lets one thing happen: the clients read, the broker reads a packet, the disk commits or the router works.
    fn advance(&mut self, rig: &mut Rig, turn: usize) {
        match turn % 4 {
            0 => {
                for packet in [rig.take("p"), rig.take("s")].concat() {
                    self.read(&packet);
                }
            }
            1 => {
                if let Some((name, packet)) = self.outgoing.pop_front() {
                    rig.send(name, &packet);
                }
            }
            2 => rig.disk = Disk::Working,
            _ => rig.router.is_busy = false,
        }
        rig.run();
        (rig.disk, rig.router.is_busy) = (Disk::Busy, true);
    }
}

#[test]
fn a_crash_at_any_point_neither_loses_nor_repeats_a_message() {
    const TURNS: usize = 60;
    for (crash_turn, has_later_changes) in (0..TURNS).flat_map(|turn| [(turn, false), (turn, true)]) {
        let (mut rig, mut clients) = (Rig::durable(), Clients::default());
        rig.play(
            "s connects session_expiry=60
             s subscribes t qos=2
             s subscribes $match/hot qos=2
             p connects session_expiry=60",
        );
        clients.publish("");
        for turn in 0..3 * TURNS {
            if turn == crash_turn {
                rig.crash(has_later_changes);
                rig.send("s", "CONNECT s resume session_expiry=60");
                rig.send("p", "CONNECT p resume session_expiry=60");
                clients.outgoing.clear();
                clients.publish(" dup");
            }
            clients.advance(&mut rig, turn);
            if turn == TURNS - 1 && crash_turn == turn {
                assert_eq!(
                    (clients.completed, clients.open.len()),
                    (MESSAGES, 0),
                    "later crashes are not tried"
                );
            }
        }
        // A match may follow the next plain message.
        clients.delivered.sort_by_key(|delivery| delivery.starts_with('$'));
        let expected = ["t hot0", "t hot1", "$match/hot hot0", "$match/hot hot1"];
        assert_eq!(clients.delivered, expected, "turn {crash_turn}, {has_later_changes}");
        assert_eq!((clients.completed, rig.metric("backlog/bytes")), (MESSAGES, 0));
    }
}
