//! The version of each retained message and deletion, and what the bucket has yet to be told.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use ahash::AHashMap;
use topicroute::{Confirmation, Promise, TopicName, TopicNameBuf};

use super::lane::promise;
use crate::wire::frame::{self, Head};

/// How long the bucket has to show a change before this node writes it, again or for another node.
const PATIENCE: Duration = Duration::from_secs(2);

/// What the memory of a deletion counts for, besides its name.
const OVERHEAD: usize = 128;

/// The most deletions forgotten in one round of upkeep, unless they are over that limit.
const FORGOTTEN_AT_ONCE: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Version {
    pub(crate) time: u64,
    pub(crate) node: u64,
}

impl Version {
    pub(crate) fn of(head: &Head<'_>) -> Self {
        Self { time: head.version.unwrap_or(0), node: head.node }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Entry {
    pub(crate) version: Version,
    /// When it was deleted, or expires.
    pub(crate) ends: Option<u64>,
    /// Whether the router had room for it.
    pub(crate) is_kept: bool,
    /// Whether this node sent it through the streams.
    pub(crate) was_streamed: bool,
    /// Its place in the bucket, or 0 if that is not known.
    revision: u64,
}

impl Entry {
    pub(crate) fn new(version: Version, ends: Option<u64>) -> Self {
        Self { version, ends, is_kept: true, was_streamed: false, revision: 0 }
    }

    pub(crate) fn without_message(version: Version) -> Self {
        Self { is_kept: false, ..Self::new(version, Some(frame::now())) }
    }
}

/// What a topic's publishers wait for. It succeeds when it is dropped, as when the bucket goes down,
/// unless it has been made to fail.
#[derive(Default)]
pub(crate) struct Write(Option<Promise>);

impl Write {
    pub(crate) fn fail(mut self) {
        self.0 = None;
    }
}

impl Drop for Write {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(Promise::keep);
    }
}

#[derive(Default)]
pub(crate) struct Ledger {
    entries: AHashMap<TopicNameBuf, Entry>,
    /// The entries that will end, and those that have, with the bytes of the latter.
    expiries: BTreeSet<(u64, TopicNameBuf)>,
    endings: BTreeSet<(u64, TopicNameBuf)>,
    ending_bytes: usize,
    /// The entries that the bucket has not shown, and when to write each.
    unstored: AHashMap<TopicNameBuf, Instant>,
    /// Those to write now.
    pub(crate) due: AHashMap<TopicNameBuf, Write>,
    /// Forgotten deletions to take out of the bucket, each up to a revision.
    pub(crate) purges: Vec<(TopicNameBuf, u64)>,
    /// Ends when `due` has been written. `None` while the bucket is down.
    pub(crate) written: Option<Promise>,
}

impl Ledger {
    /// Ends when the bucket has been written, or is down.
    pub(crate) fn next_write(&self) -> Confirmation {
        self.written.as_ref().map_or(Confirmation::READY, Promise::confirmation)
    }

    pub(crate) fn get(&self, topic: &TopicName) -> Option<Entry> {
        self.entries.get(topic).copied()
    }

    pub(crate) fn set(&mut self, topic: &TopicName, entry: Entry) {
        let old = self.entries.insert(topic.to_owned(), entry);
        self.remove_ending(topic, old);
        self.expiries.extend(entry.ends.map(|ends| (ends, topic.to_owned())));
        self.unstored.insert(topic.to_owned(), Instant::now() + PATIENCE);
    }

    pub(crate) fn remove(&mut self, topic: &TopicName) -> Option<Entry> {
        let old = self.entries.remove(topic);
        self.remove_ending(topic, old);
        self.unstored.remove(topic);
        self.due.remove(topic);
        old
    }

    /// The bucket has the topic's entry, at this revision.
    pub(crate) fn found(&mut self, topic: &TopicName, revision: u64) {
        self.entries.get_mut(topic).into_iter().for_each(|entry| entry.revision = revision);
        self.unstored.remove(topic);
    }

    /// The bucket has something older.
    pub(crate) fn mark_unstored(&mut self, topic: &TopicName) {
        self.unstored.entry(topic.to_owned()).or_insert_with(|| Instant::now() + PATIENCE);
    }

    /// For a bucket that is about to be read from the start, and may be a new one.
    pub(crate) fn mark_all_unstored(&mut self) {
        let now = Instant::now();
        self.purges.clear();
        for (topic, entry) in &mut self.entries {
            entry.revision = 0;
            self.unstored.insert(topic.clone(), now);
        }
    }

    pub(crate) fn is_unstored(&self, topic: &TopicName) -> bool {
        self.unstored.contains_key(topic)
    }

    pub(crate) fn unstored_count(&self) -> usize {
        self.unstored.len()
    }

    pub(crate) fn write_soon(&mut self, topic: &TopicName) -> Confirmation {
        if self.written.is_none() {
            return Confirmation::READY;
        }
        let Write(write) = self.due.entry(topic.to_owned()).or_default();
        write.get_or_insert_with(promise).confirmation()
    }

    /// Makes due what the bucket has had long enough to show.
    pub(crate) fn schedule_overdue(&mut self, now: Instant) {
        if self.unstored.len() * 8 < self.unstored.capacity() {
            self.unstored.shrink_to_fit();
        }
        if self.written.is_some() {
            for (topic, due) in self.unstored.iter_mut().filter(|(_, due)| **due <= now) {
                self.due.entry(topic.clone()).or_default();
                *due = now + PATIENCE;
            }
        }
    }

    /// Forgets what ended before `horizon`, and more while what has ended takes over `most_bytes`.
    pub(crate) fn forget_ended(&mut self, horizon: u64, now: u64, most_bytes: usize) {
        while self.expiries.first().is_some_and(|(ends, _)| *ends <= now)
            && let Some(ending) = self.expiries.pop_first()
        {
            self.ending_bytes += OVERHEAD + ending.1.as_str().len();
            self.endings.insert(ending);
        }
        while let Some((ends, topic)) = self.endings.first().cloned() {
            let has_room = self.purges.len() < FORGOTTEN_AT_ONCE;
            if !(ends <= horizon && has_room || self.ending_bytes > most_bytes) {
                return;
            }
            let revision =
                self.remove(&topic).filter(|entry| entry.is_kept).map_or(0, |entry| entry.revision);
            if revision > 0 && has_room && self.written.is_some() {
                self.purges.push((topic, revision));
            }
        }
    }

    fn remove_ending(&mut self, topic: &TopicName, old: Option<Entry>) {
        let Some(ends) = old.and_then(|old| old.ends) else { return };
        let ending = (ends, topic.to_owned());
        if !self.expiries.remove(&ending) && self.endings.remove(&ending) {
            self.ending_bytes -= OVERHEAD + topic.as_str().len();
        }
    }
}

#[test]
fn only_what_has_ended_counts_against_the_memory_of_deletions() {
    let (mut ledger, name) = (Ledger::default(), |text| TopicName::new(text).unwrap());
    for (topic, ends) in [("a", 5), ("b", 90), ("c", 95), ("d", 99)] {
        ledger.set(name(topic), Entry::new(Version { time: 1, node: 1 }, Some(ends)));
    }
    for (now, kept) in [(10, "abcd"), (90, "abcd"), (95, "bcd"), (100, "cd")] {
        ledger.forget_ended(0, now, 2 * (OVERHEAD + 1));
        let known = ["a", "b", "c", "d"].into_iter().filter(|it| ledger.get(name(it)).is_some());
        assert_eq!(String::from_iter(known), kept);
    }
}
