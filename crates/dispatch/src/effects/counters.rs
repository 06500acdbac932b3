//! Counts kept for each thread, so that no two workers write one cache line for every message.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam_utils::CachePadded;
use parking_lot::Mutex;
use topicroute_trie::CacheStats;

use super::metrics::Labels;
use super::unmatched::RecentTopics;
use crate::types::clock::Second;
use crate::types::error::PublishError;
use crate::types::stats::{DropReason, RouterStats};

#[derive(Default)]
pub(crate) struct Counter(AtomicU64);

impl Counter {
    /// For a counter of this thread's own tally. Gives the count before.
    ///
    /// With one writer it needs no locked instruction, which would wait for every earlier cache miss.
    #[inline]
    pub(crate) fn add(&self, count: usize) -> u64 {
        let before = self.get();
        self.0.store(before.wrapping_add(count as u64), Relaxed);
        before
    }

    #[inline]
    pub(crate) fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

#[derive(Default)]
pub(crate) struct Tally {
    /// The router's, for the histograms.
    pub(crate) labels: Labels,
    /// Whether the router has a hook for them.
    pub(crate) reports_drops: bool,
    pub(crate) publishes: Counter,
    pub(crate) published_bytes: Counter,
    pub(crate) unmatched: Counter,
    pub(crate) matches: Counter,
    pub(crate) copies: Counter,
    pub(crate) deliveries: Counter,
    /// Memory that copies took as they entered inboxes, and gave back as they left.
    pub(crate) charged: Counter,
    pub(crate) released: Counter,
    pub(crate) replays: Counter,
    pub(crate) hand_backs: Counter,
    pub(crate) backpressured: Counter,
    pub(crate) overflow_disconnects: Counter,
    pub(crate) retained_expired: Counter,
    pub(crate) sessions_expired: Counter,
    pub(crate) stalls: Counter,
    pub(crate) takeovers: Counter,
    pub(crate) subscribes: Counter,
    pub(crate) unsubscribes: Counter,
    pub(crate) cache_hits: Counter,
    pub(crate) cache_misses: Counter,
    pub(crate) cache_bypassed: Counter,
    pub(crate) unmatched_topics: Mutex<RecentTopics>,
    /// Slots on their way to the lists of active inboxes and of those with waiting publishers, whose
    /// locks a publisher then need not take.
    pub(crate) newly_active: Mutex<Vec<u32>>,
    pub(crate) newly_awaited: Mutex<Vec<u32>>,
    /// A second in the high half, and in the low half a count within it.
    within_second: Counter,
    drops: [Counter; DropReason::ALL.len()],
    refusals: [Counter; PublishError::REASONS.len()],
}

impl Tally {
    pub(crate) fn drops(&self, reason: DropReason) -> &Counter {
        &self.drops[reason as usize]
    }

    /// How often this has been called before with the same second.
    pub(crate) fn count_within(&self, second: Second) -> u32 {
        let start = u64::from(second.get()) << 32;
        let before = self.within_second.get().max(start);
        self.within_second.0.store(before + 1, Relaxed);
        before as u32
    }

    /// Counts `error`, and passes it on.
    pub(crate) fn refuse(&self, error: PublishError) -> PublishError {
        self.refusals[error.reason()].add(1);
        error
    }
}

/// A tally for each [thread number](super::thread_number), made when it is first used.
pub(crate) struct Counters {
    tallies: boxcar::Vec<OnceLock<Box<CachePadded<Tally>>>>,
    pub(crate) labels: Labels,
    reports_drops: bool,
}

impl Counters {
    pub(crate) fn new(labels: Labels, reports_drops: bool) -> Self {
        Self { tallies: boxcar::Vec::new(), labels, reports_drops }
    }

    /// The counts of the thread that has this number now.
    #[inline]
    pub(crate) fn of_thread(&self, number: usize) -> &Tally {
        let Some(tally) = self.tallies.get(number).and_then(OnceLock::get) else {
            return self.add(number);
        };
        tally
    }

    #[cold]
    fn add(&self, number: usize) -> &Tally {
        let (labels, reports_drops) = (self.labels.clone(), self.reports_drops);
        let new = || Box::new(Tally { labels, reports_drops, ..Tally::default() }.into());
        loop {
            match self.tallies.get(number) {
                Some(tally) => return tally.get_or_init(new),
                None if self.tallies.count() <= number => _ = self.tallies.push(OnceLock::new()),
                // Another thread is half way through pushing it.
                None => std::thread::yield_now(),
            }
        }
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &Tally> {
        self.tallies.iter().filter_map(|(_, tally)| tally.get()).map(|tally| &***tally)
    }

    fn sum(&self, pick: impl Fn(&Tally) -> &Counter) -> u64 {
        self.all().fold(0, |sum, tally| sum.wrapping_add(pick(tally).get()))
    }

    /// All the memory that copies have ever taken, which wraps.
    pub(crate) fn charged(&self) -> u64 {
        self.sum(|tally| &tally.charged)
    }

    /// What inboxes hold, as the budget counts it. Releases are read last, so traffic that passes
    /// meanwhile can make the figure too low, but never too high.
    pub(crate) fn queued_bytes(&self) -> usize {
        let held = self.charged().wrapping_sub(self.sum(|tally| &tally.released));
        held.cast_signed().max(0) as usize
    }

    /// The stats that these counts give, with the rest left at zero.
    pub(crate) fn stats(&self) -> RouterStats {
        let mut cache = CacheStats::default();
        cache.hits = self.sum(|tally| &tally.cache_hits);
        cache.misses = self.sum(|tally| &tally.cache_misses);
        cache.bypassed = self.sum(|tally| &tally.cache_bypassed);
        let mut stats = RouterStats {
            queued_bytes: self.queued_bytes(),
            publishes: self.sum(|tally| &tally.publishes),
            published_bytes: self.sum(|tally| &tally.published_bytes),
            unmatched: self.sum(|tally| &tally.unmatched),
            matches: self.sum(|tally| &tally.matches),
            copies: self.sum(|tally| &tally.copies),
            deliveries: self.sum(|tally| &tally.deliveries),
            replays: self.sum(|tally| &tally.replays),
            hand_backs: self.sum(|tally| &tally.hand_backs),
            backpressured: self.sum(|tally| &tally.backpressured),
            overflow_disconnects: self.sum(|tally| &tally.overflow_disconnects),
            retained_expired: self.sum(|tally| &tally.retained_expired),
            sessions_expired: self.sum(|tally| &tally.sessions_expired),
            stalls: self.sum(|tally| &tally.stalls),
            takeovers: self.sum(|tally| &tally.takeovers),
            subscribes: self.sum(|tally| &tally.subscribes),
            unsubscribes: self.sum(|tally| &tally.unsubscribes),
            cache,
            drops: std::array::from_fn(|reason| self.sum(|tally| &tally.drops[reason])),
            refusals: std::array::from_fn(|reason| self.sum(|tally| &tally.refusals[reason])),
            ..RouterStats::default()
        };
        stats.refused = stats.refusals.iter().sum();
        stats.queued = stats.copies.saturating_sub(stats.deliveries + stats.dropped()) as usize;
        stats.subscriptions = stats.subscribes.saturating_sub(stats.unsubscribes) as usize;
        stats
    }
}
