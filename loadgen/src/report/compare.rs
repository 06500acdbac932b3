//! Two reports side by side, and whether the second is worse.

use std::fmt;

use serde::Serialize;
use topicroute_cli::text::escaped;

use super::measures::{Kind, Measure};
use super::model::{Report, VERSION};

const USUAL_TOLERANCE: f64 = 10.0;
const USUAL_LATENCY_TOLERANCE: f64 = 25.0;

/// The conditions that make up a load. Runs that differ in one of them cannot vouch for each other.
const LOAD: [&str; 5] = ["scenario", "rate", "scale", "QoS", "payload"];

#[derive(clap::Args)]
pub(crate) struct Tolerances {
    /// A change of up to this many percent is noise [default: 10, and 25 for times]
    #[arg(long, value_name = "PERCENT", value_parser = percent, allow_negative_numbers = true)]
    tolerance: Option<f64>,
    /// The same for times alone
    #[arg(long, value_name = "PERCENT", value_parser = percent, allow_negative_numbers = true)]
    latency_tolerance: Option<f64>,
}

fn percent(text: &str) -> Result<f64, &'static str> {
    let number = text.strip_suffix('%').unwrap_or(text).parse().ok();
    number.filter(|number| (0.0..=1e6).contains(number)).ok_or("expected a percentage, such as 10")
}

#[derive(Serialize)]
pub(crate) struct Comparison {
    version: u64,
    tolerance_percent: f64,
    latency_tolerance_percent: f64,
    /// Why B cannot be taken to be as good as A.
    pub(crate) failures: Vec<String>,
    cautions: Vec<String>,
    measures: Vec<Change>,
    differences: Vec<Difference>,
}

#[derive(Serialize)]
struct Change {
    name: String,
    #[serde(skip)]
    kind: Kind,
    a: Option<f64>,
    b: Option<f64>,
    change_percent: Option<f64>,
    verdict: Option<&'static str>,
}

#[derive(Serialize)]
struct Difference {
    name: &'static str,
    a: String,
    b: String,
}

impl Comparison {
    pub(crate) fn new(a: &Report, b: &Report, tolerances: &Tolerances) -> Self {
        let Tolerances { tolerance, latency_tolerance } = *tolerances;
        let mut comparison = Self {
            version: VERSION,
            tolerance_percent: tolerance.unwrap_or(USUAL_TOLERANCE),
            latency_tolerance_percent: latency_tolerance
                .or(tolerance)
                .unwrap_or(USUAL_LATENCY_TOLERANCE),
            failures: Vec::new(),
            cautions: Vec::new(),
            measures: Vec::new(),
            differences: Vec::new(),
        };
        // A sweep's rate is its result, and its other figures are of that rate.
        let are_sweeps = a.more.sweep.is_some() && b.more.sweep.is_some();
        let is_paced_apart = a.requested_rate != b.requested_rate;
        let later = b.conditions();
        for (name, a) in
            a.conditions().into_iter().filter(|&(name, _)| !are_sweeps || name != "rate")
        {
            let b = later.iter().find(|(its, b)| *its == name && *b != a);
            comparison.differences.extend(b.map(|(_, b)| Difference { name, a, b: b.clone() }));
        }
        let later = b.measures();
        for Measure { label, kind, value } in a.measures() {
            let b = later
                .iter()
                .find(|measure| measure.label == label)
                .and_then(|measure| measure.value);
            let mut change =
                Change { name: label, kind, a: value, b, change_percent: None, verdict: None };
            comparison.judge(&mut change, is_paced_apart, are_sweeps);
            comparison.measures.extend(value.or(b).map(|_| change));
        }
        let loads =
            comparison.differences.iter().map(|it| it.name).filter(|name| LOAD.contains(name));
        if let names @ [_, ..] = &Vec::from_iter(loads)[..] {
            comparison
                .failures
                .push(format!("the runs were asked for different loads: {}", names.join(", ")));
        }
        for (name, report) in [("A", a), ("B", b)] {
            comparison
                .cautions
                .extend(report.cautions().iter().map(|caution| format!("{name}: {caution}")));
            let failures =
                report.failures().iter().map(|failure| format!("{name} failed: {failure}"));
            if name == "A" { &mut comparison.cautions } else { &mut comparison.failures }
                .extend(failures);
        }
        comparison
    }

    fn judge(&mut self, change: &mut Change, is_paced_apart: bool, are_sweeps: bool) {
        let Some((a, b)) = change.a.zip(change.b).filter(|(a, b)| a != b) else { return };
        change.change_percent = (a != 0.0).then(|| 100.0 * (b / a - 1.0));
        let tolerance = match change.kind {
            Kind::Latency | Kind::Tail => self.latency_tolerance_percent,
            _ => self.tolerance_percent,
        };
        let verdict = match change.kind {
            Kind::Throughput if is_paced_apart && !are_sweeps => "a setting",
            _ if change.change_percent.is_some_and(|percent| percent.abs() <= tolerance) => {
                "within noise"
            }
            kind if (b > a) == matches!(kind, Kind::Throughput | Kind::Capacity) => "better",
            _ => "worse",
        };
        change.verdict = Some(verdict);
        let is_gated = match change.kind {
            Kind::Tail => false,
            Kind::Capacity => true,
            _ => !is_paced_apart,
        };
        if verdict == "worse" && is_gated {
            let [a, b] = [a, b].map(|value| change.kind.show(value));
            self.failures.push(format!("{} is worse: {b}, from {a}", change.name));
        }
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names =
            Vec::from_iter(self.measures.iter().map(|change| escaped(&change.name).to_string()));
        let width = names.iter().map(|name| name.chars().count()).max().unwrap_or(0);
        writeln!(out, "{:<width$}{:>14}{:>14}{:>11}", "", "A", "B", "change")?;
        for (name, change) in names.iter().zip(&self.measures) {
            let [a, b] = [change.a, change.b]
                .map(|value| value.map_or("-".to_owned(), |it| change.kind.show(it)));
            let percent =
                change.change_percent.map_or(String::new(), |percent| format!("{percent:+.1}%"));
            let line = format!(
                "{name:<width$}{a:>14}{b:>14}{percent:>11}  {}",
                change.verdict.unwrap_or("")
            );
            writeln!(out, "{}", line.trim_end())?;
        }
        if !self.differences.is_empty() {
            writeln!(out, "\nThe runs differ in:")?;
        }
        for Difference { name, a, b } in &self.differences {
            writeln!(out, "  {name}: {} -> {}", escaped(a), escaped(b))?;
        }
        self.cautions
            .iter()
            .chain(&self.failures)
            .try_for_each(|remark| writeln!(out, "{}", escaped(remark)))
    }
}
