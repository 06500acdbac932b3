use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;
use topicroute_topic::TopicName;

use crate::cache::Cache;
use crate::stamps::Stamp;
use crate::stats::CacheStats;
use crate::tree::Tree;
use crate::walk::{GROUP, Walk};

/// One worker's way into a [`Trie`](crate::Trie): scratch space, and a cache of recent topics.
///
/// Keep one for each thread, not for each connection. The cache is never stale, and steps aside
/// while topics do not repeat. Between calls a matcher holds its cache and up to 512 KiB of
/// scratch space; what a wider match needed is freed at the next walk. It keeps the trie's contents
/// alive.
pub struct Matcher<V: Copy + 'static> {
    tree: Arc<Tree<V>>,
    cache: Cache<V>,
    walk: Box<Walk<V>>,
}

impl<V: Copy> Matcher<V> {
    pub(crate) fn new(tree: Arc<Tree<V>>, cache_bytes: usize) -> Self {
        Self { tree, cache: Cache::new(cache_bytes), walk: Box::new(Walk::new()) }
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
    fn walk_one(&mut self, topic: &TopicName, cache_as: Option<u64>, visit: impl FnMut(V)) {
        let (tree, pin) = (&*self.tree, &mut None);
        let entry = cache_as.map(|hash| (hash, tree.stamps.take(&tree.keys, topic, hash)));
        let hits = self.walk.run(tree, &[topic], pin);
        hits.values(0).for_each(visit);
        if let Some((hash, stamp)) = entry {
            self.cache.put(hash, topic.as_str().as_bytes(), stamp, hits.values(0));
        }
    }

    /// Matches many topics, faster than one at a time because their cache misses overlap.
    ///
    /// `visit` gets a topic's index in `topics` and a value. All of one topic's values come before
    /// any of the next one's. Sixteen topics are enough for the whole gain. Every topic's match
    /// counts as starting with this call, so it may not see a change that `visit` makes.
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
        let mut names = [group[0].as_ref(); GROUP];
        names.iter_mut().zip(group).for_each(|(name, topic)| *name = topic.as_ref());
        let pin = &mut None;
        let hits = self.walk.run(&self.tree, &names[..group.len()], pin);
        (0..group.len()).for_each(|index| hits.values(index).for_each(|value| visit(index, value)));
    }

    fn match_group_with_cache<T: AsRef<TopicName>>(
        &mut self,
        group: &[T],
        mut visit: impl FnMut(usize, V),
    ) {
        let (tree, pin) = (&*self.tree, &mut None);
        let mut cached: [Option<Range<u32>>; GROUP] = Default::default();
        let mut missed = SmallVec::<[&TopicName; GROUP]>::new();
        let mut entries = SmallVec::<[(u64, Stamp); GROUP]>::new();
        for (topic, cached) in group.iter().map(T::as_ref).zip(&mut cached) {
            let hash = tree.keys.hash_text(topic.as_str().as_bytes());
            *cached = self.cache.get(hash, topic.as_str().as_bytes(), &tree.stamps);
            if cached.is_none() {
                missed.push(topic);
                entries.push((hash, tree.stamps.take(&tree.keys, topic, hash)));
            }
        }
        let (hits, mut walked) = (self.walk.run(tree, &missed, pin), 0);
        for (index, cached) in cached[..group.len()].iter().enumerate() {
            if let Some(place) = cached {
                self.cache.values(place).iter().for_each(|&value| visit(index, value));
            } else {
                hits.values(walked).for_each(|value| visit(index, value));
                walked += 1;
            }
        }
        // Only now, since a `put` may forget the entries that the loop above reads.
        for (walked, (topic, &(hash, stamp))) in missed.iter().zip(&entries).enumerate() {
            self.cache.put(hash, topic.as_str().as_bytes(), stamp, hits.values(walked));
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
