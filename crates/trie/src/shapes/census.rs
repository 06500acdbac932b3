//! Counts of one shape's filters by the classes of their levels, which keep the sieve exact.
//!
//! Every filter of a shape may have the same first level, so one set of counts would have all
//! writers contend for a cache line. Each thread counts in a shard instead, and the shared totals
//! change only when a shard's count leaves zero or returns to it.

use super::sieve::{CLASSES, Sieve, class_of};
use crate::raw::Levels;
use crate::shape::Shape;
use crate::sync::{self, Guard, Mutex};

const SHARDS: usize = if cfg!(topicroute_loom) { 2 } else { 8 };

/// The shard that counts a filter. Its leaf keeps this, since any thread may remove it.
#[derive(Clone, Copy)]
pub(crate) struct Shard(u8);

impl Shard {
    #[inline]
    pub(super) fn current() -> Self {
        Self((sync::thread_number() % SHARDS) as u8)
    }
}

/// A count of all, and one for each literal level and class.
#[derive(Default)]
struct Counts<N> {
    all: usize,
    classes: Box<[[N; CLASSES]]>,
}

#[derive(Default)]
#[repr(align(64))]
struct Filters(Mutex<Counts<u32>>);

pub(super) struct Census {
    slot: usize,
    shape: Shape,
    /// How many shards have each count above zero, or `None` once it is closed. This lock is taken
    /// inside a shard's.
    shards: Mutex<Option<Counts<u8>>>,
    filters: [Filters; SHARDS],
}

impl<N: Copy + Default> Counts<N> {
    fn new(shape: Shape) -> Self {
        Self { all: 0, classes: vec![[N::default(); CLASSES]; shape.positions().count()].into() }
    }
}

impl Census {
    pub(super) fn new(slot: usize, shape: Shape) -> Self {
        Self {
            slot,
            shape,
            shards: Mutex::new(Some(Counts::new(shape))),
            filters: Default::default(),
        }
    }

    fn classes(&self, levels: Levels<'_>) -> impl Iterator<Item = (usize, usize)> {
        self.shape
            .positions()
            .map(move |position| (position, class_of(levels.hash(position, position + 1))))
    }

    /// Counts a filter that is about to be linked, unless the census is closed.
    #[inline]
    pub(super) fn add(
        &self,
        shard: Shard,
        levels: Levels<'_>,
        sieve: &Sieve,
        guard: &Guard,
    ) -> Option<()> {
        let filters = &mut *self.filters[usize::from(shard.0)].0.lock();
        let mut shards = None;
        if filters.all == 0 {
            let shards = shards.insert(self.shards.lock()).as_mut()?;
            shards.all += 1;
            sieve.set_active(self.slot, true);
            if filters.classes.is_empty() {
                *filters = Counts::new(self.shape);
            }
        }
        filters.all += 1;
        for (index, (position, class)) in self.classes(levels).enumerate() {
            let count = &mut filters.classes[index][class];
            *count = count.checked_add(1).expect("one shape has over four billion filters");
            if *count == 1 {
                let shards = shards.get_or_insert_with(|| self.shards.lock()).as_mut()?;
                shards.classes[index][class] += 1;
                if shards.classes[index][class] == 1 {
                    sieve.set_class(self.slot, (position, class), true, guard);
                }
            }
        }
        Some(())
    }

    /// Forgets a filter that has been unlinked.
    #[inline]
    pub(super) fn remove(&self, shard: Shard, levels: Levels<'_>, sieve: &Sieve, guard: &Guard) {
        const OPEN: &str = "a census with a filter is not closed";

        let filters = &mut *self.filters[usize::from(shard.0)].0.lock();
        let mut shards = None;
        for (index, (position, class)) in self.classes(levels).enumerate() {
            filters.classes[index][class] -= 1;
            if filters.classes[index][class] == 0 {
                let shards = shards.get_or_insert_with(|| self.shards.lock()).as_mut().expect(OPEN);
                shards.classes[index][class] -= 1;
                if shards.classes[index][class] == 0 {
                    sieve.set_class(self.slot, (position, class), false, guard);
                }
            }
        }
        filters.all -= 1;
        if filters.all == 0 {
            let shards = shards.get_or_insert_with(|| self.shards.lock()).as_mut().expect(OPEN);
            shards.all -= 1;
            // The last shard keeps its zeros, for a shape that comes and goes.
            match shards.all {
                0 => sieve.set_active(self.slot, false),
                _ => *filters = Counts::default(),
            }
        }
    }

    /// Refuses all later filters, if there is none now.
    pub(super) fn close_if_empty(&self) -> bool {
        self.shards.lock().take_if(|shards| shards.all == 0).is_some()
    }

    pub(super) fn heap_bytes(&self) -> usize {
        let shards = self.shards.lock().as_ref().map_or(0, |shards| shards.all);
        self.shape.positions().count() * CLASSES * (size_of::<u8>() + shards * size_of::<u32>())
    }
}
