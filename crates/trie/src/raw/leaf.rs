//! One filter: a key that says which, and its values.
//!
//! Entries are only appended, and a written value never changes. A reader takes the length once,
//! and skips the entries that had ended by then. A replacement appends the new value and ends the
//! old one at that same length, so each reader sees just one of the two. When the entries run out,
//! or most have ended, a copy takes the leaf's place.

use std::marker::PhantomData;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::block::{Block, Head, Node};
use super::index::Locked;
use crate::sync::{AtomicU32, UnsafeCell};

/// The `until` of an entry that has not ended.
const STANDING: u32 = u32::MAX;

/// The `until` of an entry that no reader should see.
const REMOVED: u32 = 0;

pub(crate) trait Key {
    /// The same key, for a leaf that takes this one's place and whatever it uses.
    fn inherit(&self) -> Self;
}

pub(crate) struct Leaf<K, V> {
    pub(crate) key: K,
    /// One more byte of key, which fits where the leaf would have padding.
    pub(crate) mark: u8,
    hash: u64,
    length: AtomicU32,
    capacity_log2: u8,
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
unsafe impl<K, V> Head for Leaf<K, V> {
    type Item = Entry<V>;

    #[inline(always)]
    fn item_count(&self) -> usize {
        1 << self.capacity_log2
    }

    fn hash(&self) -> u64 {
        self.hash
    }
}

impl<K: Key, V: Copy> Leaf<K, V> {
    /// A leaf with one or more `values`, and room for `capacity`.
    #[inline]
    pub(crate) fn block(key: K, mark: u8, hash: u64, values: &[V], capacity: usize) -> Block<Self> {
        let capacity = capacity.max(values.len()).next_power_of_two();
        assert!(capacity < STANDING as usize, "one filter has over a billion values");
        let length = AtomicU32::new(values.len() as u32);
        let capacity_log2 = capacity.ilog2() as u8;
        let leaf = Self { key, mark, hash, length, capacity_log2, values: PhantomData };
        Block::new(leaf, |index| Entry {
            until: AtomicU32::new(STANDING),
            value: UnsafeCell::new(*values.get(index).unwrap_or(&values[0])),
        })
    }

    /// A leaf to take this one's place.
    pub(crate) fn successor(&self, values: &[V], capacity: usize) -> Block<Self> {
        Self::block(self.key.inherit(), self.mark, self.hash, values, capacity)
    }

    pub(crate) fn capacity(&self) -> usize {
        self.item_count()
    }
}

impl<'g, K, V: Copy> Node<'g, Leaf<K, V>> {
    #[inline(always)]
    pub(crate) fn values(self) -> Values<'g, V> {
        // Pairs with the store in `append`, which follows the writing of the entries it covers.
        Values(&self.items()[..self.length.load(Acquire) as usize])
    }

    /// Adds a value where there is room, and in the same step ends the entry that it `replaces`.
    pub(crate) fn append<S>(
        self,
        stripe: &mut Locked<'g, Leaf<K, V>, S>,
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
}

/// The entries that a leaf had at one moment.
#[derive(Clone, Copy)]
pub(crate) struct Values<'g, V>(&'g [Entry<V>]);

impl<V: Copy> Values<'_, V> {
    /// How many entries there are, ended ones included.
    pub(crate) fn written(self) -> usize {
        self.0.len()
    }

    /// Each value that stands, with its position.
    #[inline(always)]
    pub(crate) fn entries(self) -> impl Iterator<Item = (usize, V)> {
        let length = self.0.len() as u32;
        let written = self.0.iter().enumerate();
        written.filter(move |(_, entry)| entry.until.load(Relaxed) >= length).map(|(at, entry)| {
            // SAFETY: the leaf's length covers this entry, so its value is never written again.
            (at, entry.value.with(|value| unsafe { *value }))
        })
    }

    #[inline(always)]
    pub(crate) fn iter(self) -> impl Iterator<Item = V> {
        self.entries().map(|(_, value)| value)
    }
}
