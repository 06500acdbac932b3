//! Counts of one shape's filters by the classes of their levels, which keep the sieve exact.
//!
//! Every filter of a shape may have the same first level, so one set of counts would have all
//! writers contend for a cache line. Each thread counts in a shard instead, and the shared totals
//! change only when a shard's count leaves zero or returns to it.

use super::sieve::{CLASSES, Sieve, class_of};
use crate::raw::Levels;
use crate::shape::Shape;
use crate::sync::{self, Guard, SpinMutex};

const SHARDS: usize = if cfg!(topicroute_loom) { 2 } else { 8 };

const OPEN: &str = "a census with a filter is not closed";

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
    all: N,
    classes: Box<[[N; CLASSES]]>,
}

#[derive(Default)]
#[repr(align(64))]
struct Filters(SpinMutex<Counts<u32>>);

pub(super) struct Census {
    slot: usize,
    shape: Shape,
    /// How many shards have each count above zero, or `None` once it is closed. This lock is taken
    /// inside a shard's.
    shards: SpinMutex<Option<Counts<u8>>>,
    filters: [Filters; SHARDS],
}

impl<N: Copy + Default> Counts<N> {
    fn new(shape: Shape) -> Self {
        let zero = N::default();
        Self { all: zero, classes: vec![[zero; CLASSES]; shape.positions().count()].into() }
    }
}

impl Census {
    pub(super) fn new(slot: usize, shape: Shape) -> Self {
        Self {
            slot,
            shape,
            shards: SpinMutex::new(Some(Counts::new(shape))),
            filters: Default::default(),
        }
    }

    /// Counts a filter that is about to be linked, unless the census is closed.
    #[inline(always)]
    pub(super) fn add(
        &self,
        shard: Shard,
        levels: Levels<'_>,
        sieve: &Sieve,
        guard: &Guard,
    ) -> Option<()> {
        let filters = &mut *self.filters[usize::from(shard.0)].0.lock();
        if filters.all == 0 {
            self.add_shard(filters, sieve)?;
        }
        // No class has a greater count than this.
        filters.all = filters.all.checked_add(1).expect("one shape has over four billion filters");
        self.each_count(filters, levels, |count, class| {
            *count += 1;
            if *count == 1 {
                self.add_class(class, sieve, guard);
            }
        });
        Some(())
    }

    /// Forgets a filter that has been unlinked.
    #[inline(always)]
    pub(super) fn remove(&self, shard: Shard, levels: Levels<'_>, sieve: &Sieve, guard: &Guard) {
        let filters = &mut *self.filters[usize::from(shard.0)].0.lock();
        self.each_count(filters, levels, |count, class| {
            *count -= 1;
            if *count == 0 {
                self.remove_class(class, sieve, guard);
            }
        });
        filters.all -= 1;
        if filters.all == 0 {
            self.remove_shard(filters, sieve);
        }
    }

    /// Gives `change` the count for each of a filter's literal levels, with its position and class.
    #[inline(always)]
    fn each_count(
        &self,
        filters: &mut Counts<u32>,
        levels: Levels<'_>,
        mut change: impl FnMut(&mut u32, (usize, usize)),
    ) {
        for (counts, position) in filters.classes.iter_mut().zip(self.shape.positions()) {
            let class = class_of(levels.hash(position, position + 1));
            change(&mut counts[class], (position, class));
        }
    }

    #[cold]
    fn add_shard(&self, filters: &mut Counts<u32>, sieve: &Sieve) -> Option<()> {
        let mut shards = self.shards.lock();
        shards.as_mut()?.all += 1;
        sieve.set_active(self.slot, true);
        if filters.classes.is_empty() {
            *filters = Counts::new(self.shape);
        }
        Some(())
    }

    #[cold]
    fn remove_shard(&self, filters: &mut Counts<u32>, sieve: &Sieve) {
        let mut shards = self.shards.lock();
        let shards = shards.as_mut().expect(OPEN);
        shards.all -= 1;
        // The last shard keeps its zeros, for a shape that comes and goes.
        match shards.all {
            0 => sieve.set_active(self.slot, false),
            _ => *filters = Counts::default(),
        }
    }

    #[cold]
    fn add_class(&self, class: (usize, usize), sieve: &Sieve, guard: &Guard) {
        let mut totals = self.shards.lock();
        let shards = self.shards_with(class, &mut totals);
        *shards += 1;
        if *shards == 1 {
            sieve.set_class(self.slot, class, true, guard);
        }
    }

    #[cold]
    fn remove_class(&self, class: (usize, usize), sieve: &Sieve, guard: &Guard) {
        let mut totals = self.shards.lock();
        let shards = self.shards_with(class, &mut totals);
        *shards -= 1;
        if *shards == 0 {
            sieve.set_class(self.slot, class, false, guard);
        }
    }

    /// How many shards have a filter with a level of this class at this position.
    fn shards_with<'t>(
        &self,
        (position, class): (usize, usize),
        totals: &'t mut Option<Counts<u8>>,
    ) -> &'t mut u8 {
        let earlier = self.shape.literals() & ((1 << position) - 1);
        &mut totals.as_mut().expect(OPEN).classes[earlier.count_ones() as usize][class]
    }

    /// Refuses all later filters, if there is none now.
    pub(super) fn close_if_empty(&self) -> bool {
        self.shards.lock().take_if(|shards| shards.all == 0).is_some()
    }

    pub(super) fn heap_bytes(&self) -> usize {
        let shards = self.shards.lock().as_ref().map_or(0, |shards| usize::from(shards.all));
        self.shape.positions().count() * CLASSES * (size_of::<u8>() + shards * size_of::<u32>())
    }
}
