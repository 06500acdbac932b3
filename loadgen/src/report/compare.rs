//! Two reports side by side.

use std::fmt;

use topicroute_cli::text::escaped;

use super::Report;
use super::figures::{count, time};

pub(crate) struct Comparison {
    pub(crate) before: Report,
    pub(crate) after: Report,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// More is better.
    Rate,
    /// Less is better.
    Time,
    Cost,
}

fn measures(report: &Report) -> Vec<(String, Kind, Option<f64>)> {
    let copies = |total: f64| (!report.match_only).then_some(total);
    let mut measures = vec![
        (
            "highest rate".to_owned(),
            Kind::Rate,
            report.more.sweep.as_ref().and_then(|it| it.highest_rate),
        ),
        ("publishes a second".to_owned(), Kind::Rate, Some(report.publishes_per_second)),
        ("matches a second".to_owned(), Kind::Rate, Some(report.per_second(report.matches))),
        (
            "deliveries a second".to_owned(),
            Kind::Rate,
            copies(report.per_second(report.deliveries)),
        ),
    ];
    let latencies = report.latency_ns.named();
    measures.extend(latencies.map(|(name, nanos)| {
        (format!("latency {name}"), Kind::Time, (nanos > 0).then_some(nanos as f64))
    }));
    measures.extend([
        ("generator lag p99".to_owned(), Kind::Time, report.more.lag_ns.map(|lag| lag.p99 as f64)),
        ("bytes a subscription".to_owned(), Kind::Cost, report.bytes_per_subscription),
        ("dropped".to_owned(), Kind::Cost, copies(report.dropped as f64)),
    ]);
    measures.extend(
        report
            .faults
            .by_kind()
            .map(|(kind, total)| (kind.to_owned(), Kind::Cost, Some(total as f64))),
    );
    measures
}

fn change(kind: Kind, before: f64, after: f64) -> String {
    let verdict = if (after > before) == (kind == Kind::Rate) { "better" } else { "worse" };
    match 100.0 * (after / before - 1.0) {
        _ if before == after => String::new(),
        _ if before == 0.0 => format!("{:>9}  {verdict}", ""),
        percent if percent.abs() < 0.05 => String::new(),
        percent => format!("{percent:>+8.1}%  {verdict}"),
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "{:<22}{:>14}{:>14}{:>11}", "", "A", "B", "change")?;
        for ((label, kind, before), (.., after)) in
            measures(&self.before).into_iter().zip(measures(&self.after))
        {
            let show = |value: Option<f64>| match value {
                None => "-".to_owned(),
                Some(nanos) if kind == Kind::Time => time(nanos as u64),
                Some(number) => count(number),
            };
            if before.or(after).is_some() {
                let change = before
                    .zip(after)
                    .map_or(String::new(), |(before, after)| change(kind, before, after));
                let line = format!("{label:<22}{:>14}{:>14}  {change}", show(before), show(after));
                writeln!(out, "{}", line.trim_end())?;
            }
        }

        let (mut heading, later) = (Some("\nThe runs differ in:"), self.after.conditions());
        for (label, before) in self.before.conditions() {
            if let Some((_, after)) =
                later.iter().find(|(its, after)| *its == label && *after != before)
            {
                heading.take().into_iter().try_for_each(|heading| writeln!(out, "{heading}"))?;
                writeln!(out, "  {label}: {} -> {}", escaped(&before), escaped(after))?;
            }
        }
        for (name, report) in [("A", &self.before), ("B", &self.after)] {
            report.cautions().iter().try_for_each(|caution| writeln!(out, "{name}: {caution}"))?;
            report
                .failures()
                .iter()
                .try_for_each(|failure| writeln!(out, "{name} failed: {}", escaped(failure)))?;
        }
        Ok(())
    }
}
