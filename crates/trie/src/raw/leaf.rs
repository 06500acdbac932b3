//! One filter: its last two levels, and its values.
//!
//! Entries are only appended, and a written value never changes. A reader takes the length once,
//! and skips the entries that had ended by then. A replacement appends the new value and ends the
//! old one at that same length, so each reader sees just one of the two. When the entries run out,
//! or most have ended, a copy takes the leaf's place.

use std::marker::PhantomData;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::block::{Block, Head, Node};
use super::branch::{Branch, Parent};
use super::index::{Index, Locked};
use super::symbol::{Symbol, Text};
use crate::level::{LeafHash, Level};
use crate::shape::Shape;
use crate::sync::{AtomicU32, Guard, UnsafeCell};

/// The `until` of an entry that has not ended.
const STANDING: u32 = u32::MAX;

/// The `until` of an entry that no reader should see.
const REMOVED: u32 = 0;

pub(crate) struct Leaf<V> {
    parent: Parent,
    symbols: [Symbol; 2],
    hash: u64,
    length: AtomicU32,
    capacity_log2: u8,
    shape: Shape,
    values: PhantomData<V>,
}

pub(crate) struct Entry<V> {
    /// Readers that took a length up to this one see the entry.
    until: AtomicU32,
    value: UnsafeCell<V>,
}

// SAFETY: a value is written only while the leaf's length hides it, by the holder of its lock.
unsafe impl<V: Send + Sync> Sync for Entry<V> {}

// SAFETY: `capacity_log2` never changes.
unsafe impl<V> Head for Leaf<V> {
    type Item = Entry<V>;

    #[inline(always)]
    fn item_count(&self) -> usize {
        1 << self.capacity_log2
    }

    fn hash(&self) -> u64 {
        self.hash
    }
}

impl<V: Copy> Entry<V> {
    fn new(value: V) -> Self {
        Self { until: AtomicU32::new(STANDING), value: UnsafeCell::new(value) }
    }
}

impl<V: Copy> Leaf<V> {
    /// A leaf to link under `parent`, which takes over the caller's use of that branch.
    pub(crate) fn block(
        parent: Node<'_, Branch>,
        levels: [&Level<'_>; 2],
        shape: Shape,
        value: V,
        texts: &Index<Text>,
        guard: &Guard,
    ) -> Block<Self> {
        let hash = LeafHash::new(parent.path_hash(), levels, shape);
        parent.claim_leaf(hash, shape);
        let leaf = Self {
            parent: Parent::new(parent),
            symbols: levels.map(|level| Symbol::intern(level, texts, guard)),
            hash: hash.whole,
            length: AtomicU32::new(1),
            capacity_log2: 0,
            shape,
            values: PhantomData,
        };
        Block::new(leaf, |_| Entry::new(value))
    }

    /// A leaf to take this one's place, with one or more `values` and room for `capacity`.
    pub(crate) fn successor(&self, values: &[V], capacity: usize) -> Block<Self> {
        let capacity = capacity.max(values.len()).next_power_of_two();
        assert!(capacity < STANDING as usize, "one filter has over a billion values");
        let leaf = Self {
            symbols: self.symbols.each_ref().map(Symbol::inherit),
            length: AtomicU32::new(values.len() as u32),
            capacity_log2: capacity.ilog2() as u8,
            ..*self
        };
        Block::new(leaf, |index| Entry::new(*values.get(index).unwrap_or(&values[0])))
    }

    #[inline(always)]
    pub(crate) fn symbols(&self) -> &[Symbol; 2] {
        &self.symbols
    }

    pub(crate) fn shape(&self) -> Shape {
        self.shape
    }

    pub(crate) fn capacity(&self) -> usize {
        self.item_count()
    }

    /// How many entries have been written, ended ones included.
    pub(crate) fn length(&self) -> usize {
        self.length.load(Relaxed) as usize
    }
}

impl<'g, V: Copy> Node<'g, Leaf<V>> {
    #[inline(always)]
    pub(crate) fn parent(self) -> Node<'g, Branch> {
        // SAFETY: the link is this node's, and this node lives for `'g`.
        unsafe { self.parent.get() }
    }

    #[inline(always)]
    pub(crate) fn is(
        self,
        parent: Node<'g, Branch>,
        levels: [&Level<'_>; 2],
        shape: Shape,
    ) -> bool {
        self.parent() == parent
            && self.shape == shape
            && self.symbols[0].is(levels[0])
            && self.symbols[1].is(levels[1])
    }

    /// The values that stand now, each with its position.
    #[inline(always)]
    pub(crate) fn entries(self) -> impl Iterator<Item = (usize, V)> {
        // Pairs with the store in `append`, which follows the writing of the entries it covers.
        let length = self.length.load(Acquire);
        let written = self.items().iter().take(length as usize).enumerate();
        written.filter(move |(_, entry)| entry.until.load(Relaxed) >= length).map(|(at, entry)| {
            // SAFETY: the length covers this entry, so its value is never written again.
            (at, entry.value.with(|value| unsafe { *value }))
        })
    }

    #[inline(always)]
    pub(crate) fn values(self) -> impl Iterator<Item = V> {
        self.entries().map(|(_, value)| value)
    }

    /// Adds a value where there is room, and in the same step ends the entry that it `replaces`.
    pub(crate) fn append<S>(
        self,
        stripe: &mut Locked<'g, Leaf<V>, S>,
        value: V,
        replaces: Option<usize>,
    ) {
        assert!(stripe.covers(self.hash));
        let length = self.length.load(Relaxed);
        // SAFETY: the lock makes this the only writer, and readers stay below the length.
        self.items()[length as usize].value.with_mut(|slot| unsafe { *slot = value });
        if let Some(position) = replaces {
            self.items()[position].until.store(length, Relaxed);
        }
        self.length.store(length + 1, Release);
    }

    /// Hides an entry from readers. The caller holds the leaf's stripe.
    pub(crate) fn end(self, position: usize) {
        self.items()[position].until.store(REMOVED, Relaxed);
    }

    /// Gives up all that a leaf used, once it has been unlinked with no successor.
    pub(crate) fn release(
        self,
        branches: &'g Index<Branch>,
        texts: &Index<Text>,
        guard: &'g Guard,
    ) {
        self.symbols.iter().for_each(|symbol| symbol.release(texts, guard));
        self.parent().release(branches, texts, guard);
    }
}
