//! A writer's side of a [`Table`]: changing one segment, and then resizing it if need be.

use super::bucket::SLOTS;
use super::hint::prefetch;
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
        let (depth, nodes) = (old.header().depth, hashed_nodes(&[old]));
        let is_upper = |&&(hash, _): &&(u32, _)| hash << depth >> 31 == 1;
        let upper = nodes.iter().filter(is_upper).count();
        let is_even = 4 * upper.min(nodes.len() - upper) >= nodes.len();
        if nodes.len() > FULL_NODES && is_even && depth < MAX_DEPTH {
            let lower = nodes.iter().filter(|node| !is_upper(node));
            let halves = [
                filled(lower, nodes.len() - upper, depth + 1, state.usage),
                filled(nodes.iter().filter(is_upper), upper, depth + 1, Usage::default()),
            ];
            self.relink(start_of(hash, depth), &halves, guard);
        } else {
            let copy = filled(nodes.iter(), nodes.len(), depth, state.usage);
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
            let nodes = hashed_nodes(&[lower, upper]);
            self.relink(start, &[filled(nodes.iter(), nodes.len(), depth - 1, usage)], guard);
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

fn hashed_nodes<'g, P: Node>(segments: &[Segment<'g, P>]) -> Vec<(u32, Ref<'g, P>)> {
    /// How many nodes ahead this loads, since each node's hash is a cache miss.
    const AHEAD: usize = 16;

    let mut nodes = Vec::with_capacity(segments[0].bucket_count() * MAX_LOAD + 1);
    segments.iter().for_each(|it| it.nodes().for_each(|node| nodes.push((0, node))));
    for index in 0..nodes.len() {
        nodes.get(index + AHEAD).inspect(|(_, ahead)| prefetch(ahead.as_ptr()));
        nodes[index].0 = nodes[index].1.hash();
    }
    nodes
}

/// A new segment of these `count` nodes.
fn filled<'a, 'g: 'a, P: Node>(
    nodes: impl Iterator<Item = &'a (u32, Ref<'g, P>)>,
    count: usize,
    depth: u32,
    usage: Usage,
) -> Segment<'g, P> {
    let roomy = (count + count / 2).div_ceil(MAX_LOAD);
    let buckets = if count <= FULL_NODES { roomy.min(FULL_BUCKETS) } else { roomy };
    let usage = Usage { nodes: count, ..usage };
    let segment = Segment::new(buckets.max(fewest_buckets(depth)), depth, usage);
    nodes.for_each(|&(hash, node)| segment.insert(hash, node));
    segment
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
