//! Conversations with a [`Rig`], a step to a line. Every packet that the server sends must be expected.
//!
//! | Line | Meaning |
//! |---|---|
//! | `a > PACKET; PACKET` | Client `a` writes these at once. A leading CONNECT goes over a new socket |
//! | `a < PACKET; PACKET` | It has received just these. `*` stands for any text |
//! | `a connects OPTIONS`, `a subscribes FILTER OPTIONS` | The same both ways, with success |
//! | `a hangs up`, `a blocks`, `a reads` | What its socket does |
//! | `wait 1.5` | Seconds pass |
//! | `router busy`, `router free`, `disk busy`, `disk fails`, `disk works`, `crash` | The parts around the core |
//! | `replays pause`, `replays step`, `replays resume` | How long replays of retained messages go on |
//! | `count dropped/expired 1` | A metric's value |

use std::time::Duration;

use wildmatch::WildMatch;

use super::notation;
use super::rig::{Disk, Rig};

/// These are compared only where they are expected, if need be as `none`.
const OPTIONAL_PROPERTIES: [&str; 4] = ["reason=", "receive_max=", "max_packet=", "alias_max="];

/// On a new rig.
#[track_caller]
pub fn play(script: &str) {
    Rig::new().play(script);
}

impl Rig {
    #[track_caller]
    pub fn play(&mut self, script: &str) -> &mut Rig {
        let lines = script.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with("//"));
        for (index, line) in lines.enumerate() {
            if let Err(fault) = self.step(line) {
                panic!("step {}, `{line:.200}`: {fault:.2000}\n{script:.3000}", index + 1);
            }
        }
        if let Err(fault) = self.check_silence() {
            panic!("at the end: {fault:.2000}\n{script:.3000}");
        }
        self
    }

    fn step(&mut self, line: &str) -> Result<(), String> {
        let mut words = line.splitn(3, ' ');
        let [name, verb, rest] = [(); 3].map(|()| words.next().unwrap_or_default());
        if verb == "<" {
            return self.expect(name, rest);
        }
        self.check_silence()?;
        match (name, verb) {
            (_, ">") => self.send(name, rest),
            (_, "connects") => {
                self.send(name, format!("CONNECT {name} {rest}").trim());
                return self.expect(name, "CONNACK");
            }
            (_, "subscribes") => {
                self.send(name, &format!("SUBSCRIBE {rest}"));
                return self.expect(name, "SUBACK 0x0?");
            }
            (_, "hangs") => {
                self.change_socket(self.names[name], |socket| socket.has_hung_up = true);
                return self.expect(name, "CLOSED");
            }
            (_, "blocks" | "reads") => {
                self.change_socket(self.names[name], |socket| socket.is_blocked = verb == "blocks")
            }
            ("wait", seconds) => {
                self.wait(Duration::from_millis((seconds.parse::<f64>().unwrap() * 1000.0).round() as u64))
            }
            ("router", "busy" | "free") => self.router.is_busy = verb == "busy",
            ("disk", "busy") => self.disk = Disk::Busy,
            ("disk", "fails") => self.disk = Disk::Failing,
            ("disk", "works") => self.disk = Disk::Working,
            ("replays", "pause" | "resume") => self.are_replays_paused = verb == "pause",
            ("replays", "step") => self.core.handle_timeout(self.now),
            ("crash", "") => self.crash(false),
            ("count", metric) if self.metric(metric).to_string() == rest => {}
            ("count", metric) => return Err(format!("it is {}", self.metric(metric))),
            _ => return Err("there is no such step".into()),
        }
        self.run();
        Ok(())
    }

    pub fn send(&mut self, name: &str, packets: &str) {
        let packets: Vec<_> = packets.split("; ").collect();
        if packets[0].starts_with("CONNECT") || !self.names.contains_key(name) {
            let id = self.open(notation::is_v5(packets[0]));
            self.names.insert(name.into(), id);
        }
        let id = self.names[name];
        let bytes: Vec<u8> =
            packets.iter().flat_map(|packet| notation::encode(packet, self.sockets[&id].is_v5)).collect();
        self.write(id, &bytes);
    }

    /// What a client has received since the last call.
    pub fn take(&mut self, name: &str) -> Vec<String> {
        std::mem::take(&mut self.sockets.get_mut(&self.names[name]).unwrap().received)
    }

    fn expect(&mut self, name: &str, expected: &str) -> Result<(), String> {
        let (received, expected): (_, Vec<_>) = (self.take(name), expected.split("; ").collect());
        let is_right = received.len() == expected.len()
            && received.iter().zip(expected).all(|(own, wanted)| agrees(own, wanted));
        if is_right { Ok(()) } else { Err(format!("{name} received {received:?}")) }
    }

    fn check_silence(&self) -> Result<(), String> {
        match self.sockets.iter().find(|(_, socket)| !socket.received.is_empty()) {
            Some((id, socket)) => {
                let name = self
                    .names
                    .iter()
                    .find(|(_, own)| *own == id)
                    .map_or("an earlier socket", |(name, _)| name);
                Err(format!("{name} also received {:?}", socket.received))
            }
            None => Ok(()),
        }
    }
}

fn agrees(received: &str, expected: &str) -> bool {
    let mut words: Vec<_> = received.split(' ').map(String::from).collect();
    for property in OPTIONAL_PROPERTIES {
        if !expected.contains(property) {
            words.retain(|word| !word.starts_with(property));
        } else if !received.contains(property) {
            words.push(format!("{property}none"));
        }
    }
    WildMatch::new(expected).matches(&words.join(" "))
}
