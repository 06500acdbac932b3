//! Adding filters to the tree, and removing them.
//!
//! A writer holds the lock of its leaf's segment. Inside that it takes a branch's counts, then a
//! segment of branches, and then a segment of symbols.

use smallvec::SmallVec;
use triomphe::Arc;

use super::branch::{Branch, BranchRef};
use super::step::{Mark, STRIDE, Step, Then, node_hash};
use super::{Link, Tree, TreeLeaf};
use crate::edit::{Action, Edit, Value};
use crate::key::Selection;
use crate::pattern::Pattern;
use crate::raw::{Node, Ref};
use crate::sync::Guard;

/// One node on the way to a filter.
#[derive(Clone, Copy)]
struct Hop<'a> {
    step: Step,
    hash: u32,
    levels: Selection<'a>,
}

impl Hop<'_> {
    fn mark(&self) -> Mark {
        self.step.mark(self.hash)
    }
}

/// The filter's branches, and then its leaf.
fn hops<'a>(pattern: &Pattern<'a>) -> SmallVec<[Hop<'a>; 16]> {
    let (mut hops, mut path, mut depth) = (SmallVec::new(), 0_u32, 0);
    loop {
        let (levels, then) = match &pattern.levels[depth..] {
            rest if rest.len() > STRIDE => (&rest[..STRIDE], Then::More),
            rest => (rest, if pattern.ends_in_hash { Then::Hash } else { Then::End }),
        };
        let mut chosen = 0;
        for (index, &level) in levels.iter().enumerate() {
            chosen |= u32::from(!pattern.is_plus(level)) << index;
            path = path.wrapping_add(level.hash);
        }
        depth += levels.len();
        let (step, hash) = (Step::new(levels.len(), chosen, then), node_hash(path, depth, then));
        hops.push(Hop { step, hash, levels: Selection { text: pattern.text, levels, chosen } });
        if then != Then::More {
            return hops;
        }
    }
}

impl<V: Value> Tree<V> {
    /// Changes the filter's values if it is here, or adds it if given the shapes' `generation`.
    ///
    /// The result is `None` if neither was done, and otherwise what was replaced or removed.
    pub(crate) fn edit<'g>(
        &'g self,
        edit: &Edit<'g>,
        action: Action<V>,
        generation: Option<u64>,
    ) -> Option<Option<V>> {
        let (hops, guard) = (hops(edit.pattern), edit.guard);
        let (last, above) = hops.split_last().expect("there is always a leaf");
        self.prefetch(last, above, guard);

        // The lock comes first even when the filter turns out to be absent: the writer that
        // removed it may not yet have counted its change.
        let mut locked = self.leaves.lock(last.hash, guard);
        let (branch, depth) = self.deepest_branch(above, guard);
        let is_right = |leaf: Ref<'_, TreeLeaf<V>>| leaf.is(branch, last.step, last.levels);
        if depth == above.len()
            && let Some(change) = edit.change(&mut locked, is_right, action)
        {
            drop(locked);
            if change.unlinked.is_some() {
                self.remove_child(&branch, last.mark(), edit);
            }
            return Some(change.old);
        }
        let (Action::Insert(value), Some(generation)) = (action, generation) else { return None };
        let parent = Arc::clone(&self.grow(branch, depth, &hops, edit));
        edit.create(&mut locked, Link { parent, generation, step: last.step }, last.levels, value);
        Some(None)
    }

    /// Starts loading the buckets on the way, and then their nodes, so that the misses overlap.
    fn prefetch(&self, last: &Hop<'_>, above: &[Hop<'_>], guard: &Guard) {
        let leaf = self.leaves.probe(last.hash, guard);
        leaf.prefetch_lock();
        above.iter().for_each(|hop| self.branches.probe(hop.hash, guard).prefetch_lock());
        above.iter().for_each(|hop| _ = self.branches.probe(hop.hash, guard).guess());
        leaf.guess();
    }

    /// The last branch that exists on the way, and how many hops lead to it.
    fn deepest_branch<'g>(&'g self, hops: &[Hop<'_>], guard: &'g Guard) -> (BranchRef<'g>, usize) {
        let mut branch = Ref::new(&self.root);
        for (depth, hop) in hops.iter().enumerate() {
            let probe = self.branches.probe(hop.hash, guard);
            match probe.find(|child| child.is(branch, hop.step, hop.levels)) {
                Some(child) => branch = child,
                None => return (branch, depth),
            }
        }
        (branch, hops.len())
    }

    /// Goes on from `branch`, which is `depth` hops down, and makes whatever is missing. It gives the
    /// branch above the leaf, which has counted the leaf and so cannot be pruned.
    fn grow<'g>(
        &'g self,
        mut branch: BranchRef<'g>,
        mut depth: usize,
        hops: &[Hop<'_>],
        edit: &Edit<'g>,
    ) -> BranchRef<'g> {
        while !branch.add_child(hops[depth].mark()) {
            branch = Ref::new(branch.get().parent.as_ref().expect("the root is never pruned"));
            depth -= 1;
        }
        while let [hop, next, ..] = &hops[depth..] {
            let mut locked = self.branches.lock(hop.hash, edit.guard);
            let found = locked.find(|child| child.is(branch, hop.step, hop.levels));
            if let Some(child) = found.map(|entry| entry.node()) {
                drop(locked);
                if !child.add_child(next.mark()) {
                    continue;
                }
                // Another writer made the child, and counted it too.
                self.remove_child(&branch, hop.mark(), edit);
                branch = child;
            } else {
                let (parent, key) = (Some(Arc::clone(&branch)), edit.key(hop.levels));
                branch =
                    locked.insert(Branch::new(parent, hop.hash, hop.step, key, Some(next.mark())));
            }
            depth += 1;
        }
        branch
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
                next =
                    branch.parent.as_ref().map(|parent| (parent, branch.step.mark(branch.hash())));
            });
        }
    }
}
