//! What a run found, as its JSON has it. The summary, the page and the comparison are views of this.

pub(crate) mod compare;
mod figures;
pub(crate) mod html;
mod machine;
mod plots;
mod summary;

use std::collections::BTreeMap;
use std::path::Path;
use std::time::SystemTime;

use anyhow::Result;
use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};
use topicroute_cli::document::Document;

use self::machine::Machine;
use crate::Workload;
use crate::check::{Faults, nanos};
use crate::run::{self, Findings, Plan, Point, Settings, Sweep};

/// Keys may be added within a version, but never removed or changed in meaning.
const VERSION: u64 = 1;

const MOST_MIB: u64 = 64;

/// The percentile curve has this many points for each further nine.
const POINTS_A_NINE: f64 = 10.0;

/// What every report of this version has, and then the rest.
#[derive(Serialize, Deserialize)]
pub(crate) struct Report {
    version: u64,
    scenario: String,
    threads: usize,
    batch: usize,
    requested_rate: Option<f64>,
    match_only: bool,
    subscriptions: usize,
    publishes: u64,
    distinct_topics: usize,
    matches: u64,
    unmatched: u64,
    deliveries: u64,
    dropped: u64,
    #[serde(flatten)]
    faults: Faults,
    seconds: f64,
    publishes_per_second: f64,
    bytes_per_subscription: Option<f64>,
    latency_ns: Percentiles,
    #[serde(flatten)]
    more: More,
}

/// Keys that a stored report may lack.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct More {
    description: String,
    failures: Vec<String>,
    interrupted: bool,
    achieved_rate: Option<f64>,
    unsent: u64,
    lag_ns: Option<Percentiles>,
    checked_publishes: u64,
    dropped_by_reason: BTreeMap<String, u64>,
    replays: u64,
    resubscribes: u64,
    reconnects: u64,
    warmup: Option<WarmUp>,
    broker: Option<Network>,
    settings: Option<Choices>,
    machine: Option<Machine>,
    finished_at: Option<String>,
    sweep: Option<Sweep>,
    percentile_curve: Vec<Percentile>,
    timeline: Vec<Point>,
}

#[derive(Serialize, Deserialize)]
struct WarmUp {
    seconds: f64,
    publishes: u64,
}

/// The settings of a run against a broker.
#[derive(Serialize, Deserialize)]
pub(crate) struct Network {
    pub(crate) address: String,
    pub(crate) protocol: String,
    pub(crate) qos: u8,
    pub(crate) payload_size: usize,
    pub(crate) connections: usize,
}

#[derive(Serialize, Deserialize)]
struct Choices {
    scale: Option<f64>,
    seed: Option<u64>,
    qos: u8,
    payload_size: usize,
    max_p99_ns: Option<u64>,
    min_rate: Option<u64>,
    max_dropped: Option<u64>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Percentiles {
    pub(crate) p50: u64,
    pub(crate) p99: u64,
    pub(crate) p999: u64,
    pub(crate) max: u64,
}

#[derive(Serialize, Deserialize)]
struct Percentile {
    percentile: f64,
    latency_ns: u64,
}

/// What was run.
pub(crate) struct Subject<'a> {
    pub(crate) name: &'a str,
    pub(crate) description: &'a str,
    pub(crate) workload: &'a Workload,
    /// A replay has neither.
    pub(crate) scale_and_seed: Option<(f64, u64)>,
    pub(crate) settings: Settings,
    pub(crate) plan: &'a Plan,
}

/// What it was run on.
pub(crate) enum Place {
    /// Each with the growth of resident memory while subscribing.
    Trie(u64),
    Router(u64),
    Broker(Network),
}

impl Percentiles {
    pub(crate) fn of(times: &Histogram<u64>) -> Self {
        let [p50, p99, p999] = [0.5, 0.99, 0.999].map(|share| times.value_at_quantile(share));
        Self { p50, p99, p999, max: times.max() }
    }
}

