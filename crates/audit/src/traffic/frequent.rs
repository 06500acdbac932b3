//! The most frequent of endless topics, in bounded memory, after Misra and Gries.

use std::cmp::Reverse;

use ahash::AHashMap;
use topicroute::{TopicName, TopicNameBuf};

const MOST_TOPICS: usize = 20_000;
const MOST_BYTES: usize = 16 << 20;

#[derive(Clone, Copy)]
struct Tally {
    /// Since the topic came in.
    count: u64,
    /// The count, less what each thinning took. So a frequent topic gets in however late it starts.
    weight: u64,
}

#[derive(Default)]
pub(super) struct Frequent {
    topics: AHashMap<TopicNameBuf, Tally>,
    bytes: usize,
    pub(super) has_forgotten: bool,
}

impl Frequent {
    pub(super) fn observe(&mut self, topic: &TopicName) {
        if let Some(tally) = self.topics.get_mut(topic) {
            *tally = Tally { count: tally.count + 1, weight: tally.weight + 1 };
            return;
        }
        while self.topics.len() >= MOST_TOPICS || self.bytes >= MOST_BYTES {
            self.thin();
        }
        self.bytes += topic.as_str().len();
        self.topics.insert(topic.into(), Tally { count: 1, weight: 1 });
    }

    /// Forgets the lighter half.
    fn thin(&mut self) {
        let mut all: Vec<_> = self.topics.drain().collect();
        let half = all.len() / 2;
        let (kept, (_, median), _) = all.select_nth_unstable_by(half, |one, other| {
            other.1.weight.cmp(&one.1.weight).then_with(|| one.0.cmp(&other.0))
        });
        kept.iter_mut().for_each(|(_, tally)| tally.weight -= median.weight);
        self.bytes = kept.iter().map(|(topic, _)| topic.as_str().len()).sum();
        self.topics.extend(all.into_iter().take(half));
        self.has_forgotten = true;
    }

    /// The most frequent first.
    pub(super) fn ranked(&self) -> Vec<(&TopicName, u64)> {
        let mut all: Vec<_> =
            self.topics.iter().map(|(topic, tally)| (&**topic, tally.count)).collect();
        all.sort_unstable_by_key(|&(topic, count)| (Reverse(count), topic));
        all
    }
}
