//! Change counters, which tell a cache whether a topic's result still holds.
//!
//! A filter can match a name only if the levels before its first wildcard are a prefix of the
//! name. So a change bumps the counter for that prefix, and a name depends on one counter for each
//! of its own prefixes. Changes to other devices' filters leave those alone, collisions aside.
//!
//! There are no counters until a cache asks for them, and a cache that grows asks for more. New
//! counters take the place of the old, and every cache then starts afresh.

use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};

use triomphe::ThinArc;

use crate::pattern::Pattern;
use crate::raw::{Levels, Slot};
use crate::sync::{self, AtomicU64, Guard, fence};

const MOST_COUNTERS: usize = if cfg!(topicroute_loom) { 4 } else { 16_384 };

/// Prefixes are cut to this many levels, so that a name depends on a fixed number of counters. A
/// filter with no wildcard counts whole.
const DEPTH: usize = if cfg!(topicroute_loom) { 1 } else { 6 };

type Array = ThinArc<(), AtomicU64>;

/// The trie's side.
pub(crate) struct ChangeCounters(Slot<Array>);

/// A cache's side: counters that were the trie's when it asked.
pub(crate) struct Watch(Array);

/// The counters that one name depends on, and what they added up to before it was matched.
#[derive(Clone, Copy)]
pub(crate) struct Stamp {
    counters: [u16; DEPTH + 2],
    sum: u64,
}

#[inline(always)]
fn index_for(hash: u32, counters: &[AtomicU64]) -> u16 {
    ((u64::from(hash) * counters.len() as u64) >> 32) as u16
}

impl ChangeCounters {
    pub(crate) fn new() -> Self {
        Self(Slot::new(None))
    }

    /// Records a change, already made, to this filter's values.
    #[inline]
    pub(crate) fn bump(&self, pattern: &Pattern<'_>, guard: &Guard) {
        // Pairs with the fence in `watch`: either this finds the new counters, or their first
        // reader finds the change.
        fence(SeqCst);
        if let Some(counters) = self.0.load(guard) {
            let depth = pattern.prefix().map_or(pattern.levels.len(), |prefix| prefix.min(DEPTH));
            let hash = pattern.levels.hash(0, depth);
            // Pairs with `Watch::sum`: a match that follows a stamp with this in it sees the change.
            counters.slice[usize::from(index_for(hash, &counters.slice))].fetch_add(1, Release);
        }
    }

    /// The counters, after making more if there are under `wanted`, which is a power of two.
    pub(crate) fn watch(&self, wanted: usize) -> Watch {
        let (wanted, guard) = (wanted.min(MOST_COUNTERS), &sync::pin());
        let array = match self.0.load(guard).filter(|array| array.slice.len() >= wanted) {
            Some(array) => Array::clone(&array),
            None => {
                let array = Array::from_header_and_iter((), (0..wanted).map(|_| AtomicU64::new(0)));
                self.0.store(Some(array.clone()), guard);
                array
            }
        };
        fence(SeqCst);
        Watch(array)
    }

    /// Whether writers still bump these counters. Once they stop, they never start again.
    #[inline(always)]
    pub(crate) fn are(&self, watch: &Watch) -> bool {
        self.0.holds(&watch.0)
    }

    /// Frees the counters if no cache has them. One that asks meanwhile will ask again.
    pub(crate) fn reclaim(&self, guard: &Guard) {
        if self.0.load(guard).is_some_and(|array| Array::strong_count(&array) == 1) {
            self.0.store(None, guard);
        }
    }
}

impl Watch {
    /// Stamps a name, given all its levels' hashes. This must come before the match.
    pub(crate) fn stamp(&self, levels: Levels<'_>) -> Stamp {
        let depth = |index| if index > DEPTH { levels.len() } else { levels.len().min(index) };
        let counters =
            std::array::from_fn(|index| index_for(levels.hash(0, depth(index)), &self.0.slice));
        Stamp { counters, sum: self.sum(&counters) }
    }

    /// Counters only rise, so an equal sum means that none has moved.
    #[inline(always)]
    pub(crate) fn is_current(&self, stamp: &Stamp) -> bool {
        self.sum(&stamp.counters) == stamp.sum
    }

    #[inline(always)]
    fn sum(&self, counters: &[u16; DEPTH + 2]) -> u64 {
        let array = &self.0.slice;
        counters.iter().map(|&counter| array[usize::from(counter)].load(Acquire)).sum()
    }
}
