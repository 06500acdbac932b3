//! Text that can be read 16 bytes at a time from any offset, with no branch and no copy of it all.

use std::hint::select_unpredictable;

use super::vector::{Chunk, LANES};

pub(crate) struct Padded<'t> {
    bytes: &'t [u8],
    /// The bytes from `tail_start` on, which are at most a chunk, and then zeros.
    tail: [u8; 2 * LANES],
    tail_start: usize,
}

impl<'t> Padded<'t> {
    #[inline(always)]
    pub(crate) fn new(bytes: &'t [u8]) -> Self {
        let mut tail = [0; 2 * LANES];
        match bytes.last_chunk::<LANES>() {
            Some(last) => tail[..LANES].copy_from_slice(last),
            None => tail[..bytes.len()].copy_from_slice(bytes),
        }
        Self { bytes, tail, tail_start: bytes.len().saturating_sub(LANES) }
    }

    #[inline(always)]
    pub(crate) fn bytes(&self) -> &'t [u8] {
        self.bytes
    }

    /// The bytes from `start` on, with zeros for any past the end.
    #[inline(always)]
    pub(crate) fn chunk(&self, start: usize) -> &Chunk {
        assert!(start <= self.bytes.len());
        let shifted_tail = self.tail.as_ptr().wrapping_sub(self.tail_start);
        let base = select_unpredictable(start < self.tail_start, self.bytes.as_ptr(), shifted_tail);
        // SAFETY: before `tail_start`, over a chunk of the text is left. From there to the end of
        // the text is at most a chunk into the tail, which has two.
        unsafe { &*base.wrapping_add(start).cast() }
    }
}
