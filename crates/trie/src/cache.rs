//! One worker's results for recent topics.
//!
//! Text and values are appended to two arenas, and all is forgotten when one fills: a hit then has
//! nothing to update. A [`Stamp`] says whether an entry still holds.

use std::ops::Range;

use crate::stamps::{Stamp, Stamps};
use crate::stats::CacheStats;

/// What a hit earns and a miss costs. A cache that hits under 40% of the time loses credit.
const HIT_CREDIT: i32 = 3;
const MISS_COST: i32 = 2;
const MAX_CREDIT: i32 = 4096;

/// With no credit left, the cache lets this many topics pass, and then tries again with a little.
const NAP_TOPICS: u32 = 32_768;
const TRIAL_CREDIT: i32 = 512;

/// The share of the budget for each entry: its own size, its slots, its text and its values.
const TEXT_BYTES: usize = 80;
const VALUE_BYTES: usize = 112;
const SLOTS: usize = 4;
const ENTRY_BYTES: usize = size_of::<Entry>() + SLOTS * size_of::<u32>() + TEXT_BYTES + VALUE_BYTES;

/// Keeps every offset within 32 bits.
const MAX_ENTRIES: usize = 1 << 22;

/// The largest share of an arena that one topic may take.
const LARGEST_SHARE: usize = 8;

struct Entry {
    hash: u64,
    stamp: Stamp,
    text: Range<u32>,
    values: Range<u32>,
}

pub(crate) struct Cache<V> {
    /// Open addressing: an entry's index plus one, or zero. Empty until the first entry.
    slots: Vec<u32>,
    entries: Vec<Entry>,
    text: Vec<u8>,
    values: Vec<V>,
    max_entries: usize,
    credit: i32,
    nap: u32,
    stats: CacheStats,
}

fn span(range: &Range<u32>) -> Range<usize> {
    range.start as usize..range.end as usize
}

impl<V: Copy> Cache<V> {
    pub(crate) fn new(bytes: usize) -> Self {
        let fitting = (bytes / ENTRY_BYTES).min(MAX_ENTRIES);
        Self {
            slots: Vec::new(),
            entries: Vec::new(),
            text: Vec::new(),
            values: Vec::new(),
            max_entries: fitting.checked_ilog2().map_or(0, |log| 1 << log),
            credit: MAX_CREDIT,
            nap: 0,
            stats: CacheStats::default(),
        }
    }

    pub(crate) fn stats(&self) -> CacheStats {
        self.stats
    }

    /// Whether the next `topics` should be looked up at all.
    #[inline(always)]
    pub(crate) fn wants(&mut self, topics: usize) -> bool {
        if self.nap == 0 && self.max_entries > 0 {
            return true;
        }
        self.nap = self.nap.saturating_sub(topics as u32);
        self.stats.bypassed += topics as u64;
        false
    }

    /// Where the topic's values are, if they are known and current. Valid until the next `put`.
    #[inline(always)]
    pub(crate) fn get(&mut self, hash: u64, topic: &[u8], stamps: &Stamps) -> Option<Range<u32>> {
        if let Ok(index) = self.search(hash, topic)
            && stamps.is_current(&self.entries[index].stamp)
        {
            self.credit = (self.credit + HIT_CREDIT).min(MAX_CREDIT);
            self.stats.hits += 1;
            return Some(self.entries[index].values.clone());
        }
        self.stats.misses += 1;
        self.credit -= MISS_COST;
        if self.credit <= 0 {
            (self.credit, self.nap) = (TRIAL_CREDIT, NAP_TOPICS);
        }
        None
    }

    #[inline(always)]
    pub(crate) fn values(&self, place: &Range<u32>) -> &[V] {
        &self.values[span(place)]
    }

    /// The index of the topic's entry, or else the free slot where it would go.
    #[inline(always)]
    fn search(&self, hash: u64, topic: &[u8]) -> Result<usize, usize> {
        let mask = self.slots.len().wrapping_sub(1);
        let mut slot = hash as usize & mask;
        loop {
            let index = self.slots.get(slot).and_then(|index| index.checked_sub(1)).ok_or(slot)?;
            let entry = &self.entries[index as usize];
            if entry.hash == hash && self.text[span(&entry.text)] == *topic {
                return Ok(index as usize);
            }
            slot = (slot + 1) & mask;
        }
    }

    /// Remembers values that were read after `stamp` was taken, unless there are too many.
    pub(crate) fn put(
        &mut self,
        hash: u64,
        topic: &[u8],
        stamp: Stamp,
        values: impl Iterator<Item = V>,
    ) {
        let max_text = self.max_entries * TEXT_BYTES;
        let max_values = self.max_entries * VALUE_BYTES / size_of::<V>().max(1);
        let most_values = max_values / LARGEST_SHARE;
        if topic.len() > max_text / LARGEST_SHARE {
            return;
        }
        if self.slots.is_empty() {
            self.slots = vec![0; self.max_entries * SLOTS];
            self.entries.reserve_exact(self.max_entries);
            self.text.reserve_exact(max_text);
            self.values.reserve_exact(max_values);
        }
        if self.entries.len() == self.max_entries
            || self.text.len() + topic.len() > max_text
            || self.values.len() + most_values >= max_values
        {
            self.slots.fill(0);
            self.entries.clear();
            self.text.clear();
            self.values.clear();
        }

        let first = self.values.len();
        let mut values = values;
        self.values.extend(values.by_ref().take(most_values));
        if values.next().is_some() {
            return self.values.truncate(first);
        }
        let values = first as u32..self.values.len() as u32;
        match self.search(hash, topic) {
            Ok(index) => (self.entries[index].stamp, self.entries[index].values) = (stamp, values),
            Err(slot) => {
                let text = self.text.len() as u32..(self.text.len() + topic.len()) as u32;
                self.text.extend_from_slice(topic);
                self.entries.push(Entry { hash, stamp, text, values });
                self.slots[slot] = self.entries.len() as u32;
            }
        }
    }
}
