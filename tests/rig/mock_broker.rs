//! A broker for a bridge to connect to, which answers each packet as the test says.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::BytesMut;
use parking_lot::Mutex;
use rumqttc::v5::mqttbytes::v5;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use super::TIMEOUT;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Answer {
    Accept,
    /// In a PUBACK, or for one filter in a SUBACK.
    Code(u8),
    /// In the short form that Mosquitto uses.
    Disconnect(u8),
    /// Accepts a message, and then sends a DISCONNECT.
    AcceptAndDisconnect(u8),
    Close,
    /// Says nothing, and keeps the connection.
    Ignore,
}

#[derive(Clone, Debug)]
pub struct Published {
    pub text: String,
    pub topic: String,
    pub qos: u8,
    pub retain: bool,
}

/// What the broker has seen so far.
#[derive(Default)]
pub struct Seen {
    pub connections: usize,
    /// What was agreed in each TLS handshake.
    pub alpn: Vec<Option<Vec<u8>>>,
    pub accepted: Vec<Published>,
    pub refused: usize,
    /// The filters of each SUBSCRIBE.
    pub subscribes: Vec<Vec<String>>,
    pub granted: Vec<String>,
    pub pings: usize,
    pub acknowledged: Vec<u16>,
    /// The most PUBLISH packets that have come in one read, and so without waiting for an answer.
    pub largest_burst: usize,
}

impl Seen {
    /// The payloads that were accepted, in the order of their first arrival.
    pub fn texts(&self) -> Vec<&str> {
        let mut texts = Vec::new();
        for message in &self.accepted {
            if !texts.contains(&message.text.as_str()) {
                texts.push(message.text.as_str());
            }
        }
        texts
    }
}

type OnPublish = Box<dyn FnMut(&Published, &Seen) -> Answer + Send>;

pub struct Script {
    /// Those of an MQTT 5 CONNACK, encoded.
    pub properties: Vec<u8>,
    /// Whether each connection but the first finds a session.
    pub keeps_session: bool,
    /// Bytes to send after each SUBACK.
    pub after_suback: Vec<u8>,
    pub on_publish: OnPublish,
    pub on_filter: fn(&str) -> Answer,
    pub tls: Option<Arc<ServerConfig>>,
}

impl Default for Script {
    fn default() -> Script {
        Script {
            properties: Vec::new(),
            keeps_session: false,
            after_suback: Vec::new(),
            on_publish: Box::new(|_, _| Answer::Accept),
            on_filter: |_| Answer::Accept,
            tls: None,
        }
    }
}

impl Script {
    pub fn publishing(answer: impl FnMut(&Published, &Seen) -> Answer + Send + 'static) -> Script {
        Script { on_publish: Box::new(answer), ..Script::default() }
    }
}

pub struct MockBroker {
    pub port: u16,
    state: Arc<Mutex<(Script, Seen)>>,
}

impl MockBroker {
    pub fn start(script: Script) -> MockBroker {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (port, state) =
            (listener.local_addr().unwrap().port(), Arc::new(Mutex::new((script, Seen::default()))));
        let shared = Arc::downgrade(&state);
        std::thread::spawn(move || {
            while let (Ok((socket, _)), Some(state)) = (listener.accept(), shared.upgrade()) {
                std::thread::spawn(move || serve(&socket, &state));
            }
        });
        MockBroker { port, state }
    }

    pub fn seen<T>(&self, look: impl FnOnce(&Seen) -> T) -> T {
        look(&self.state.lock().1)
    }

