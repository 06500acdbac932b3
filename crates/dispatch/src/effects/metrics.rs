//! What the router reports through the [`metrics`](https://docs.rs/metrics) facade.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ::metrics::Unit::{Bytes, Count, Seconds};
use ::metrics::{
    Label, Unit, counter, describe_counter, describe_gauge, describe_histogram, gauge, histogram,
};
use parking_lot::Mutex;

use crate::types::clock::Nanos;
use crate::types::error::PublishError;
use crate::types::stats::{DropReason, RouterStats};

const MATCH_DURATION: &str = "topicroute_match_duration_seconds";
const DELIVERY_LATENCY: &str = "topicroute_delivery_latency_seconds";
const FANOUT: &str = "topicroute_fanout_size";
const INBOX_DEPTH: &str = "topicroute_inbox_depth";
const DROPPED: &str = "topicroute_dropped_total";
const REFUSED: &str = "topicroute_refused_publishes_total";
const CACHE_LOOKUPS: &str = "topicroute_cache_lookups_total";

/// Each histogram's name and bucket bounds. Without them an exporter serves summaries.
pub const HISTOGRAM_BUCKETS: &[(&str, &[f64])] = &[
    (
        MATCH_DURATION,
        &[5e-8, 1e-7, 2.5e-7, 5e-7, 1e-6, 2.5e-6, 5e-6, 1e-5, 2.5e-5, 1e-4, 1e-3, 1e-2],
    ),
    (
        DELIVERY_LATENCY,
        &[
            1e-6, 5e-6, 1e-5, 2.5e-5, 5e-5, 1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 1e-2, 2.5e-2,
            0.1, 1.0, 10.0,
        ],
    ),
    (FANOUT, &[0.0, 1.0, 2.0, 5.0, 10.0, 25.0, 50.0, 100.0, 250.0, 1e3, 1e4, 1e5, 1e6]),
    (INBOX_DEPTH, &[1.0, 2.0, 4.0, 16.0, 64.0, 256.0, 1024.0, 4096.0, 16_384.0, 65_536.0]),
];

/// What all of one router's metrics carry.
pub(crate) type Labels = Arc<[Label]>;

/// A metric's name, its unit, its help, and where the stats have it.
type Reading<T> = (&'static str, Unit, &'static str, fn(&RouterStats) -> T);

#[rustfmt::skip]
const COUNTERS: &[Reading<u64>] = &[
    ("topicroute_publishes_total", Count,
        "Messages routed, to anyone or no one.", |s| s.publishes),
    ("topicroute_published_bytes_total", Bytes,
        "Topics and payloads of the messages routed.", |s| s.published_bytes),
    ("topicroute_unmatched_publishes_total", Count,
        "Messages whose topic no filter matched.", |s| s.unmatched),
    ("topicroute_matches_total", Count,
        "Pairs of a message and a matching subscription or group.", |s| s.matches),
    ("topicroute_copies_total", Count,
        "Copies made for inboxes, dropped ones included.", |s| s.copies),
    ("topicroute_deliveries_total", Count,
        "Copies that sessions have received and settled.", |s| s.deliveries),
    ("topicroute_backpressured_publishes_total", Count,
        "Publishes that asked their publisher to wait.", |s| s.backpressured),
    ("topicroute_overflow_disconnects_total", Count,
        "Connections failed because their inbox overflowed.", |s| s.overflow_disconnects),
    ("topicroute_subscribes_total", Count,
        "Subscriptions added.", |s| s.subscribes),
    ("topicroute_unsubscribes_total", Count,
        "Subscriptions removed, singly or with their session.", |s| s.unsubscribes),
    ("topicroute_group_hand_backs_total", Count,
        "Copies that moved to another member of their group.", |s| s.hand_backs),
    ("topicroute_retained_replays_total", Count,
        "Copies of retained messages made for new subscriptions.", |s| s.replays),
    ("topicroute_retained_expired_total", Count,
        "Retained messages removed because they expired.", |s| s.retained_expired),
    ("topicroute_sessions_expired_total", Count,
        "Detached sessions ended because they expired.", |s| s.sessions_expired),
    ("topicroute_stalls_total", Count,
        "Times that a subscriber was found to have stalled.", |s| s.stalls),
    ("topicroute_takeovers_total", Count,
        "Connections that took their client id over from an open one.", |s| s.takeovers),
    ("topicroute_journal_commits_total", Count,
        "Commits of the journal that have been confirmed.", |s| s.journal_commits),
    ("topicroute_trie_contended_locks_total", Count,
        "Times that one of the trie's writers waited for another.", |s| s.trie.contended_locks),
];

