use std::fmt;
use std::hash::Hash;
use std::sync::Arc;

use topicroute_topic::{TopicFilter, TopicName};

use crate::level::Keys;
use crate::matcher::Matcher;
use crate::stats::TrieStats;
use crate::sync;
use crate::tree::Tree;
use crate::walk::Walk;

/// Subscriptions, each a filter and a value, indexed for matching.
///
/// A value is small, such as a handle to a subscriber. As in a `HashSet`, its `Eq` and `Hash` say
/// which subscription it is, so fields that they leave out can hold options that
/// [`insert`](Self::insert) replaces. They run under a lock, and must not call the trie.
///
/// Like a standard collection, the trie holds whatever its owner puts in it: quotas belong with the
/// code that knows the clients. One filter takes up to a billion values.
pub struct Trie<V> {
    tree: Arc<Tree<V>>,
}

impl<V: Copy + Eq + Hash + Send + Sync + 'static> Trie<V> {
    /// An empty trie, of about 330 KiB.
    pub fn new() -> Self {
        Self::with_keys(Keys::random())
    }

    pub(crate) fn with_keys(keys: Keys) -> Self {
        Self { tree: Arc::new(Tree::new(keys)) }
    }

    /// Subscribes `value` to `filter`, in amortised O(depth). If the filter has an equal value
    /// already, that one is replaced atomically and returned.
    pub fn insert(&self, filter: &TopicFilter, value: V) -> Option<V> {
        self.tree.insert(filter, value)
    }

    /// Removes and returns the value of `filter` that equals `value`, in amortised O(depth).
    /// Filters are compared byte for byte.
    pub fn remove(&self, filter: &TopicFilter, value: &V) -> Option<V> {
        self.tree.remove(filter, value)
    }

    /// A handle for one worker's matches, with a cache of 1 MiB, or 4,096 topics.
    pub fn matcher(&self) -> Matcher<V> {
        self.matcher_with_cache(1 << 20)
    }

    /// A handle whose cache takes at most `bytes`, at 256 for each of a power of two of topics.
    /// Zero turns it off.
    pub fn matcher_with_cache(&self, bytes: usize) -> Matcher<V> {
        Matcher::new(Arc::clone(&self.tree), bytes)
    }

    /// Calls `visit` with the value of each subscription that matches `topic`, in no set order.
    ///
    /// This has no cache, and works on the stack. It allocates only for a name of over 20 levels,
    /// or one that meets over 60 branches or 120 filters. A [`Matcher`] keeps that memory.
    pub fn for_each_match(&self, topic: &TopicName, visit: impl FnMut(V)) {
        Walk::new().run(&self.tree, &[topic], &mut None).values(0).for_each(visit);
    }

    /// Whether any subscription matches `topic`. No value is read, however many there are.
    pub fn has_match(&self, topic: &TopicName) -> bool {
        Walk::new().run(&self.tree, &[topic], &mut None).leaves(0).next().is_some()
    }

    /// Calls `visit` for every subscription, in no set order and without stopping writers. Each
    /// one that stands throughout is visited exactly once.
    pub fn for_each(&self, visit: impl FnMut(&TopicFilter, V)) {
        self.tree.for_each(visit);
    }

    /// What the trie holds. This takes each writers' lock in turn, and does not walk the nodes.
    pub fn stats(&self) -> TrieStats {
        self.tree.stats()
    }

    /// Does a bounded share of freeing removed nodes, those that this thread removed included.
    ///
    /// Ordinary calls do the same as they go. Call it on a timer to get memory back while idle.
    pub fn reclaim(&self) {
        /// Memory is two epochs from being freed, and one round frees up to 512 nodes.
        const ROUNDS: usize = 16;
        (0..ROUNDS).for_each(|_| sync::pin().flush());
    }
}

impl<V: Copy + Eq + Hash + Send + Sync + 'static> Default for Trie<V> {
    fn default() -> Self {
        Self::new()
    }
}

impl<V> fmt::Debug for Trie<V> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Trie").field("stats", &self.tree.stats()).finish_non_exhaustive()
    }
}
