//! What a connection has yet to write. Packets gather here, and go out in as few calls as they can.

use std::collections::VecDeque;
use std::io::IoSlice;
use std::sync::Arc;

use bytes::{Buf, Bytes, BytesMut};

use crate::buffers::{Buffers, Charge, PinnedPayload, SMALL_BUFFER};

/// A message of this many bytes is shared with the other subscribers, and not copied.
const SHARED: usize = 1024;

/// One of this many bytes is also counted once for all of them.
const PINNED: usize = 64 << 10;

#[derive(Default)]
pub(crate) struct Output {
    /// What comes before the tail: each shared payload, and what led up to it.
    chunks: VecDeque<Chunk>,
    chunk_bytes: usize,
    tail: BytesMut,
    /// For all but the pinned payloads, while the socket takes no more.
    charge: Option<Box<Charge>>,
}

struct Chunk {
    /// Declared first, so that it goes before the payload's address can be used again.
    pin: Option<Arc<PinnedPayload>>,
    bytes: Bytes,
    /// The memory that it keeps alive, however much of it has been written.
    size: usize,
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
        let head = Chunk { pin: None, size: self.tail.len(), bytes: self.tail.split().freeze() };
        let payload = Chunk { pin: None, size: bytes.len(), bytes: bytes.slice(start..) };
        self.chunks.extend([head, payload]);
    }

    /// Keeps only this many of the bytes that are left.
    pub(crate) fn truncate(&mut self, length: usize) {
        self.tail.truncate(length.saturating_sub(self.chunk_bytes));
        while self.chunk_bytes > length
            && let Some(Chunk { bytes: last, .. }) = self.chunks.back_mut()
        {
            let kept = last.len().saturating_sub(self.chunk_bytes - length);
            self.chunk_bytes -= last.split_off(kept).len();
            self.chunks.pop_back_if(|last| last.bytes.is_empty());
        }
    }

    /// Counts what a write has left against the budget, and gives its bytes. With nothing left it
    /// frees the buffers, unless the connection is busy and will fill them again at once.
    pub(crate) fn account(&mut self, is_busy: bool, buffers: &Buffers) -> usize {
        if !self.has_remaining() {
            self.charge = None;
            // The capacity leaves out what has been written, which only reclaiming reveals.
            if !is_busy && self.tail.try_reclaim(SMALL_BUFFER + 1) {
                self.tail = BytesMut::new();
            }
            if !is_busy {
                self.chunks = VecDeque::new();
            }
            return 0;
        }
        let (mut own, mut pinned) = (self.tail.capacity(), 0);
        own += self.chunks.capacity() * size_of::<Chunk>();
        for Chunk { pin, bytes, size } in &mut self.chunks {
            if *size < PINNED {
                own += *size;
            } else {
                pin.get_or_insert_with(|| buffers.pin(bytes.as_ptr_range().end.addr(), *size));
                pinned += *size;
            }
        }
        let own = if own > SMALL_BUFFER { own } else { 0 };
        if self.charge.as_ref().map_or(0, |charge| charge.bytes()) != own {
            self.charge = Some(buffers.charge_output(own).into());
        }
        own + pinned
    }
}

impl Buf for Output {
    fn remaining(&self) -> usize {
        self.chunk_bytes + self.tail.len()
    }

    fn chunk(&self) -> &[u8] {
        self.chunks.front().map_or(&self.tail, |first| &first.bytes)
    }

    fn chunks_vectored<'a>(&'a self, slices: &mut [IoSlice<'a>]) -> usize {
        let chunks = self.chunks.iter().map(|chunk| &chunk.bytes[..]).chain([&self.tail[..]]);
        let chunks = chunks.filter(|chunk| !chunk.is_empty());
        slices.iter_mut().zip(chunks).map(|(slice, chunk)| *slice = IoSlice::new(chunk)).count()
    }

    fn advance(&mut self, mut count: usize) {
        while let Some(Chunk { bytes: first, .. }) = self.chunks.front_mut() {
            let step = count.min(first.len());
            first.advance(step);
            (count, self.chunk_bytes) = (count - step, self.chunk_bytes - step);
            if !first.is_empty() {
                return;
            }
            self.chunks.pop_front();
        }
        if count < self.tail.len() { self.tail.advance(count) } else { self.tail.clear() }
    }
}