#[rustfmt::skip]
const GAUGES: &[Reading<usize>] = &[
    ("topicroute_sessions", Count,
        "Sessions, attached or not.", |s| s.sessions),
    ("topicroute_detached_sessions", Count,
        "Sessions with no connection.", |s| s.detached_sessions),
    ("topicroute_stalled_sessions", Count,
        "Sessions that are behind, and take too little to slow publishers.", |s| s.stalled_sessions),
    ("topicroute_lagging_sessions", Count,
        "Attached sessions that have stalled, lose copies or are far behind.", |s| s.lagging_sessions),
    ("topicroute_slowed_publishers", Count,
        "Publishers that wait for subscribers, the budget or the disk.", |s| s.slowed_publishers),
    ("topicroute_contested_client_ids", Count,
        "Client ids that are taken over again and again.", |s| s.contested_client_ids),
    ("topicroute_subscriptions", Count,
        "Subscriptions, plain and shared.", |s| s.subscriptions),
    ("topicroute_groups", Count,
        "Shared groups.", |s| s.groups),
    ("topicroute_group_members", Count,
        "Members of shared groups.", |s| s.group_members),
    ("topicroute_unattended_groups", Count,
        "Shared groups whose members are all detached.", |s| s.unattended_groups),
    ("topicroute_unserved_groups", Count,
        "Shared groups with no attached member, for which messages come.", |s| s.unserved_groups),
    ("topicroute_queued_messages", Count,
        "Copies in inboxes, waiting or held.", |s| s.queued),
    ("topicroute_queued_bytes", Bytes,
        "What the copies in inboxes count for against the memory budget.", |s| s.queued_bytes),
    ("topicroute_memory_budget_bytes", Bytes,
        "What the router and its broker's reservations may hold.", |s| s.memory_budget),
    ("topicroute_memory_used_bytes", Bytes,
        "All that counts against the memory budget.", |s| s.memory_used),
    ("topicroute_retained_messages", Count,
        "Retained messages.", |s| s.retained),
    ("topicroute_retained_bytes", Bytes,
        "Topics, payloads and senders' ids of the retained messages.", |s| s.retained_bytes),
    ("topicroute_journal_backlog_bytes", Bytes,
        "Memory of the changes that wait for the journal's writer.", |s| s.journal_backlog_bytes),
    ("topicroute_journal_failed", Count,
        "Routers whose journal has failed, and which confirm nothing.", |s| s.has_journal_failed.into()),
    ("topicroute_trie_nodes", Count,
        "Nodes of the subscription trie.", |s| s.trie.nodes),
    ("topicroute_trie_interned_levels", Count,
        "Long levels that the trie stores once, apart.", |s| s.trie.interned_levels),
    ("topicroute_trie_bytes", Bytes,
        "Memory of the subscription trie.", |s| s.trie.bytes),
];

/// Gauges of which the greatest counts and not the sum, each with its `session` label.
#[rustfmt::skip]
const PEAKS: &[(&str, Reading<u64>)] = &[
    ("attached", (DEEPEST, Count, DEEPEST_HELP, |s| s.attached_queues.deepest as u64)),
    ("detached", (DEEPEST, Count, DEEPEST_HELP, |s| s.detached_queues.deepest as u64)),
    ("attached", (OLDEST, Seconds, OLDEST_HELP, |s| s.attached_queues.oldest.as_secs())),
    ("detached", (OLDEST, Seconds, OLDEST_HELP, |s| s.detached_queues.oldest.as_secs())),
];
const DEEPEST: &str = "topicroute_deepest_queue_messages";
const DEEPEST_HELP: &str = "The most copies in one inbox.";
const OLDEST: &str = "topicroute_oldest_queue_seconds";
const OLDEST_HELP: &str = "The longest that the first copy in an inbox has waited.";

/// The gauges of all the routers with the same labels.
#[derive(Default, PartialEq)]
struct Totals {
    sums: [u128; GAUGES.len()],
    /// How many routers have each value above zero.
    peaks: [BTreeMap<u64, usize>; PEAKS.len()],
}

/// The change from one reading of a router's stats to the next, ready for the recorder.
pub(crate) struct Report {
    labels: Labels,
    before: RouterStats,
    now: RouterStats,
    gauges: ([u128; GAUGES.len()], [u64; PEAKS.len()]),
}

impl Report {
    /// One router's reports must be made in order. They may be sent in any.
    pub(crate) fn new(labels: &Labels, before: RouterStats, now: RouterStats) -> Self {
        Self { labels: labels.clone(), gauges: move_gauges(labels, &before, &now), before, now }
    }

    /// For a router that is being dropped: takes its share back out of the gauges.
    pub(crate) fn last(labels: &Labels, before: RouterStats, now: RouterStats) -> Self {
        Self {
            labels: labels.clone(),
            gauges: move_gauges(labels, &before, &RouterStats::default()),
            before,
            now,
        }
    }

    /// Nothing keeps a handle, since one made before the recorder was installed would stay silent.
    pub(crate) fn send(&self) {
        report_counters(&self.labels, &self.before, &self.now);
        for (&(name, unit, help, _), &total) in GAUGES.iter().zip(&self.gauges.0) {
            describe_gauge!(name, unit, help);
            gauge!(name, self.labels.iter()).set(total as f64);
        }
        for (&(session, (name, unit, help, _)), &peak) in PEAKS.iter().zip(&self.gauges.1) {
            describe_gauge!(name, unit, help);
            gauge!(name, with(&self.labels, "session", session)).set(peak as f64);
        }
        describe_histograms(&self.labels);
    }
}

