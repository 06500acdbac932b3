//! Change counters, which tell a cache whether a topic's result still holds.
//!
//! A filter can match a name only if the levels before its first wildcard are a prefix of the
//! name. So a change bumps the counter for that prefix, and a name depends on one counter for each
//! of its own prefixes, and on one for the literal filter with its own text. Changes to other
//! devices' filters leave its counters alone, collisions aside.

use std::sync::atomic::Ordering::{Acquire, Release};

use topicroute_topic::TopicName;

use crate::level::{self, Keys, Level};
use crate::raw::prefetch_to_write;
use crate::sync::AtomicU64;

const COUNTERS: usize = if cfg!(topicroute_loom) { 16 } else { 16_384 };

/// Prefixes are cut to this many levels, so that a name depends on a fixed number of counters.
const DEPTH: usize = if cfg!(topicroute_loom) { 1 } else { 6 };

/// The counter for the empty prefix, which filters that start with a wildcard bump.
const ROOT: u16 = 0;

pub(crate) struct Stamps(Box<[AtomicU64; COUNTERS]>);

/// The counters that one name depends on, and what they added up to before it was matched.
#[derive(Clone, Copy)]
pub(crate) struct Stamp {
    counters: [u16; DEPTH + 2],
    sum: u64,
}

impl Stamps {
    pub(crate) const BYTES: usize = size_of::<[AtomicU64; COUNTERS]>();

    pub(crate) fn new() -> Self {
        // Built on the heap, since the array is too large for a small stack.
        let counters = Box::from_iter((0..COUNTERS).map(|_| AtomicU64::new(0)));
        Self(counters.try_into().unwrap_or_else(|_| unreachable!("there are just that many")))
    }

    /// Records a change, already made, to the filter in the tree with these levels before any `#`.
    pub(crate) fn bump_prefix(&self, levels: &[Level<'_>]) {
        let prefix = levels.iter().take_while(|level| !level.is_plus()).take(DEPTH);
        let mut path = 0;
        self.bump(prefix.fold(ROOT, |_, level| descend(&mut path, level)));
    }

    /// Records a change, already made, to the literal filter whose text has this hash.
    pub(crate) fn bump_literal(&self, hash: u64) {
        self.bump(counter_for(hash));
    }

    /// Asks for the line that `bump_literal` will write, which another writer may have.
    pub(crate) fn prefetch_literal(&self, hash: u64) {
        prefetch_to_write(std::ptr::from_ref(self.counter(counter_for(hash))).addr());
    }

    fn bump(&self, counter: u16) {
        // Pairs with `sum`: a walk that follows a stamp with this bump in it sees the change.
        self.counter(counter).fetch_add(1, Release);
    }

    /// Stamps a name, given its text's hash. This must come before the walk that it vouches for.
    pub(crate) fn take(&self, keys: &Keys, name: &TopicName, hash: u64) -> Stamp {
        let mut counters = [ROOT; DEPTH + 2];
        counters[DEPTH] = counter_for(hash);
        let (mut slots, mut path) = (counters[..DEPTH].iter_mut(), 0);
        keys.for_each_level(name.as_str(), name.levels(), |level| {
            if let Some(slot) = slots.next() {
                *slot = descend(&mut path, &level);
            }
        });
        Stamp { counters, sum: self.sum(&counters) }
    }

    /// Counters only rise, so an equal sum means that none has moved.
    #[inline(always)]
    pub(crate) fn is_current(&self, stamp: &Stamp) -> bool {
        self.sum(&stamp.counters) == stamp.sum
    }

    #[inline(always)]
    fn sum(&self, counters: &[u16; DEPTH + 2]) -> u64 {
        counters.iter().map(|&counter| self.counter(counter).load(Acquire)).sum()
    }

    #[inline(always)]
    fn counter(&self, counter: u16) -> &AtomicU64 {
        &self.0[usize::from(counter) % COUNTERS]
    }
}

/// Adds a level to a prefix's hash, and gives the longer prefix's counter.
fn descend(path: &mut u64, level: &Level<'_>) -> u16 {
    *path = level::extend(*path, level.hash);
    counter_for(*path)
}

fn counter_for(hash: u64) -> u16 {
    // Only the root uses the first cache line, which every cached name reads.
    const FIRST: u64 = 8;
    (FIRST + (hash >> 32) % (COUNTERS as u64 - FIRST)) as u16
}
