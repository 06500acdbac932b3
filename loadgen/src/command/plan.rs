use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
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

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// From now on, Ctrl-C ends the publishing and not the process.
pub(super) fn catch_interrupts() -> Result<(), ctrlc::Error> {
    ctrlc::set_handler(|| INTERRUPTED.store(true, Relaxed))
}

impl Plan {
    /// Whether to stop publishing.
    pub(super) fn is_over(&self, elapsed: Duration) -> bool {
        INTERRUPTED.load(Relaxed) || self.duration.is_some_and(|duration| elapsed >= duration)
    }

    /// When the run's message with this number, from 0, is due at the planned rate.
    pub(super) fn due(&self, number: u64) -> Option<Duration> {
        Some(Duration::try_from_secs_f64(number as f64 / self.rate?).unwrap_or(Duration::MAX))
    }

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
