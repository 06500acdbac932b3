//! A report's figures in words, for the summary, the page and the comparison alike.

use std::time::Duration;

use indicatif::{HumanBytes, HumanCount};

use super::model::{Network, Report};
use super::table::Table;
use crate::check::Percentiles;
use crate::run::KEEPING_UP;
use crate::track::ClassFigures;

pub(super) fn count(number: f64) -> String {
    if number < 10.0 && number.fract() != 0.0 {
        return format!("{number:.2}");
    }
    HumanCount(number.round() as u64).to_string()
}

/// Zero stands for nothing timed.
pub(super) fn time(nanos: u64) -> String {
    if nanos == 0 {
        return "-".to_owned();
    }
    if nanos < 1000 { format!("{nanos}ns") } else { format!("{:.1?}", Duration::from_nanos(nanos)) }
}

impl Network {
    pub(super) fn url(&self) -> String {
        format!("{}://{}", self.transport.as_deref().unwrap_or("mqtt"), self.address)
    }
}

impl Report {
    pub(super) fn per_second(&self, count: u64) -> f64 {
        count as f64 / self.seconds.max(1e-9)
    }

    /// How long it ran, and on what.
    pub(super) fn manner(&self) -> String {
        let Self { seconds, threads, batch, .. } = self;
        let plural = if *threads == 1 { "" } else { "s" };
        let place = match &self.more.broker {
            None if !self.more.classes.is_empty() => "with a task for each client".to_owned(),
            None => format!("in batches of up to {batch}"),
            Some(broker @ Network { protocol, qos, connections, .. }) => {
                format!(
                    "{} connections to {}, MQTT {protocol}, QoS {qos}",
                    count(*connections as f64),
                    broker.url()
                )
            }
        };
        format!("{seconds:.2} s on {threads} thread{plural}, {place}")
    }

    /// Each count's label, its value and a remark.
    pub(super) fn totals(&self) -> Vec<(&'static str, u64, String)> {
        let (more, rate) =
            (&self.more, |total| format!("{} a second", count(self.per_second(total))));
        let bytes = self
            .bytes_per_subscription
            .map_or(String::new(), |bytes| format!("{bytes:.0} bytes each"));
        let missed = 100.0 * self.unmatched as f64 / self.publishes.max(1) as f64;
        let mut totals = vec![
            ("subscriptions", self.subscriptions as u64, bytes),
            ("publishes", self.publishes, rate(self.publishes)),
            ("distinct topics", self.distinct_topics as u64, String::new()),
            ("matches", self.matches, rate(self.matches)),
            ("unmatched", self.unmatched, format!("{missed:.1}% of publishes")),
        ];
        if more.unsent > 0 {
            totals.push((
                "unsent",
                more.unsent,
                "due when publishing stopped, and timed until then".to_owned(),
            ));
        }
        if !self.match_only {
            totals.push(("deliveries", self.deliveries, rate(self.deliveries)));
            let behaviors = [
                ("replays", more.replays),
                ("resubscribes", more.resubscribes),
                ("reconnects", more.reconnects),
                ("others' messages", more.foreign_messages),
            ];
            let behaviors = behaviors.into_iter().filter(|&(_, total)| total > 0);
            totals.extend(behaviors.map(|(label, total)| (label, total, rate(total))));
            let reasons = more
                .dropped_by_reason
                .iter()
                .map(|(why, &total)| format!("{} {why}", count(total as f64)));
            totals.push(("dropped", self.dropped, Vec::from_iter(reasons).join(", ")));
            totals.extend(
                self.faults
                    .by_kind()
                    .into_iter()
                    .take(3)
                    .map(|(kind, total)| (kind, total, String::new())),
            );
        }
        let checked =
            format!("a naive matcher checked {} publishes", count(more.checked_publishes as f64));
        totals.push(("mismatched", self.faults.mismatched, checked));
        totals
    }

