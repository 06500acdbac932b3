//! Matching names against the shapes' tables.

use super::table::ShapeLeaf;
use super::{SLOTS, Shapes};
use crate::hash::Keys;
use crate::key::Selection;
use crate::lookups::Lookups;
use crate::raw::Values;
use crate::split::Split;
use crate::sync::Guard;

/// Which levels of which name a lookup is for.
#[derive(Clone, Copy)]
struct Wanted {
    literals: u32,
    name: u32,
}

/// Up to `N` lookups that are under way.
pub(crate) struct Search<'g, V, const N: usize> {
    shapes: &'g Shapes<V>,
    lookups: Lookups<'g, ShapeLeaf<V>, Wanted, N>,
    guard: &'g Guard,
}

impl<'g, V: Copy, const N: usize> Search<'g, V, N> {
    #[inline(always)]
    pub(crate) fn new(shapes: &'g Shapes<V>, guard: &'g Guard) -> Self {
        Self { shapes, lookups: Lookups::new(), guard }
    }

    /// Whether another name's lookups are sure to fit.
    #[inline(always)]
    pub(crate) fn has_room(&self) -> bool {
        self.lookups.room() >= SLOTS
    }

    /// Splits the name at this index, and starts a lookup for each shape that it may match.
    ///
    /// A level that no shape has a use for is hashed only if `hash_all`.
    #[inline(always)]
    pub(crate) fn start(
        &mut self,
        (index, name): (usize, &[u8]),
        split: &mut Split,
        keys: &Keys,
        generation: u64,
        hash_all: bool,
    ) {
        let mut candidates = self.shapes.sieve.candidates(self.guard);
        split.fill(
            keys,
            name,
            #[inline(always)]
            |level| match candidates.narrow(&level) {
                Some(hash) => hash,
                None if hash_all => level.hash(),
                None => 0,
            },
        );
        let levels = split.levels();
        for slot in candidates.finish(levels.len(), name.starts_with(b"$")) {
            if let Some(table) = self.shapes.table(slot, self.guard)
                && table.generation <= generation
            {
                let hash = table
                    .shape
                    .positions()
                    .fold(0_u32, |sum, at| sum.wrapping_add(levels[at].hash));
                let wanted = Wanted { literals: table.shape.literals, name: index as u32 };
                self.lookups.add(table.leaves.probe(hash, self.guard), wanted);
            }
        }
    }

    /// Gives `found` each matching filter's values and its name's index, in order of name.
    #[inline(always)]
    pub(crate) fn finish(
        &mut self,
        names: &[&[u8]],
        splits: &[Split],
        found: &mut impl FnMut(usize, Values<'g, V>),
    ) {
        self.lookups.guess();
        self.lookups.confirm(
            #[inline(always)]
            |Wanted { literals, name }, leaf| {
                let (text, levels) = (names[name as usize], splits[name as usize].levels());
                leaf.key().is(Selection { text, levels, chosen: literals })
            },
            #[inline(always)]
            |wanted, leaf| found(wanted.name as usize, leaf.values()),
        );
    }
}
