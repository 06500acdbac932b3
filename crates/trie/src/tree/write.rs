//! Adding filters to the tree, and removing them.

use triomphe::Arc;

use super::branch::{Branch, BranchRef};
use super::summary::{Kind, Mark, STRIDE, child_hash, path_hash};
use super::{Link, Tree, TreeLeaf};
use crate::edit::{Action, Edit, Value};
use crate::pattern::Pattern;
use crate::raw::{Node, Ref};
use crate::selection::Selection;
use crate::shape::Shape;
use crate::sync::Guard;

/// The child of a branch that is next on the way to a filter.
#[derive(Clone, Copy)]
struct Step<'a> {
    kind: Kind,
    shape: Shape,
    levels: Selection<'a>,
    mark: Mark,
    hash: u32,
}

impl<'a> Step<'a> {
    /// From a branch at this depth, with this hash and shape of tail.
    fn new(pattern: &Pattern<'a>, depth: usize, parent: u32, tail: Shape) -> Self {
        let left = pattern.levels.skip(depth);
        let (kind, shape) = match pattern.shape_of(depth..pattern.levels.len()) {
            Some(shape) if left.len() <= STRIDE && shape.ends_in_hash() => (Kind::WithHash, shape),
            Some(shape) if left.len() <= STRIDE => (Kind::WithoutHash, shape),
            Some(shape) if shape == tail => (Kind::Tail, shape),
            _ => {
                (Kind::Branch, pattern.shape_of(depth..depth + STRIDE).expect("a stride is short"))
            }
        };
        let sum = left.hash(0, shape.depth());
        let levels = Selection { levels: left, literals: shape.literals() };
        Self {
            kind,
            shape,
            levels,
            mark: Mark::new(kind, shape, sum),
            hash: child_hash(parent, shape, sum),
        }
    }

    fn leads_to(&self, parent: BranchRef<'_>, child: BranchRef<'_>) -> bool {
        child.hangs_from(parent, self.shape) && child.key.as_key().is(self.levels)
    }
}

/// A branch on the way to a filter.
#[derive(Clone, Copy)]
struct Place<'a, 'g> {
    branch: BranchRef<'g>,
    depth: usize,
    next: Step<'a>,
}

impl<'a, 'g> Place<'a, 'g> {
    fn new(pattern: &Pattern<'a>, branch: BranchRef<'g>, depth: usize) -> Self {
        Self { branch, depth, next: Step::new(pattern, depth, branch.hash(), branch.tail) }
    }

    /// Whether this is the filter's leaf.
    fn holds<V>(&self, leaf: Ref<'_, TreeLeaf<V>>) -> bool {
        self.next.kind != Kind::Branch
            && leaf.hangs_from(self.branch, self.next.shape)
            && leaf.key().is(self.next.levels)
    }
}