    /// What its latency is the time of.
    pub(super) fn latency_meaning(&self) -> &'static str {
        match (self.match_only, self.requested_rate) {
            (true, _) => "One match, sampled",
            (false, Some(_)) => "Planned publish time to receipt",
            (false, None) => "Publish to receipt, with the queueing of a flat-out run",
        }
    }

    pub(super) fn pace(&self) -> Option<String> {
        let (requested, achieved) = (self.requested_rate?, self.more.achieved_rate?);
        let planned = self.more.planned_rate.map_or(String::new(), |rate| {
            format!(", which stages and chance made {}", count(rate))
        });
        Some(format!(
            "Requested {} publishes a second{planned}, and achieved {}",
            count(requested),
            count(achieved)
        ))
    }

    pub(super) fn sweep_result(&self) -> Option<String> {
        let (sweep, bound) = (self.more.sweep.as_ref()?, self.more.settings.as_ref()?.max_p99_ns?);
        let (flat_out, bound) = (count(sweep.flat_out_rate), time(bound));
        Some(match sweep.highest_rate {
            Some(rate) => format!(
                "The highest rate with p99 within {bound} is {} a second. Flat out: {flat_out}",
                count(rate)
            ),
            None => format!(
                "No rate held with p99 within {bound}, and these figures are of the last. Flat out: {flat_out}"
            ),
        })
    }

    /// What a reader should know before trusting the figures.
    pub(super) fn cautions(&self) -> Vec<&str> {
        let rates = self.more.planned_rate.or(self.requested_rate).zip(self.more.achieved_rate);
        let cautions = [
            (self.more.interrupted, "The run was interrupted."),
            (self.latency_ns.max == 0, "No copy was timed."),
            (
                rates.is_some_and(|(planned, achieved)| achieved < planned * KEEPING_UP),
                "Publishing fell behind its plan, so latency includes that backlog.",
            ),
            (
                self.more.machine.as_ref().is_some_and(|machine| machine.debug_build),
                "This is a debug build. For figures that mean something, build with --release.",
            ),
        ];
        let cautions = cautions
            .into_iter()
            .filter_map(|(applies, caution)| (applies && self.has_begun()).then_some(caution));
        self.more.cautions.iter().map(String::as_str).chain(cautions).collect()
    }

    /// The scenario's own words, if it ran at the size that they speak of.
    pub(super) fn description(&self) -> &str {
        let is_scaled = self
            .more
            .settings
            .as_ref()
            .is_some_and(|it| it.scale.is_some_and(|scale| scale != 1.0));
        if is_scaled { "" } else { &self.more.description }
    }

    pub(super) fn broker_usage(&self) -> Option<String> {
        let broker = self.more.broker.as_ref()?;
        let (cpu, memory) = (broker.cpu_seconds?, HumanBytes(broker.resident_bytes?));
        Some(format!(
            "The broker used {:.0}% of a core, and ended with {memory} resident",
            100.0 * cpu / self.seconds.max(1e-9)
        ))
    }

    /// A column for each class, with the rows that any has a figure in.
    pub(super) fn classes(&self) -> Option<Table> {
        let classes = &self.more.classes;
        let number = |total: u64| (total > 0).then(|| count(total as f64));
        let rate = |total: u64| (total > 0).then(|| count(self.per_second(total)));
        let times = |times: Option<Percentiles>| {
            times.map(|it| format!("{} / {}", time(it.p50), time(it.p99)))
        };
        let cells = |class: &ClassFigures| {
            let subscriber =
                |total: u64| (class.deliveries + total > 0).then(|| count(total as f64));
            [
                ("clients", number(class.clients as u64)),
                ("publishes a second", rate(class.publishes)),
                ("deliveries a second", rate(class.deliveries)),
                ("latency p50 / p99", times(class.latency_ns)),
                ("connect p50 / p99", times(class.connect_ns)),
                ("requests", number(class.requests)),
                ("answered", (class.requests > 0).then(|| count(class.answered as f64))),
                ("round trip p50 / p99", times(class.round_trip_ns)),
                ("wills", number(class.wills)),
                ("reconnects", number(class.reconnects)),
                ("failed connects", number(class.failed_connects)),
                ("broken connections", number(class.disconnects)),
                ("dropped", number(class.dropped)),
                ("lost", subscriber(class.faults.lost)),
                ("duplicated", number(class.faults.duplicated)),
                ("reordered", number(class.faults.reordered)),
                ("mismatched", number(class.faults.mismatched)),
            ]
        };
        let columns = classes.iter().map(|class| {
            (class.name.clone(), cells(class).map(|(label, cell)| (label.to_owned(), cell)).into())
        });
        (!classes.is_empty()).then(|| Table::of_columns(columns))
    }

    /// What two runs must share for their figures to be alike.
    pub(super) fn conditions(&self) -> Vec<(&'static str, String)> {
        let (settings, machine) = (self.more.settings.as_ref(), self.more.machine.as_ref());
        let place = match &self.more.broker {
            Some(broker) => format!("{}, MQTT {}", broker.url(), broker.protocol),
            None if self.match_only => "the trie alone".to_owned(),
            None => "a router in the same process".to_owned(),
        };
        let conditions = [
            ("scenario", Some(self.scenario.clone())),
            ("against", Some(place)),
            (
                "rate",
                Some(
                    self.requested_rate
                        .map_or("flat out".to_owned(), |rate| count(rate) + " a second"),
                ),
            ),
            ("scale", settings.and_then(|it| it.scale).map(|scale| scale.to_string())),
            ("seed", settings.and_then(|it| it.seed).map(|seed| seed.to_string())),
            ("threads", Some(self.threads.to_string())),
            (
                "batch",
                (self.more.broker.is_none() && self.more.classes.is_empty())
                    .then(|| self.batch.to_string()),
            ),
            ("QoS", settings.map(|it| it.qos.to_string())),
            ("payload", settings.map(|it| count(it.payload_size as f64) + " bytes")),
            ("load generator's machine", machine.map(ToString::to_string)),
            ("release", machine.map(|it| it.loadgen_version.clone())),
        ];
        conditions.into_iter().filter_map(|(label, value)| Some((label, value?))).collect()
    }
}
