//! Text that can be read 16 bytes at a time from any offset, with no branch and no copy of it all.

use std::hint::select_unpredictable;
use std::marker::PhantomData;

use super::vector::{Chunk, LANES};

/// Room for the end of a text, and then zeros.
#[derive(Default)]
#[repr(align(16))]
pub(crate) struct Tail([u8; 2 * LANES]);

#[derive(Clone, Copy)]
pub(crate) struct Padded<'t> {
    bytes: &'t [u8],
    /// The tail has the bytes from here on, which are at most a chunk.
    tail_start: usize,
    /// Where the text would start, if the tail were in its place.
    before_tail: *const u8,
    tail: PhantomData<&'t Tail>,
}

impl<'t> Padded<'t> {
    #[inline(always)]
    pub(crate) fn new(bytes: &'t [u8], Tail(tail): &'t mut Tail) -> Self {
        match bytes.last_chunk::<LANES>() {
            Some(last) => tail[..LANES].copy_from_slice(last),
            None => tail[..bytes.len()].copy_from_slice(bytes),
        }
        let tail_start = bytes.len().saturating_sub(LANES);
        Self {
            bytes,
            tail_start,
            before_tail: tail.as_ptr().wrapping_sub(tail_start),
            tail: PhantomData,
        }
    }

    #[inline(always)]
    pub(super) fn bytes(self) -> &'t [u8] {
        self.bytes
    }

    /// The first bytes, and after them those of the tail, which a new one has as zeros.
    #[inline(always)]
    pub(crate) fn first_chunk(self) -> &'t Chunk {
        // SAFETY: no length is under zero.
        unsafe { self.chunk(0) }
    }

    /// The same from `start` on.
    ///
    /// # Safety
    ///
    /// `start` must be at most the text's length.
    #[inline(always)]
    pub(super) unsafe fn chunk(self, start: usize) -> &'t Chunk {
        debug_assert!(start <= self.bytes.len());
        let base =
            select_unpredictable(start < self.tail_start, self.bytes.as_ptr(), self.before_tail);
        // SAFETY: before `tail_start`, over a chunk of the text is left. From there to the end of
        // the text is at most a chunk into the tail, which has two.
        unsafe { &*base.wrapping_add(start).cast() }
    }
}