fn describe_histograms(labels: &[Label]) {
    for (name, unit, help) in [
        (MATCH_DURATION, Seconds, "Time to match one topic, sampled."),
        (DELIVERY_LATENCY, Seconds, "Time from publish to receipt, sampled."),
        (FANOUT, Count, "Copies that one message is routed to, sampled."),
        (INBOX_DEPTH, Count, "Copies in an inbox as one of them is received, sampled."),
    ] {
        describe_histogram!(name, unit, help);
        let _listed_even_when_empty = histogram!(name, labels.iter());
    }
}

fn with(labels: &[Label], name: &'static str, value: &'static str) -> Vec<Label> {
    [labels, &[Label::from_static_parts(name, value)]].concat()
}

fn report_counters(labels: &[Label], before: &RouterStats, now: &RouterStats) {
    let with = |name, value| with(labels, name, value);
    let growth = |read: &dyn Fn(&RouterStats) -> u64| read(now) - read(before);
    for &(name, unit, help, read) in COUNTERS {
        describe_counter!(name, unit, help);
        counter!(name, labels.iter()).increment(growth(&read));
    }
    describe_counter!(DROPPED, Count, "Copies that never reached their subscriber.");
    for &reason in DropReason::ALL {
        counter!(DROPPED, with("reason", reason.as_str()))
            .increment(growth(&|s| s.dropped_for(reason)));
    }
    describe_counter!(REFUSED, Count, "Messages refused, and so neither routed nor stored.");
    for (index, reason) in PublishError::REASONS.into_iter().enumerate() {
        counter!(REFUSED, with("reason", reason)).increment(growth(&|s| s.refusals[index]));
    }
    describe_counter!(
        CACHE_LOOKUPS,
        Count,
        "Topics that publishers' caches had, lacked or let pass."
    );
    counter!(CACHE_LOOKUPS, with("result", "hit")).increment(growth(&|s| s.cache.hits));
    counter!(CACHE_LOOKUPS, with("result", "miss")).increment(growth(&|s| s.cache.misses));
    counter!(CACHE_LOOKUPS, with("result", "bypass")).increment(growth(&|s| s.cache.bypassed));
}

/// A gauge covers the process's routers with the same labels, and is set whole, since the recorder
/// may have missed the earlier changes.
fn move_gauges(
    labels: &Labels,
    before: &RouterStats,
    now: &RouterStats,
) -> ([u128; GAUGES.len()], [u64; PEAKS.len()]) {
    static TOTALS: Mutex<BTreeMap<Labels, Totals>> = Mutex::new(BTreeMap::new());
    let mut all = TOTALS.lock();
    let mut totals = all.remove(labels).unwrap_or_default();
    for (&(.., read), total) in GAUGES.iter().zip(&mut totals.sums) {
        *total = *total + read(now) as u128 - read(before) as u128;
    }
    for (&(_, (.., read)), routers) in PEAKS.iter().zip(&mut totals.peaks) {
        routers.entry(read(before)).and_modify(|count| *count -= 1);
        *routers.entry(read(now)).or_default() += 1;
        routers.retain(|&value, &mut count| value > 0 && count > 0);
    }
    let greatest = |routers: &BTreeMap<u64, usize>| routers.keys().next_back().map_or(0, |&it| it);
    let gauges = (totals.sums, totals.peaks.each_ref().map(greatest));
    if totals != Totals::default() {
        all.insert(labels.clone(), totals);
    }
    gauges
}

/// Which of a thread's publishes go into the histograms.
pub(crate) struct Sampling {
    threshold: u64,
}

impl Sampling {
    pub(crate) const fn one_in(publishes: u32) -> Self {
        Self { threshold: if publishes == 0 { 0 } else { u64::MAX / publishes as u64 } }
    }

    /// The golden ratio spaces the samples evenly, and yet never falls in step with traffic that
    /// repeats.
    #[inline]
    pub(crate) fn takes(&self, publish: u64) -> bool {
        publish.wrapping_mul(0x9e37_79b9_7f4a_7c15) < self.threshold
    }
}

pub(crate) fn record_publish(labels: &[Label], match_duration: Duration, copies: usize) {
    histogram!(MATCH_DURATION, labels.iter()).record(match_duration);
    histogram!(FANOUT, labels.iter()).record(copies as f64);
}

/// Takes the time of each copy's publish, and the depth of its inbox.
pub(crate) fn record_receipts(labels: &[Label], now: Nanos, receipts: &[(Nanos, u32)]) {
    let (latency, depth) =
        (histogram!(DELIVERY_LATENCY, labels.iter()), histogram!(INBOX_DEPTH, labels.iter()));
    for &(published, copies) in receipts {
        latency.record(now.since(published));
        depth.record(copies);
    }
}
