//! Short filters with no wildcard, which are kept whole in an index of their own.
//!
//! Only the name with the same bytes can match one. A single hash of the text finds it, with no
//! levels to split and no branches to follow or keep.

use std::hash::Hash;
use std::sync::atomic::Ordering::Relaxed;

use topicroute_topic::TopicFilter;

use super::roster::{self, Roster};
use crate::raw::{Index, Key, Leaf, Node};
use crate::stamps::Stamps;
use crate::sync::{self, AtomicBool};

/// Room for a UUID and as much again.
const MAX_BYTES: usize = 72;

/// A filter with a longer level than this goes in the tree, where the level is stored once.
const MAX_LEVEL_BYTES: usize = 39;

/// The text, whose length is the leaf's mark.
#[derive(Clone, Copy)]
pub(crate) struct Literal([u8; MAX_BYTES]);

impl Key for Literal {
    fn inherit(&self) -> Self {
        *self
    }
}

impl<V> Leaf<Literal, V> {
    #[inline(always)]
    pub(crate) fn text(&self) -> &[u8] {
        &self.key.0[..usize::from(self.mark)]
    }
}

pub(crate) struct Literals<V> {
    pub(crate) leaves: Index<Leaf<Literal, V>, Roster<V>>,
    /// Like a branch's summaries, it is set before an insert and never cleared.
    is_used: AtomicBool,
}

impl<V> Literals<V> {
    pub(super) fn new() -> Self {
        Self { leaves: Index::new(), is_used: AtomicBool::new(false) }
    }

    #[inline(always)]
    pub(crate) fn may_have(&self, text: &[u8]) -> bool {
        text.len() <= MAX_BYTES && self.is_used.load(Relaxed)
    }
}

impl<V: Copy + Eq + Hash> Literals<V> {
    pub(super) fn insert(&self, text: &[u8], hash: u64, value: V, stamps: &Stamps) -> Option<V> {
        self.leaves.prefetch_to_write(hash);
        stamps.prefetch_literal(hash);
        let guard = &sync::pin();
        if !self.is_used.load(Relaxed) {
            self.is_used.store(true, Relaxed);
        }
        let mut stripe = self.leaves.lock(hash, guard);
        let replaced = match stripe.find(hash, has(text)) {
            Some(leaf) => roster::insert(&mut stripe, leaf, value),
            None => {
                let mut key = Literal([0; MAX_BYTES]);
                key.0[..text.len()].copy_from_slice(text);
                roster::found(&mut stripe, Leaf::block(key, text.len() as u8, hash, &[value], 1));
                None
            }
        };
        stamps.bump_literal(hash);
        replaced
    }

    pub(super) fn remove(&self, text: &[u8], hash: u64, value: &V, stamps: &Stamps) -> Option<V> {
        self.leaves.prefetch_to_write(hash);
        stamps.prefetch_literal(hash);
        let guard = &sync::pin();
        let mut stripe = self.leaves.lock(hash, guard);
        let leaf = stripe.find(hash, has(text))?;
        let removal = roster::remove(&mut stripe, leaf, value)?;
        stamps.bump_literal(hash);
        Some(removal.value)
    }
}

/// Whether the filter belongs here, and not in the tree.
#[inline]
pub(crate) fn suits(filter: &TopicFilter) -> bool {
    let text = filter.as_str();
    text.len() <= MAX_BYTES
        && !text.ends_with('#')
        && !text.as_bytes().contains(&b'+')
        && (text.len() <= MAX_LEVEL_BYTES || filter.levels().all(|it| it.len() <= MAX_LEVEL_BYTES))
}

#[inline(always)]
pub(crate) fn has<V>(text: &[u8]) -> impl Fn(Node<'_, Leaf<Literal, V>>) -> bool + Copy {
    move |leaf| leaf.text() == text
}
