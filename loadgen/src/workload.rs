use std::fmt;
use std::ops::Range;
use std::time::Duration;

use crate::scenario::{Habit, Size};

/// Subscriptions, and the topics to publish to them. Every filter and name in it is valid.
#[derive(Default)]
pub struct Workload {
    pub(crate) filters: Lines,
    pub(crate) subscribers: Vec<usize>,
    pub(crate) topics: Lines,
    /// Names that have a retained message from the start.
    pub(crate) retained: Lines,
    /// Runs of subscribers, in order. One that is in none is steady.
    pub(crate) habits: Vec<(Range<usize>, Habit)>,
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

    pub(crate) fn habit(&self, subscriber: usize) -> Habit {
        self.run_of(subscriber).map_or(Habit::Steady, |&(_, habit)| habit)
    }

    /// How far into its cycle a subscriber first leaves. Those that churn are evenly spaced, and the
    /// rest all go halfway through.
    pub(crate) fn stagger(&self, subscriber: usize) -> Duration {
        match self.run_of(subscriber) {
            Some((run, Habit::Churn(cycle))) => {
                cycle.every().mul_f64((subscriber - run.start) as f64 / run.len() as f64)
            }
            run => {
                run.and_then(|(_, habit)| habit.cycle()).map_or(Duration::ZERO, |it| it.every() / 2)
            }
        }
    }

    /// How long a run takes to see each habit at least once.
    pub(crate) fn time_for_habits(&self) -> Duration {
        self.habits.iter().map(|(run, _)| self.stagger(run.start)).max().unwrap_or_default()
    }

    fn run_of(&self, subscriber: usize) -> Option<&(Range<usize>, Habit)> {
        self.habits.get(self.habits.partition_point(|(run, _)| run.end <= subscriber))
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
