//! Ratios between interleaved runs, as a Markdown table.

use std::fmt;

#[derive(Default)]
pub struct Ratios(Vec<(String, String, Vec<f64>)>);

pub fn median(values: &[f64]) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    (sorted[(sorted.len() - 1) / 2] + sorted[sorted.len() / 2]) / 2.0
}

impl Ratios {
    /// Takes the ratio of each round's pair of runs.
    pub fn add(&mut self, label: String, against: impl Into<String>, rounds: Vec<f64>) {
        self.0.push((label, against.into(), rounds));
    }
}

impl fmt::Display for Ratios {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "| Measure | Against | Median | Range |\n|---|---|---:|---:|")?;
        for (label, against, rounds) in &self.0 {
            let lowest = rounds.iter().copied().fold(f64::INFINITY, f64::min);
            let highest = rounds.iter().copied().fold(0.0, f64::max);
            let median = median(rounds);
            writeln!(out, "| {label} | {against} | {median:.2}× | {lowest:.2} to {highest:.2} |")?;
        }
        Ok(())
    }
}
