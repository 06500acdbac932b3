//! The load generator's own metrics, which it has against a broker too.

use metrics::{counter, describe_counter, describe_gauge, gauge};

use crate::check::{Counts, Faults, Latencies};

const FAULTS: &str = "topicroute_loadgen_faults_total";
const REQUESTED: &str = "topicroute_loadgen_requested_publishes_per_second";
const OUTSTANDING: &str = "topicroute_loadgen_outstanding_copies";
const LATENCY: &str = "topicroute_loadgen_latency_seconds";
const LAG: &str = "topicroute_loadgen_lag_seconds";
const RESIDENT: &str = "topicroute_loadgen_resident_bytes";

const PERCENTILES: [(&str, f64); 4] = [("p50", 0.5), ("p99", 0.99), ("p99.9", 0.999), ("max", 1.0)];

/// A metric's name, its help, and where the counts have it.
type Counter = (&'static str, &'static str, fn(&Counts) -> u64);

#[rustfmt::skip]
const COUNTERS: &[Counter] = &[
    ("topicroute_loadgen_publishes_total", "Messages published.", |c| c.publishes),
    ("topicroute_loadgen_matches_total", "Pairs of a message and a subscription.", |c| c.matches),
    ("topicroute_loadgen_unmatched_publishes_total", "Messages for nobody.", |c| c.unmatched),
    ("topicroute_loadgen_checked_publishes_total", "Messages that the naive matcher checks.", |c| c.checked),
    ("topicroute_loadgen_deliveries_total", "Copies that consumers received.", Counts::deliveries),
    ("topicroute_loadgen_replays_total", "Those that were retained messages.", |c| c.replays),
    ("topicroute_loadgen_resubscribes_total", "Times that a client subscribed again.", |c| c.resubscribes),
    ("topicroute_loadgen_reconnects_total", "Times that a client connected again.", |c| c.reconnects),
];

pub(super) fn begin(rate: Option<f64>) {
    COUNTERS.iter().for_each(|&(name, help, _)| describe_counter!(name, help));
    describe_counter!(FAULTS, "What the run's own checks have found wrong.");
    describe_gauge!(REQUESTED, "The planned rate, or 0 when flat out.");
    describe_gauge!(OUTSTANDING, "Copies that are due to arrive.");
    describe_gauge!(LATENCY, "Time from the planned publish to receipt, over the last second.");
    describe_gauge!(LAG, "Time from the planned publish to the real one, over the last second.");
    describe_gauge!(RESIDENT, "Resident memory of the load generator's process.");
    gauge!(REQUESTED).set(rate.unwrap_or(0.0));
}

pub(super) fn count(before: &Counts, now: &Counts, outstanding: u64, resident: u64) {
    COUNTERS.iter().for_each(|&(name, _, read)| counter!(name).increment(read(now) - read(before)));
    faults(before, &so_far(now));
    gauge!(OUTSTANDING).set(outstanding as f64);
    gauge!(RESIDENT).set(resident as f64);
}

/// Adds the faults that were not known at `before`.
pub(super) fn faults(before: &Counts, now: &Faults) {
    for ((kind, now), (_, before)) in now.by_kind().into_iter().zip(so_far(before).by_kind()) {
        counter!(FAULTS, "kind" => kind).increment(now.saturating_sub(before));
    }
}

/// Until a phase ends, a lost copy cannot be told from a slow one.
fn so_far(counts: &Counts) -> Faults {
    Faults {
        lost: 0,
        duplicated: counts.repeated,
        reordered: counts.late,
        mismatched: counts.strays,
    }
}

pub(super) fn percentiles(recent: &Latencies) {
    for (name, times) in [(LATENCY, &recent.delivery), (LAG, &recent.lag)] {
        for (label, share) in PERCENTILES {
            let seconds = if times.is_empty() {
                f64::NAN
            } else {
                times.value_at_quantile(share) as f64 / 1e9
            };
            gauge!(name, "percentile" => label).set(seconds);
        }
    }
}
