use std::fmt;
use std::hash::Hash;
use std::sync::Arc;

use topicroute_topic::{TopicFilter, TopicName};

use crate::hash::Keys;
use crate::index::Index;
use crate::matcher::Matcher;
use crate::raw::Split;
use crate::shapes::SLOTS;
use crate::stats::TrieStats;
use crate::sync;

/// Subscriptions, each a filter and a value, indexed for matching.
///
/// A value is small, such as a handle to a subscriber. As in a `HashSet`, its `Eq` and `Hash` say
/// which subscription it is, so fields that they leave out can hold options that
/// [`insert`](Self::insert) replaces. They run under a lock, and must not call the trie.
///
/// Like a standard collection, the trie holds whatever its owner puts in it: quotas belong with the
/// code that knows the clients. One filter takes up to a billion values.
///
/// Like a `Mutex`, it is invariant in `V`:
///
/// ```compile_fail
/// use topicroute_trie::Trie;
///
/// fn widen(trie: &Trie<for<'a> fn(&'a str)>) -> &Trie<fn(&'static str)> {
///     trie
/// }
/// ```
pub struct Trie<V> {
    pub(crate) index: Arc<Index<V>>,
}

impl<V: Copy + Eq + Hash + Send + Sync + 'static> Trie<V> {
    /// An empty trie, of about 4 KiB.
    pub fn new() -> Self {
        // The fuzz target gets hashes that often collide, and so few shapes that most use the tree.
        #[cfg(fuzzing)]
        return Self::with(Keys::fixed(0xe000_0301), SLOTS / 16);
        #[cfg(not(fuzzing))]
        Self::with(Keys::random(), SLOTS)
    }

    pub(crate) fn with(keys: Keys, shape_slots: usize) -> Self {
        Self { index: Arc::new(Index::new(keys, shape_slots)) }
    }

    /// Subscribes `value` to `filter`, in amortised O(depth). If the filter has an equal value
    /// already, that one is replaced atomically and returned.
    pub fn insert(&self, filter: &TopicFilter, value: V) -> Option<V> {
        self.index.insert(filter, value)
    }

    /// Removes and returns the value of `filter` that equals `value`, in amortised O(depth).
    /// Filters are compared byte for byte.
    pub fn remove(&self, filter: &TopicFilter, value: &V) -> Option<V> {
        self.index.remove(filter, *value)
    }

    /// A handle for one worker's matches, with a cache that grows to 1 MiB, or 4,096 topics.
    pub fn matcher(&self) -> Matcher<V> {
        self.matcher_with_cache(1 << 20)
    }

    /// A handle whose cache takes at most `bytes`, at 256 for each of a power of two of topics.
    /// Zero turns it off.
    pub fn matcher_with_cache(&self, bytes: usize) -> Matcher<V> {
        Matcher::new(Arc::clone(&self.index), bytes)
    }

    /// Calls `visit` with the value of each subscription that matches `topic`, in no set order.
    ///
    /// This has no cache, and works on the stack. It allocates only for a name of over 32 levels,
    /// or one that the first levels of hundreds of shapes of filter fit.
    pub fn for_each_match(&self, topic: &TopicName, mut visit: impl FnMut(V)) {
        let (name, split) = (topic.as_str().as_bytes(), &mut Split::default());
        self.index
            .reader(&sync::pin())
            .search_one(name, split, move |values| values.for_each(&mut visit));
    }

    /// Whether any subscription matches `topic`. No value is read, however many there are.
    pub fn has_match(&self, topic: &TopicName) -> bool {
        let (name, mut has_match) = (topic.as_str().as_bytes(), false);
        self.index
            .reader(&sync::pin())
            .search_one(name, &mut Split::default(), |_| has_match = true);
        has_match
    }

    /// Calls `visit` for every subscription, in no set order and without stopping writers. Each
    /// one that stands throughout is visited exactly once.
    pub fn for_each(&self, visit: impl FnMut(&TopicFilter, V)) {
        self.index.for_each(visit);
    }

    /// What the trie holds. This takes each writers' lock in turn, and does not walk the nodes.
    pub fn stats(&self) -> TrieStats {
        self.index.stats()
    }

    /// Does a bounded share of freeing removed nodes, those that this thread removed included.
    ///
    /// Ordinary calls do the same as they go. Call it on a timer to get memory back while idle. It
    /// also frees the few KiB that are kept for a shape of filter to come back, and up to 128 KiB
    /// that served the caches of matchers which have all been dropped.
    pub fn reclaim(&self) {
        self.index.reclaim();
    }
}

impl<V: Copy + Eq + Hash + Send + Sync + 'static> Default for Trie<V> {
    fn default() -> Self {
        Self::new()
    }
}

impl<V> fmt::Debug for Trie<V> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Trie").field("stats", &self.index.stats()).finish_non_exhaustive()
    }
}
