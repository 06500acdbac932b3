//! Adding and removing subscriptions.
//!
//! A writer finds its way without locks, and then locks one stripe at a time, or a text's stripe
//! inside another. It bumps the filter's stamp before it unlocks, so a second writer of the same
//! filter cannot return while caches still vouch for what came before the first.

use std::hash::Hash;

use smallvec::SmallVec;
use topicroute_topic::TopicFilter;

use super::roster::{self, Removal};
use super::{LEAF_LEVELS, Tree, literal};
use crate::level::{self, Keys, LeafHash, Level};
use crate::raw::{Branch, Leaf, Node, Tail};
use crate::shape::Shape;
use crate::sync::{self, Guard};

/// A filter, cut into the parts that the tree stores.
struct Path<'t> {
    /// The padding, and then every level but a final `#`.
    levels: SmallVec<[Level<'t>; 12]>,
    padding: usize,
    shape: Shape,
    starts_with_dollar: bool,
}

impl<'t> Path<'t> {
    #[inline(always)]
    fn new(filter: &'t TopicFilter, keys: &Keys) -> Self {
        let mut levels = SmallVec::<[Level<'_>; 12]>::new();
        keys.for_each_level(filter.as_str(), filter.levels(), |level| {
            levels.push(if level.is_plus() { Level::PLUS } else { level });
        });
        let ends_in_hash = filter.as_str().ends_with('#');
        levels.truncate(levels.len() - usize::from(ends_in_hash));
        let padding = LEAF_LEVELS.saturating_sub(levels.len());
        (0..padding).for_each(|_| levels.insert(0, Level::PLUS));
        let pluses = [2, 1].map(|back| levels[levels.len() - back].is_plus());
        let shape = Shape::new(pluses, ends_in_hash);
        Self { levels, padding, shape, starts_with_dollar: filter.starts_with_dollar() }
    }

    fn branch_levels(&self) -> &[Level<'t>] {
        &self.levels[..self.levels.len() - LEAF_LEVELS]
    }

    fn leaf_levels(&self) -> &[Level<'t>; LEAF_LEVELS] {
        self.levels.last_chunk().expect("a short filter is padded")
    }

    fn own_levels(&self) -> &[Level<'t>] {
        &self.levels[self.padding..]
    }
}

impl<V: Copy + Eq + Hash> Tree<V> {
    pub(crate) fn insert(&self, filter: &TopicFilter, value: V) -> Option<V> {
        if literal::suits(filter) {
            let text = filter.as_str().as_bytes();
            return self.literals.insert(text, self.keys.hash_text(text), value, &self.stamps);
        }
        let path = &Path::new(filter, &self.keys);
        let (leaf_hash, guard) = (self.locate(path), &sync::pin());
        let hash = leaf_hash.whole;
        self.warm(path, hash, guard);
        let parent = self.retain_parent(path, guard);
        let (levels, shape) = (path.leaf_levels(), path.shape);

        let mut stripe = self.leaves.lock(hash, guard);
        let Some(leaf) = stripe.find(hash, |leaf| leaf.is(parent, levels, shape)) else {
            parent.claim_leaf(leaf_hash, shape);
            let tail = Tail::new(parent, levels, &self.texts, guard);
            roster::found(&mut stripe, Leaf::block(tail, shape.0, hash, &[value], 1));
            self.stamps.bump_prefix(path.own_levels());
            return None;
        };
        // The leaf has a use of its own, so this prunes nothing and waits for no lock.
        parent.release(&self.branches, &self.texts, guard);
        let replaced = roster::insert(&mut stripe, leaf, value);
        self.stamps.bump_prefix(path.own_levels());
        replaced
    }

    pub(crate) fn remove(&self, filter: &TopicFilter, value: &V) -> Option<V> {
        if literal::suits(filter) {
            let text = filter.as_str().as_bytes();
            return self.literals.remove(text, self.keys.hash_text(text), value, &self.stamps);
        }
        let path = &Path::new(filter, &self.keys);
        let (hash, guard) = (self.locate(path).whole, &sync::pin());
        self.warm(path, hash, guard);

        // The lock comes first even when the filter turns out to be absent: the writer that
        // removed it may not yet have bumped its stamp.
        let mut stripe = self.leaves.lock(hash, guard);
        let (parent, []) = self.deepest_branch(path, guard) else {
            return None;
        };
        let leaf = stripe.find(hash, |leaf| leaf.is(parent, path.leaf_levels(), path.shape))?;
        let Removal { value, was_last } = roster::remove(&mut stripe, leaf, value)?;
        self.stamps.bump_prefix(path.own_levels());
        drop(stripe);
        if was_last {
            leaf.head().key.release(&self.branches, &self.texts, guard);
        }
        Some(value)
    }

    /// The hash of the filter's leaf. It starts loading the buckets that the write will need.
    fn locate(&self, path: &Path<'_>) -> LeafHash {
        let mut parent = self.anchor_hash(path.starts_with_dollar, path.padding);
        for level in path.branch_levels() {
            parent = level::extend(parent, level.hash);
            self.branches.prefetch(parent);
        }
        let hash = LeafHash::new(parent, path.leaf_levels().map(|level| level.hash), path.shape);
        self.leaves.prefetch_to_write(hash.whole);
        for level in path.levels.iter().filter(|level| level.is_long()) {
            self.texts.prefetch(level.hash);
        }
        hash
    }

    /// Starts loading the nodes that those buckets name, so that their misses overlap too.
    fn warm(&self, path: &Path<'_>, leaf: u64, guard: &Guard) {
        let mut hash = self.anchor_hash(path.starts_with_dollar, path.padding);
        for level in path.branch_levels() {
            hash = level::extend(hash, level.hash);
            self.branches.guess(hash, guard);
        }
        self.leaves.guess(leaf, guard);
    }

    /// The last branch that exists on the way to the filter's leaf, and the levels beyond it.
    fn deepest_branch<'g, 'p, 't>(
        &'g self,
        path: &'p Path<'t>,
        guard: &'g Guard,
    ) -> (Node<'g, Branch>, &'p [Level<'t>]) {
        let mut branch = self.anchor(path.starts_with_dollar, path.padding, guard);
        let mut rest = path.branch_levels();
        while let [level, deeper @ ..] = rest {
            // A `+` child is taken from where readers take it: the index has it a moment sooner.
            let child = if level.is_plus() {
                branch.plus()
            } else {
                let hash = level::extend(branch.path_hash(), level.hash);
                self.branches.find(hash, guard, |child| child.is_child(branch, level))
            };
            let Some(child) = child else { break };
            (branch, rest) = (child, deeper);
        }
        (branch, rest)
    }

    /// Takes a use of the branch above the filter's leaf, making whatever is missing on the way.
    fn retain_parent<'g>(&'g self, path: &Path<'_>, guard: &'g Guard) -> Node<'g, Branch> {
        let levels = path.branch_levels();
        let (mut branch, missing) = self.deepest_branch(path, guard);
        let mut depth = levels.len() - missing.len();
        while !branch.retain() {
            branch = branch.parent().expect("an anchor is never pruned");
            depth -= 1;
        }
        let descend = |branch: Node<'g, Branch>, level| {
            branch.descend(level, &self.branches, &self.texts, guard)
        };
        levels[depth..].iter().fold(branch, descend)
    }
}
