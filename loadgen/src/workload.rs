//! The subscriptions and topics of a run, in memory.

use std::fmt;
use std::ops::Range;
use std::time::Duration;

use topicroute::trie::Trie;
use topicroute::{SubscriptionFilter, TopicName};

use crate::behavior::Behavior;

/// How much a workload holds, known before it is made. The counts may be too large for an integer.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Size {
    pub(crate) subscribers: f64,
    pub(crate) subscriptions: f64,
    pub(crate) filter_levels: f64,
    pub(crate) filter_bytes: f64,
    pub(crate) topics: f64,
    pub(crate) topic_bytes: f64,
    pub(crate) retained: f64,
    pub(crate) retained_bytes: f64,
    /// Clients that have a task and a connection each.
    pub(crate) connections: f64,
    pub(crate) largest_payload: usize,
}

/// The subscribers of one `[[subscribers]]` table.
pub(crate) struct SubscriberClass {
    pub(crate) name: String,
    pub(crate) subscribers: Range<usize>,
    /// Their places in the list of subscriptions.
    pub(crate) subscriptions: Range<usize>,
    pub(crate) behavior: Behavior,
    /// Whether they are meant to get nothing.
    pub(crate) is_idle: bool,
}

/// Subscriptions, and the topics to publish to them. Every filter and name in it is valid.
#[derive(Default)]
pub struct Workload {
    pub(crate) filters: Lines,
    pub(crate) subscribers: Vec<usize>,
    pub(crate) topics: Lines,
    /// Each topic's payload size, or 0 for the run's own. Empty if no topic has one.
    pub(crate) payload_sizes: Vec<u32>,
    /// Names that have a retained message from the start.
    pub(crate) retained: Lines,
    /// In order. Every subscriber is in one.
    pub(crate) classes: Vec<SubscriberClass>,
    pub(crate) warnings: Vec<String>,
}

impl Workload {
    /// Each subscriber's number and filter. Subscribers are numbered from 0 as they first appear.
    pub fn subscriptions(&self) -> impl ExactSizeIterator<Item = (usize, &str)> + Clone {
        self.subscribers.iter().copied().zip(self.filters.iter())
    }

    /// The topic names, in publishing order.
    pub fn topics(&self) -> impl ExactSizeIterator<Item = &str> + Clone {
        self.topics.iter()
    }

    /// Lines of the files that were taken as they stand, but may not have been meant so.
    pub fn warnings(&self) -> impl Iterator<Item = &str> {
        self.warnings.iter().map(String::as_str)
    }

    pub(crate) fn subscribe(&mut self, subscriber: usize, filter: &str) {
        self.subscribers.push(subscriber);
        self.filters.push(filter);
    }

    pub(crate) fn payload_size(&self, position: usize) -> Option<usize> {
        self.payload_sizes.get(position).map(|&size| size as usize).filter(|&size| size > 0)
    }

    pub(crate) fn class_of(&self, subscriber: usize) -> usize {
        self.classes.partition_point(|class| class.subscribers.end <= subscriber)
    }

    pub(crate) fn behavior(&self, subscriber: usize) -> Behavior {
        self.classes[self.class_of(subscriber)].behavior
    }

    /// How far into its cycle a subscriber first leaves. Those that churn are evenly spaced, and the
    /// rest all go halfway through.
    pub(crate) fn stagger(&self, subscriber: usize) -> Duration {
        let SubscriberClass { subscribers, behavior, .. } =
            &self.classes[self.class_of(subscriber)];
        let share = match behavior {
            Behavior::Churn(_) => {
                (subscriber - subscribers.start) as f64 / subscribers.len() as f64
            }
            _ => 0.5,
        };
        behavior.cycle().map_or(Duration::ZERO, |cycle| cycle.every().mul_f64(share))
    }

    /// How long a run takes to see each behavior at least once.
    pub(crate) fn time_for_behaviors(&self) -> Duration {
        self.classes
            .iter()
            .map(|class| self.stagger(class.subscribers.start))
            .max()
            .unwrap_or_default()
    }

    /// Whether any topic, live or retained, matches a filter of this class.
    pub(crate) fn reaches(&self, class: &SubscriberClass) -> bool {
        let filters = Trie::new();
        for filter in
            class.subscriptions.clone().flat_map(|at| SubscriptionFilter::new(self.filters.get(at)))
        {
            filters.insert(filter.filter(), 0_u8);
        }
        let mut topics = self.topics().chain(self.retained.iter()).flat_map(TopicName::new);
        topics.any(|topic| filters.has_match(topic))
    }

    pub(crate) fn size(&self) -> Size {
        Size {
            subscribers: self.subscribers.iter().max().map_or(0.0, |&last| last as f64 + 1.0),
            subscriptions: self.filters.len() as f64,
            filter_levels: (self.filters.text.matches('/').count() + self.filters.len()) as f64,
            filter_bytes: self.filters.text.len() as f64,
            topics: self.topics.len() as f64,
            // Their text is in memory already.
            ..Size::default()
        }
    }
}

impl fmt::Debug for Workload {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Workload")
            .field("subscriptions", &self.subscriptions().len())
            .field("topics", &self.topics().len())
            .finish_non_exhaustive()
    }
}

/// Strings end to end, so that reading them in order costs a benchmark no cache misses of its own.
#[derive(Default)]
pub(crate) struct Lines {
    text: String,
    spans: Vec<Range<usize>>,
}

impl Lines {
    pub(crate) fn push(&mut self, line: &str) {
        self.spans.push(self.text.len()..self.text.len() + line.len());
        self.text.push_str(line);
    }

    pub(crate) fn len(&self) -> usize {
        self.spans.len()
    }

    /// Says how many it has taken out.
    pub(crate) fn retain(&mut self, is_kept: impl Fn(&str) -> bool) -> usize {
        let before = self.len();
        self.spans.retain(|span| is_kept(&self.text[span.clone()]));
        before - self.len()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.text.len()
    }

    pub(crate) fn get(&self, index: usize) -> &str {
        &self.text[self.spans[index].clone()]
    }

    pub(crate) fn iter(&self) -> impl ExactSizeIterator<Item = &str> + Clone {
        self.spans.iter().map(|span| &self.text[span.clone()])
    }
}