impl<V: Value> Tree<V> {
    /// Adds a value, and the filter if it is new. It gives the value that was replaced.
    pub(crate) fn insert<'g>(&'g self, edit: &Edit<'g>, value: V, generation: u64) -> Option<V> {
        let hash = self.prefetch(edit.pattern, edit.guard);
        // The lock comes first, or another writer could add the filter below what this one finds.
        let mut locked = self.leaves.lock(hash, edit.guard);
        let place = self.deepest_branch(edit.pattern, edit.guard);
        if let Some(change) =
            edit.change(&mut locked, |leaf| place.holds(leaf), Action::Insert(value))
        {
            return change.old;
        }
        let Place { branch, next, .. } = self.grow(place, edit);
        let link = Link { parent: Arc::clone(&branch), shape: next.shape, generation };
        edit.link(&mut locked, edit.leaf(hash, link, next.levels, value));
        None
    }

    /// Changes the filter's values if it is here, and gives what was replaced or removed.
    pub(crate) fn change<'g>(&'g self, edit: &Edit<'g>, action: Action<V>) -> Option<Option<V>> {
        let hash = self.prefetch(edit.pattern, edit.guard);
        let place @ Place { branch, next, .. } = self.deepest_branch(edit.pattern, edit.guard);
        // A leaf's mark goes only once its removal is counted, so there is nothing to wait for.
        if next.kind == Kind::Branch || branch.summary(next.kind) & next.mark.bit() == 0 {
            return None;
        }
        let change =
            edit.change(&mut self.leaves.lock(hash, edit.guard), |leaf| place.holds(leaf), action)?;
        if change.unlinked.is_some() {
            self.remove_child(&branch, next.mark, edit);
        }
        Some(change.old)
    }

    /// The hash of the filter's leaf. It starts loading the first buckets on the way, and then their
    /// nodes, so that the misses overlap.
    fn prefetch(&self, pattern: &Pattern<'_>, guard: &Guard) -> u32 {
        /// Few filters share more branches than this with another.
        const BRANCHES: usize = 4;

        let hash = path_hash(pattern.hash(), pattern.levels.len(), pattern.ends_in_hash);
        self.leaves.probe(hash, guard).prefetch_lock();
        let depths = (STRIDE..pattern.levels.len()).step_by(STRIDE).take(BRANCHES);
        let probes = depths.map(|depth| {
            self.branches.probe(path_hash(pattern.levels.hash(0, depth), depth, false), guard)
        });
        probes.clone().for_each(drop);
        probes.for_each(|probe| _ = probe.guess());
        hash
    }

    /// The last branch that exists on the way to the filter.
    fn deepest_branch<'a, 'g>(&'g self, pattern: &Pattern<'a>, guard: &'g Guard) -> Place<'a, 'g> {
        let mut place = Place::new(pattern, Ref::new(&self.root), 0);
        while let Place { branch, depth, next } = place
            && next.kind == Kind::Branch
            && let Some(child) =
                self.branches.probe(next.hash, guard).find(|it| next.leads_to(branch, it))
        {
            place = Place::new(pattern, child, depth + STRIDE);
        }
        place
    }

    /// Goes on from `place`, and makes whatever is missing. It gives the branch above the leaf,
    /// which has counted the leaf and so cannot be pruned.
    fn grow<'g>(&'g self, mut place: Place<'g, 'g>, edit: &Edit<'g>) -> Place<'g, 'g> {
        let pattern = edit.pattern;
        while !place.branch.add_child(place.next.mark) {
            let parent = place.branch.get().parent.as_ref().expect("the root is never pruned");
            place = Place::new(pattern, Ref::new(parent), place.depth - STRIDE);
        }
        while let Place { branch, depth, next } = place
            && next.kind == Kind::Branch
        {
            let mut locked = self.branches.lock(next.hash, edit.guard);
            if let Some(child) =
                locked.find(|it| next.leads_to(branch, it)).map(|entry| entry.node())
            {
                drop(locked);
                let below = Place::new(pattern, child, depth + STRIDE);
                if child.add_child(below.next.mark) {
                    // The writer that made the child has counted it too.
                    self.remove_child(&branch, next.mark, edit);
                    place = below;
                }
            } else {
                let tail = pattern
                    .shape_of(depth + STRIDE..pattern.levels.len())
                    .unwrap_or(Branch::NO_TAIL);
                let below = Step::new(pattern, depth + STRIDE, next.hash, tail);
                let child = Branch::new(
                    &branch,
                    next.hash,
                    next.shape,
                    edit.key(next.levels),
                    tail,
                    below.mark,
                );
                place = Place { branch: locked.insert(child), depth: depth + STRIDE, next: below };
            }
        }
        place
    }

    /// Takes a child off a branch's count, and prunes each branch that this leaves with none.
    fn remove_child(&self, branch: &Arc<Branch>, mark: Mark, edit: &Edit<'_>) {
        let mut next = Some((branch, mark));
        while let Some((branch, mark)) = next.take() {
            branch.remove_child(mark, || {
                let mut locked = self.branches.lock(branch.hash(), edit.guard);
                let entry = locked.find(|linked| linked == Ref::new(branch));
                entry.expect("a branch with a child is linked").remove();
                edit.symbols.release(branch.key.as_key().symbols, edit.guard);
                next = branch.parent.as_ref().map(|parent| (parent, branch.mark(parent)));
            });
        }
    }
}
