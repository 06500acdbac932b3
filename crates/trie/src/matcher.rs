use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;
use topicroute_topic::TopicName;

use crate::cache::Cache;
use crate::raw::{Node, Reusable};
use crate::stamps::Stamp;
use crate::stats::CacheStats;
use crate::sync;
use crate::tree::Tree;
use crate::walk::{GROUP, Walk, Walks};

/// One worker's way into a [`Trie`](crate::Trie): scratch space, and a cache of recent topics.
///
/// Keep one for each thread, not for each connection. The cache is never stale, and steps aside
/// while topics do not repeat. Between calls a matcher holds its cache and up to 1 MiB of scratch
/// space, or more until the next call after a wider match. It keeps the trie's contents alive.
pub struct Matcher<V: 'static> {
    tree: Arc<Tree<V>>,
    cache: Cache<V>,
    walk: Box<Reusable<Walks<V>>>,
}

/// Where one topic of a batch gets its values.
enum Source {
    Cache(Range<u32>),
    Walk { name: usize, hash: u64, stamp: Stamp },
}

impl<V: Copy> Matcher<V> {
    pub(crate) fn new(tree: Arc<Tree<V>>, cache_bytes: usize) -> Self {
        Self { tree, cache: Cache::new(cache_bytes), walk: Box::new(Reusable::new(Walk::new())) }
    }

    /// Calls `visit` with the value of each subscription that matches `topic`, in no set order.
    #[inline]
    pub fn for_each_match(&mut self, topic: &TopicName, mut visit: impl FnMut(V)) {
        let mut cache_as = None;
        if self.cache.wants(1) {
            let text = topic.as_str().as_bytes();
            let hash = self.tree.keys.hash_text(text);
            if let Some(place) = self.cache.get(hash, text, &self.tree.stamps) {
                return self.cache.values(&place).iter().for_each(|&value| visit(value));
            }
            cache_as = Some(hash);
        }
        self.walk_one(topic, cache_as, visit);
    }

    #[inline(never)]
    fn walk_one(&mut self, topic: &TopicName, cache_as: Option<u64>, mut visit: impl FnMut(V)) {
        let (tree, guard, walk) = (&*self.tree, &sync::pin(), self.walk.lend());
        let levels = walk.add(tree, topic, guard);
        let entry = cache_as.map(|hash| (hash, tree.stamps.take(levels)));
        walk.run(tree, guard);
        walk.hits(0).for_each(|leaf| leaf.values().for_each(&mut visit));
        if let Some((hash, stamp)) = entry {
            let values = walk.hits(0).flat_map(Node::values);
            self.cache.put(hash, topic.as_str().as_bytes(), stamp, values);
        }
    }

    /// Matches many topics, faster than one at a time because their cache misses overlap.
    ///
    /// `visit` gets a topic's index in `topics` and a value. All of one topic's values come before
    /// any of the next one's. Sixteen topics are enough for the whole gain.
    pub fn for_each_match_in_batch<T: AsRef<TopicName>>(
        &mut self,
        topics: &[T],
        mut visit: impl FnMut(usize, V),
    ) {
        for (number, group) in topics.chunks(GROUP).enumerate() {
            let visit = |index, value| visit(number * GROUP + index, value);
            if self.cache.wants(group.len()) {
                self.match_group_with_cache(group, visit);
            } else {
                self.match_group(group, visit);
            }
        }
    }

    fn match_group<T: AsRef<TopicName>>(&mut self, group: &[T], mut visit: impl FnMut(usize, V)) {
        let (tree, guard, walk) = (&*self.tree, &sync::pin(), self.walk.lend());
        for topic in group {
            walk.add(tree, topic.as_ref(), guard);
        }
        walk.run(tree, guard);
        for index in 0..group.len() {
            walk.hits(index).for_each(|leaf| leaf.values().for_each(|value| visit(index, value)));
        }
    }

    fn match_group_with_cache<T: AsRef<TopicName>>(
        &mut self,
        group: &[T],
        mut visit: impl FnMut(usize, V),
    ) {
        let (tree, guard, walk) = (&*self.tree, &sync::pin(), self.walk.lend());
        let mut sources = SmallVec::<[(&[u8], Source); GROUP]>::new();
        let mut walked = 0;
        for topic in group.iter().map(T::as_ref) {
            let text = topic.as_str().as_bytes();
            let hash = tree.keys.hash_text(text);
            let cached = self.cache.get(hash, text, &tree.stamps);
            let source = cached.map(Source::Cache).unwrap_or_else(|| {
                let stamp = tree.stamps.take(walk.add(tree, topic, guard));
                walked += 1;
                Source::Walk { name: walked - 1, hash, stamp }
            });
            sources.push((text, source));
        }
        walk.run(tree, guard);

        for (index, (_, source)) in sources.iter().enumerate() {
            let mut visit = |value| visit(index, value);
            match source {
                Source::Cache(place) => self.cache.values(place).iter().copied().for_each(visit),
                Source::Walk { name, .. } => {
                    walk.hits(*name).for_each(|leaf| leaf.values().for_each(&mut visit));
                }
            }
        }
        // Only now, since a `put` may forget the entries that the loop above reads.
        for (text, source) in &sources {
            if let Source::Walk { name, hash, stamp } = *source {
                self.cache.put(hash, text, stamp, walk.hits(name).flat_map(Node::values));
            }
        }
    }

    /// How the cache has done since the matcher was made.
    pub fn cache_stats(&self) -> CacheStats {
        self.cache.stats()
    }
}

impl<V: Copy> fmt::Debug for Matcher<V> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Matcher").field("cache", &self.cache_stats()).finish_non_exhaustive()
    }
}
