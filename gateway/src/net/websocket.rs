//! A WebSocket (RFC 6455) as the stream of bytes that its binary messages hold. It has no socket.
//!
//! tungstenite's own would gather each message whole, where the core cannot count the memory. So only its handshake and
//! its frame headers are used, and payloads are passed on as they come.

use std::io::Cursor;

use anyhow::{Context, bail, ensure};
use tungstenite::handshake::machine::TryParse;
use tungstenite::handshake::server::{Request, create_response, write_response};
use tungstenite::http::{HeaderValue, Uri, header};
use tungstenite::protocol::frame::FrameHeader;
use tungstenite::protocol::frame::coding::{Control, Data, OpCode};

use crate::listener::Address;

const LONGEST_REQUEST: usize = 16 << 10;
const LONGEST_HEADER: usize = 14;
const LONGEST_CONTROL_PAYLOAD: u64 = 125;
/// A client that reads nothing gets no more pongs than fit in this.
const MOST_OUTPUT_BYTES: usize = 20 << 10;

#[derive(Default)]
pub struct WebSocket {
    pub is_open: bool,
    /// The client is a program, or a page from this machine. A browser lets any site's page connect.
    pub is_from_here: bool,
    pub has_ended: bool,
    /// The start of the request, of a frame's header, or of a control frame's payload.
    partial: Vec<u8>,
    frame: Option<Frame>,
    /// What is to be written.
    pub output: Vec<u8>,
}

struct Frame {
    opcode: OpCode,
    /// Rotated, so that it starts with the next byte's.
    mask: [u8; 4],
    unread: u64,
}

impl WebSocket {
    pub fn held_bytes(&self) -> usize {
        self.partial.len() + self.output.len()
    }

    /// Moves the payloads in `bytes` to its start, and returns their length.
    pub fn receive(&mut self, bytes: &mut [u8]) -> anyhow::Result<usize> {
        if !self.is_open {
            return self.read_request(bytes).map(|()| 0);
        }
        let (mut read, mut kept) = (0, 0);
        while read < bytes.len() && !self.has_ended {
            if self.frame.is_none() {
                read += self.read_header(&bytes[read..])?;
            }
            let Some(frame) = &mut self.frame else { break };
            let payload = read..read + frame.unread.min((bytes.len() - read) as u64) as usize;
            bytes[payload.clone()].iter_mut().enumerate().for_each(|(at, byte)| *byte ^= frame.mask[at % 4]);
            frame.mask.rotate_left(payload.len() % 4);
            frame.unread -= payload.len() as u64;
            read = payload.end;
            if let OpCode::Data(_) = frame.opcode {
                bytes.copy_within(payload.clone(), kept);
                kept += payload.len();
            } else {
                self.partial.extend(&bytes[payload]);
            }
            if let Some(frame) = self.frame.take_if(|frame| frame.unread == 0) {
                self.finish(frame.opcode);
            }
        }
        Ok(kept)
    }

    fn read_request(&mut self, bytes: &[u8]) -> anyhow::Result<()> {
        self.partial.extend(bytes);
        let Some((length, request)) = Request::try_parse(&self.partial)? else {
            ensure!(self.partial.len() <= LONGEST_REQUEST, "its request is longer than 16 KiB");
            return Ok(());
        };
        ensure!(length == self.partial.len(), "it did not wait for the answer to its request");
        let mut response = create_response(&request)?;
        let offers = request.headers().get_all(header::SEC_WEBSOCKET_PROTOCOL).iter();
        let offered: Vec<_> =
            offers.flat_map(HeaderValue::to_str).flat_map(|list| list.split(',')).map(str::trim).collect();
        // [MQTT-6.0.0-4]
        if let Some(protocol) = ["mqtt", "mqttv3.1"].into_iter().find(|protocol| offered.contains(protocol)) {
            response.headers_mut().insert(header::SEC_WEBSOCKET_PROTOCOL, HeaderValue::from_static(protocol));
        }
        write_response(&mut self.output, &response)?;
        self.is_from_here = request.headers().get(header::ORIGIN).is_none_or(is_this_machine);
        (self.is_open, self.partial) = (true, Vec::new());
        Ok(())
    }

