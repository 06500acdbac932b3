//! Change counters, which tell a cache whether a topic's result still holds.
//!
//! A filter can match a name only if the levels before its first wildcard are a prefix of the
//! name. So a change bumps the counter for that prefix, and a name depends on one counter for each
//! of its own prefixes. Changes to other devices' filters leave its counters alone, collisions aside.

use std::sync::atomic::Ordering::{Acquire, Release};

use crate::level::{self, Level};
use crate::sync::AtomicU64;

const COUNTERS: usize = if cfg!(loom) { 16 } else { 4096 };

/// Prefixes are cut to this many levels, so that a name depends on a fixed number of counters.
const DEPTH: usize = if cfg!(loom) { 1 } else { 7 };

/// The counter for the empty prefix, which filters that start with a wildcard bump.
const ROOT: u16 = 0;

pub(crate) struct Stamps(Box<[AtomicU64; COUNTERS]>);

/// The counters that one name depends on, and what they added up to before it was matched.
#[derive(Clone, Copy)]
pub(crate) struct Stamp {
    counters: [u16; DEPTH + 1],
    sum: u64,
}

impl Stamps {
    pub(crate) const BYTES: usize = size_of::<[AtomicU64; COUNTERS]>();

    pub(crate) fn new() -> Self {
        Self(Box::new(std::array::from_fn(|_| AtomicU64::new(0))))
    }

    /// Records a change, already made, to the filter with these levels before any `#`.
    pub(crate) fn bump(&self, levels: &[Level<'_>]) {
        let literals = levels.iter().take_while(|level| !level.is_plus());
        let counter = prefix_counters(literals).last().unwrap_or(ROOT);
        // Pairs with `sum`: a walk that follows a stamp with this bump in it sees the change.
        self.counter(counter).fetch_add(1, Release);
    }

    /// Stamps a name. This must come before the walk whose result it vouches for.
    pub(crate) fn take(&self, levels: &[Level<'_>]) -> Stamp {
        let mut counters = [ROOT; DEPTH + 1];
        for (slot, counter) in counters.iter_mut().zip(prefix_counters(levels.iter())) {
            *slot = counter;
        }
        Stamp { counters, sum: self.sum(&counters) }
    }

    /// Counters only rise, so an equal sum means that none has moved.
    #[inline(always)]
    pub(crate) fn is_current(&self, stamp: &Stamp) -> bool {
        self.sum(&stamp.counters) == stamp.sum
    }

    #[inline(always)]
    fn sum(&self, counters: &[u16; DEPTH + 1]) -> u64 {
        counters.iter().map(|&counter| self.counter(counter).load(Acquire)).sum()
    }

    #[inline(always)]
    fn counter(&self, counter: u16) -> &AtomicU64 {
        &self.0[usize::from(counter) % COUNTERS]
    }
}

fn prefix_counters<'a>(levels: impl Iterator<Item = &'a Level<'a>>) -> impl Iterator<Item = u16> {
    // Only the root uses the first cache line, which every cached name reads.
    const FIRST: u64 = 8;
    levels.take(DEPTH).scan(0, |path, level| {
        *path = level::extend(*path, level.hash);
        Some((FIRST + *path % (COUNTERS as u64 - FIRST)) as u16)
    })
}
