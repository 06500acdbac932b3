//! What one phase found, and whether that is good enough.

use std::time::Duration;

use ahash::AHashSet;
use indicatif::HumanCount;
use topicroute::DropReason;

use super::{Phase, Plan, Point};
use crate::Workload;
use crate::check::{Counts, Faults, Latencies};

/// A paced run that achieves less than this share of its rate has fallen behind.
pub(crate) const KEEPING_UP: f64 = 0.99;

pub(crate) struct Outcome {
    pub(crate) phase: Phase,
    /// As in [`Driven`](super::Driven).
    pub(crate) sent: Vec<u64>,
    pub(crate) counts: Counts,
    pub(crate) faults: Faults,
    pub(crate) drops: Vec<(DropReason, u64)>,
    /// What its checks found wrong, in words.
    pub(crate) discrepancies: Vec<String>,
    /// Whether the only one is that a broker lost copies.
    pub(crate) is_overload: bool,
    /// Messages that were due when publishing stopped.
    pub(crate) unsent: u64,
    /// Until publishing stopped.
    pub(crate) publishing: Duration,
    /// Up to the last receipt.
    pub(crate) elapsed: Duration,
    pub(crate) latencies: Latencies,
    pub(crate) timeline: Vec<Point>,
}

impl Outcome {
    /// Whether it fails the whole run. A sweep overloads a broker on purpose.
    pub(crate) fn is_fatal(&self, plan: &Plan) -> bool {
        if self.is_overload { !plan.is_sweep } else { !self.discrepancies.is_empty() }
    }

    pub(crate) fn keeps_up(&self) -> bool {
        self.phase.rate.is_some_and(|rate| self.achieved_rate() >= rate * KEEPING_UP)
    }

    pub(crate) fn dropped(&self) -> u64 {
        self.drops.iter().map(|(_, count)| count).sum()
    }

    /// Publishes a second, up to the last receipt.
    pub(crate) fn rate(&self) -> f64 {
        self.rate_over(self.elapsed)
    }

    /// Publishes a second while they went on.
    pub(crate) fn achieved_rate(&self) -> f64 {
        self.rate_over(self.publishing)
    }

    fn rate_over(&self, time: Duration) -> f64 {
        self.counts.publishes as f64 / time.max(Duration::from_nanos(1)).as_secs_f64()
    }

    /// `None` if nothing was timed.
    pub(crate) fn p99(&self) -> Option<Duration> {
        let latency = &self.latencies.delivery;
        (!latency.is_empty()).then(|| Duration::from_nanos(latency.value_at_quantile(0.99)))
    }

    pub(crate) fn distinct_topics(&self, workload: &Workload) -> usize {
        let (length, threads) = (workload.topics.len(), self.sent.len());
        let mut is_published = vec![false; length];
        for (thread, &sent) in self.sent.iter().enumerate() {
            let numbers = (self.phase.first_topic + thread..).step_by(threads);
            numbers
                .take(length.min(sent as usize))
                .for_each(|number| is_published[number % length] = true);
        }
        let published =
            workload.topics().zip(is_published).filter(|&(_, is_published)| is_published);
        published.map(|(topic, _)| topic).collect::<AHashSet<_>>().len()
    }
}

/// Puts faults into words. `example` is one of the naive matcher's complaints.
pub(crate) fn describe(faults: &Faults, example: Option<&String>) -> Vec<String> {
    let found = faults.by_kind().into_iter().filter(|&(_, count)| count > 0);
    let in_words = |(kind, count)| match example {
        Some(example) if kind == "mismatched" => {
            format!("{} mismatched: {example}", HumanCount(count))
        }
        _ => format!("{} {kind}", HumanCount(count)),
    };
    found.map(in_words).collect()
}

/// Limits that a run fails past.
#[derive(clap::Args, Clone, Copy, Default)]
#[command(next_help_heading = "Thresholds")]
pub(crate) struct Thresholds {
    /// Fail if the 99th percentile of latency is over this, such as 500us or 2ms
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    pub(crate) max_p99: Option<Duration>,
    /// Fail if there are fewer publishes a second than this
    #[arg(long, value_name = "N")]
    pub(crate) min_rate: Option<u64>,
    /// Fail if the router drops more copies than this
    #[arg(long, value_name = "N")]
    pub(crate) max_dropped: Option<u64>,
}

impl Thresholds {
    pub(crate) fn missed(&self, outcome: &Outcome) -> Vec<String> {
        // Publishing can never quite reach its own pace, since no message goes early.
        let rate = outcome.phase.rate.filter(|_| outcome.keeps_up()).unwrap_or(outcome.rate());
        let dropped = outcome.dropped();
        let slow = self.max_p99.and_then(|most| match outcome.p99() {
            Some(p99) => (p99 > most).then(|| format!("p99 is {p99:.1?}, over --max-p99 {most:?}")),
            None => Some("no copy was timed, so --max-p99 is not shown to hold".to_owned()),
        });
        let few = self.min_rate.filter(|&least| rate < least as f64).map(|least| {
            format!("{} publishes a second is under --min-rate {least}", HumanCount(rate as u64))
        });
        let lossy = self
            .max_dropped
            .filter(|&most| dropped > most)
            .map(|most| format!("{} dropped is over --max-dropped {most}", HumanCount(dropped)));
        [slow, few, lossy].into_iter().flatten().collect()
    }
}
