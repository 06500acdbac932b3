//! Inner nodes: one for each prefix that leads to a filter's last two levels.
//!
//! A branch has no table of its own. Its children are in the trie's indexes under the hash of their
//! path, and point back to it. It keeps summaries of them, which end most searches before they
//! touch an index. A summary may claim too much, since removals leave it alone, but never too
//! little.

use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::block::{Block, Head, Node};
use super::index::Index;
use super::shared::Uses;
use super::symbol::{Symbol, Text};
use crate::level::{self, LeafHash, Level};
use crate::shape::Shape;
use crate::sync::{AtomicPtr, AtomicU32, AtomicU64, Guard};

pub(crate) struct Branch {
    parent: Option<Parent>,
    symbol: Symbol,
    hash: u64,
    /// The child for `+`, which every walk through here takes.
    plus: AtomicPtr<Branch>,
    /// A bit for the hash of each other child branch.
    branches: AtomicU64,
    /// A bit for the whole hash of each leaf.
    leaves: AtomicU64,
    /// A bit for the hash of each leaf's ending.
    endings: AtomicU64,
    /// A bit for each leaf's shape.
    shapes: AtomicU32,
    /// One for each child, and for each writer on its way to adding one.
    uses: Uses,
}

// SAFETY: a branch has no items.
unsafe impl Head for Branch {
    type Item = ();

    fn item_count(&self) -> usize {
        0
    }

    fn hash(&self) -> u64 {
        self.hash
    }
}

/// A node's link to the branch above it, and the use of that branch that keeps it linked.
#[derive(Clone, Copy)]
pub(super) struct Parent(ptr::NonNull<Branch>);

// SAFETY: it is only ever used as a `&Branch`, whose changing parts are atomic.
unsafe impl Send for Parent {}
// SAFETY: as above.
unsafe impl Sync for Parent {}

impl Parent {
    #[inline(always)]
    pub(super) fn new(branch: Node<'_, Branch>) -> Self {
        Self(ptr::NonNull::new(branch.as_ptr()).expect("a node is not null"))
    }

    /// # Safety
    ///
    /// The link must be that of a node which stays allocated for `'g`.
    #[inline(always)]
    pub(super) unsafe fn get<'g>(self) -> Node<'g, Branch> {
        // SAFETY: the pointer is not null, and a parent is retired after each of its children.
        unsafe { Node::from_ptr(self.0.as_ptr()).unwrap_unchecked() }
    }
}

#[inline(always)]
fn bit(hash: u64) -> u64 {
    1 << (hash >> 58)
}

/// A branch's summaries of its leaves, as they were at one moment.
pub(crate) struct LeafSummary {
    shapes: u32,
    endings: u64,
    leaves: u64,
}

impl LeafSummary {
    #[inline(always)]
    pub(crate) fn has_family(&self, ends_in_hash: bool) -> bool {
        self.shapes & Shape::family_bits(ends_in_hash) != 0
    }

    #[inline(always)]
    pub(crate) fn admits(&self, hash: LeafHash, shape: Shape) -> bool {
        (self.shapes & shape.bit() != 0)
            & (self.endings & bit(hash.ending) != 0)
            & (self.leaves & bit(hash.whole) != 0)
    }
}

/// Summaries are `Relaxed`: one is set before its child is linked, so whatever orders a match
/// after that insert orders it after this too.
fn claim(summary: &AtomicU64, bits: u64) {
    if summary.load(Relaxed) & bits != bits {
        summary.fetch_or(bits, Relaxed);
    }
}

impl Branch {
    fn block(parent: Option<Parent>, symbol: Symbol, hash: u64) -> Block<Self> {
        let branch = Self {
            parent,
            symbol,
            hash,
            plus: AtomicPtr::new(ptr::null_mut()),
            branches: AtomicU64::new(0),
            leaves: AtomicU64::new(0),
            endings: AtomicU64::new(0),
            shapes: AtomicU32::new(0),
            uses: Uses::one(),
        };
        Block::new(branch, |_| ())
    }

    #[inline(always)]
    pub(crate) fn path_hash(&self) -> u64 {
        self.hash
    }

    pub(crate) fn symbol(&self) -> &Symbol {
        &self.symbol
    }

