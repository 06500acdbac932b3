//! What the router reports through the [`metrics`](https://docs.rs/metrics) facade.
//!
//! Install any recorder, and call [`Router::maintain`](crate::Router::maintain) on a timer to bring
//! the counters and gauges up to date. Histograms take one publish in 64 as it happens. The figures
//! of several routers in one process add up.

use std::time::Duration;

use ::metrics::{
    Unit, counter, describe_counter, describe_gauge, describe_histogram, gauge, histogram,
};
use parking_lot::Mutex;

use crate::{DropReason, RouterStats};

const MATCH_DURATION: &str = "topicroute_match_duration_seconds";
const DELIVERY_LATENCY: &str = "topicroute_delivery_latency_seconds";
const FANOUT: &str = "topicroute_fanout_size";
const DROPPED: &str = "topicroute_dropped_total";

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
];

/// A metric's name, its help, and where the stats have it.
type Reading<T> = (&'static str, &'static str, fn(&RouterStats) -> T);

const COUNTERS: &[Reading<u64>] = &[
    ("topicroute_publishes_total", "Messages routed, to anyone or no one.", |s| s.publishes),
    ("topicroute_refused_publishes_total", "Messages refused, and so not routed.", |s| s.refused),
    ("topicroute_unmatched_publishes_total", "Messages that matched nothing.", |s| s.unmatched),
    ("topicroute_matches_total", "Pairs of a message and a matching subscription.", |s| s.matches),
    ("topicroute_deliveries_total", "Copies that sessions have received.", |s| s.deliveries),
];

const GAUGES: &[Reading<usize>] = &[
    ("topicroute_sessions", "Open sessions.", |s| s.sessions),
    ("topicroute_subscriptions", "Subscriptions of open sessions.", |s| s.subscriptions),
];

/// Moves the recorder's counters by what has changed. Nothing keeps a handle, since one made before
/// the recorder was installed would stay silent.
pub(crate) fn report(before: &RouterStats, now: &RouterStats) {
    for &(name, help, read) in COUNTERS {
        describe_counter!(name, Unit::Count, help);
        counter!(name).increment(read(now) - read(before));
    }
    describe_counter!(DROPPED, Unit::Count, "Copies that never reached their subscriber.");
    for &reason in DropReason::ALL {
        let dropped = now.dropped_for(reason) - before.dropped_for(reason);
        counter!(DROPPED, "reason" => reason.as_str()).increment(dropped);
    }
    // A gauge is the sum over the process's routers, and is set whole for the same reason.
    static TOTALS: Mutex<[usize; GAUGES.len()]> = Mutex::new([0; GAUGES.len()]);
    for (&(name, help, read), total) in GAUGES.iter().zip(TOTALS.lock().iter_mut()) {
        *total = *total + read(now) - read(before);
        describe_gauge!(name, Unit::Count, help);
        gauge!(name).set(*total as f64);
    }
    for (name, unit, help) in [
        (MATCH_DURATION, Unit::Seconds, "Time to match one topic, sampled."),
        (DELIVERY_LATENCY, Unit::Seconds, "Time from publish to receipt, sampled."),
        (FANOUT, Unit::Count, "Sessions that one message is routed to, sampled."),
    ] {
        describe_histogram!(name, unit, help);
        let _listed_even_when_empty = histogram!(name);
    }
}

/// Whether a thread's publish with this number is sampled. The golden ratio spaces the samples
/// evenly, and yet never falls in step with traffic that repeats.
#[inline]
pub(crate) fn is_sampled(publish: u64) -> bool {
    publish.wrapping_mul(0x9e37_79b9_7f4a_7c15) <= u64::MAX / 64
}

pub(crate) fn record_publish(match_duration: Duration, copies: usize) {
    histogram!(MATCH_DURATION).record(match_duration);
    histogram!(FANOUT).record(copies as f64);
}

pub(crate) fn record_receipt(latency: Duration) {
    histogram!(DELIVERY_LATENCY).record(latency);
}
