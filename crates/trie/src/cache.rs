//! One worker's results for recent topics.
//!
//! Text and values are appended to two arenas, and all is forgotten when one fills: a hit then has
//! nothing to update. It starts with room for a few topics, and grows each time that they fill it.

use std::ops::Range;

use crate::counters::{ChangeCounters, Stamp, Watch};
use crate::credit::Credit;
use crate::raw::{Levels, are_equal};

/// The share of the budget for each entry: its own size, its slots, its text and its values.
const TEXT_BYTES: usize = 80;
const VALUE_BYTES: usize = 112;
const SLOTS: usize = 4;
const ENTRY_BYTES: usize = size_of::<Entry>() + SLOTS * size_of::<u32>() + TEXT_BYTES + VALUE_BYTES;

/// Keeps every offset within 32 bits.
const MAX_ENTRIES: usize = 1 << 22;

/// The entries of a new cache, and the factor by which it grows.
const GROWTH: usize = 8;

/// The change counters that it asks for, for each entry.
const COUNTERS: usize = 32;

/// The largest share of an arena that one topic may take.
const LARGEST_SHARE: usize = 8;

/// Most topics have no more than this.
const FEW_VALUES: usize = 8;

struct Entry {
    hash: u32,
    stamp: Stamp,
    text_start: u32,
    text_len: u16,
    /// What was said of the values when they were arranged, if they have been.
    note: Option<bool>,
    values: Range<u32>,
}

pub(crate) struct Cache<V> {
    /// Open addressing: an entry's index plus one, or zero.
    slots: Vec<u32>,
    entries: Vec<Entry>,
    text: Vec<u8>,
    values: Vec<V>,
    /// What every entry's stamp refers to. There is none until the first miss.
    watch: Option<Watch>,
    /// The entries that it has room for now, and that its budget allows.
    room: usize,
    max_entries: usize,
    /// Whether the last topic had more values than its share.
    is_cramped: bool,
    pub(crate) credit: Credit,
}

/// The index of a current entry.
pub(crate) struct Hit(usize);

/// The values of one topic, as its match finds them.
pub(crate) struct Recording<'c, V> {
    cache: &'c mut Cache<V>,
    stamp: Stamp,
    first: usize,
    /// How many more fit in one topic's share. It goes below zero if there are too many.
    room: isize,
}

fn span(range: &Range<u32>) -> Range<usize> {
    range.start as usize..range.end as usize
}

impl<V: Copy> Cache<V> {
    pub(crate) fn new(bytes: usize) -> Self {
        let fitting = (bytes / ENTRY_BYTES).min(MAX_ENTRIES);
        let max_entries = fitting.checked_ilog2().map_or(0, |log| 1 << log);
        Self {
            slots: Vec::new(),
            entries: Vec::new(),
            text: Vec::new(),
            values: Vec::new(),
            watch: None,
            room: 0,
            max_entries,
            is_cramped: false,
            credit: Credit::new(max_entries > 0),
        }
    }

    /// The topic's entry, if it has one that is current.
    #[inline(always)]
    pub(crate) fn get(
        &mut self,
        hash: u32,
        topic: &[u8],
        counters: &ChangeCounters,
    ) -> Option<Hit> {
        let (watch, index) = (self.watch.as_ref()?, self.search(hash, topic).ok()?);
        let entry = &self.entries[index];
        if !(counters.are(watch) && watch.is_current(&entry.stamp)) {
            return None;
        }
        self.credit.count_hit(entry.values.len());
        Some(Hit(index))
    }

    #[inline(always)]
    pub(crate) fn values(&self, Hit(index): Hit) -> &[V] {
        &self.values[span(&self.entries[index].values)]
    }

    /// Adds the values to `out`. Copying a fixed number saves a branch on how many there are.
    #[inline(always)]
    pub(crate) fn append(&self, Hit(index): Hit, out: &mut Vec<V>) {
        let values = span(&self.entries[index].values);
        let end = out.len() + values.len();
        match self.values[values.start..].first_chunk::<FEW_VALUES>() {
            Some(few) if values.len() <= FEW_VALUES => out.extend_from_slice(few),
            _ => out.extend_from_slice(&self.values[values]),
        }
        out.truncate(end);
    }

