//! The root of the trie: a hash table for each of the first few dozen shapes of filter.
//!
//! A shape says which levels of a name to look up, so a match costs one lookup for each shape that
//! the name may fit, however deep the filters are. A filter whose shape finds no free slot goes in
//! the tree, and stays there for as long as it has a value.
//!
//! A shape keeps its slot when its last filter goes, until another needs it or the trie reclaims
//! memory. Each change of a slot starts a generation. A match ignores tables and tree leaves from
//! after its own, so it cannot meet a filter again that is removed and then added elsewhere.

mod census;
mod context;
mod search;
mod sieve;
mod table;

use std::sync::atomic::Ordering::{Acquire, Release};

use triomphe::Arc;

use crate::bits::bits;
use crate::edit::{Action, Edit, Value};
use crate::raw::{Slot, Table, Usage, Values};
use crate::shape::Shape;
use crate::sync::{self, AtomicU64, Guard, RwLock, RwLockReadGuard, RwLockWriteGuard};
use census::Census;
pub(crate) use context::Search;
use sieve::Sieve;
use table::{Evicted, ShapeTable};

pub(crate) const SLOTS: usize = if cfg!(topicroute_loom) { 2 } else { 64 };

/// These bound the lookups for one name. Where more shapes than this fit a name, a walk of the tree
/// rules them out for less.
const MOST_WITH_HASH: u32 = 16;
const MOST_OF_ONE_DEPTH: u32 = 8;

pub(crate) struct Shapes<V> {
    generation: AtomicU64,
    pub(crate) sieve: Sieve,
    tables: [Slot<Arc<ShapeTable<V>>>; SLOTS],
    /// The slots that any shape may take, and the fewer that one with a wildcard may. The rest cost
    /// a match nothing, since a name fits just one shape with no wildcard.
    all_slots: u64,
    wildcard_slots: u64,
    /// Written to change a slot. Read to add a filter to the tree.
    directory: RwLock<Directory>,
}

#[derive(Default)]
pub(crate) struct Directory {
    taken: u64,
    /// Of the tables that have gone.
    contended_locks: u64,
}

/// Where a filter goes if it is new.
pub(crate) enum Home<'g, V> {
    /// A new table comes with the lock, so that no other shape takes its slot while it is empty.
    Table(&'g ShapeTable<V>, Option<RwLockWriteGuard<'g, Directory>>),
    /// Its shape has no table, and gets none while this is held.
    Tree(Option<RwLockReadGuard<'g, Directory>>),
}

impl<V> Shapes<V> {
    /// With up to [`SLOTS`] of them.
    pub(crate) fn new(slots: usize) -> Self {
        let lowest = |count: usize| !u64::MAX.unbounded_shl(count as u32);
        Self {
            generation: AtomicU64::new(0),
            sieve: Sieve::new(),
            tables: std::array::from_fn(|_| Slot::new(None)),
            all_slots: lowest(slots),
            wildcard_slots: lowest(slots - slots / 4),
            directory: RwLock::new(Directory::default()),
        }
    }

    /// Pairs with the store in `next_generation`, which follows the unlinking of a table.
    #[inline(always)]
    pub(crate) fn generation(&self) -> u64 {
        self.generation.load(Acquire)
    }

    #[inline(always)]
    fn table<'g>(&'g self, slot: usize, guard: &'g Guard) -> Option<&'g ShapeTable<V>> {
        self.tables[slot % SLOTS].load(guard).map(|table| table.get())
    }

    /// The shape's table, if it has one.
    #[inline(always)]
    pub(crate) fn find<'g>(&'g self, shape: Shape, guard: &'g Guard) -> Option<&'g ShapeTable<V>> {
        let mut tables =
            bits(self.sieve.slots_like(shape)).filter_map(|slot| self.table(slot, guard));
        tables.find(|table| table.shape == shape)
    }

    pub(crate) fn usage(&self, guard: &Guard) -> Usage {
        let directory = self.directory.read();
        let contended_locks = directory.contended_locks;
        let mut total = Usage { bytes: self.sieve.bytes(), contended_locks, ..Usage::default() };
        let tables = bits(directory.taken).filter_map(|slot| self.table(slot, guard));
        tables.for_each(|table| total += table.usage(guard));
        total
    }
}

