//! The rest of the trie: filters whose shape has no table, two levels to a node.
//!
//! A walk looks only at prefixes that some filter has, so its cost does not grow with the number of
//! shapes. A filter is a chain of branches and then one leaf, which holds its last level or two.

mod branch;
mod step;
mod walk;
mod write;

use triomphe::Arc;

use crate::edit::Leaf;
use crate::key::Selection;
use crate::raw::{Node, Table, Usage, Values};
use crate::sync::Guard;
use branch::{Branch, BranchRef};
use step::{Step, Then};

pub(crate) struct Tree<V> {
    root: Arc<Branch>,
    branches: Table<Arc<Branch>>,
    leaves: Table<TreeLeaf<V>>,
}

/// Where a leaf hangs.
#[derive(Clone)]
struct Link {
    parent: Arc<Branch>,
    /// The shapes' generation in which the filter was added.
    generation: u64,
    step: Step,
}

type TreeLeaf<V> = Leaf<Link, V>;

impl<V> TreeLeaf<V> {
    #[inline(always)]
    fn is(&self, parent: BranchRef<'_>, step: Step, levels: Selection<'_>) -> bool {
        let link = self.place();
        Arc::ptr_eq(&link.parent, &parent) & (link.step == step) && self.key().is(levels)
    }
}

impl<V> Tree<V> {
    pub(crate) fn new() -> Self {
        Self { root: Branch::root(), branches: Table::new(), leaves: Table::new() }
    }

    #[inline(always)]
    pub(crate) fn has_filters(&self) -> bool {
        self.root.summary(Then::More) | self.root.summary(Then::Hash) | self.root.summary(Then::End)
            != 0
    }

    /// Of its leaves, and of its branches.
    pub(crate) fn usage(&self, guard: &Guard) -> [Usage; 2] {
        let mut branches = self.branches.usage(guard);
        branches.bytes += self.root.bytes();
        [self.leaves.usage(guard), branches]
    }
}

impl<V: Copy> Tree<V> {
    /// Gives `visit` each filter's levels with a separator after each, and whether `#` follows.
    pub(crate) fn for_each(&self, mut visit: impl FnMut(&mut Vec<u8>, bool, Values<'_, V>)) {
        let mut text = Vec::new();
        self.leaves.for_each(|leaf| {
            let link = leaf.place();
            let chain = std::iter::successors(Some(&link.parent), |branch| branch.parent.as_ref());
            let mut steps = vec![(link.step, leaf.key())];
            steps.extend(chain.map(|branch| (branch.step, branch.key.as_key())));
            text.clear();
            for (step, key) in steps.into_iter().rev() {
                key.spell(step.literals(), step.length(), &mut text);
            }
            visit(&mut text, link.step.ends_in_hash(), leaf.values());
        });
    }
}