    /// The values as `arrange` has left them, now or at an earlier hit, and what it said.
    #[inline(always)]
    pub(crate) fn arranged(
        &mut self,
        Hit(index): Hit,
        arrange: impl FnOnce(&mut [V]) -> bool,
    ) -> (&[V], bool) {
        let Entry { values, note, .. } = &mut self.entries[index];
        let values = &mut self.values[span(values)];
        let note = *note.get_or_insert_with(|| arrange(values));
        (values, note)
    }

    /// The index of the topic's entry, or else the free slot where it would go.
    #[inline(always)]
    fn search(&self, hash: u32, topic: &[u8]) -> Result<usize, usize> {
        let mask = self.slots.len().wrapping_sub(1);
        let mut slot = hash as usize & mask;
        loop {
            let index = self.slots.get(slot).and_then(|index| index.checked_sub(1)).ok_or(slot)?;
            let entry = &self.entries[index as usize];
            let start = entry.text_start as usize;
            let text = || &self.text[start..start + usize::from(entry.text_len)];
            if entry.hash == hash && are_equal(text(), topic) {
                return Ok(index as usize);
            }
            slot = (slot + 1) & mask;
        }
    }

    fn text_room(&self) -> usize {
        self.room * TEXT_BYTES
    }

    fn value_room(&self) -> usize {
        self.room * VALUE_BYTES / size_of::<V>().max(1)
    }

    /// Makes room for a topic and stamps it, unless it is too long. This must come before its match.
    pub(crate) fn record(
        &mut self,
        topic: &[u8],
        levels: Levels<'_>,
        counters: &ChangeCounters,
    ) -> Option<Recording<'_, V>> {
        if topic.len() > self.max_entries * TEXT_BYTES / LARGEST_SHARE {
            return None;
        }
        self.make_room(topic, counters);
        let stamp = self.watch.as_ref()?.stamp(levels);
        let (first, room) = (self.values.len(), (self.value_room() / LARGEST_SHARE) as isize);
        (self.text.len() + topic.len() <= self.text_room()).then_some(Recording {
            cache: self,
            stamp,
            first,
            room,
        })
    }

    fn make_room(&mut self, topic: &[u8], counters: &ChangeCounters) {
        let is_full =
            self.entries.len() == self.room || self.text.len() + topic.len() > self.text_room();
        let lacks_values =
            self.values.len() + self.value_room() / LARGEST_SHARE > self.value_room();
        // Values that newer ones have replaced are no reason to grow.
        let live_values = || self.entries.iter().map(|entry| entry.values.len()).sum::<usize>();
        let grows = self.room < self.max_entries
            && (is_full
                || self.is_cramped
                || (lacks_values && 2 * live_values() > self.value_room()));
        if grows {
            self.room = (self.room * GROWTH).max(GROWTH).min(self.max_entries);
            self.slots = vec![0; self.room * SLOTS];
            self.entries = Vec::with_capacity(self.room);
            self.text = Vec::with_capacity(self.text_room());
            self.values = Vec::with_capacity(self.value_room());
            self.is_cramped = false;
        }
        let is_watching = !grows && self.watch.as_ref().is_some_and(|watch| counters.are(watch));
        if !is_watching {
            self.watch = Some(counters.watch(self.room * COUNTERS));
        }
        if is_full || lacks_values || !is_watching {
            self.slots.fill(0);
            self.entries.clear();
            self.text.clear();
            self.values.clear();
        }
    }
}

impl<V: Copy> Recording<'_, V> {
    #[inline(always)]
    pub(crate) fn push(&mut self, value: V) {
        self.room -= 1;
        if self.room >= 0 {
            self.cache.values.push(value);
        }
    }

    pub(crate) fn finish(self, hash: u32, topic: &[u8]) {
        let Self { cache, stamp, first, room } = self;
        if room < 0 {
            cache.is_cramped = true;
            return cache.values.truncate(first);
        }
        let values = first as u32..cache.values.len() as u32;
        match cache.search(hash, topic) {
            Ok(index) => {
                let entry = &mut cache.entries[index];
                (entry.stamp, entry.values, entry.note) = (stamp, values, None);
            }
            Err(slot) => {
                let (text_start, text_len) = (cache.text.len() as u32, topic.len() as u16);
                cache.text.extend_from_slice(topic);
                cache.entries.push(Entry { hash, stamp, text_start, text_len, note: None, values });
                cache.slots[slot] = cache.entries.len() as u32;
            }
        }
    }
}
