//! One cache line of a hash table: seven node pointers, and a byte of hash for each.
//!
//! A node that finds its bucket full takes the next with room, and each bucket that it passes
//! counts it, so a search stops at the first bucket with a count of zero. Nodes never move, and
//! leave no tombstone. Any number of threads read, and one at a time writes.

use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::vector;
use crate::sync::{AtomicPtr, AtomicU64};

/// Few under loom, so that its small models still overflow buckets.
pub(super) const SLOTS: usize = if cfg!(topicroute_loom) { 2 } else { 7 };

/// The byte of a bucket's tags that counts the nodes that passed it. A count that fills the byte
/// stays until the bucket is next copied.
const PASSED: u64 = 0xff;

#[repr(align(64))]
pub(super) struct Bucket {
    /// The count, and then a byte for each slot, zero when it is free.
    tags: AtomicU64,
    slots: [AtomicPtr<()>; SLOTS],
}

/// The bits of a hash between those that choose a bucket and those that choose a segment.
#[inline(always)]
pub(super) fn tag(hash: u32) -> u8 {
    ((hash >> 8) as u8).max(1)
}

/// A bucket's tags at one moment.
#[derive(Clone, Copy)]
pub(super) struct Tags(u64);

impl Tags {
    /// The slots with this tag.
    #[inline(always)]
    pub(super) fn matching(self, tag: u8) -> Matches {
        const ALL_SLOTS: u32 = (1 << (SLOTS + 1)) - 2;
        Matches(u32::from(vector::equal_bytes(self.0, tag)) & ALL_SLOTS)
    }

    /// Whether a node that belongs here or earlier is in a later bucket.
    #[inline(always)]
    pub(super) fn has_overflowed(self) -> bool {
        self.0 & PASSED != 0
    }
}

/// A set of slots, with a bit for each byte of the tags.
#[derive(Clone, Copy)]
pub(super) struct Matches(u32);

impl Matches {
    #[inline(always)]
    pub(super) fn is_any(self) -> bool {
        self.0 != 0
    }

    #[inline(always)]
    pub(super) fn first_or_last_slot(self) -> usize {
        (self.0 | 1 << SLOTS).trailing_zeros() as usize - 1
    }
}

impl Iterator for Matches {
    type Item = usize;

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        let slot = self.is_any().then(|| self.0.trailing_zeros() as usize - 1);
        self.0 &= self.0.wrapping_sub(1);
        slot
    }
}

impl Bucket {
    pub(super) fn new() -> Self {
        let slots = std::array::from_fn(|_| AtomicPtr::new(ptr::null_mut()));
        Self { tags: AtomicU64::new(0), slots }
    }

    #[inline(always)]
    pub(super) fn tags(&self) -> Tags {
        Tags(self.tags.load(Acquire))
    }

    /// `Acquire` pairs with the store in `set`, which follows the writing of the node.
    #[inline(always)]
    pub(super) fn get(&self, slot: usize) -> *mut () {
        self.slots[slot].load(Acquire)
    }

    #[inline]
    pub(super) fn set(&self, slot: usize, node: *mut ()) {
        self.slots[slot].store(node, Release);
    }

    /// Takes the node if there is room, and otherwise counts it as having passed.
    #[inline]
    pub(super) fn offer(&self, node: *mut (), tag: u8) -> bool {
        let tags = self.tags.load(Relaxed);
        if let Some(slot) = Tags(tags).matching(0).next() {
            self.set(slot, node);
            self.tags.store(tags | u64::from(tag) << (8 * (slot + 1)), Release);
            return true;
        }
        if tags & PASSED != PASSED {
            self.tags.store(tags + 1, Release);
        }
        false
    }

    #[inline]
    pub(super) fn clear(&self, slot: usize) {
        self.set(slot, ptr::null_mut());
        self.tags.store(self.tags.load(Relaxed) & !(0xff << (8 * (slot + 1))), Release);
    }

    /// For a node that passed this bucket, and has gone.
    pub(super) fn forget_passed(&self) {
        let tags = self.tags.load(Relaxed);
        if tags & PASSED != PASSED {
            self.tags.store(tags - 1, Release);
        }
    }
}