    #[inline(always)]
    pub(crate) fn may_have_branch(&self, hash: u64) -> bool {
        self.branches.load(Relaxed) & bit(hash) != 0
    }

    #[inline(always)]
    pub(crate) fn leaf_summary(&self) -> LeafSummary {
        let (endings, leaves) = (self.endings.load(Relaxed), self.leaves.load(Relaxed));
        LeafSummary { shapes: self.shapes.load(Relaxed), endings, leaves }
    }

    /// Makes the summaries admit a leaf that is about to be linked.
    pub(crate) fn claim_leaf(&self, hash: LeafHash, shape: Shape) {
        if !self.leaf_summary().admits(hash, shape) {
            self.shapes.fetch_or(shape.bit(), Relaxed);
            claim(&self.endings, bit(hash.ending));
            claim(&self.leaves, bit(hash.whole));
        }
    }

    /// For an anchor, whose first use is its own.
    #[inline(always)]
    pub(crate) fn has_children(&self) -> bool {
        self.uses.is_shared()
    }

    /// Takes a use of the branch, unless it has been pruned.
    pub(crate) fn retain(&self) -> bool {
        self.uses.retain()
    }
}

impl<'g> Node<'g, Branch> {
    /// The branch above, or `None` at an anchor.
    #[inline(always)]
    pub(crate) fn parent(self) -> Option<Self> {
        // SAFETY: the link is this node's, and this node lives for `'g`.
        self.parent.map(|parent| unsafe { parent.get() })
    }

    #[inline(always)]
    pub(crate) fn plus(self) -> Option<Self> {
        // SAFETY: the link is cleared before its child is retired. `Acquire` pairs with the store
        // in `descend`, which follows the writing of the child.
        unsafe { Node::from_ptr(self.plus.load(Acquire)) }
    }

    #[inline(always)]
    pub(crate) fn is_child(self, parent: Self, level: &Level<'_>) -> bool {
        self.parent() == Some(parent) && self.symbol.is(level)
    }

    /// Trades a use of this branch for a use of its child, which is made if need be.
    pub(crate) fn descend(
        self,
        level: &Level<'_>,
        branches: &'g Index<Branch>,
        texts: &Index<Text>,
        guard: &'g Guard,
    ) -> Self {
        let hash = level::extend(self.hash, level.hash);
        let mut stripe = branches.lock(hash, guard);
        if let Some(child) =
            stripe.find(hash, |child| child.is_child(self, level) && child.retain())
        {
            drop(stripe);
            self.release(branches, texts, guard);
            return child;
        }
        if !level.is_plus() {
            claim(&self.branches, bit(hash));
        }
        let symbol = Symbol::intern(level, texts, guard);
        let child = stripe.insert(Branch::block(Some(Parent::new(self)), symbol, hash));
        if level.is_plus() {
            self.plus.store(child.as_ptr(), Release);
        }
        child
    }

    /// Gives up a use of this branch, and prunes each branch that this leaves unused.
    pub(crate) fn release(
        self,
        branches: &'g Index<Branch>,
        texts: &Index<Text>,
        guard: &'g Guard,
    ) {
        let mut branch = self;
        while let Some(mut stripe) = branches.release(branch, &branch.uses, guard) {
            let parent = branch.parent().expect("an anchor keeps a use of its own");
            if parent.plus() == Some(branch) {
                parent.plus.store(ptr::null_mut(), Release);
            }
            stripe.remove(branch);
            drop(stripe);
            branch.symbol.release(texts, guard);
            branch = parent;
        }
    }
}

/// A branch with no parent, which lives as long as the trie.
pub(crate) struct Anchor(Block<Branch>);

// SAFETY: it owns a `Branch`, which is `Send` and `Sync`.
unsafe impl Send for Anchor {}
// SAFETY: as above.
unsafe impl Sync for Anchor {}

impl Anchor {
    pub(crate) fn new(hash: u64) -> Self {
        Self(Branch::block(None, Symbol::PLUS, hash))
    }

    /// The branch itself, which leads to no other without a pin.
    #[inline(always)]
    pub(crate) fn head(&self) -> &Branch {
        self.0.node().head()
    }

    /// The pin is for the nodes that can be reached from this one.
    #[inline(always)]
    pub(crate) fn get<'g>(&'g self, _: &'g Guard) -> Node<'g, Branch> {
        self.0.node()
    }
}
