use std::sync::Arc;
use std::{fmt, mem};

use topicroute_topic::TopicName;

use crate::batch::{Batch, GROUP};
use crate::cache::Cache;
use crate::credit::Miss;
use crate::index::Index;
use crate::raw::Split;
use crate::stats::CacheStats;
use crate::sync;

/// Room for more values than this is freed once it has gone unused.
const KEPT_VALUES: usize = 1 << 12;

/// One worker's way into a [`Trie`](crate::Trie): scratch space, and a cache of recent topics.
///
/// Keep one for each thread, not for each connection. The cache is never stale, grows with the
/// topics that it sees, and steps aside while they do not repeat. Between calls a matcher holds its
/// cache and up to 512 KiB of scratch space. It keeps the trie's contents alive.
pub struct Matcher<V: Copy + 'static> {
    index: Arc<Index<V>>,
    cache: Cache<V>,
    split: Box<Split>,
    /// Made for the first batch.
    batch: Option<Box<Batch>>,
    /// The values to be arranged, when the cache does not have them.
    found: Vec<V>,
}

impl<V: Copy> Matcher<V> {
    pub(crate) fn new(index: Arc<Index<V>>, cache_bytes: usize) -> Self {
        Self {
            index,
            cache: Cache::new(cache_bytes),
            split: Box::default(),
            batch: None,
            found: Vec::new(),
        }
    }

    /// Calls `visit` with the value of each subscription that matches `topic`, in no set order.
    #[inline]
    pub fn for_each_match(&mut self, topic: &TopicName, visit: impl FnMut(V)) {
        if self.cache.credit.allows(1) {
            self.match_with_cache(topic.as_str().as_bytes(), Miss::Alone, visit);
        } else {
            self.search(topic.as_str().as_bytes(), visit);
        }
    }

    /// The same values as a slice, in the order that `arrange` gives them, and what it returned.
    ///
    /// While a topic's values stay in the cache, so does that result, and `arrange` is not called
    /// again. So pass the same function each time. The slice's memory is kept until the next call.
    #[inline]
    pub fn arranged_matches(
        &mut self,
        topic: &TopicName,
        arrange: impl FnOnce(&mut [V]) -> bool,
    ) -> (&[V], bool) {
        let name = topic.as_str().as_bytes();
        if self.found.capacity() > KEPT_VALUES.max(4 * self.found.len()) {
            self.found = Vec::new();
        }
        self.found.clear();
        let hash = self.cache.credit.allows(1).then(|| self.index.keys.text(name));
        if let Some(hit) = hash.and_then(|hash| self.cache.get(hash, name, &self.index.counters)) {
            return self.cache.arranged(hit, arrange);
        }
        let mut found = mem::take(&mut self.found);
        match hash {
            Some(hash) => {
                self.search_and_record(name, hash, Miss::Alone, |value| found.push(value))
            }
            None => self.search(name, |value| found.push(value)),
        }
        self.found = found;
        let note = arrange(&mut self.found);
        (&self.found, note)
    }

    #[inline(never)]
    fn search(&mut self, name: &[u8], mut visit: impl FnMut(V)) {
        let guard = &sync::pin();
        self.index.reader(guard).search_one(
            name,
            &mut self.split,
            #[inline(always)]
            move |values| values.for_each(&mut visit),
        );
    }

    #[inline(always)]
    fn match_with_cache(&mut self, name: &[u8], miss: Miss, mut visit: impl FnMut(V)) {
        let hash = self.index.keys.text(name);
        match self.cache.get(hash, name, &self.index.counters) {
            Some(hit) => self.cache.values(hit).iter().for_each(|&value| visit(value)),
            None => self.search_and_record(name, hash, miss, visit),
        }
    }

    #[inline(never)]
    fn search_and_record(&mut self, name: &[u8], hash: u32, miss: Miss, mut visit: impl FnMut(V)) {
        let Self { index, cache, split, .. } = self;
        cache.credit.count_miss(miss);
        let levels = split.fill(name, |level| index.keys.level(level));
        let Some(mut recording) = cache.record(name, levels, &index.counters) else {
            return self.search(name, visit);
        };
        index.reader(&sync::pin()).search_one(name, split, |values| {
            values.for_each(|value| {
                recording.push(value);
                visit(value);
            });
        });
        recording.finish(hash, name);
    }

    /// Matches many topics, faster than one at a time because their waits for memory overlap.
    /// While nearly all are found in the matcher's cache, there is little to gain.
    ///
    /// `visit` gets a topic's index in `topics` and a value. All of one topic's values come before
    /// any of the next one's. Sixteen topics are enough for the whole gain. Every topic's match
    /// counts as starting with this call, so it may not see a change that `visit` makes.
    pub fn for_each_match_in_batch<T: AsRef<TopicName>>(
        &mut self,
        topics: &[T],
        mut visit: impl FnMut(usize, V),
    ) {
        for (group, first) in topics.chunks(GROUP).zip((0..).step_by(GROUP)) {
            let texts = group.iter().map(|topic| topic.as_ref().as_str().as_bytes());
            if self.cache.credit.allows(group.len()) {
                for (name, index) in texts.zip(first..) {
                    self.match_with_cache(name, Miss::InBatch, |value| visit(index, value));
                }
            } else {
                let mut names = [&[][..]; GROUP];
                names.iter_mut().zip(texts).for_each(|(name, text)| *name = text);
                let visit = |index, value| visit(first + index, value);
                self.batch.get_or_insert_default().run(&self.index, &names[..group.len()], visit);
            }
        }
    }

    /// How the cache has done since the matcher was made.
    pub fn cache_stats(&self) -> CacheStats {
        self.cache.credit.stats
    }
}

impl<V: Copy> fmt::Debug for Matcher<V> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Matcher").field("cache", &self.cache_stats()).finish_non_exhaustive()
    }
}
