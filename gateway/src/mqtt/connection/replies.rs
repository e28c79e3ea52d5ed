//! The answers to a client's packets. They leave in the order of those, each when what it waits for is done.

use std::collections::VecDeque;

use bytestring::ByteString;
use rmqtt_codec::v5::Packet;

use crate::mqtt::commits::Commit;

#[derive(Clone, Copy, PartialEq)]
pub enum Wait {
    Router,
    Store(Commit),
}

impl Wait {
    pub const NOTHING: Wait = Wait::Store(Commit::NONE);
}

pub struct Reply {
    pub packet: Packet,
    pub wait: Wait,
    /// Of a message whose acknowledgement is withheld if it cannot be stored.
    pub topic: Option<ByteString>,
}

impl Reply {
    fn precedes_messages(&self) -> bool {
        matches!(self.packet, Packet::ConnectAck(_) | Packet::SubscribeAck(_))
    }

    /// The parts whose size the client decides. They do not change while it waits.
    fn variable_bytes(&self) -> usize {
        match &self.packet {
            Packet::SubscribeAck(ack) => {
                ack.status.len() + ack.reason_string.as_ref().map_or(0, |text| text.len())
            }
            Packet::UnsubscribeAck(ack) => ack.status.len(),
            _ => 0,
        }
    }
}

/// Counts a connection's replies.
#[derive(Clone, Copy)]
pub struct ReplyId(u64);

#[derive(Default)]
pub struct Replies {
    queue: VecDeque<Reply>,
    first: u64,
    preceding_messages: usize,
    variable_bytes: usize,
}

impl Replies {
    pub fn len(&self) -> usize {
        self.queue.len()
    }

    pub fn push(&mut self, reply: Reply) -> ReplyId {
        self.preceding_messages += usize::from(reply.precedes_messages());
        self.variable_bytes += reply.variable_bytes();
        self.queue.push_back(reply);
        ReplyId(self.first + self.queue.len() as u64 - 1)
    }

    pub fn get_mut(&mut self, id: ReplyId) -> Option<&mut Reply> {
        self.queue.get_mut(id.0.checked_sub(self.first)? as usize)
    }

    pub fn pop_ready(&mut self, committed: Commit) -> Option<Packet> {
        let reply =
            self.queue.pop_front_if(|reply| matches!(reply.wait, Wait::Store(own) if own <= committed))?;
        self.first += 1;
        self.note_removal(&reply);
        if self.queue.is_empty() {
            self.queue.shrink_to(4);
        }
        Some(reply.packet)
    }

    pub fn waiting_for(&self, wait: Wait) -> impl Iterator<Item = ReplyId> {
        (self.first..)
            .zip(&self.queue)
            .filter(move |(_, reply)| reply.wait == wait)
            .map(|(id, _)| ReplyId(id))
    }

    /// Whether one since the last PINGRESP waits for the router. Looking no further keeps a flood of pings cheap.
    pub fn would_hold_back_ping(&self) -> bool {
        let mut latest =
            self.queue.iter().rev().take_while(|reply| !matches!(reply.packet, Packet::PingResponse));
        latest.any(|reply| reply.wait == Wait::Router)
    }

    /// Drops this one and all after it.
    pub fn abandon_from(&mut self, id: ReplyId) {
        while self.queue.len() as u64 > id.0.saturating_sub(self.first)
            && let Some(reply) = self.queue.pop_back()
        {
            self.note_removal(&reply);
        }
    }

    fn note_removal(&mut self, reply: &Reply) {
        self.preceding_messages -= usize::from(reply.precedes_messages());
        self.variable_bytes -= reply.variable_bytes();
    }

    /// The first is the CONNACK.
    pub fn has_first_left(&self) -> bool {
        self.first > 0
    }

    /// Whether a CONNACK or a SUBACK has yet to leave.
    pub fn hold_back_messages(&self) -> bool {
        self.preceding_messages > 0
    }

    pub fn held_bytes(&self) -> usize {
        self.queue.len() * size_of::<Reply>() + self.variable_bytes
    }
}
