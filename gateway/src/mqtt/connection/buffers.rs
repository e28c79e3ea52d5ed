//! A connection's bytes. An idle one holds no buffer.

use std::collections::VecDeque;

use bytes::{Buf, Bytes, BytesMut};

const SPARE_BYTES: usize = 256;

/// What has been received and not decoded.
#[derive(Default)]
pub struct Input {
    bytes: Vec<u8>,
    consumed: usize,
}

impl Input {
    pub fn unread(&self) -> &[u8] {
        &self.bytes[self.consumed..]
    }

    pub fn extend(&mut self, more: &[u8]) {
        if self.consumed > 0 {
            (self.bytes, self.consumed) = ([self.unread(), more].concat(), 0);
        } else {
            self.bytes.extend_from_slice(more);
        }
    }

    pub fn consume(&mut self, count: usize) {
        self.consumed += count;
        if self.consumed == self.bytes.len() {
            *self = Input::default();
        }
    }

    pub fn held_bytes(&self) -> usize {
        self.bytes.len()
    }
}

/// What has been encoded and not written.
#[derive(Default)]
pub struct Output {
    /// A large payload, which all its subscribers share, after the bytes that go before it.
    chunks: VecDeque<Bytes>,
    tail: BytesMut,
    /// A new buffer has room for these and a little more, which saves its doublings.
    pub expected_bytes: usize,
}

impl Output {
    pub fn tail(&mut self) -> &mut BytesMut {
        if self.tail.capacity() == 0 {
            self.tail.reserve(self.expected_bytes + self.expected_bytes / 8 + SPARE_BYTES);
        }
        &mut self.tail
    }

    pub fn release_if_empty(&mut self) {
        if self.tail.is_empty() {
            self.tail = BytesMut::new();
        }
    }

    pub fn append_shared(&mut self, bytes: Bytes) {
        self.chunks.extend([std::mem::take(&mut self.tail).freeze(), bytes]);
    }

    pub fn has_shared(&self) -> bool {
        !self.chunks.is_empty()
    }

    pub fn front(&self) -> &[u8] {
        self.chunks.front().map_or(&self.tail, |chunk| chunk)
    }

    pub fn consume(&mut self, count: usize) {
        match self.chunks.front_mut() {
            Some(chunk) if count < chunk.len() => chunk.advance(count),
            Some(_) => _ = self.chunks.pop_front(),
            None if count < self.tail.len() => self.tail.advance(count),
            None => self.tail = BytesMut::new(),
        }
    }

    /// Without what is shared.
    pub fn held_bytes(&self) -> usize {
        self.tail.len() + if self.chunks.len() > 1 { self.chunks[0].len() } else { 0 }
    }
}
