//! The structure that a [`Trie`](crate::Trie) and its matchers share.
//!
//! A filter is a chain of branches and then one leaf, which holds its last two levels and whether
//! `#` follows. Filters of fewer levels are padded in front with `+`, under anchors of their own.
//! Most filters with no wildcard skip all this, and are [`literal`]s.

pub(crate) mod literal;
mod roster;
mod write;

use std::hash::Hash;

use topicroute_topic::{Limits, TopicFilter};

use crate::level::{self, Keys, Level};
use crate::raw::{Anchor, Branch, Index, Leaf, Node, Tail, Text, Values};
use crate::shape::Shape;
use crate::stamps::Stamps;
use crate::stats::TrieStats;
use crate::sync::{self, Guard};
use literal::Literals;
use roster::Roster;

/// The levels in a leaf, and so the most padding that a filter can need.
pub(crate) const LEAF_LEVELS: usize = 2;

pub(crate) struct Tree<V> {
    pub(crate) keys: Keys,
    pub(crate) branches: Index<Branch>,
    pub(crate) leaves: Index<Leaf<Tail, V>, Roster<V>>,
    pub(crate) literals: Literals<V>,
    pub(crate) stamps: Stamps,
    texts: Index<Text>,
    /// By whether the topic starts with `$`, and then by padding. Keeping `$` topics under anchors
    /// of their own is all that it takes to hide them from a leading wildcard.
    anchors: [[Anchor; LEAF_LEVELS + 1]; 2],
}

impl<V> Leaf<Tail, V> {
    #[inline(always)]
    pub(crate) fn is(
        &self,
        parent: Node<'_, Branch>,
        levels: &[Level<'_>; 2],
        shape: Shape,
    ) -> bool {
        (Shape(self.mark) == shape) & self.key.is(parent, levels, shape)
    }
}

impl<V> Tree<V> {
    pub(crate) fn new(keys: Keys) -> Self {
        let anchor = |dollar: u64, padding: usize| {
            Anchor::new(level::extend(dollar + 1, (padding as u64) << 8))
        };
        Self {
            keys,
            branches: Index::new(),
            leaves: Index::new(),
            literals: Literals::new(),
            stamps: Stamps::new(),
            texts: Index::new(),
            anchors: [0, 1].map(|dollar| std::array::from_fn(|padding| anchor(dollar, padding))),
        }
    }

    #[inline(always)]
    pub(crate) fn anchor<'g>(
        &'g self,
        starts_with_dollar: bool,
        padding: usize,
        guard: &'g Guard,
    ) -> Node<'g, Branch> {
        self.anchors[usize::from(starts_with_dollar)][padding].get(guard)
    }

    #[inline(always)]
    pub(crate) fn anchor_hash(&self, starts_with_dollar: bool, padding: usize) -> u64 {
        self.anchors[usize::from(starts_with_dollar)][padding].head().path_hash()
    }

    /// Whether all the filters are literals, so that a match need not look at a name's levels.
    #[inline(always)]
    pub(crate) fn is_bare(&self) -> bool {
        !self.anchors.as_flattened().iter().any(|anchor| anchor.head().has_children())
    }

    pub(crate) fn stats(&self) -> TrieStats {
        let guard = &sync::pin();
        let mut stats =
            TrieStats { bytes: size_of::<Self>() + Stamps::BYTES, ..TrieStats::default() };
        let mut count = |roster: &Roster<V>| {
            stats.subscriptions += roster.subscriptions();
            stats.bytes += roster.bytes();
        };
        let leaves = self.leaves.usage(guard, &mut count);
        let literals = self.literals.leaves.usage(guard, &mut count);
        let branches = self.branches.usage(guard, |_| ());
        let texts = self.texts.usage(guard, |_| ());
        for usage in [leaves, literals, branches, texts] {
            stats.bytes += usage.bytes;
            stats.contended_locks += usage.contended_locks;
        }
        let filters = leaves.nodes + literals.nodes;
        TrieStats {
            filters,
            nodes: filters + branches.nodes,
            interned_levels: texts.nodes,
            ..stats
        }
    }
}

impl<V: Copy + Eq + Hash> Tree<V> {
    pub(crate) fn for_each(&self, mut visit: impl FnMut(&TopicFilter, V)) {
        let mut visit_all = |text: &[u8], values: Values<'_, V>| {
            let filter = TopicFilter::from_bytes_within(text, Limits::PROTOCOL);
            let filter = filter.expect("a leaf spells the filter that made it");
            values.iter().for_each(|value| visit(filter, value));
        };
        self.literals.leaves.for_each(|leaf| visit_all(leaf.text(), leaf.values()));
        let mut text = Vec::new();
        self.leaves.for_each(|leaf| {
            self.spell(leaf, &mut text);
            visit_all(&text, leaf.values());
        });
    }

    fn spell(&self, leaf: Node<'_, Leaf<Tail, V>>, text: &mut Vec<u8>) {
        let mut chain: Vec<_> =
            std::iter::successors(Some(leaf.key.parent()), |up| up.parent()).collect();
        let (anchor, guard) = (chain.pop(), &sync::pin());
        let is_anchor = |dollar, padding| anchor == Some(self.anchor(dollar, padding, guard));
        let padding = (1..=LEAF_LEVELS)
            .find(|&padding| is_anchor(false, padding) || is_anchor(true, padding));

        text.clear();
        let symbols = chain.iter().rev().map(|branch| branch.symbol()).chain(leaf.key.symbols());
        for symbol in symbols.skip(padding.unwrap_or(0)) {
            symbol.append_to(text);
            text.push(b'/');
        }
        if Shape(leaf.mark).ends_in_hash() {
            text.push(b'#');
        } else {
            text.pop();
        }
    }
}
