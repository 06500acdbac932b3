//! Bit sets that rule out most shapes for a name before any table is read.
//!
//! Each has a bit for each slot. They are exact: a bit goes with the last filter that needed it.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use triomphe::Arc;

use super::shape::{MAX_DEPTH, Shape};
use crate::raw::Slot;
use crate::split::{Found, bits};
use crate::sync::{AtomicU64, Guard};

/// The classes that levels fall into by their hash. Few under loom, which tracks every atomic.
pub(super) const CLASSES: usize = if cfg!(topicroute_loom) { 2 } else { 64 };

#[inline(always)]
pub(super) fn class_of(level_hash: u32) -> usize {
    (level_hash >> (u32::BITS - CLASSES.ilog2())) as usize
}

/// For each class, the shapes that have a filter with such a level at one position.
type Row = [AtomicU64; CLASSES];

struct Position {
    /// The shapes that have a literal level here.
    literal: AtomicU64,
    /// Present while any does.
    row: Slot<Arc<Row>>,
}

pub(super) struct Sieve {
    /// The shapes that have a filter.
    active: AtomicU64,
    /// The shapes that fit a name of each depth. The last is for all deeper names.
    by_depth: [AtomicU64; MAX_DEPTH + 2],
    positions: [Position; MAX_DEPTH],
}

/// The shapes that a name may still match, as its levels go by.
pub(super) struct Candidates<'g> {
    sieve: &'g Sieve,
    active: u64,
    left: u64,
    guard: &'g Guard,
}

impl Sieve {
    pub(super) fn new() -> Self {
        let position = |_| Position { literal: AtomicU64::new(0), row: Slot::new(None) };
        Self {
            active: AtomicU64::new(0),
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

    #[inline(always)]
    pub(super) fn candidates<'g>(&'g self, guard: &'g Guard) -> Candidates<'g> {
        let active = self.active();
        Candidates { sieve: self, active, left: active, guard }
    }

    /// A few slots, among which is this shape's if it has one.
    #[inline]
    pub(super) fn slots_like(&self, shape: Shape) -> u64 {
        let mut slots = self.by_depth[shape.depth()].load(Relaxed);
        for (index, position) in self.positions[..shape.depth()].iter().enumerate() {
            let is_plus = u64::from(shape.literals >> index & 1 == 0);
            slots &= position.literal.load(Relaxed) ^ is_plus.wrapping_neg();
        }
        slots
    }

    /// Enters a shape that is about to take `slot`, or erases one that has left it. One thread at
    /// a time does either.
    pub(super) fn set_shape(&self, slot: usize, shape: Shape, is_there: bool, guard: &Guard) {
        // `Release` pairs with `finish`: who sees a new shape's bit cannot find the old shape.
        let set = |word: &AtomicU64| {
            let slots = word.load(Relaxed) & !(1 << slot) | u64::from(is_there) << slot;
            word.store(slots, Release);
            slots
        };
        let deepest = if shape.ends_in_hash { MAX_DEPTH + 1 } else { shape.depth() };
        self.by_depth[shape.depth()..=deepest].iter().for_each(|word| _ = set(word));
        for Position { literal, row } in shape.positions().map(|index| &self.positions[index]) {
            match (set(literal), row.load(guard)) {
                (0, _) => row.store(None, guard),
                (_, None) => {
                    row.store(Some(Arc::new(std::array::from_fn(|_| AtomicU64::new(0)))), guard)
                }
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

    /// The bytes of the rows that are in use.
    pub(super) fn bytes(&self) -> usize {
        let is_used = |position: &&Position| position.literal.load(Relaxed) & self.active() != 0;
        self.positions.iter().filter(is_used).count() * size_of::<Row>()
    }
}

fn set_bit(word: &AtomicU64, slot: usize, is_set: bool) {
    if is_set {
        word.fetch_or(1 << slot, Relaxed);
    } else {
        word.fetch_and(!(1 << slot), Relaxed);
    }
}

impl Candidates<'_> {
    /// Narrows them by the name's next level. It gives the level's hash, unless no shape needs it.
    #[inline(always)]
    pub(super) fn narrow(&mut self, level: &Found<'_>) -> Option<u32> {
        let position = self.sieve.positions.get(level.position)?;
        let literal = position.literal.load(Relaxed);
        if literal & self.active == 0 {
            return None;
        }
        let (row, hash) = (position.row.load(self.guard)?, level.hash());
        self.left &= row.get()[class_of(hash)].load(Relaxed) | !literal;
        Some(hash)
    }

    /// The slots that are left for a name of this depth. A `$` name needs a literal first level.
    #[inline(always)]
    pub(super) fn finish(
        self,
        depth: usize,
        starts_with_dollar: bool,
    ) -> impl Iterator<Item = usize> {
        let mut left = self.left & self.sieve.by_depth[depth.min(MAX_DEPTH + 1)].load(Acquire);
        if starts_with_dollar {
            left &= self.sieve.positions[0].literal.load(Acquire);
        }
        bits(left)
    }
}
