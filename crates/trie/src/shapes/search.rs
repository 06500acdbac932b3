//! Matching names against the shapes' tables.

use super::context::Search;
use super::sieve::Sifted;
use super::table::{ShapeLeaf, ShapeTable};
use super::{SLOTS, Shapes};
use crate::bits::bits;
use crate::hash::Keys;
use crate::lookups::{self, Check, Room};
use crate::raw::{Levels, Probe, Ref, Split, Values};
use crate::selection::Selection;

/// The filter with these literal levels of the name at this index.
#[derive(Clone, Copy)]
struct Wanted {
    literals: u32,
    name: u32,
}

#[derive(Clone, Copy)]
struct Names<'n>(&'n [Levels<'n>]);

impl Names<'_> {
    #[inline(always)]
    fn select(&self, wanted: &Wanted) -> Selection<'_> {
        Selection { levels: self.0[wanted.name as usize], literals: wanted.literals }
    }
}

impl<V> Check<ShapeLeaf<V>, Wanted> for Names<'_> {
    fn is(self, wanted: &Wanted, leaf: Ref<'_, ShapeLeaf<V>>) -> bool {
        leaf.key().is(self.select(wanted))
    }

    #[inline(always)]
    fn is_plainly(self, wanted: &Wanted, leaf: Ref<'_, ShapeLeaf<V>>) -> bool {
        self.select(wanted).spells(leaf.text())
    }
}

impl<V: Copy> Shapes<V> {
    /// Splits a name, and gives the slots of the shapes that it may match.
    #[inline(always)]
    pub(crate) fn sift<'a>(
        &self,
        search: Search<'_>,
        text: &'a [u8],
        split: &'a mut Split,
    ) -> (Levels<'a>, Sifted) {
        if !search.walks_tree
            && let Some(sifted) = self.sieve.sift_whole(text)
        {
            return (split.fill_whole(text), sifted);
        }
        self.sieve.sift(search, text, split)
    }

    /// Gives `found` each matching filter's values and its name's index, in order of name, with up
    /// to `LOOKUPS` under way.
    #[inline(always)]
    pub(crate) fn search<'g, const LOOKUPS: usize>(
        &'g self,
        search: Search<'g>,
        names: &[Levels<'_>],
        sifted: &[Sifted],
        found: &mut impl FnMut(usize, Values<'g, V>),
    ) {
        const { assert!(LOOKUPS >= SLOTS) };
        // The processor overlaps two lookups by itself, and in fewer steps.
        if let [Sifted { fitting, slots }] = *sifted
            && bits(slots).nth(2).is_none()
        {
            // With a branch for each shape, it can also guess which before the levels are hashed.
            for slot in bits(fitting) {
                if slots >> slot & 1 == 1
                    && let Some(table) = self.table_for(search, slot)
                {
                    let (probe, wanted) = table.start(search, names[0], 0);
                    if let Some(leaf) = lookups::at_once(probe, wanted, Names(names)) {
                        found(0, leaf.values());
                    }
                }
            }
            return;
        }
        let mut waiting = names.iter().zip(sifted).enumerate();
        while waiting.len() > 0 {
            let mut room = Room::<_, _, LOOKUPS>::new();
            let mut lookups = room.lookups();
            while lookups.len() + SLOTS <= LOOKUPS
                && let Some((name, (&levels, &Sifted { slots, .. }))) = waiting.next()
            {
                for slot in bits(slots) {
                    if let Some(table) = self.table_for(search, slot) {
                        let (probe, wanted) = table.start(search, levels, name);
                        lookups.start(probe, wanted);
                    }
                }
            }
            lookups.guess().confirm(
                Names(names),
                #[inline(always)]
                |wanted, leaf| found(wanted.name as usize, leaf.values()),
            );
        }
    }

    /// The table in this slot, if that is old enough.
    #[inline(always)]
    fn table_for<'g>(&'g self, search: Search<'g>, slot: usize) -> Option<&'g ShapeTable<V>> {
        self.table(slot, search.guard).filter(|it| it.generation <= search.generation)
    }
}

impl<V> ShapeTable<V> {
    /// Asks for the bucket of the one filter here that the name may match.
    #[inline(always)]
    fn start<'g>(
        &'g self,
        search: Search<'g>,
        levels: Levels<'_>,
        name: usize,
    ) -> (Probe<'g, ShapeLeaf<V>>, Wanted) {
        let (hash, literals) = if self.has_wildcard {
            let literals = self.shape.literals();
            (Selection { levels, literals }.hash(), literals)
        } else {
            select_whole(levels.whole(), levels.len(), search.keys)
        };
        (self.leaves.probe(hash, search.guard), Wanted { literals, name: name as u32 })
    }
}

/// The hash of a whole name, and a bit for each of its levels, or for the one that stands for them
/// if it was not split. This is apart so that it takes no registers from the loop over shapes.
#[inline(never)]
fn select_whole(text: &[u8], levels: usize, keys: &Keys) -> (u32, u32) {
    (keys.text(text), u32::MAX >> (32 - levels))
}
