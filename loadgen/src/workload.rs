use std::fmt::{self, Display, Write};

/// Subscriptions, and the topics to publish to them. Every filter and name in it is valid.
#[derive(Default)]
pub struct Workload {
    filters: Lines,
    subscribers: Vec<usize>,
    topics: Lines,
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

    pub(crate) fn subscribe(&mut self, subscriber: usize, filter: impl Display) {
        self.subscribers.push(subscriber);
        self.filters.push(filter);
    }

    pub(crate) fn publish(&mut self, topic: impl Display) {
        self.topics.push(topic);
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
struct Lines {
    text: String,
    spans: Vec<(usize, usize)>,
}

impl Lines {
    fn push(&mut self, line: impl Display) {
        let start = self.text.len();
        write!(self.text, "{line}").expect("a string takes any text");
        self.spans.push((start, self.text.len()));
    }

    fn iter(&self) -> impl ExactSizeIterator<Item = &str> + Clone {
        self.spans.iter().map(|&(start, end)| &self.text[start..end])
    }
}
