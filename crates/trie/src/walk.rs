//! Finds the leaves that match a group of names.
//!
//! At a million filters a match costs what its cache misses cost. So every step is split in two:
//! one pass over all the live paths asks for the memory, and the next pass reads it. The misses
//! of a wide match, or of a batch, then overlap.

use std::marker::PhantomData;

use smallvec::SmallVec;
use topicroute_topic::TopicName;

use crate::level::{self, LeafHash, Level};
use crate::raw::{Borrowing, Branch, Leaf, Node};
use crate::shape::Shape;
use crate::sync::Guard;
use crate::tree::{LEAF_LEVELS, Tree};

/// The most names in one walk: enough to keep the memory system busy.
pub(crate) const GROUP: usize = 16;

/// Scratch space that one unusually wide walk has grown past this is freed, not kept.
const KEPT_BYTES: usize = 1 << 20;

/// Ends a name's list of hits.
const NO_HIT: u32 = u32::MAX;

/// How far one name has come. Levels are given by their place in [`Walk::levels`].
#[derive(Clone, Copy)]
struct Cursor {
    next: u32,
    end: u32,
    name: u32,
}

/// A child branch that its parent's summary admits.
struct Step<'g> {
    parent: Node<'g, Branch>,
    hash: u64,
    cursor: Cursor,
    candidate: Option<Node<'g, Branch>>,
}

/// A leaf that its parent's summary admits.
struct Probe<'g, V> {
    parent: Node<'g, Branch>,
    hash: u64,
    /// A guess from the hash at first, and the very leaf or none once the walk is over.
    leaf: Option<Node<'g, Leaf<V>>>,
    levels: [u32; 2],
    next_hit: u32,
    name: u8,
    shape: Shape,
}

