//! One client's socket with its layers, as a stream of MQTT bytes.

use std::io;

use anyhow::Context;

use super::stream::{Received, Stream};
use super::websocket::WebSocket;
use crate::access::Peer;

/// The most that TLS or a WebSocket takes at a time, and so may hold back: one TLS record.
const RECORD_BYTES: usize = 16 << 10;

pub struct Socket {
    pub stream: Stream,
    websocket: Option<Box<WebSocket>>,
    pub peer: Peer,
    pub is_handshaking: bool,
    /// It is among those to be served.
    pub is_queued: bool,
    /// The core has stopped serving it, so input may be waiting that no event will announce.
    pub is_paused: bool,
    /// What the core has been told that the layers hold.
    reported_bytes: usize,
    has_input_ended: bool,
    /// It has been shut down, or a write has failed. What the client has sent is still read.
    has_output_ended: bool,
}

impl Socket {
    pub fn new(stream: Stream, is_websocket: bool, peer: Peer) -> Socket {
        Socket {
            is_handshaking: is_websocket || stream.is_handshaking(),
            websocket: is_websocket.then(Box::default),
            stream,
            peer,
            is_queued: false,
            is_paused: false,
            reported_bytes: 0,
            has_input_ended: false,
            has_output_ended: false,
        }
    }

    /// How much TLS and the WebSocket hold, if that has changed since the last call.
    pub fn take_held_bytes(&mut self) -> Option<usize> {
        let held = self.stream.held_bytes() + self.websocket.as_ref().map_or(0, |one| one.held_bytes());
        (std::mem::replace(&mut self.reported_bytes, held) != held).then_some(held)
    }

    /// It says once that the input has ended. An error is a breach of TLS or WebSocket.
    pub fn read(&mut self, buffer: &mut [u8]) -> anyhow::Result<Received> {
        if self.has_input_ended {
            return Ok(Received::Blocked);
        }
        let received = match &mut self.websocket {
            None => self.stream.read(buffer)?,
            Some(websocket) if websocket.has_ended => Received::Ended,
            Some(websocket) => match self.stream.read(buffer)? {
                Received::Bytes(count) => {
                    Received::Bytes(websocket.receive(&mut buffer[..count]).context("WebSocket")?)
                }
                other => other,
            },
        };
        self.has_input_ended = received == Received::Ended;
        if self.is_handshaking
            && !self.stream.is_handshaking()
            && self.websocket.as_ref().is_none_or(|one| one.is_open)
        {
            self.peer.certified = self.stream.certified_name()?;
            self.peer.is_local &= self.websocket.as_ref().is_none_or(|one| one.is_from_here);
            self.is_handshaking = false;
        }
        Ok(received)
    }

    /// Returns how much it has taken, which is 0 while the socket is full. It holds back about `most_held` at most.
    pub fn write(&mut self, bytes: &[u8], most_held: usize) -> usize {
        if self.has_output_ended {
            return bytes.len();
        }
        let outcome = self.try_write(bytes, most_held.min(RECORD_BYTES));
        self.has_output_ended = outcome.is_err();
        outcome.unwrap_or(bytes.len())
    }

    fn try_write(&mut self, bytes: &[u8], most_held: usize) -> io::Result<usize> {
        let is_flushed = self.try_flush()?;
        let taken = &bytes[..bytes.len().min(most_held)];
        match &mut self.websocket {
            None => return self.stream.write(bytes, most_held),
            Some(_) if !is_flushed => return Ok(0),
            Some(websocket) => websocket.send(taken),
        }
        self.try_flush().map(|_| taken.len())
    }

    /// Returns whether nothing is held back any more.
    pub fn flush(&mut self) -> bool {
        let outcome = if self.has_output_ended { Ok(true) } else { self.try_flush() };
        self.has_output_ended |= outcome.is_err();
        outcome.unwrap_or(true)
    }

    fn try_flush(&mut self) -> io::Result<bool> {
        while let Some(output) =
            self.websocket.as_mut().map(|one| &mut one.output).filter(|all| !all.is_empty())
        {
            match self.stream.write(output, RECORD_BYTES)? {
                0 => return Ok(false),
                count => *output = output[count..].to_vec(),
            }
        }
        self.stream.flush()
    }

    /// Closes the sending side.
    pub fn shut_down(&mut self) {
        if !self.has_output_ended {
            if let Some(websocket) = &mut self.websocket {
                websocket.close();
            }
            self.flush();
            self.stream.shut_down();
            self.has_output_ended = true;
        }
    }
}
