//! A writer's side of a [`Table`]: changing one segment, and then resizing it if need be.

use super::bucket::SLOTS;
use super::pointer::{Node, Ref};
use super::segment::{Position, Segment, State, Usage};
use super::table::Table;
use crate::sync::{Guard, SpinGuard};

/// The nodes for each bucket past which a segment must grow. One more always fits.
const MAX_LOAD: usize = if cfg!(topicroute_loom) { 1 } else { 5 };
const _: () = assert!(MAX_LOAD < SLOTS);

/// The size at which a segment splits, and no longer doubles. It is tiny in tests, so that their
/// few filters split and merge segments all the time.
const FULL_BUCKETS: usize = if cfg!(any(test, fuzzing)) { 2 } else { 256 };
const FULL_NODES: usize = FULL_BUCKETS * MAX_LOAD;

/// Bounds the directory. Segments of this depth double, as do those that no split would even out.
const MAX_DEPTH: u32 = 22;

/// The right to make one change to the nodes with one hash.
pub(crate) struct Locked<'g, P: Node + Send + 'static> {
    table: &'g Table<P>,
    segment: Segment<'g, P>,
    /// Taken only by `drop`.
    state: Option<SpinGuard<'g, State>>,
    hash: u32,
    has_shrunk: bool,
    guard: &'g Guard,
}

/// A node that is linked, and whose segment is locked.
pub(crate) struct Occupied<'l, 'g, P: Node + Send + 'static> {
    locked: &'l mut Locked<'g, P>,
    node: Ref<'g, P>,
    position: Position,
}

impl<P: Node + Send + 'static> Table<P> {
    #[inline(always)]
    pub(crate) fn lock<'g>(&'g self, hash: u32, guard: &'g Guard) -> Locked<'g, P> {
        let (segment, state) = self.lock_segment(hash, guard);
        Locked { table: self, segment, state: Some(state), hash, has_shrunk: false, guard }
    }

    /// Replaces a segment that is too full or too empty with one copy, or with two halves.
    #[cold]
    fn resize(&self, hash: u32, old: Segment<'_, P>, state: &mut State, guard: &Guard) {
        let (depth, nodes) = (old.header().depth, Nodes::of(&[old]));
        let half_of = |hash: u32| (hash << depth >> 31) as usize;
        // This loop is so short that the cache misses for many nodes overlap.
        let upper: usize = nodes.iter().map(|node| half_of(node.hash())).sum();
        let (all, lower) = (nodes.len(), nodes.len() - upper);
        if all > FULL_NODES && 4 * upper.min(lower) >= all && depth < MAX_DEPTH {
            let halves = [
                with_room(lower, depth + 1, state.usage),
                with_room(upper, depth + 1, Usage::default()),
            ];
            nodes.insert_into(|hash| halves[half_of(hash)]);
            self.relink(start_of(hash, depth), &halves, guard);
        } else {
            let copy = with_room(all, depth, state.usage);
            nodes.insert_into(|_| copy);
            self.relink(start_of(hash, depth), &[copy], guard);
        }
        state.is_replaced = true;
        // SAFETY: `relink` has just unlinked it, and the flag stops any other writer doing so.
        unsafe { old.retire(guard) };
    }

    /// Joins the segment that holds `hash` with its other half, for as long as the two are small.
    #[cold]
    fn merge(&self, hash: u32, guard: &Guard) {
        while let depth @ 1.. = self.segment(hash, guard).header().depth {
            // Locks are taken in order of hash.
            let start = start_of(hash, depth - 1);
            let (lower, mut lower_state) = self.lock_segment(start, guard);
            if lower.header().depth != depth {
                return;
            }
            let (upper, mut upper_state) = self.lock_segment(start | 1 << (32 - depth), guard);
            let mut usage = lower_state.usage;
            usage += upper_state.usage;
            if upper.header().depth != depth || 8 * usage.nodes > 5 * FULL_NODES {
                return;
            }
            let nodes = Nodes::of(&[lower, upper]);
            let joined = with_room(nodes.len(), depth - 1, usage);
            nodes.insert_into(|_| joined);
            self.relink(start, &[joined], guard);
            (lower_state.is_replaced, upper_state.is_replaced) = (true, true);
            // SAFETY: `relink` has just unlinked them, and the flags stop any other writer doing so.
            [lower, upper].into_iter().for_each(|old| unsafe { old.retire(guard) });
        }
    }
}

/// The lowest hash of the segment of this depth that holds `hash`.
fn start_of(hash: u32, depth: u32) -> u32 {
    hash & !(u32::MAX >> depth)
}

/// Only a table's sole segment is ever smaller than a full one. The others merge instead.
fn fewest_buckets(depth: u32) -> usize {
    if depth == 0 { 1 } else { FULL_BUCKETS }
}

