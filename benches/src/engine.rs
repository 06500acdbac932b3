//! What every engine is asked to do, from text to subscribers, and how its answers are checked.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use topicroute::trie::{Matcher, Trie};
use topicroute::{TopicFilter, TopicName};
use topicroute_loadgen::{Scenario, Workload};

pub const BATCH: usize = 16;

/// A pass is repeated until it has taken this long, so that a quick one is not lost in the noise.
const SHORTEST_RUN: Duration = Duration::from_millis(300);

pub trait Engine: Default {
    /// The engine's own spelling of a filter, made before the clock starts.
    fn spell(filter: &str) -> String {
        filter.to_owned()
    }

    /// Gives the engine's reason if it refuses a valid MQTT filter, in its own spelling.
    fn check_filter(_filter: &str) -> Result<(), String> {
        Ok(())
    }

    /// Gives the engine's reason if it refuses a valid MQTT topic name.
    fn check_topic(_topic: &str) -> Result<(), String> {
        Ok(())
    }

    fn subscribe(&mut self, filter: &str, subscriber: u64);

    fn unsubscribe(&mut self, filter: &str, subscriber: u64);

    fn matches(&mut self, topic: &str, visit: impl FnMut(u64));

    fn matches_each(&mut self, topics: &[&str], mut visit: impl FnMut(usize, u64)) {
        for (index, topic) in topics.iter().enumerate() {
            self.matches(topic, |subscriber| visit(index, subscriber));
        }
    }

    fn matches_in_batches(&mut self, topics: &[&str], visit: impl FnMut(usize, u64)) {
        self.matches_each(topics, visit);
    }
}

/// A filter's subscribers, for engines that leave the container to the caller. A list is quickest
/// on these workloads, where few filters have many.
#[derive(Default)]
pub struct Subscribers(pub Vec<u64>);

impl Subscribers {
    pub fn add(&mut self, subscriber: u64) {
        if !self.0.contains(&subscriber) {
            self.0.push(subscriber);
        }
    }

    pub fn remove(&mut self, subscriber: u64) {
        self.0.retain(|&other| other != subscriber);
    }
}

/// The topics of one pass.
pub fn timed_topics(workload: &Workload, scenario: Scenario) -> Vec<&str> {
    workload.topics().take(if scenario == Scenario::Wild { 100_000 } else { 1_000_000 }).collect()
}

/// Which topics reached which subscribers, in a form that does not depend on their order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Digest {
    pub matches: u64,
    sum: u64,
}

impl Digest {
    #[inline(always)]
    pub fn add(&mut self, topic: usize, subscriber: u64) {
        let pair = ((topic as u64) << 32 ^ subscriber).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        self.matches += 1;
        self.sum = self.sum.wrapping_add(pair ^ pair >> 29);
    }
}

/// Nanoseconds for each of the `count` topics in `pass`, and what the pass found.
pub fn time_passes(count: usize, mut pass: impl FnMut(&mut Digest)) -> (f64, Digest) {
    let (started, mut first) = (Instant::now(), None);
    let mut passes = 0;
    loop {
        let mut digest = Digest::default();
        pass(&mut digest);
        assert_eq!(*first.get_or_insert(digest), digest, "two passes disagree");
        passes += 1;
        if started.elapsed() >= SHORTEST_RUN {
            return (started.elapsed().as_nanos() as f64 / (passes * count) as f64, digest);
        }
    }
}

pub fn filter(text: &str) -> &TopicFilter {
    TopicFilter::new(text).expect("a workload's filters are valid")
}

#[inline(always)]
pub fn name(text: &str) -> &TopicName {
    TopicName::new(text).expect("a workload's topics are valid")
}

/// This project's trie, in its default configuration.
pub struct Ours(Trie<u64>, Matcher<u64>);

impl Ours {
    pub fn trie(&self) -> &Trie<u64> {
        &self.0
    }
}

impl Default for Ours {
    fn default() -> Self {
        let trie = Trie::new();
        let matcher = trie.matcher();
        Self(trie, matcher)
    }
}

impl Engine for Ours {
    fn subscribe(&mut self, text: &str, subscriber: u64) {
        self.0.insert(filter(text), subscriber);
    }

    fn unsubscribe(&mut self, text: &str, subscriber: u64) {
        self.0.remove(filter(text), &subscriber);
    }

    #[inline(always)]
    fn matches(&mut self, topic: &str, visit: impl FnMut(u64)) {
        self.1.for_each_match(name(topic), visit);
    }

    fn matches_in_batches(&mut self, topics: &[&str], mut visit: impl FnMut(usize, u64)) {
        let mut names = Vec::with_capacity(BATCH);
        for (batch, first) in topics.chunks(BATCH).zip((0..).step_by(BATCH)) {
            names.clear();
            names.extend(batch.iter().map(|text| name(text)));
            self.1.for_each_match_in_batch(&names, |index, found| visit(first + index, found));
        }
    }
}
