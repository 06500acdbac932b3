//! What a connection has yet to write. Packets gather here, and go out in as few calls as they can.

use std::collections::VecDeque;
use std::io::IoSlice;

use bytes::{Buf, Bytes, BytesMut};

/// A message of this many bytes is shared with the other subscribers, and not copied.
const SHARED: usize = 1024;

/// A buffer that has grown past this is freed once it is written.
const KEPT_CAPACITY: usize = 16 << 10;

#[derive(Default)]
pub(crate) struct Output {
    /// What comes before the tail: each shared payload, and what led up to it.
    chunks: VecDeque<Bytes>,
    chunk_bytes: usize,
    tail: BytesMut,
}

impl Output {
    /// Where to append a packet.
    pub(crate) fn tail(&mut self) -> &mut BytesMut {
        &mut self.tail
    }

    /// The bytes that have come since the last shared payload, which replies can only add to.
    pub(crate) fn tail_len(&self) -> usize {
        self.tail.len()
    }

    /// Appends `bytes` from `start` on.
    pub(crate) fn put(&mut self, (bytes, start): (&Bytes, usize)) {
        if bytes.len() - start < SHARED {
            return self.tail.extend_from_slice(&bytes[start..]);
        }
        self.chunk_bytes += self.tail.len() + bytes.len() - start;
        self.chunks.extend([self.tail.split().freeze(), bytes.slice(start..)]);
    }
}

impl Buf for Output {
    fn remaining(&self) -> usize {
        self.chunk_bytes + self.tail.len()
    }

    fn chunk(&self) -> &[u8] {
        self.chunks.front().map_or(&self.tail, |first| first)
    }

    fn chunks_vectored<'a>(&'a self, slices: &mut [IoSlice<'a>]) -> usize {
        let chunks = self.chunks.iter().map(|chunk| &chunk[..]).chain([&self.tail[..]]);
        let chunks = chunks.filter(|chunk| !chunk.is_empty());
        slices.iter_mut().zip(chunks).map(|(slice, chunk)| *slice = IoSlice::new(chunk)).count()
    }

    fn advance(&mut self, mut count: usize) {
        while let Some(first) = self.chunks.front_mut() {
            let step = count.min(first.len());
            first.advance(step);
            (count, self.chunk_bytes) = (count - step, self.chunk_bytes - step);
            if !first.is_empty() {
                return;
            }
            self.chunks.pop_front();
        }
        if count < self.tail.len() {
            self.tail.advance(count);
        } else if self.tail.capacity() > KEPT_CAPACITY {
            self.tail = BytesMut::new();
        } else {
            self.tail.clear();
        }
    }
}
