//! A report as terminal text.

use std::fmt;

use topicroute_cli::text::escaped;

use super::figures::{count, time};
use super::model::Report;
use crate::check::Percentiles;

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.has_begun() {
            return writeln!(out, "{}: the run never began", escaped(&self.scenario));
        }
        writeln!(out, "{}: {}\n", escaped(&self.scenario), escaped(&self.manner()))?;
        for (label, total, remark) in self.totals() {
            let line = format!("  {label:<16}{:>14}   {remark}", count(total as f64));
            writeln!(out, "{}", line.trim_end())?;
        }
        writeln!(out, "\n{}:\n{}", self.latency_meaning(), line(&self.latency_ns))?;
        if let Some((pace, lag)) = self.pace().zip(self.more.lag_ns) {
            writeln!(out, "{pace}. The generator's own lag:\n{}", line(&lag))?;
        }
        self.classes().iter().try_for_each(|classes| write!(out, "\n{classes}"))?;
        for remark in self.broker_usage().into_iter().chain(self.sweep_result()) {
            writeln!(out, "\n{remark}.")?;
        }
        self.cautions().iter().try_for_each(|caution| writeln!(out, "\n{}", escaped(caution)))
    }
}

fn line(percentiles: &Percentiles) -> String {
    let figures = percentiles.named().map(|(name, nanos)| format!("{name} {}", time(nanos)));
    format!("  {}", figures.join("   "))
}