    /// Returns how many of the bytes belong to the header.
    fn read_header(&mut self, bytes: &[u8]) -> anyhow::Result<usize> {
        let earlier = self.partial.len();
        self.partial.extend(&bytes[..bytes.len().min(LONGEST_HEADER - earlier)]);
        let mut cursor = Cursor::new(&self.partial);
        let Some((header, unread)) = FrameHeader::parse(&mut cursor)? else { return Ok(bytes.len()) };
        let used = cursor.position() as usize - earlier;
        self.partial.clear();
        ensure!(!(header.rsv1 || header.rsv2 || header.rsv3), "a frame uses an extension");
        match header.opcode {
            OpCode::Data(Data::Binary | Data::Continue) => {}
            // [MQTT-6.0.0-1]
            OpCode::Data(_) => bail!("MQTT must come in binary frames"),
            OpCode::Control(_) => ensure!(unread <= LONGEST_CONTROL_PAYLOAD, "a control frame is too long"),
        }
        let mask = header.mask.context("a frame is not masked")?;
        self.frame = Some(Frame { opcode: header.opcode, mask, unread });
        Ok(used)
    }

    fn finish(&mut self, opcode: OpCode) {
        if opcode == OpCode::Control(Control::Ping) && self.output.len() < MOST_OUTPUT_BYTES {
            append_frame(&mut self.output, OpCode::Control(Control::Pong), &self.partial);
        }
        self.has_ended = opcode == OpCode::Control(Control::Close);
        self.partial.clear();
    }

    pub fn send(&mut self, bytes: &[u8]) {
        append_frame(&mut self.output, OpCode::Data(Data::Binary), bytes);
    }

    pub fn close(&mut self) {
        const NORMAL_CLOSURE: u16 = 1000;
        if self.is_open {
            append_frame(&mut self.output, OpCode::Control(Control::Close), &NORMAL_CLOSURE.to_be_bytes());
        }
    }
}

fn append_frame(output: &mut Vec<u8>, opcode: OpCode, payload: &[u8]) {
    output.reserve(LONGEST_HEADER + payload.len());
    // Writing to a vector cannot fail.
    let _ = FrameHeader { opcode, ..FrameHeader::default() }.format(payload.len() as u64, output);
    output.extend(payload);
}

fn is_this_machine(origin: &HeaderValue) -> bool {
    Uri::try_from(origin.as_bytes()).is_ok_and(|uri| uri.host().is_some_and(Address::is_loopback_name))
}

#[cfg(test)]
mod tests {
    use tungstenite::protocol::frame::Frame as WholeFrame;

    use super::*;

    fn masked(mut frame: WholeFrame, random: &mut fastrand::Rng) -> Vec<u8> {
        let mut bytes = Vec::new();
        frame.header_mut().mask = Some(random.u32(..).to_be_bytes());
        frame.format(&mut bytes).unwrap();
        bytes
    }

    fn receive_in_pieces(
        socket: &mut WebSocket,
        mut wire: &mut [u8],
        random: &mut fastrand::Rng,
    ) -> anyhow::Result<Vec<u8>> {
        let mut received = Vec::new();
        while !wire.is_empty() {
            let most = [1, 3, 20, 5000][random.usize(..4)];
            let (piece, rest) = wire.split_at_mut(random.usize(1..=most).min(wire.len()));
            let count = socket.receive(piece)?;
            received.extend(&piece[..count]);
            wire = rest;
        }
        Ok(received)
    }

    /// [MQTT-6.0.0-2]
    #[test]
    fn payloads_come_whole_and_pings_are_answered_wherever_the_stream_is_cut() {
        for seed in 0..100 {
            let random = &mut fastrand::Rng::with_seed(seed);
            let (mut wire, mut payloads, mut pongs) = (Vec::new(), Vec::<u8>::new(), Vec::new());
            for _ in 0..8 {
                let mut payload = vec![0; [0, 1, 125, 126, 70_000][random.usize(..5)]];
                random.fill(&mut payload);
                if payload.len() <= 125 && random.bool() {
                    WholeFrame::pong(payload.clone()).format(&mut pongs).unwrap();
                    wire.extend(masked(WholeFrame::ping(payload), random));
                } else {
                    payloads.extend(&payload);
                    wire.extend(masked(
                        WholeFrame::message(payload, OpCode::Data(Data::Binary), true),
                        random,
                    ));
                }
            }
            let mut socket = WebSocket { is_open: true, ..WebSocket::default() };
            assert!(receive_in_pieces(&mut socket, &mut wire, random).unwrap() == payloads, "seed {seed}");
            assert_eq!(socket.output, pongs, "seed {seed}");
        }
    }

    #[test]
    fn noise_is_refused_or_passed_on_and_little_of_it_is_kept() {
        for seed in 0..2000 {
            let (random, mut wire) = (&mut fastrand::Rng::with_seed(seed), [0; 300]);
            random.fill(&mut wire);
            wire[0] &= 0x8B;
            let mut socket = WebSocket { is_open: true, ..WebSocket::default() };
            let _ = receive_in_pieces(&mut socket, &mut wire, random);
            assert!(socket.partial.len() <= LONGEST_CONTROL_PAYLOAD as usize, "seed {seed}");
        }
    }
}
