//! One stripe's hash table: many readers, and one writer at a time.
//!
//! A bucket is one cache line of seven node pointers and a byte of hash for each. A node that finds
//! its bucket full takes the next with room, and each bucket that it passes counts it, so a search
//! stops at the first bucket with a count of zero. Nodes never move, and leave no tombstone.

use std::alloc::Layout;
use std::hint::select_unpredictable;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::block::{self, Head, Node};
use super::hint::prefetch;
use crate::sync::{AtomicPtr, AtomicU64, Guard};

/// Few under loom, so that its small models still overflow buckets and copy tables.
const SLOTS: usize = if cfg!(topicroute_loom) { 2 } else { 7 };

/// The nodes for each bucket at which a table must grow.
const MAX_LOAD: usize = if cfg!(topicroute_loom) { 1 } else { 5 };

/// One more in the count of nodes that passed a bucket, which is the top byte of its tags.
const PASSED: u64 = 1 << 56;

/// A count that reaches this stays there until the table is next copied.
const SATURATED: u64 = 0xff * PASSED;

#[repr(align(64))]
pub(super) struct Bucket<H> {
    /// A byte for each slot, zero when it is free, and then the count.
    tags: AtomicU64,
    slots: [AtomicPtr<H>; SLOTS],
}

#[inline(always)]
fn tag(hash: u64) -> u8 {
    ((hash >> 48) as u8).max(1)
}

/// A mark in the top bit of each slot's byte that equals `tag`, and rarely of a later one too.
#[inline(always)]
fn marks(tags: u64, tag: u8) -> u64 {
    const ONES: u64 = (u64::MAX / 0xff) >> (8 * (8 - SLOTS));
    let difference = tags ^ (ONES * u64::from(tag));
    difference.wrapping_sub(ONES) & !difference & (ONES << 7)
}

/// The first marked slot, or else the last.
#[inline(always)]
fn first_marked(marks: u64) -> usize {
    (marks | 0x80 << (8 * (SLOTS - 1))).trailing_zeros() as usize / 8
}

/// A power of two of buckets, which live for `'g`, as do the nodes found in them.
pub(super) struct Table<'g, H>(&'g [Bucket<H>]);

impl<'g, H: Head> Table<'g, H> {
    /// The smallest table that holds `nodes`. It leaks unless it is retired or freed.
    pub(super) fn sized_for(nodes: usize) -> Self {
        let empty = |_| Bucket {
            tags: AtomicU64::new(0),
            slots: std::array::from_fn(|_| AtomicPtr::new(ptr::null_mut())),
        };
        let buckets = nodes.div_ceil(MAX_LOAD).next_power_of_two();
        Self(Box::leak((0..buckets).map(empty).collect()))
    }

    /// One word for the address and the size, which rides in the bits that alignment leaves free.
    pub(super) fn pack(&self) -> *mut Bucket<H> {
        self.0.as_ptr().cast_mut().map_addr(|address| address | self.0.len().ilog2() as usize)
    }

    /// # Safety
    ///
    /// `packed` must be from `pack` of a table that, like its nodes, stays allocated for `'g`.
    #[inline(always)]
    pub(super) unsafe fn unpack(packed: *mut Bucket<H>) -> Self {
        let (first, buckets) = Self::parts(packed);
        // SAFETY: these are the address and length that `pack` was given.
        Self(unsafe { std::slice::from_raw_parts(first, buckets) })
    }

    pub(super) fn bytes(&self) -> usize {
        size_of_val(self.0)
    }

    /// Whether the table is neither too full for `nodes` nor four times too large.
    pub(super) fn suits(&self, nodes: usize) -> bool {
        let capacity = self.0.len() * MAX_LOAD;
        nodes <= capacity && (nodes * 4 > capacity || self.0.len() == 1)
    }

