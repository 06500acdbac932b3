//! The results, as two Markdown tables.

use std::fmt;

use clap::ValueEnum;

use crate::worker::Kind;

#[derive(Default)]
pub(crate) struct Table {
    figures: Vec<(String, Vec<(Kind, f64)>)>,
    ratios: Vec<(String, String, Vec<f64>)>,
}

pub(crate) fn median(values: &[f64]) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    (sorted[(sorted.len() - 1) / 2] + sorted[sorted.len() / 2]) / 2.0
}

impl Table {
    pub(crate) fn figure(&mut self, label: String, engine: Kind, value: f64) {
        match self.figures.iter_mut().find(|(known, _)| *known == label) {
            Some((_, row)) => row.push((engine, value)),
            None => self.figures.push((label, vec![(engine, value)])),
        }
    }

    /// Takes the ratio of each round's pair of runs.
    pub(crate) fn ratio(&mut self, label: String, against: impl Into<String>, rounds: Vec<f64>) {
        self.ratios.push((label, against.into(), rounds));
    }
}

impl fmt::Display for Table {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "| Measure | Against | Median | Range |\n|---|---|---:|---:|")?;
        for (label, against, rounds) in &self.ratios {
            let lowest = rounds.iter().copied().fold(f64::INFINITY, f64::min);
            let highest = rounds.iter().copied().fold(0.0, f64::max);
            let median = median(rounds);
            writeln!(out, "| {label} | {against} | {median:.2}× | {lowest:.2} to {highest:.2} |")?;
        }
        if self.figures.is_empty() {
            return Ok(());
        }
        let engines = Kind::value_variants();
        let names: Vec<String> = engines.iter().map(|engine| engine.name()).collect();
        writeln!(
            out,
            "\n| Figure | {} |\n|---|{}",
            names.join(" | "),
            "---:|".repeat(names.len())
        )?;
        for (label, row) in &self.figures {
            let cell = |engine: &Kind| match row.iter().find(|(kind, _)| kind == engine) {
                Some((_, value)) => format!("{value:.0}"),
                None => "-".to_owned(),
            };
            writeln!(
                out,
                "| {label} | {} |",
                Vec::from_iter(engines.iter().map(cell)).join(" | ")
            )?;
        }
        Ok(())
    }
}
