use std::time::Duration;

/// How a workload's topics are published.
pub(super) struct Plan {
    pub(super) name: &'static str,
    pub(super) threads: usize,
    pub(super) batch: usize,
    /// How long to go round the topics, or `None` for once through.
    pub(super) duration: Option<Duration>,
    /// Publishes a second over all threads, or `None` for flat out.
    pub(super) rate: Option<f64>,
}

impl Plan {
    /// A run of topics for each thread, in order.
    pub(super) fn shares<'a, T>(
        &self,
        topics: &'a [T],
    ) -> impl Iterator<Item = &'a [T]> + use<'a, T> {
        let threads = self.threads;
        let edge = move |thread: usize| (thread * topics.len()).div_ceil(threads);
        (0..threads).map(move |thread| &topics[edge(thread)..edge(thread + 1)])
    }
}
