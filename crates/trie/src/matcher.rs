use std::ops::Range;
use std::sync::Arc;
use std::{fmt, hint, mem};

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
        if !self.cache.credit.allows(1) {
            return self.search_and_arrange(name, None, arrange);
        }
        let hash = self.index.keys.text(name);
        let Some(hit) = self.cache.get(hash, name, &self.index.counters) else {
            return self.search_and_arrange(name, Some(hash), arrange);
        };
        if self.found.capacity() > KEPT_VALUES {
            hint::cold_path();
            self.found = Vec::new();
        }
        self.cache.arranged(hit, arrange)
    }

    /// With the name's `hash`, it also caches what it finds.
    #[inline(never)]
    fn search_and_arrange(
        &mut self,
        name: &[u8],
        hash: Option<u32>,
        arrange: impl FnOnce(&mut [V]) -> bool,
    ) -> (&[V], bool) {
        if self.found.capacity() > KEPT_VALUES.max(4 * self.found.len()) {
            self.found = Vec::new();
        }
        self.found.clear();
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
                self.search_together(texts, |index, value| visit(first + index, value));
            }
        }
    }

    /// As [`for_each_match_in_batch`](Self::for_each_match_in_batch), but it adds the values to `values`.
    /// `place` gets each topic's index in turn, and the range there that holds its values.
    #[inline]
    pub fn collect_batch<T: AsRef<TopicName>>(
        &mut self,
        topics: &[T],
        values: &mut Vec<V>,
        mut place: impl FnMut(usize, Range<usize>),
    ) {
        for (group, first) in topics.chunks(GROUP).zip((0..).step_by(GROUP)) {
            let texts = group.iter().map(|topic| topic.as_ref().as_str().as_bytes());
            if self.cache.credit.allows(group.len()) {
                for (name, index) in texts.zip(first..) {
                    let (start, hash) = (values.len(), self.index.keys.text(name));
                    match self.cache.get(hash, name, &self.index.counters) {
                        Some(hit) => self.cache.append(hit, values),
                        None => {
                            self.search_and_record(name, hash, Miss::InBatch, |it| values.push(it))
                        }
                    }
                    place(index, start..values.len());
                }
            } else {
                let (mut end, mut counts) = (values.len(), [0; GROUP]);
                self.search_together(texts, |index, value| {
                    values.push(value);
                    counts[index % GROUP] += 1;
                });
                for (count, index) in counts[..group.len()].iter().zip(first..) {
                    end += count;
                    place(index, end - count..end);
                }
            }
        }
    }

    /// For [`GROUP`] names at most.
    #[inline(always)]
    fn search_together<'a>(
        &mut self,
        texts: impl ExactSizeIterator<Item = &'a [u8]>,
        visit: impl FnMut(usize, V),
    ) {
        let (mut names, count) = ([&[][..]; GROUP], texts.len());
        names.iter_mut().zip(texts).for_each(|(name, text)| *name = text);
        self.batch.get_or_insert_default().run(&self.index, &names[..count], visit);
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
