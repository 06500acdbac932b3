//! The figures by which runs are compared.

use indicatif::HumanBytes;

use super::figures::{count, time};
use super::model::Report;
use crate::check::Percentiles;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    /// More is better, unless the run was paced, and so told what to achieve.
    Throughput,
    /// More is better.
    Capacity,
    /// Less is better, as it is of all the rest.
    Latency,
    /// A time that is too noisy to fail a comparison.
    Tail,
    Bytes,
    Copies,
}

pub(super) struct Measure {
    pub(super) label: String,
    pub(super) kind: Kind,
    pub(super) value: Option<f64>,
}

impl Kind {
    pub(super) fn show(self, value: f64) -> String {
        match self {
            Self::Latency | Self::Tail => time(value as u64),
            Self::Bytes if value >= 1e6 => HumanBytes(value as u64).to_string(),
            _ => count(value),
        }
    }
}

impl Report {
    pub(super) fn measures(&self) -> Vec<Measure> {
        let (more, broker) = (&self.more, self.more.broker.as_ref());
        let copies = |total: f64| (!self.match_only).then_some(total);
        let nanos = |nanos: u64| (nanos > 0).then_some(nanos as f64);
        let p99 = |times: Option<Percentiles>| nanos(times?.p99);
        let cpu = broker.and_then(|it| it.cpu_seconds).filter(|&seconds| seconds > 0.0);
        let overall = [
            ("highest rate", Kind::Capacity, more.sweep.as_ref().and_then(|it| it.highest_rate)),
            ("publishes a second", Kind::Throughput, Some(self.publishes_per_second)),
            ("matches a second", Kind::Throughput, Some(self.per_second(self.matches))),
            ("deliveries a second", Kind::Throughput, copies(self.per_second(self.deliveries))),
            (
                "deliveries a broker CPU second",
                Kind::Capacity,
                cpu.map(|cpu| self.deliveries as f64 / cpu),
            ),
            ("latency p50", Kind::Latency, nanos(self.latency_ns.p50)),
            ("latency p99", Kind::Latency, nanos(self.latency_ns.p99)),
            ("latency p99.9", Kind::Tail, nanos(self.latency_ns.p999)),
            ("latency max", Kind::Tail, nanos(self.latency_ns.max)),
            ("generator lag p99", Kind::Tail, p99(more.lag_ns)),
            ("bytes a subscription", Kind::Bytes, self.bytes_per_subscription),
            (
                "broker memory",
                Kind::Bytes,
                broker.and_then(|it| it.resident_bytes).map(|it| it as f64),
            ),
            ("dropped", Kind::Copies, copies(self.dropped as f64)),
        ];
        let faults =
            self.faults.by_kind().map(|(kind, total)| (kind, Kind::Copies, Some(total as f64)));
        let overall = overall
            .into_iter()
            .chain(faults)
            .map(|(label, kind, value)| (label.to_owned(), kind, value));
        let classes = more.classes.iter().flat_map(|class| {
            let times = [
                ("latency", class.latency_ns),
                ("round trip", class.round_trip_ns),
                ("connect", class.connect_ns),
            ];
            times.map(|(label, times)| {
                (format!("{}: {label} p99", class.name), Kind::Tail, p99(times))
            })
        });
        let measure = |(label, kind, value): (_, _, Option<f64>)| Measure {
            label,
            kind,
            value: value.filter(|_| self.has_begun()),
        };
        overall.chain(classes).map(measure).collect()
    }
}
