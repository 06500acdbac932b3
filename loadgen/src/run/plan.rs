//! What a run is asked to do, and to achieve.

use std::time::Duration;

use indicatif::HumanCount;
use topicroute::QoS;

use super::outcome::Outcome;
use super::schedule::Phase;

/// How messages are published.
#[derive(Clone, Copy)]
pub(crate) struct Settings {
    pub(crate) threads: usize,
    pub(crate) batch: usize,
    pub(crate) qos: QoS,
    pub(crate) payload_size: usize,
    /// Copies are taken to be lost once none has come for this long.
    pub(crate) patience: Duration,
}

pub(crate) struct Plan {
    pub(crate) warm_up: Duration,
    pub(crate) phase: Phase,
    pub(crate) thresholds: Thresholds,
    pub(crate) is_sweep: bool,
    /// Whether it fails if nothing is delivered.
    pub(crate) needs_deliveries: bool,
}

impl Plan {
    /// Whether a phase fails the whole run. A sweep overloads a broker on purpose.
    pub(super) fn is_ended_by(&self, outcome: &Outcome) -> bool {
        if outcome.is_overload() { !self.is_sweep } else { !outcome.discrepancies().is_empty() }
    }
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
    /// Fail if more copies than this are dropped, or miss a subscriber that is slow or leaves
    #[arg(long, value_name = "N")]
    pub(crate) max_dropped: Option<u64>,
}

impl Thresholds {
    pub(crate) fn missed(&self, outcome: &Outcome) -> Vec<String> {
        // Publishing can never quite reach its own pace, since no message goes early.
        let rate = outcome.planned_rate().filter(|_| outcome.keeps_up()).unwrap_or(outcome.rate());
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
