//! The structure that a [`Trie`](crate::Trie) and its matchers share.
//!
//! A filter is a chain of branches and then one leaf, which holds its last two levels and whether
//! `#` follows. Filters of fewer levels are padded in front with `+`, under anchors of their own.

mod roster;
mod write;

use std::hash::Hash;

use topicroute_topic::{Limits, TopicFilter};

use crate::level::{self, Keys};
use crate::raw::{Anchor, Branch, Index, Leaf, Node, Text};
use crate::stamps::Stamps;
use crate::stats::TrieStats;
use crate::sync::{self, Guard};
use roster::Roster;

/// The levels in a leaf, and so the most padding that a filter can need.
pub(crate) const LEAF_LEVELS: usize = 2;

pub(crate) struct Tree<V> {
    pub(crate) keys: Keys,
    pub(crate) branches: Index<Branch>,
    pub(crate) leaves: Index<Leaf<V>, Roster<V>>,
    pub(crate) stamps: Stamps,
    texts: Index<Text>,
    /// By whether the topic starts with `$`, and then by padding. Keeping `$` topics under anchors
    /// of their own is all that it takes to hide them from a leading wildcard.
    anchors: [[Anchor; LEAF_LEVELS + 1]; 2],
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

    pub(crate) fn stats(&self) -> TrieStats {
        let guard = &sync::pin();
        let (mut subscriptions, mut roster_bytes) = (0, 0);
        let leaves = self.leaves.usage(guard, |roster| {
            subscriptions += roster.subscriptions();
            roster_bytes += roster.bytes();
        });
        let (branches, texts) =
            (self.branches.usage(guard, |_| ()), self.texts.usage(guard, |_| ()));
        let fixed_bytes = size_of::<Self>() + Stamps::BYTES;
        TrieStats {
            subscriptions,
            filters: leaves.nodes,
            nodes: leaves.nodes + branches.nodes,
            interned_levels: texts.nodes,
            bytes: fixed_bytes + leaves.bytes + branches.bytes + texts.bytes + roster_bytes,
            contended_locks: leaves.contended_locks
                + branches.contended_locks
                + texts.contended_locks,
        }
    }
}

impl<V: Copy + Eq + Hash> Tree<V> {
    pub(crate) fn for_each(&self, mut visit: impl FnMut(&TopicFilter, V)) {
        let mut text = Vec::new();
        self.leaves.for_each(|leaf| {
            self.spell(leaf, &mut text);
            let filter = TopicFilter::from_bytes_within(&text, Limits::PROTOCOL);
            let filter = filter.expect("a leaf spells the filter that made it");
            leaf.values().for_each(|value| visit(filter, value));
        });
    }

    fn spell(&self, leaf: Node<'_, Leaf<V>>, text: &mut Vec<u8>) {
        let mut chain: Vec<_> =
            std::iter::successors(Some(leaf.parent()), |up| up.parent()).collect();
        let (anchor, guard) = (chain.pop(), &sync::pin());
        let is_anchor = |dollar, padding| anchor == Some(self.anchor(dollar, padding, guard));
        let padding = (1..=LEAF_LEVELS)
            .find(|&padding| is_anchor(false, padding) || is_anchor(true, padding));

        text.clear();
        let symbols = chain.iter().rev().map(|branch| branch.symbol()).chain(leaf.symbols());
        for symbol in symbols.skip(padding.unwrap_or(0)) {
            symbol.append_to(text);
            text.push(b'/');
        }
        if leaf.shape().ends_in_hash() {
            text.push(b'#');
        } else {
            text.pop();
        }
    }
}