/// The nodes of some segments, on their way to others. None of the items is `None`.
struct Nodes<'g, P>(Vec<Option<Ref<'g, P>>>);

impl<'g, P: Node> Nodes<'g, P> {
    fn of(segments: &[Segment<'g, P>]) -> Self {
        let slots = segments.iter().map(|segment| segment.bucket_count() * SLOTS).sum();
        let (mut nodes, mut count) = (vec![None; slots], 0);
        // No predictor could foresee which slots are free, so this does not branch on that.
        segments.iter().flat_map(|segment| segment.slots()).for_each(|slot| {
            nodes[count] = slot;
            count += usize::from(slot.is_some());
        });
        nodes.truncate(count);
        Self(nodes)
    }

    fn len(&self) -> usize {
        self.0.len()
    }

    fn iter(&self) -> impl Iterator<Item = Ref<'g, P>> {
        self.0.iter().flatten().copied()
    }

    fn insert_into(self, segment_for: impl Fn(u32) -> Segment<'g, P>) {
        for node in self.iter() {
            let hash = node.hash();
            segment_for(hash).insert(hash, node);
        }
    }
}

/// An empty segment, which already counts the `count` nodes that it is for.
fn with_room<'g, P: Node>(count: usize, depth: u32, usage: Usage) -> Segment<'g, P> {
    let roomy = (count + count / 2).div_ceil(MAX_LOAD);
    let buckets = if count <= FULL_NODES { roomy.min(FULL_BUCKETS) } else { roomy };
    Segment::new(buckets.max(fewest_buckets(depth)), depth, Usage { nodes: count, ..usage })
}

impl<'g, P: Node + Send + 'static> Locked<'g, P> {
    #[inline]
    fn usage(&mut self) -> &mut Usage {
        &mut self.state.as_mut().expect("it is held until the drop").usage
    }

    /// Changes the table's count of values, which is for its owner to keep.
    #[inline]
    pub(crate) fn count_values(&mut self, change: isize) {
        self.usage().values = self.usage().values.wrapping_add_signed(change);
    }

    /// The first node that `accept` takes, of those that may have the hash.
    #[inline(always)]
    pub(crate) fn find(
        &mut self,
        accept: impl FnMut(Ref<'g, P>) -> bool,
    ) -> Option<Occupied<'_, 'g, P>> {
        let (node, position) = self.segment.find(self.hash, accept)?;
        Some(Occupied { locked: self, node, position })
    }

    #[inline(always)]
    pub(crate) fn insert(&mut self, node: P) -> Ref<'g, P> {
        assert_eq!(node.hash(), self.hash);
        let node = Ref::leak(node);
        self.segment.insert(self.hash, node);
        *self.usage() += Usage { nodes: 1, bytes: node.bytes(), ..Usage::default() };
        node
    }
}

impl<P: Node + Send + 'static> Drop for Locked<'_, P> {
    /// Readers that are still in a replaced segment see it as it last was.
    #[inline(always)]
    fn drop(&mut self) {
        let Some(mut state) = self.state.take() else { return };
        let (nodes, depth) = (state.usage.nodes, self.segment.header().depth);
        let (buckets, capacity) =
            (self.segment.bucket_count(), self.segment.bucket_count() * MAX_LOAD);
        if nodes > capacity
            || (self.has_shrunk && 4 * nodes <= capacity && buckets > fewest_buckets(depth))
        {
            self.table.resize(self.hash, self.segment, &mut state, self.guard);
        }
        drop(state);
        if self.has_shrunk && depth > 0 && 4 * nodes <= FULL_NODES {
            self.table.merge(self.hash, self.guard);
        }
    }
}

impl<'g, P: Node + Send + 'static> Occupied<'_, 'g, P> {
    #[inline]
    pub(crate) fn node(&self) -> Ref<'g, P> {
        self.node
    }

    /// Puts `new`, which has the same hash, in the node's place.
    pub(crate) fn replace(mut self, new: P) {
        assert_eq!(new.hash(), self.node.hash());
        let new = Ref::leak(new);
        self.locked.segment.replace(self.locked.hash, self.position, new);
        *self.locked.usage() += Usage { bytes: new.bytes(), ..Usage::default() };
        self.retire();
    }

    #[inline(always)]
    pub(crate) fn remove(mut self) {
        self.locked.segment.remove(self.locked.hash, self.position);
        self.locked.usage().nodes -= 1;
        self.locked.has_shrunk = true;
        self.retire();
    }

    /// For the two methods above, which use up the entry.
    #[inline(always)]
    fn retire(&mut self) {
        let bytes = self.node.bytes();
        self.locked.usage().bytes = self.locked.usage().bytes.wrapping_sub(bytes);
        // SAFETY: the caller has just unlinked the node. It was found under this lock, and the
        // borrow of the lock allows no second entry for it.
        unsafe { self.node.retire(bytes, self.locked.guard) };
    }
}
