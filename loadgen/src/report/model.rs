//! What a run found, as its JSON has it.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::SystemTime;

use anyhow::Result;
use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};
use topicroute_cli::document::Document;

use super::machine::Machine;
use crate::check::{Faults, Percentiles};
use crate::clock::nanos;
use crate::run::{self, Findings, Plan, Point, Settings, Sweep};
use crate::track::ClassFigures;
use crate::workload::Workload;

/// Keys may be added within a version, but never removed or changed in meaning.
pub(super) const VERSION: u64 = 1;

const MOST_MIB: u64 = 64;

/// The percentile curve has this many points for each further nine.
const POINTS_A_NINE: f64 = 10.0;

/// What every report of this version has, and then the rest.
#[derive(Serialize, Deserialize)]
pub(crate) struct Report {
    pub(super) version: u64,
    pub(super) scenario: String,
    pub(super) threads: usize,
    pub(super) batch: usize,
    pub(super) requested_rate: Option<f64>,
    pub(super) match_only: bool,
    pub(super) subscriptions: usize,
    pub(super) publishes: u64,
    pub(super) distinct_topics: usize,
    pub(super) matches: u64,
    pub(super) unmatched: u64,
    pub(super) deliveries: u64,
    pub(super) dropped: u64,
    #[serde(flatten)]
    pub(super) faults: Faults,
    pub(super) seconds: f64,
    pub(super) publishes_per_second: f64,
    pub(super) bytes_per_subscription: Option<f64>,
    pub(super) latency_ns: Percentiles,
    #[serde(flatten)]
    pub(super) more: More,
}

/// Keys that a stored report may lack.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct More {
    pub(super) description: String,
    pub(super) failures: Vec<String>,
    pub(super) cautions: Vec<String>,
    pub(super) interrupted: bool,
    pub(super) never_began: bool,
    pub(super) planned_rate: Option<f64>,
    pub(super) achieved_rate: Option<f64>,
    pub(super) unsent: u64,
    pub(super) lag_ns: Option<Percentiles>,
    pub(super) checked_publishes: u64,
    pub(super) dropped_by_reason: BTreeMap<String, u64>,
    pub(super) replays: u64,
    pub(super) resubscribes: u64,
    pub(super) reconnects: u64,
    pub(super) foreign_messages: u64,
    pub(super) classes: Vec<ClassFigures>,
    pub(super) warmup: Option<WarmUp>,
    pub(super) broker: Option<Network>,
    pub(super) settings: Option<Choices>,
    pub(super) machine: Option<Machine>,
    pub(super) finished_at: Option<String>,
    pub(super) sweep: Option<Sweep>,
    pub(super) percentile_curve: Vec<Percentile>,
    pub(super) timeline: Vec<Point>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct WarmUp {
    pub(super) seconds: f64,
    pub(super) publishes: u64,
}

/// The settings of a run against a broker.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Network {
    pub(crate) address: String,
    pub(crate) protocol: String,
    pub(crate) qos: u8,
    pub(crate) payload_size: usize,
    pub(crate) connections: usize,
    /// `mqtt`, `mqtts`, `ws` or `wss`. An older report has none, and is of the first.
    pub(crate) transport: Option<String>,
    pub(crate) prefix: Option<String>,
    /// The broker's own, where its process is known.
    pub(crate) cpu_seconds: Option<f64>,
    pub(crate) resident_bytes: Option<u64>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Choices {
    pub(super) scale: Option<f64>,
    pub(super) seed: Option<u64>,
    pub(super) qos: u8,
    pub(super) payload_size: usize,
    pub(super) max_p99_ns: Option<u64>,
    pub(super) min_rate: Option<u64>,
    pub(super) max_dropped: Option<u64>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Percentile {
    pub(super) percentile: f64,
    pub(super) latency_ns: u64,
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
    /// What was changed to fit the sockets.
    pub(crate) shrinking: Option<String>,
}

/// What it was run on.
pub(crate) enum Place {
    /// Each with the growth of resident memory while subscribing.
    Trie(u64),
    Router(u64),
    /// A router in this process, with a task for each client.
    Devices,
    Broker(Network),
}

impl Report {
    pub(crate) fn new(
        subject: &Subject<'_>,
        place: Place,
        subscriptions: usize,
        findings: Findings,
    ) -> Self {
        let Findings { measured, warm_up, sweep, failures, has_begun } = findings;
        let (driven, latencies, settings) =
            (&measured.driven, &measured.latencies, subject.settings);
        let (counts, usage) = (driven.counts, driven.broker_usage);
        let (thresholds, (scale, seed)) = (subject.plan.thresholds, subject.scale_and_seed.unzip());
        let match_only = matches!(place, Place::Trie(_));
        let (growth, broker) = match place {
            Place::Trie(growth) | Place::Router(growth) => (Some(growth), None),
            Place::Devices => (None, None),
            Place::Broker(network) => {
                let (cpu_seconds, resident_bytes) =
                    usage.map(|it| (it.cpu.as_secs_f64(), it.resident_bytes)).unzip();
                (None, Some(Network { cpu_seconds, resident_bytes, ..network }))
            }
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
            faults: driven.faults,
            seconds: measured.elapsed.as_secs_f64(),
            publishes_per_second: measured.rate(),
            bytes_per_subscription: growth.map(|bytes| bytes as f64 / subscriptions.max(1) as f64),
            latency_ns: Percentiles::of(&latencies.delivery),
            more: More {
                description: subject.description.to_owned(),
                failures,
                cautions: subject.shrinking.iter().chain(&driven.cautions).cloned().collect(),
                interrupted: run::is_interrupted(),
                never_began: !has_begun,
                planned_rate: driven.planned_rate,
                achieved_rate: Some(measured.achieved_rate()),
                unsent: driven.unsent.count,
                lag_ns: measured.phase.rate.map(|_| Percentiles::of(&latencies.lag)),
                checked_publishes: counts.checked,
                dropped_by_reason: driven
                    .drops
                    .iter()
                    .map(|&(why, count)| (why.to_owned(), count))
                    .collect(),
                replays: counts.replays,
                resubscribes: counts.resubscribes,
                reconnects: counts.reconnects,
                foreign_messages: driven.foreign_messages,
                classes: driven.classes.clone(),
                warmup: warm_up.map(|it| WarmUp {
                    seconds: it.elapsed.as_secs_f64(),
                    publishes: it.driven.counts.publishes,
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
        if json.get("brokers").is_some() {
            return Err(document
                .error("this is of several runs; compare takes the report of one")
                .into());
        }
        Ok(Self::deserialize(json).map_err(refusal)?)
    }

    pub(crate) fn failures(&self) -> &[String] {
        &self.more.failures
    }

    pub(crate) fn has_begun(&self) -> bool {
        !self.more.never_began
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
