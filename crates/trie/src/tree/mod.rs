//! The rest of the trie: filters whose shape has no table, two levels to a node.
//!
//! A walk looks only at prefixes that some filter has, so its cost does not grow with the number of
//! shapes. A filter is a chain of branches and then one leaf. The leaf holds its last level or two,
//! or all the rest if that has the shape of the branch's tail.

mod branch;
mod summary;
mod walk;
mod write;

use triomphe::Arc;

use crate::edit::Leaf;
use crate::raw::{Node, Table, Usage, Values};
use crate::shape::Shape;
use crate::sync::Guard;
use branch::{Branch, BranchRef};
use summary::Kind;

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
    shape: Shape,
}

type TreeLeaf<V> = Leaf<Link, V>;

impl<V> TreeLeaf<V> {
    #[inline(always)]
    fn hangs_from(&self, parent: BranchRef<'_>, shape: Shape) -> bool {
        Arc::ptr_eq(&self.place().parent, &parent) && self.place().shape == shape
    }
}

impl<V> Tree<V> {
    pub(crate) fn new() -> Self {
        Self { root: Branch::root(), branches: Table::new(), leaves: Table::new() }
    }

    #[inline(always)]
    pub(crate) fn has_filters(&self) -> bool {
        let root: &Branch = &self.root;
        let summary = |kind| root.summary(kind);
        summary(Kind::Branch) | summary(Kind::WithHash) | summary(Kind::WithoutHash) != 0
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
            let mut steps = vec![(link.shape, leaf.key())];
            steps.extend(chain.map(|branch| (branch.shape, branch.key.as_key())));
            text.clear();
            for (shape, key) in steps.into_iter().rev() {
                key.spell(shape, &mut text);
            }
            visit(&mut text, link.shape.ends_in_hash(), leaf.values());
        });
    }
}