impl<V: Value> Shapes<V> {
    /// Finds the table of a filter's shape, or makes one if a slot can be had.
    #[inline(always)]
    pub(crate) fn home<'g>(
        &'g self,
        shape: Option<Shape>,
        tree_has_filters: impl Fn() -> bool,
        guard: &'g Guard,
    ) -> Home<'g, V> {
        let Some(shape) = shape else { return Home::Tree(None) };
        match self.find(shape, guard) {
            Some(table) => Home::Table(table, None),
            None => self.home_under_lock(shape, tree_has_filters, guard),
        }
    }

    /// For a shape that had no table a moment ago.
    #[inline(never)]
    fn home_under_lock<'g>(
        &'g self,
        shape: Shape,
        tree_has_filters: impl Fn() -> bool,
        guard: &'g Guard,
    ) -> Home<'g, V> {
        if self.allowed_slots(shape) & !self.sieve.active() != 0 {
            let mut directory = self.directory.write();
            if self.find(shape, guard).is_none()
                && let Some(slot) = self.vacate(&mut directory, self.allowed_slots(shape), guard)
            {
                let table = self.admit(&mut directory, slot, shape, tree_has_filters(), guard);
                return Home::Table(table, Some(directory));
            }
        }
        let directory = self.directory.read();
        if let Some(table) = self.find(shape, guard) {
            return Home::Table(table, None);
        }
        Home::Tree(Some(directory))
    }

    #[inline(always)]
    pub(crate) fn edit(
        &self,
        table: &ShapeTable<V>,
        edit: &Edit<'_>,
        action: Action<V>,
    ) -> Result<Option<V>, Evicted> {
        // The lock waits for an eviction to finish, so that the next try does not find this table.
        table.edit(edit, action, &self.sieve).inspect_err(|Evicted| drop(self.directory.read()))
    }

    /// The slots that a new shape may take, if they are free or their shape has no filter.
    fn allowed_slots(&self, shape: Shape) -> u64 {
        if !shape.has_wildcard() {
            return self.all_slots;
        }
        let rivals = self.sieve.rivals(shape);
        let most = if shape.ends_in_hash() { MOST_WITH_HASH } else { MOST_OF_ONE_DEPTH };
        if rivals.count_ones() < most { self.wildcard_slots } else { rivals }
    }

    /// The highest free slot of those allowed, or else one whose shape has no filter left.
    fn vacate(&self, directory: &mut Directory, allowed: u64, guard: &Guard) -> Option<usize> {
        let free = (allowed & !directory.taken).checked_ilog2().map(|slot| slot as usize);
        let idle = || {
            bits(allowed & !self.sieve.active()).find(|&slot| self.evict(directory, slot, guard))
        };
        free.or_else(idle)
    }

    #[cold]
    fn admit<'g>(
        &'g self,
        directory: &mut Directory,
        slot: usize,
        shape: Shape,
        may_be_in_tree: bool,
        guard: &'g Guard,
    ) -> &'g ShapeTable<V> {
        let (generation, census) = (self.next_generation(), Census::new(slot, shape));
        let table = ShapeTable {
            shape,
            has_wildcard: shape.has_wildcard(),
            may_be_in_tree,
            generation,
            leaves: Table::new(),
            census,
        };
        directory.taken |= 1 << slot;
        // The table comes last, since another writer that finds it may return before this one.
        self.sieve.set_shape(slot, shape, true, guard);
        self.tables[slot].store(Some(Arc::new(table)), guard);
        self.table(slot, guard).expect("the directory is locked")
    }

    /// Frees the slot if its shape has no filter.
    fn evict(&self, directory: &mut Directory, slot: usize, guard: &Guard) -> bool {
        let Some(table) = self.table(slot, guard).filter(|it| it.census.close_if_empty()) else {
            return false;
        };
        directory.taken &= !(1 << slot);
        directory.contended_locks += table.leaves.usage(guard).contended_locks;
        self.tables[slot].store(None, guard);
        self.sieve.set_shape(slot, table.shape, false, guard);
        self.next_generation();
        true
    }

    /// For the holder of the directory's lock.
    fn next_generation(&self) -> u64 {
        let next = self.generation() + 1;
        self.generation.store(next, Release);
        next
    }

    /// Frees the slots of the shapes that have no filter.
    pub(crate) fn reclaim(&self, guard: &Guard) {
        let idle = self.directory.read().taken & !self.sieve.active();
        bits(idle).for_each(|slot| _ = self.evict(&mut self.directory.write(), slot, guard));
    }

    /// Gives `visit` each filter's levels with a separator after each, and whether `#` follows.
    pub(crate) fn for_each(&self, mut visit: impl FnMut(&mut Vec<u8>, bool, Values<'_, V>)) {
        for slot in &self.tables {
            let table = slot.load(&sync::pin()).map(|table| Arc::clone(&table));
            table.inspect(|table| table.for_each(&mut visit));
        }
    }
}
