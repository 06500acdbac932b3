//! The results, as two Markdown tables.

use std::fmt;

use clap::ValueEnum;
use topicroute_benches::ratios::Ratios;

use crate::timing::Extent;
use crate::worker::Kind;

#[derive(Default)]
pub(crate) struct Table {
    figures: Vec<(String, Vec<(Kind, String)>)>,
    /// Why engines are missing from some rows.
    pub(crate) notes: Vec<String>,
    pub(crate) ratios: Ratios,
}

impl Table {
    pub(crate) fn figure(&mut self, label: String, engine: Kind, value: f64, extent: Extent) {
        let value = match extent {
            Extent::Trial => format!("({value:.0})"),
            Extent::Full => format!("{value:.0}"),
        };
        match self.figures.iter_mut().find(|(known, _)| *known == label) {
            Some((_, row)) => row.push((engine, value)),
            None => self.figures.push((label, vec![(engine, value)])),
        }
    }
}

impl fmt::Display for Table {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}", self.ratios)?;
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
                Some((_, value)) => value.as_str(),
                None => "-",
            };
            writeln!(
                out,
                "| {label} | {} |",
                Vec::from_iter(engines.iter().map(cell)).join(" | ")
            )?;
        }
        writeln!(out, "\nA figure in parentheses is from the short trial alone.")?;
        self.notes.iter().try_for_each(|note| writeln!(out, "\n{note}"))
    }
}
