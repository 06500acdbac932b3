//! A sample of the topics that reached nobody, since a publisher's typo raises no error.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use ahash::RandomState;
use parking_lot::Mutex;
use topicroute_topic::{Limits, TopicName, TopicNameBuf};

/// The different names that one thread remembers.
const REMEMBERED: usize = 32;

/// Longer names are cut to this many bytes.
const LONGEST: usize = 512;

/// A name that was published lately, and that no filter matched.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct UnmatchedTopic {
    /// The name, or its first 512 bytes. It is a client's text: escape it before you show it.
    pub topic: TopicNameBuf,
    /// How often, since it came into the sample.
    pub publishes: u64,
}

/// One thread's ring of names and counts. Its strings are reused, so a flood allocates nothing.
#[derive(Default)]
pub(crate) struct RecentTopics {
    keys: RandomState,
    hashes: [u32; REMEMBERED],
    topics: Vec<(String, u64)>,
    next: usize,
}

impl RecentTopics {
    pub(crate) fn note(&mut self, topic: &TopicName) {
        let text = &topic.as_str()[..topic.as_str().floor_char_boundary(LONGEST)];
        let hash = self.keys.hash_one(text) as u32;
        if self.hashes.contains(&hash) {
            let mut known = self.hashes.iter().zip(&mut self.topics);
            if let Some((_, (_, count))) = known.find(|(h, known)| **h == hash && known.0 == text) {
                return *count += 1;
            }
        }
        self.topics.resize_with(self.topics.len().max(self.next + 1), Default::default);
        let (oldest, count) = &mut self.topics[self.next];
        text.clone_into(oldest);
        (*count, self.hashes[self.next]) = (1, hash);
        self.next = (self.next + 1) % REMEMBERED;
    }
}

/// The names in all threads' samples, the most frequent first.
pub(crate) fn merge<'a>(
    samples: impl Iterator<Item = &'a Mutex<RecentTopics>>,
) -> Vec<UnmatchedTopic> {
    let mut counts = BTreeMap::new();
    for sample in samples {
        for (text, count) in &sample.lock().topics {
            let topic = TopicName::new_within(text, Limits::PROTOCOL);
            *counts.entry(topic.expect("a name's start is a name").to_owned()).or_default() +=
                count;
        }
    }
    let topics = counts.into_iter().map(|(topic, publishes)| UnmatchedTopic { topic, publishes });
    let mut topics: Vec<_> = topics.collect();
    topics.sort_by_key(|topic| Reverse(topic.publishes));
    topics
}
