//! The router beside its own trie, and beside tuned channels, as ratios within
//! one run.
//!
//! `cargo bench --bench router -- --help` lists the options.

#![forbid(unsafe_code)]

mod check;
mod delivery;
mod idle;
mod inspection;
mod metrics_cost;
mod route_only;
mod scaling;
mod shape;
mod systems;
mod workers;

use anyhow::Result;
use clap::{Parser, ValueEnum};
use topicroute_benches::Inputs;
use topicroute_benches::ratios::{Ratios, median};

#[derive(Parser)]
struct Args {
    #[command(flatten)]
    inputs: Inputs,
    /// The measures to take. `idle` needs to come first, while the heap has no holes
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "idle,route,deliver,latency,workers,metrics,inspection,scaling"
    )]
    only: Vec<Part>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    Idle,
    Route,
    Deliver,
    Latency,
    Workers,
    Metrics,
    Inspection,
    Scaling,
}

/// Each measure as a ratio, and the medians behind it.
#[derive(Default)]
struct Results {
    ratios: Ratios,
    figures: Vec<(String, f64, f64)>,
}

impl Results {
    /// Takes each round's figure for the router and for its baseline. Less is better in all.
    fn add(&mut self, label: &str, unit: &str, against: &str, rounds: &[[f64; 2]]) {
        let ratios = rounds.iter().map(|[ours, theirs]| ours / theirs).collect();
        self.ratios.add(label.to_owned(), against, ratios);
        let [ours, theirs] =
            [0, 1].map(|side| median(&Vec::from_iter(rounds.iter().map(|round| round[side]))));
        self.figures.push((format!("{label}, {unit} | {against}"), ours, theirs));
    }
}

fn main() -> Result<()> {
    let (Args { inputs, only }, mut results) = (Args::parse(), Results::default());
    for part in only {
        match part {
            Part::Idle => idle::measure(&inputs, &mut results)?,
            Part::Route => route_only::measure(&inputs, &mut results)?,
            Part::Deliver => delivery::throughput(&inputs, &mut results)?,
            Part::Latency => delivery::latency(&inputs, &mut results)?,
            Part::Workers => workers::measure(&inputs, &mut results),
            Part::Metrics => metrics_cost::measure(&inputs, &mut results)?,
            Part::Inspection => inspection::measure(&inputs, &mut results)?,
            Part::Scaling => scaling::measure(&inputs, &mut results),
        }
    }
    println!("{}\n| Figure | Against | Router | Baseline |\n|---|---|---:|---:|", results.ratios);
    for (label, ours, theirs) in results.figures {
        println!("| {label} | {ours:.1} | {theirs:.1} |");
    }
    Ok(())
}