pub(crate) struct Walk<'g, V> {
    /// Two levels of `+`, which serve as padding too, and then the levels of each name.
    levels: SmallVec<[Level<'g>; 24]>,
    has_long_level: bool,
    frontier: SmallVec<[(Node<'g, Branch>, Cursor); 128]>,
    steps: SmallVec<[Step<'g>; 32]>,
    probes: SmallVec<[Probe<'g, V>; 128]>,
    names: usize,
    first_hits: [u32; GROUP],
}

/// Names [`Walk`] apart from its lifetime, for a matcher to keep one.
pub(crate) struct Walks<V>(PhantomData<V>);

impl<V> Borrowing for Walks<V> {
    type Buffers<'g>
        = Walk<'g, V>
    where
        V: 'g;

    #[inline(always)]
    fn clear(walk: &mut Walk<'_, V>) {
        if walk.heap_bytes() > KEPT_BYTES {
            *walk = Walk::new();
        }
        walk.levels.clear();
        walk.frontier.clear();
        walk.steps.clear();
        walk.probes.clear();
        (walk.names, walk.has_long_level) = (0, false);
    }
}

impl<V> Walk<'_, V> {
    #[inline(always)]
    pub(crate) fn new() -> Self {
        Self {
            levels: SmallVec::new(),
            has_long_level: false,
            frontier: SmallVec::new(),
            steps: SmallVec::new(),
            probes: SmallVec::new(),
            names: 0,
            first_hits: [NO_HIT; GROUP],
        }
    }

    #[inline(always)]
    fn heap_bytes(&self) -> usize {
        self.levels.capacity() * size_of::<Level<'_>>()
            + self.frontier.capacity() * size_of::<(Node<'_, Branch>, Cursor)>()
            + self.steps.capacity() * size_of::<Step<'_>>()
            + self.probes.capacity() * size_of::<Probe<'_, V>>()
    }
}

impl<'g, V: Copy> Walk<'g, V> {
    /// Adds one of up to [`GROUP`] names, which are numbered from 0, and gives its levels.
    #[inline]
    pub(crate) fn add(
        &mut self,
        tree: &'g Tree<V>,
        name: &'g TopicName,
        guard: &'g Guard,
    ) -> &[Level<'g>] {
        if self.names == 0 {
            self.levels.push(tree.keys.plus());
            self.levels.push(tree.keys.plus());
        }
        let first = self.levels.len();
        for level in tree.keys.levels(name.as_str(), name.levels()) {
            self.has_long_level |= level.is_long();
            self.levels.push(level);
        }
        let end = self.levels.len();
        for padding in 0..=LEAF_LEVELS {
            let anchor = tree.anchor(name.starts_with_dollar(), padding, guard);
            let next = first - padding;
            if end - next >= LEAF_LEVELS && (padding == 0 || anchor.leaf_shapes().0 != 0) {
                let cursor = Cursor { next: next as u32, end: end as u32, name: self.names as u32 };
                self.frontier.push((anchor, cursor));
            }
        }
        self.first_hits[self.names] = NO_HIT;
        self.names += 1;
        &self.levels[first..]
    }

    pub(crate) fn run(&mut self, tree: &'g Tree<V>, guard: &'g Guard) {
        while !self.frontier.is_empty() {
            self.expand(tree, guard);
            self.take_steps(tree, guard);
        }
        self.resolve_probes(tree, guard);
    }

    /// The leaves that match the name with this number, after [`Walk::run`].
    #[inline(always)]
    pub(crate) fn hits(&self, name: usize) -> impl Iterator<Item = Node<'g, Leaf<V>>> {
        let probes = &self.probes[..];
        let first = probes.get(self.first_hits[name] as usize);
        std::iter::successors(first, |hit| probes.get(hit.next_hit as usize))
            .filter_map(|hit| hit.leaf)
    }

    /// Turns each branch of the frontier into probes, a step, and its `+` child.
    #[inline(always)]
    fn expand(&mut self, tree: &'g Tree<V>, guard: &'g Guard) {
        let (levels, frontier) = (&self.levels[..], &mut self.frontier[..]);
        let mut kept = 0;
        for index in 0..frontier.len() {
            let (parent, cursor) = frontier[index];
            let levels_left = (cursor.end - cursor.next) as usize;
            for shape in parent.leaf_shapes().fitting(levels_left) {
                let [first_is_plus, second_is_plus] = shape.pluses();
                let places = [
                    if first_is_plus { 0 } else { cursor.next },
                    if second_is_plus { 0 } else { cursor.next + 1 },
                ];
                let hash = LeafHash::new(parent.path_hash(), pair(levels, places), shape);
                if parent.may_have_leaf(hash) {
                    tree.leaves.prefetch(hash.whole, guard);
                    self.probes.push(Probe {
                        parent,
                        hash: hash.whole,
                        leaf: None,
                        levels: places,
                        next_hit: NO_HIT,
                        name: cursor.name as u8,
                        shape,
                    });
                }
            }
            if levels_left == LEAF_LEVELS {
                continue;
            }
            let hash = level::extend(parent.path_hash(), levels[cursor.next as usize].hash);
            if parent.may_have_branch(hash) {
                tree.branches.prefetch(hash, guard);
                self.steps.push(Step { parent, hash, cursor, candidate: None });
            }
            if let Some(plus) = parent.plus() {
                plus.prefetch();
                frontier[kept] = (plus, Cursor { next: cursor.next + 1, ..cursor });
                kept += 1;
            }
        }
        self.frontier.truncate(kept);
    }

    #[inline(always)]
    fn take_steps(&mut self, tree: &'g Tree<V>, guard: &'g Guard) {
        for step in &mut self.steps {
            step.candidate = tree.branches.find(step.hash, guard, |_| true);
            step.candidate.into_iter().for_each(Node::prefetch);
        }
        let levels = &self.levels[..];
        for step in &self.steps {
            let Some(candidate) = step.candidate else { continue };
            let level = &levels[step.cursor.next as usize];
            let is_right = |child: Node<'g, Branch>| child.is_child(step.parent, level);
            let child = if is_right(candidate) {
                Some(candidate)
            } else {
                rarely(|| tree.branches.find(step.hash, guard, is_right))
            };
            if let Some(child) = child {
                self.frontier.push((child, Cursor { next: step.cursor.next + 1, ..step.cursor }));
            }
        }
        self.steps.clear();
    }

    #[inline(always)]
    fn resolve_probes(&mut self, tree: &'g Tree<V>, guard: &'g Guard) {
        let (levels, probes) = (&self.levels[..], &mut self.probes[..]);
        for probe in probes.iter_mut() {
            probe.leaf = tree.leaves.find(probe.hash, guard, |_| true);
            probe.leaf.into_iter().for_each(Node::prefetch);
        }
        if self.has_long_level {
            for leaf in probes.iter().filter_map(|probe| probe.leaf) {
                leaf.symbols().iter().for_each(|symbol| symbol.prefetch());
            }
        }
        for (index, probe) in probes.iter_mut().enumerate() {
            let Some(candidate) = probe.leaf else { continue };
            let (parent, levels, shape) = (probe.parent, pair(levels, probe.levels), probe.shape);
            let is_right = |leaf: Node<'g, Leaf<V>>| leaf.is(parent, levels, shape);
            if !is_right(candidate) {
                probe.leaf = rarely(|| tree.leaves.find(probe.hash, guard, is_right));
            }
            let first_hit = &mut self.first_hits[usize::from(probe.name) % GROUP];
            probe.next_hit = std::mem::replace(first_hit, index as u32);
        }
    }
}

#[inline(always)]
fn pair<'a, 'g>(levels: &'a [Level<'g>], [first, second]: [u32; 2]) -> [&'a Level<'g>; 2] {
    [&levels[first as usize], &levels[second as usize]]
}

/// Keeps the second search, for when another node has the same tag, out of the hot loops.
#[cold]
#[inline(never)]
fn rarely<T>(search: impl FnOnce() -> T) -> T {
    search()
}
