//! Counts kept for each thread, so that no two workers write one cache line for every message.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use crossbeam_utils::CachePadded;
use topicroute_trie::TrieStats;

/// Threads beyond this many share their counts with an earlier one.
const STRIPES: usize = 64;

/// Why a copy never reached its subscriber.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DropReason {
    /// The inbox was at its limit of messages or bytes.
    InboxFull,
    /// The session ended, before the copy reached its inbox or while it waited there.
    SessionEnded,
}

impl DropReason {
    /// Every reason.
    pub const ALL: &[Self] = &[Self::InboxFull, Self::SessionEnded];

    /// The value of the `reason` label in metrics.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::InboxFull => "inbox_full",
            Self::SessionEnded => "session_ended",
        }
    }
}

/// What a router holds, and has done since it was built.
///
/// When nothing is under way, `copies` is `deliveries` plus [`dropped`](Self::dropped) plus what
/// waits in inboxes. Otherwise the counts are read one by one, and may disagree a little.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct RouterStats {
    /// Open sessions.
    pub sessions: usize,
    /// Their subscriptions.
    pub subscriptions: usize,
    /// Messages routed, to anyone or no one.
    pub publishes: u64,
    /// Messages refused with a [`PublishError`](crate::PublishError).
    pub refused: u64,
    /// Messages routed that matched no subscription.
    pub unmatched: u64,
    /// Pairs of a message and a subscription that it matched.
    pub matches: u64,
    /// What those came to once each session's were merged.
    pub copies: u64,
    /// Copies that sessions have received.
    pub deliveries: u64,
    /// The index of subscriptions.
    pub trie: TrieStats,
    drops: [u64; DropReason::ALL.len()],
}

impl RouterStats {
    /// Copies dropped for any reason.
    pub fn dropped(&self) -> u64 {
        self.drops.iter().sum()
    }

    /// Copies dropped for this reason.
    pub fn dropped_for(&self, reason: DropReason) -> u64 {
        self.drops[reason as usize]
    }
}

#[derive(Default)]
pub(crate) struct Counter(AtomicU64);

impl Counter {
    /// Gives the count before.
    #[inline]
    pub(crate) fn add(&self, count: usize) -> u64 {
        self.0.fetch_add(count as u64, Relaxed)
    }
}

#[derive(Default)]
pub(crate) struct Tally {
    pub(crate) publishes: Counter,
    pub(crate) refused: Counter,
    pub(crate) unmatched: Counter,
    pub(crate) matches: Counter,
    pub(crate) copies: Counter,
    pub(crate) deliveries: Counter,
    drops: [Counter; DropReason::ALL.len()],
}

impl Tally {
    pub(crate) fn drops(&self, reason: DropReason) -> &Counter {
        &self.drops[reason as usize]
    }
}

pub(crate) struct Counters([CachePadded<Tally>; STRIPES]);

impl Counters {
    pub(crate) fn new() -> Self {
        Self(std::array::from_fn(|_| CachePadded::default()))
    }

    /// This thread's counts.
    #[inline]
    pub(crate) fn local(&self) -> &Tally {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static THREAD: usize = THREADS.fetch_add(1, Relaxed));
        &self.0[THREAD.with(|thread| thread % STRIPES)]
    }

    pub(crate) fn stats(&self, sessions: usize, trie: TrieStats) -> RouterStats {
        let sum = |pick: &dyn Fn(&Tally) -> &Counter| {
            self.0.iter().map(|tally| pick(tally).0.load(Relaxed)).sum()
        };
        RouterStats {
            sessions,
            subscriptions: trie.subscriptions,
            publishes: sum(&|tally| &tally.publishes),
            refused: sum(&|tally| &tally.refused),
            unmatched: sum(&|tally| &tally.unmatched),
            matches: sum(&|tally| &tally.matches),
            copies: sum(&|tally| &tally.copies),
            deliveries: sum(&|tally| &tally.deliveries),
            trie,
            drops: std::array::from_fn(|reason| sum(&|tally| &tally.drops[reason])),
        }
    }
}
