//! What a run found, as JSON and as a summary.

use std::fmt;
use std::time::Duration;

use ahash::AHashSet;
use hdrhistogram::Histogram;
use indicatif::HumanCount;
use serde::Serialize;

use super::plan::Plan;

/// Keys may be added within a version, but never removed or changed in meaning.
const VERSION: u32 = 1;

#[derive(Serialize)]
pub(crate) struct Report {
    version: u32,
    scenario: &'static str,
    threads: usize,
    batch: usize,
    requested_rate: Option<f64>,
    #[serde(flatten)]
    totals: Totals,
    seconds: f64,
    publishes_per_second: f64,
    bytes_per_subscription: Option<f64>,
    latency_ns: Percentiles,
    pub(super) broker: Option<Network>,
}

/// The settings of a run against a broker.
#[derive(Serialize)]
pub(super) struct Network {
    pub(super) address: String,
    pub(super) protocol: &'static str,
    pub(super) qos: u8,
    pub(super) payload_size: usize,
    pub(super) connections: usize,
}

#[derive(Default, Serialize)]
pub(super) struct Totals {
    pub(super) match_only: bool,
    pub(super) subscriptions: usize,
    pub(super) publishes: u64,
    pub(super) distinct_topics: usize,
    pub(super) matches: u64,
    pub(super) unmatched: u64,
    pub(super) deliveries: u64,
    pub(super) dropped: u64,
    pub(super) lost: u64,
    pub(super) duplicated: u64,
    pub(super) reordered: u64,
}

#[derive(Serialize)]
struct Percentiles {
    p50: u64,
    p99: u64,
    p999: u64,
    max: u64,
}

/// Nanoseconds to three figures. Anything over an hour counts as an hour.
pub(super) fn latency_histogram() -> Histogram<u64> {
    Histogram::new_with_max(3_600_000_000_000, 3).expect("the bounds are valid")
}

pub(super) fn count_distinct<'a>(topics: impl Iterator<Item = &'a &'a str>) -> usize {
    topics.collect::<AHashSet<_>>().len()
}

impl Report {
    pub(super) fn new(
        plan: &Plan,
        totals: Totals,
        elapsed: Duration,
        resident_growth: Option<u64>,
        latency: &Histogram<u64>,
    ) -> Self {
        let seconds = elapsed.max(Duration::from_nanos(1)).as_secs_f64();
        let [p50, p99, p999] = [0.5, 0.99, 0.999].map(|share| latency.value_at_quantile(share));
        Self {
            version: VERSION,
            scenario: plan.name,
            threads: plan.threads,
            batch: plan.batch,
            requested_rate: plan.rate,
            seconds,
            publishes_per_second: totals.publishes as f64 / seconds,
            bytes_per_subscription: resident_growth
                .map(|bytes| bytes as f64 / totals.subscriptions.max(1) as f64),
            broker: None,
            latency_ns: Percentiles { p50, p99, p999, max: latency.max() },
            totals,
        }
    }

    pub(crate) fn is_sound(&self) -> bool {
        self.totals.lost == 0 && self.totals.duplicated == 0 && self.totals.reordered == 0
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { scenario, seconds, threads, batch, totals, .. } = self;
        let plural = if *threads == 1 { "" } else { "s" };
        write!(out, "{scenario}: {seconds:.2} s on {threads} thread{plural}, ")?;
        match &self.broker {
            None => writeln!(out, "in batches of {batch}\n"),
            Some(Network { address, protocol, qos, connections, .. }) => {
                let connections = HumanCount(*connections as u64);
                writeln!(
                    out,
                    "{connections} connections to {address}, MQTT {protocol}, QoS {qos}\n"
                )
            }
        }?;

        let mut row = |label: &str, count: u64, note: &str| {
            let line = format!("  {label:<16}{:>14}   {note}", HumanCount(count).to_string());
            writeln!(out, "{}", line.trim_end())
        };
        let rate = |count: u64| {
            format!("{} a second", HumanCount((count as f64 / seconds).round() as u64))
        };
        let bytes = self
            .bytes_per_subscription
            .map_or(String::new(), |bytes| format!("{bytes:.0} bytes each"));
        let missed = 100.0 * totals.unmatched as f64 / totals.publishes.max(1) as f64;
        row("subscriptions", totals.subscriptions as u64, &bytes)?;
        row("publishes", totals.publishes, &rate(totals.publishes))?;
        row("distinct topics", totals.distinct_topics as u64, "")?;
        row("matches", totals.matches, &rate(totals.matches))?;
        row("unmatched", totals.unmatched, &format!("{missed:.1}% of publishes"))?;
        if !totals.match_only {
            row("deliveries", totals.deliveries, &rate(totals.deliveries))?;
            row("dropped", totals.dropped, "")?;
            row("lost", totals.lost, "")?;
            row("duplicated", totals.duplicated, "")?;
            row("reordered", totals.reordered, "")?;
        }

        let meaning = match (totals.match_only, self.requested_rate) {
            (true, _) => "One match, sampled",
            (false, Some(_)) => "Planned publish time to receipt",
            (false, None) => "Publish to receipt, with the queueing of a flat-out run",
        };
        let Percentiles { p50, p99, p999, max } = self.latency_ns;
        let [p50, p99, p999, max] = [p50, p99, p999, max].map(Duration::from_nanos);
        writeln!(
            out,
            "\n{meaning}:\n  p50 {p50:.1?}   p99 {p99:.1?}   p99.9 {p999:.1?}   max {max:.1?}"
        )
    }
}