impl Report {
    pub(crate) fn new(
        subject: &Subject<'_>,
        place: Place,
        subscriptions: usize,
        findings: Findings,
    ) -> Self {
        let Findings { measured, warm_up, sweep, failures } = findings;
        let (counts, latencies, settings) =
            (measured.counts, &measured.latencies, subject.settings);
        let (thresholds, (scale, seed)) = (subject.plan.thresholds, subject.scale_and_seed.unzip());
        let match_only = matches!(place, Place::Trie(_));
        let (growth, broker) = match place {
            Place::Trie(growth) | Place::Router(growth) => (Some(growth), None),
            Place::Broker(network) => (None, Some(network)),
        };
        Self {
            version: VERSION,
            scenario: subject.name.to_owned(),
            threads: settings.threads,
            batch: settings.batch,
            requested_rate: measured.phase.rate,
            match_only,
            subscriptions,
            publishes: counts.publishes,
            distinct_topics: measured.distinct_topics(subject.workload),
            matches: counts.matches,
            unmatched: counts.unmatched,
            deliveries: counts.deliveries(),
            dropped: measured.dropped(),
            faults: measured.faults,
            seconds: measured.elapsed.as_secs_f64(),
            publishes_per_second: measured.rate(),
            bytes_per_subscription: growth.map(|bytes| bytes as f64 / subscriptions.max(1) as f64),
            latency_ns: Percentiles::of(&latencies.delivery),
            more: More {
                description: subject.description.to_owned(),
                failures,
                interrupted: run::is_interrupted(),
                achieved_rate: Some(measured.achieved_rate()),
                unsent: measured.unsent,
                lag_ns: measured.phase.rate.map(|_| Percentiles::of(&latencies.lag)),
                checked_publishes: counts.checked,
                dropped_by_reason: measured
                    .drops
                    .iter()
                    .map(|&(why, count)| (why.as_str().to_owned(), count))
                    .collect(),
                replays: counts.replays,
                resubscribes: counts.resubscribes,
                reconnects: counts.reconnects,
                warmup: warm_up.map(|it| WarmUp {
                    seconds: it.elapsed.as_secs_f64(),
                    publishes: it.counts.publishes,
                }),
                broker,
                settings: Some(Choices {
                    scale,
                    seed,
                    qos: settings.qos as u8,
                    payload_size: settings.payload_size,
                    max_p99_ns: thresholds.max_p99.map(nanos),
                    min_rate: thresholds.min_rate,
                    max_dropped: thresholds.max_dropped,
                }),
                machine: Some(Machine::this_one()),
                finished_at: Some(humantime::format_rfc3339_seconds(SystemTime::now()).to_string()),
                sweep,
                percentile_curve: curve(&latencies.delivery),
                timeline: measured.timeline,
            },
        }
    }

    pub(crate) fn read(path: &Path) -> Result<Self> {
        let document = Document::read(path, MOST_MIB)?;
        let refusal =
            |cause| document.error(format_args!("not a report of this load generator: {cause}"));
        let json: serde_json::Value = serde_json::from_str(document.text()).map_err(refusal)?;
        if json["version"].as_u64() > Some(VERSION) {
            return Err(document
                .error(format_args!("this release reads reports up to version {VERSION}"))
                .into());
        }
        Ok(Self::deserialize(json).map_err(refusal)?)
    }

    pub(crate) fn failures(&self) -> &[String] {
        &self.more.failures
    }
}

/// As far into the tail as there are copies to speak for.
fn curve(times: &Histogram<u64>) -> Vec<Percentile> {
    let points = ((times.len() as f64).log10() * POINTS_A_NINE + 1.0) as u32;
    let point = |step| {
        let share = 1.0 - 10_f64.powf(-f64::from(step) / POINTS_A_NINE);
        Percentile { percentile: share * 100.0, latency_ns: times.value_at_quantile(share) }
    };
    (0..points).map(point).collect()
}
