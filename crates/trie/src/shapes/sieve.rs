//! Bit sets that rule out most shapes for a name before any table is read.
//!
//! Each has a bit for each slot. They are exact: a bit goes with the last filter that needed it.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use triomphe::Arc;

use super::context::Search;
use crate::raw::{Levels, Slot, Split, count_levels};
use crate::shape::{MAX_DEPTH, Shape};
use crate::sync::{AtomicU64, Guard};

/// The classes that levels fall into by their hash. Few under loom, which tracks every atomic.
pub(super) const CLASSES: usize = if cfg!(topicroute_loom) { 2 } else { 128 };

#[inline(always)]
pub(super) fn class_of(level_hash: u32) -> usize {
    (level_hash >> (u32::BITS - CLASSES.ilog2())) as usize
}

/// For each class, the shapes that have a filter with such a level at one position.
type Row = [AtomicU64; CLASSES];

fn empty_row() -> Arc<Row> {
    Arc::new(std::array::from_fn(|_| AtomicU64::new(0)))
}

struct Position {
    /// The slots with no literal level here, free ones included.
    wild: AtomicU64,
    /// Present while any shape has one. Nearly all start with one, so the first row always is.
    row: Slot<Arc<Row>>,
}

/// The slots that are left for a name.
#[derive(Clone, Copy, Default)]
pub(crate) struct Sifted {
    /// Of the shapes that fit its depth.
    pub(super) fitting: u64,
    /// Of those among them that it may match.
    pub(super) slots: u64,
}

pub(crate) struct Sieve {
    /// The shapes that have a filter.
    active: AtomicU64,
    /// The shapes that have no wildcard.
    exact: AtomicU64,
    /// The shapes that fit a name of each depth. The last is for all deeper names.
    by_depth: [AtomicU64; MAX_DEPTH + 2],
    positions: [Position; MAX_DEPTH],
}

impl Sieve {
    pub(super) fn new() -> Self {
        let position = |index| Position {
            wild: AtomicU64::new(u64::MAX),
            row: Slot::new((index == 0).then(empty_row)),
        };
        Self {
            active: AtomicU64::new(0),
            exact: AtomicU64::new(0),
            by_depth: std::array::from_fn(|_| AtomicU64::new(0)),
            positions: std::array::from_fn(position),
        }
    }

    /// This and the rows are `Relaxed`: a bit is set before its filter is linked, so whatever
    /// orders a match after that insert orders it after this too.
    #[inline(always)]
    pub(super) fn active(&self) -> u64 {
        self.active.load(Relaxed)
    }

    /// If no filter has a wildcard: the slot that a name may match, found with no hash of its levels.
    #[inline(always)]
    pub(super) fn sift_whole(&self, name: &[u8]) -> Option<Sifted> {
        let exact = self.exact.load(Acquire);
        let slots =
            (self.active() & !exact == 0).then(|| exact & self.fitting(count_levels(name)))?;
        Some(Sifted { fitting: slots, slots })
    }

    #[inline(always)]
    fn fitting(&self, depth: usize) -> u64 {
        self.by_depth[depth.min(MAX_DEPTH + 1)].load(Acquire)
    }

    /// Splits a name. A level that no shape has a use for is hashed only for the tree.
    #[inline(always)]
    pub(super) fn sift<'a>(
        &self,
        Search { keys, walks_tree, guard, .. }: Search<'_>,
        name: &'a [u8],
        split: &'a mut Split,
    ) -> (Levels<'a>, Sifted) {
        let mut slots = self.active();
        let levels = split.fill(
            name,
            #[inline(always)]
            |level| {
                if let Some(Position { wild, row }) = self.positions.get(level.position)
                    && let Some(row) = row.load(guard)
                {
                    let hash = keys.level(level);
                    slots &= row[class_of(hash)].load(Relaxed) | wild.load(Relaxed);
                    return hash;
                }
                if walks_tree { keys.level(level) } else { 0 }
            },
        );
        let fitting = self.fitting(levels.len());
        if levels.starts_with_dollar() {
            slots &= !self.positions[0].wild.load(Acquire);
        }
        (levels, Sifted { fitting, slots: slots & fitting })
    }

    /// The slots of the shapes that compete with this one, which has a wildcard: all that end in `#`
    /// if it does, and otherwise those with a `+` and just its depth.
    pub(super) fn rivals(&self, shape: Shape) -> u64 {
        let with_hash = self.fitting(MAX_DEPTH + 1);
        let with_plus = self.fitting(shape.depth()) & !with_hash & !self.exact.load(Relaxed);
        if shape.ends_in_hash() { with_hash } else { with_plus }
    }

    /// The slots of the shapes that differ from this one only in where they have `+`.
    #[inline(always)]
    pub(super) fn slots_like(&self, shape: Shape) -> u64 {
        let (fitting, with_hash) = (self.fitting(shape.depth()), self.fitting(MAX_DEPTH + 1));
        if !shape.ends_in_hash() {
            return fitting & !with_hash;
        }
        let shallower = shape.depth().checked_sub(1).map_or(0, |depth| self.fitting(depth));
        fitting & with_hash & !shallower
    }

    /// Enters a shape that is about to take `slot`, or erases one that has left it. One thread at
    /// a time does either.
    pub(super) fn set_shape(&self, slot: usize, shape: Shape, is_there: bool, guard: &Guard) {
        // `Release` pairs with a sift: who sees a new shape's bit cannot find the old shape.
        let set = |word: &AtomicU64, is_set: bool| {
            let slots = word.load(Relaxed) & !(1 << slot) | u64::from(is_set) << slot;
            word.store(slots, Release);
            slots
        };
        set(&self.exact, is_there && !shape.has_wildcard());
        let deepest = if shape.ends_in_hash() { MAX_DEPTH + 1 } else { shape.depth() };
        self.by_depth[shape.depth()..=deepest].iter().for_each(|word| _ = set(word, is_there));
        for index in shape.positions() {
            let Position { wild, row } = &self.positions[index];
            match (set(wild, !is_there), row.load(guard)) {
                (u64::MAX, _) if index > 0 => row.store(None, guard),
                (_, None) => row.store(Some(empty_row()), guard),
                (_, Some(_)) => {}
            }
        }
    }

    pub(super) fn set_active(&self, slot: usize, is_active: bool) {
        set_bit(&self.active, slot, is_active);
    }

    /// Says whether the shape in `slot` has a filter with a level of this class at this position.
    pub(super) fn set_class(
        &self,
        slot: usize,
        (position, class): (usize, usize),
        has: bool,
        guard: &Guard,
    ) {
        let row = self.positions[position].row.load(guard).expect("a literal position has a row");
        set_bit(&row[class], slot, has);
    }

    #[cfg(all(test, not(topicroute_loom)))]
    pub(crate) fn is_clear(&self, guard: &Guard) -> bool {
        let rows = self.positions.iter().filter_map(|position| position.row.load(guard));
        self.active() == 0 && rows.flat_map(|row| row.get()).all(|word| word.load(Relaxed) == 0)
    }

    /// The bytes of the rows that are in use.
    pub(super) fn bytes(&self) -> usize {
        let is_used = |position: &&Position| !position.wild.load(Relaxed) & self.active() != 0;
        (1 + self.positions[1..].iter().filter(is_used).count()) * size_of::<Row>()
    }
}

fn set_bit(word: &AtomicU64, slot: usize, is_set: bool) {
    if is_set {
        word.fetch_or(1 << slot, Relaxed);
    } else {
        word.fetch_and(!(1 << slot), Relaxed);
    }
}