    /// The bucket `distance` on from the one that `hash` belongs in.
    #[inline(always)]
    fn bucket(&self, hash: u64, distance: usize) -> &'g Bucket<H> {
        let index = (hash as usize).wrapping_add(distance) & (self.0.len() - 1);
        // SAFETY: a table has at least one bucket, so the mask keeps the index in range.
        unsafe { self.0.get_unchecked(index) }
    }

    /// Starts loading the first bucket for `hash`. It reads nothing, so the table may be gone.
    #[inline(always)]
    pub(super) fn prefetch(packed: *mut Bucket<H>, hash: u64) {
        let (first, buckets) = Self::parts(packed);
        prefetch(first.wrapping_add(hash as usize & (buckets - 1)));
    }

    #[inline(always)]
    fn parts(packed: *mut Bucket<H>) -> (*mut Bucket<H>, usize) {
        let size_bits = align_of::<Bucket<H>>() - 1;
        (packed.map_addr(|address| address & !size_bits), 1 << (packed.addr() & size_bits))
    }

    #[inline(always)]
    fn load(slot: &AtomicPtr<H>) -> Option<Node<'g, H>> {
        // SAFETY: a slot is null or holds a node, which lives for `'g`. `Acquire` pairs with the
        // stores in `insert` and `replace`, which follow the writing of the node.
        unsafe { Node::from_ptr(slot.load(Acquire)) }
    }

    /// The first node whose tag fits `hash`, which starts loading. `None` means that there is none.
    ///
    /// Half the guesses of a wide match come up empty, so this does not branch on whether one does.
    #[inline(always)]
    pub(super) fn guess(self, hash: u64) -> Option<Node<'g, H>> {
        let bucket = self.bucket(hash, 0);
        let tags = bucket.tags.load(Acquire);
        let marks = marks(tags, tag(hash));
        let slot = Self::load(&bucket.slots[first_marked(marks)]);
        let guess = select_unpredictable(marks != 0, slot, None);
        let may_be_elsewhere = (marks != 0) | (tags >= PASSED);
        if guess.is_none() & may_be_elsewhere {
            return self.guess_further(hash);
        }
        let harmless = ptr::from_ref(bucket).cast();
        let address = guess.map_or(ptr::null(), |node| node.as_ptr().cast_const());
        Node::prefetch_at(select_unpredictable(address.is_null(), harmless, address));
        guess
    }

    #[cold]
    #[inline(never)]
    fn guess_further(self, hash: u64) -> Option<Node<'g, H>> {
        self.find(hash, |_| true).inspect(|node| node.prefetch())
    }

    /// The first node that `accept` takes, of those whose tag fits `hash`.
    #[inline(always)]
    pub(super) fn find(
        &self,
        hash: u64,
        mut accept: impl FnMut(Node<'g, H>) -> bool,
    ) -> Option<Node<'g, H>> {
        self.locate(hash, &mut accept).map(|(node, ..)| node)
    }

    /// Also gives the node's distance from its own bucket, and its slot.
    #[inline(always)]
    fn locate(
        &self,
        hash: u64,
        mut accept: impl FnMut(Node<'g, H>) -> bool,
    ) -> Option<(Node<'g, H>, usize, usize)> {
        let mut distance = 0;
        loop {
            let bucket = self.bucket(hash, distance);
            let tags = bucket.tags.load(Acquire);
            let mut marks = marks(tags, tag(hash));
            while marks != 0 {
                let slot = first_marked(marks);
                if let Some(node) = Self::load(&bucket.slots[slot])
                    && accept(node)
                {
                    return Some((node, distance, slot));
                }
                marks &= marks - 1;
            }
            distance += 1;
            if tags < PASSED || distance == self.0.len() {
                return None;
            }
        }
    }

    pub(super) fn nodes(&self) -> impl Iterator<Item = Node<'g, H>> + use<'g, H> {
        self.0.iter().flat_map(|bucket| &bucket.slots).filter_map(Self::load)
    }

    /// For the one writer, in a table that has room.
    pub(super) fn insert(&self, node: Node<'g, H>) {
        let hash = node.hash();
        for distance in 0.. {
            let bucket = self.bucket(hash, distance);
            let tags = bucket.tags.load(Relaxed);
            let free = marks(tags, 0);
            if free != 0 {
                let slot = first_marked(free);
                bucket.slots[slot].store(node.as_ptr(), Release);
                return bucket.tags.store(tags | u64::from(tag(hash)) << (8 * slot), Release);
            }
            if tags < SATURATED {
                bucket.tags.store(tags + PASSED, Release);
            }
        }
    }

    /// For the one writer. Readers find the old node or the new, which has the same hash.
    pub(super) fn replace(&self, old: Node<'g, H>, new: Node<'g, H>) {
        let (distance, slot) = self.place_of(old);
        self.bucket(old.hash(), distance).slots[slot].store(new.as_ptr(), Release);
    }

    /// For the one writer.
    pub(super) fn remove(&self, node: Node<'g, H>) {
        let (distance, slot) = self.place_of(node);
        let bucket = self.bucket(node.hash(), distance);
        bucket.slots[slot].store(ptr::null_mut(), Release);
        bucket.tags.store(bucket.tags.load(Relaxed) & !(0xff << (8 * slot)), Release);
        for passed in (0..distance).map(|distance| self.bucket(node.hash(), distance)) {
            let tags = passed.tags.load(Relaxed);
            if tags < SATURATED {
                passed.tags.store(tags - PASSED, Release);
            }
        }
    }

    fn place_of(&self, node: Node<'g, H>) -> (usize, usize) {
        let place = self.locate(node.hash(), |other| other == node);
        place.map(|(_, distance, slot)| (distance, slot)).expect("the node is in this table")
    }

    /// # Safety
    ///
    /// The table must be unlinked, and not be retired or freed again.
    pub(super) unsafe fn retire(self, guard: &Guard) {
        let start = self.0.as_ptr().cast_mut().cast();
        // SAFETY: the caller's promise, for the layout of the box that `sized_for` leaked.
        unsafe { block::free_later(start, Layout::for_value(self.0), guard) }
    }

    /// # Safety
    ///
    /// Nothing may reach the table again.
    pub(super) unsafe fn free(self) {
        // SAFETY: the caller's promise, for the box that `sized_for` leaked.
        drop(unsafe { Box::from_raw(NonNull::from(self.0).as_ptr()) });
    }
}
