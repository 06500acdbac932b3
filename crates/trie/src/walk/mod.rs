//! Finds the leaves that match a group of names.
//!
//! At a million filters a match costs what its cache misses cost. So each lookup takes three
//! passes over all the live paths: ask for the bucket, read it and ask for the node, and check the
//! node. The misses of a wide match, or of a batch, then overlap.

mod hits;
mod search;

use smallvec::SmallVec;
use topicroute_topic::TopicName;

use crate::raw::{Leaf, Node, Reusable};
use crate::sync::{self, Guard};
use crate::tree::Tree;
use crate::tree::literal::{self, Literal};
use hits::Hits;
use search::{Levels, Search, split};

/// The most names in one walk: enough to keep the memory system busy.
pub(crate) const GROUP: usize = 16;

/// A name that may be a literal filter's text.
#[derive(Clone, Copy)]
struct Lookup<'g, V> {
    text: &'g [u8],
    hash: u64,
    guess: Option<Node<'g, Leaf<Literal, V>>>,
    name: u8,
}

/// Scratch space. It starts on the stack, and keeps what it grows to for the next walk.
pub(crate) struct Walk<V: Copy + 'static> {
    levels: Reusable<Levels<'static>>,
    search: Reusable<Search<'static, V>>,
    hits: Reusable<Hits<'static, V>>,
}

impl<V: Copy> Walk<V> {
    #[inline(always)]
    pub(crate) fn new() -> Self {
        Self {
            levels: Reusable::new(SmallVec::new()),
            search: Reusable::new(Search::new()),
            hits: Reusable::new(Hits::new()),
        }
    }

    /// Matches up to [`GROUP`] names, and leaves in `pin` what keeps the hits alive.
    ///
    /// Pinning waits for every earlier cache miss, so all that can go before it does.
    #[inline]
    pub(crate) fn run<'g>(
        &'g mut self,
        tree: &'g Tree<V>,
        names: &[&'g TopicName],
        pin: &'g mut Option<Guard>,
    ) -> &'g Hits<'g, V> {
        let hits = self.hits.lend();
        let mut found = hits.adding();
        let literals = &tree.literals;

        let mut lookups = SmallVec::<[Lookup<'g, V>; GROUP]>::new();
        for (name, text) in (0..).zip(names.iter().map(|name| name.as_str().as_bytes())) {
            if literals.may_have(text) {
                let hash = tree.keys.hash_text(text);
                literals.leaves.prefetch(hash);
                lookups.push(Lookup { text, hash, guess: None, name });
            }
        }
        let mut ends = [0; GROUP];
        let levels = (!tree.is_bare()).then(|| split(tree, names, self.levels.lend(), &mut ends));
        let guard = &*pin.insert(sync::pin());
        let search = levels.map(|levels| {
            let search = self.search.lend();
            search.descend(tree, names, levels, &ends, guard);
            search
        });
        for lookup in &mut lookups {
            lookup.guess = literals.leaves.guess(lookup.hash, guard);
        }
        if let Some(search) = search {
            search.resolve_probes(tree, &mut found, guard);
        }
        for &Lookup { text, hash, guess, name } in &lookups {
            if let Some(leaf) = literals.leaves.confirm(guess, hash, guard, literal::has(text)) {
                found.add(name, leaf.values());
            }
        }
        drop(found);
        hits
    }
}
