//! The filters of one shape.

use super::census::{Census, Shard};
use super::sieve::Sieve;
use crate::edit::{Action, Edit, Leaf, Value};
use crate::raw::{Table, Usage, Values};
use crate::selection::Selection;
use crate::shape::Shape;
use crate::sync::Guard;

pub(super) type ShapeLeaf<V> = Leaf<Shard, V>;

/// What readers need comes first, apart from the lines that writers change.
#[repr(C)]
pub(crate) struct ShapeTable<V> {
    pub(super) shape: Shape,
    /// If not, its filters are hashed whole, so that a name need not be split to find one.
    pub(super) has_wildcard: bool,
    /// Whether the tree may have filters of this shape, from before it had a table.
    pub(crate) may_be_in_tree: bool,
    /// The generation in which it took its slot.
    pub(super) generation: u64,
    pub(super) leaves: Table<ShapeLeaf<V>>,
    pub(super) census: Census,
}

/// The shape has lost its slot, so the writer must look for the filter's place again.
pub(crate) struct Evicted;

impl<V: Value> ShapeTable<V> {
    /// Gives the value that was replaced or removed.
    #[inline(always)]
    pub(super) fn edit(
        &self,
        edit: &Edit<'_>,
        action: Action<V>,
        sieve: &Sieve,
    ) -> Result<Option<V>, Evicted> {
        let (pattern, guard) = (edit.pattern, edit.guard);
        let selection = Selection { levels: pattern.levels, literals: self.shape.literals() };
        let hash =
            if self.has_wildcard { pattern.hash() } else { edit.keys.text(pattern.levels.whole()) };
        let shard = Shard::current();
        let mut early = None;
        if self.leaves.is_large(guard) {
            self.leaves.probe(hash, guard).prefetch_lock();
            // Most inserts are of new filters, and there is time to make a leaf while the bucket loads.
            if let (Action::Insert(value), false) = (action, pattern.has_long_level) {
                early = Some(edit.leaf(hash, shard, selection, value));
            }
        }
        let mut locked = self.leaves.lock(hash, guard);
        let change = edit.change(
            &mut locked,
            #[inline(always)]
            |leaf| leaf.key().is(selection),
            action,
        );
        if let Some(change) = change {
            drop(locked);
            if let Some(leaf) = change.unlinked {
                self.census.remove(*leaf.place(), pattern.levels, sieve, guard);
            }
            return Ok(change.old);
        }
        if let Action::Insert(value) = action {
            self.census.add(shard, pattern.levels, sieve, guard).ok_or(Evicted)?;
            let leaf = match early {
                Some(leaf) => leaf,
                None => edit.leaf(hash, shard, selection, value),
            };
            edit.link(&mut locked, leaf);
        }
        Ok(None)
    }

    pub(super) fn for_each(&self, visit: &mut impl FnMut(&mut Vec<u8>, bool, Values<'_, V>)) {
        let mut text = Vec::new();
        self.leaves.for_each(|leaf| {
            text.clear();
            leaf.key().spell(self.shape, &mut text);
            visit(&mut text, self.shape.ends_in_hash(), leaf.values());
        });
    }
}

impl<V> ShapeTable<V> {
    /// An empty one counts for no bytes, since it only waits to be freed.
    pub(super) fn usage(&self, guard: &Guard) -> Usage {
        let usage = self.leaves.usage(guard);
        let bytes = usage.bytes + size_of::<Self>() + self.census.heap_bytes();
        Usage { bytes: if usage.nodes == 0 { 0 } else { bytes }, ..usage }
    }
}
