//! Compares filters with the topics that are really published.

mod cardinality;
mod frequent;
mod report;

use std::fmt;

use topicroute::trie::{Matcher, Trie};
use topicroute::{TopicFilter, TopicName};

use self::cardinality::Cardinality;
use self::frequent::Frequent;
pub use self::report::{LevelCardinality, TrafficReport, Unmatched};
use crate::nearest::nearest;
use crate::sorted::Sorted;

/// The levels whose cardinality is counted.
const LEVELS_COUNTED: usize = 32;

/// Takes any number of topics, in memory that depends on the filters alone.
///
/// ```
/// use topicroute::{TopicFilter, TopicName};
/// use topicroute_audit::{Slip, Traffic};
///
/// let mut traffic = Traffic::new([TopicFilter::new("plant/+/temperature")?]);
/// traffic.observe(TopicName::new("plant/boiler/temprature")?);
/// let report = traffic.report(10);
/// assert_eq!(report.unmatched_topics[0].slips, [Slip::Misspelling]);
/// assert_eq!(report.unused_filters, ["plant/+/temperature"]);
/// # Ok::<(), topicroute::TopicError>(())
/// ```
pub struct Traffic {
    sorted: Sorted,
    /// Its values are places in `sorted` and in `is_used`.
    matcher: Matcher<u32>,
    is_used: Vec<bool>,
    topics: u64,
    unmatched: u64,
    frequent: Frequent,
    levels: Vec<Cardinality>,
}

impl Traffic {
    /// A filter that is given twice counts once.
    pub fn new(filters: impl IntoIterator<Item = impl AsRef<TopicFilter>>) -> Self {
        let (sorted, trie) = (Sorted::new(filters), Trie::new());
        for (index, filter) in (0..).zip(sorted.filters()) {
            trie.insert(filter, index);
        }
        Self {
            matcher: trie.matcher(),
            is_used: vec![false; sorted.filters().len()],
            sorted,
            topics: 0,
            unmatched: 0,
            frequent: Frequent::default(),
            levels: Vec::new(),
        }
    }

    /// Counts one message published to `topic`.
    pub fn observe(&mut self, topic: &TopicName) {
        let mut is_matched = false;
        self.matcher.for_each_match(topic, |index| {
            (self.is_used[index as usize], is_matched) = (true, true);
        });
        self.topics += 1;
        if !is_matched {
            self.unmatched += 1;
            self.frequent.observe(topic);
        }
        for (depth, value) in topic.levels().take(LEVELS_COUNTED).enumerate() {
            self.levels.resize_with(self.levels.len().max(depth + 1), Cardinality::default);
            self.levels[depth].observe(value);
        }
    }

    /// Whether any filter matches `topic`. Nothing is counted.
    pub(crate) fn matches(&mut self, topic: &TopicName) -> bool {
        let mut is_matched = false;
        self.matcher.for_each_match(topic, |_| is_matched = true);
        is_matched
    }

    /// What has been seen so far, listing up to `most` unmatched topics and `most` unused filters.
    pub fn report(&self, most: usize) -> TrafficReport {
        let explain = |(topic, count): (&TopicName, u64)| {
            let (nearest, slips, reason) = match nearest(&self.sorted, topic) {
                Some(near) => (Some(near.filter.to_string()), near.slips, near.reason),
                None => (None, Vec::new(), "no filter is near".to_owned()),
            };
            Unmatched { topic: topic.to_string(), count, nearest, slips, reason }
        };
        let filters = self.sorted.filters().iter().zip(&self.is_used);
        let unused = filters.filter(|&(_, &is_used)| !is_used).map(|(filter, _)| filter);
        TrafficReport {
            version: 1,
            topics: self.topics,
            unmatched: self.unmatched,
            filters: self.is_used.len(),
            unused: unused.clone().count(),
            are_counts_exact: !self.frequent.has_forgotten,
            unmatched_topics: self.frequent.ranked().into_iter().take(most).map(explain).collect(),
            unused_filters: unused.take(most).map(ToString::to_string).collect(),
            levels: (1..).zip(&self.levels).map(|(level, values)| values.report(level)).collect(),
        }
    }
}

impl fmt::Debug for Traffic {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Traffic").field("topics", &self.topics).finish_non_exhaustive()
    }
}