    pub async fn sees(&self, is_done: impl Fn(&Seen) -> bool) {
        let deadline = Instant::now() + TIMEOUT;
        while !self.seen(&is_done) {
            assert!(Instant::now() < deadline, "{}", self.seen(|seen| format!("{:?}", seen.texts())));
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

    pub fn accept_everything(&self) {
        self.state.lock().0.on_publish = Script::default().on_publish;
    }
}

impl Drop for MockBroker {
    fn drop(&mut self) {
        // Wakes the listener's thread, which ends if no connection is left.
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}

fn serve(mut socket: &TcpStream, state: &Mutex<(Script, Seen)>) -> io::Result<()> {
    socket.set_nodelay(true)?;
    let tls = state.lock().0.tls.clone();
    if let Some(tls) = tls {
        let mut connection = ServerConnection::new(tls).unwrap();
        connection.complete_io(&mut socket)?;
        state.lock().1.alpn.push(connection.alpn_protocol().map(Vec::from));
        converse(StreamOwned::new(connection, socket), state)?;
    } else {
        converse(socket, state)?;
    }
    // Closing with unread bytes would reset the connection, which may lose the last answers.
    socket.shutdown(Shutdown::Write)?;
    io::copy(&mut socket, &mut io::sink()).map(drop)
}

fn converse(mut stream: impl Read + Write, state: &Mutex<(Script, Seen)>) -> io::Result<()> {
    let (mut input, mut buffer, mut is_v5) = (BytesMut::new(), vec![0; 1 << 16], false);
    while let count @ 1.. = stream.read(&mut buffer)? {
        input.extend_from_slice(&buffer[..count]);
        let mut burst = 0;
        while let Ok(header) = v5::check(input.iter(), None) {
            let packet = input.split_to(header.frame_length());
            let (mut output, (script, seen)) = (Vec::new(), &mut *state.lock());
            burst += usize::from(packet[0] >> 4 == 3);
            seen.largest_burst = seen.largest_burst.max(burst);
            let last = answer(packet, &mut is_v5, script, seen, &mut output);
            if let Answer::Disconnect(code) | Answer::AcceptAndDisconnect(code) = last {
                output.extend([0xE0, 1, code]);
            }
            stream.write_all(&output)?;
            if !matches!(last, Answer::Accept | Answer::Code(_) | Answer::Ignore) {
                return Ok(());
            }
        }
    }
    Ok(())
}

fn answer(
    mut packet: BytesMut,
    is_v5: &mut bool,
    script: &mut Script,
    seen: &mut Seen,
    out: &mut Vec<u8>,
) -> Answer {
    match packet[0] >> 4 {
        1 => {
            *is_v5 = packet.windows(5).any(|name| name == b"MQTT\x05");
            let mut body = vec![u8::from(script.keeps_session && seen.connections > 0), 0];
            if *is_v5 {
                body.push(script.properties.len() as u8);
                body.extend(&script.properties);
            }
            seen.connections += 1;
            out.extend(frame(0x20, &body));
        }
        3 => {
            let (message, packet_id) = read_publish(&mut packet, *is_v5);
            let (answer, [high, low]) = ((script.on_publish)(&message, seen), packet_id.to_be_bytes());
            if matches!(answer, Answer::Accept | Answer::AcceptAndDisconnect(_)) {
                if message.qos > 0 {
                    out.extend([0x40, 2, high, low]);
                }
                seen.accepted.push(message);
            } else {
                if let Answer::Code(code) = answer {
                    out.extend([0x40, 3, high, low, code]);
                }
                seen.refused += 1;
            }
            return answer;
        }
        4 => seen.acknowledged.push(u16::from_be_bytes([packet[2], packet[3]])),
        8 => {
            let (filters, packet_id) = read_subscribe(&mut packet, *is_v5);
            seen.subscribes.push(filters.clone());
            let mut body = packet_id.to_be_bytes().to_vec();
            body.extend(is_v5.then_some(0));
            for filter in &filters {
                match (script.on_filter)(filter) {
                    Answer::Accept => body.push(1),
                    Answer::Code(code) => body.push(code),
                    ending => return ending,
                }
            }
            seen.granted.extend(filters.into_iter().filter(|one| (script.on_filter)(one) == Answer::Accept));
            out.extend(frame(0x90, &body));
            out.extend(&script.after_suback);
        }
        12 => {
            seen.pings += 1;
            out.extend([0xD0, 0]);
        }
        kind => panic!("a packet of type {kind}"),
    }
    Answer::Accept
}

fn frame(first: u8, body: &[u8]) -> Vec<u8> {
    assert!(body.len() < 128);
    [&[first, body.len() as u8], body].concat()
}

fn read_publish(packet: &mut BytesMut, is_v5: bool) -> (Published, u16) {
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let (qos, retain) = (packet[0] >> 1 & 3, packet[0] & 1 == 1);
    let (topic, payload, packet_id) = if is_v5 {
        let Ok(v5::Packet::Publish(sent)) = v5::Packet::read(packet, None) else { panic!("a bad PUBLISH") };
        (text(&sent.topic), sent.payload, sent.pkid)
    } else {
        let Ok(rumqttc::Packet::Publish(sent)) = rumqttc::Packet::read(packet, usize::MAX) else {
            panic!("a bad PUBLISH")
        };
        (sent.topic, sent.payload, sent.pkid)
    };
    (Published { text: text(&payload), topic, qos, retain }, packet_id)
}

fn read_subscribe(packet: &mut BytesMut, is_v5: bool) -> (Vec<String>, u16) {
    if is_v5 {
        let Ok(v5::Packet::Subscribe(sent)) = v5::Packet::read(packet, None) else {
            panic!("a bad SUBSCRIBE")
        };
        return (sent.filters.into_iter().map(|filter| filter.path).collect(), sent.pkid);
    }
    let Ok(rumqttc::Packet::Subscribe(sent)) = rumqttc::Packet::read(packet, usize::MAX) else {
        panic!("a bad SUBSCRIBE")
    };
    (sent.filters.into_iter().map(|filter| filter.path).collect(), sent.pkid)
}
