//! The trie beside four published engines and a textbook trie, as ratios within one run.
//!
//! `cargo bench --features peers --bench compare -- --help` lists the options.

#![forbid(unsafe_code)]

mod peers;
mod scaling;
mod side_by_side;
mod table;
mod timing;
mod worker;

use anyhow::Result;
use clap::{Parser, ValueEnum};
use topicroute_benches::Inputs;
use topicroute_loadgen::Scenario;

#[derive(Parser)]
struct Args {
    #[command(flatten)]
    inputs: Inputs,
    /// The workloads to use
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "fleet,cloud,transit,site,exact,wild,hot,home,energy"
    )]
    workloads: Vec<Scenario>,
    /// The measures to take
    #[arg(long, value_delimiter = ',', default_value = "match,update,threads,churn")]
    only: Vec<Part>,
    /// Serve one engine to the parent process
    #[arg(long, hide = true)]
    worker: Option<worker::Kind>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Match,
    Update,
    Threads,
    Churn,
}

fn main() -> Result<()> {
    let args = Args::parse();
    if let Some(kind) = args.worker {
        return worker::serve(kind, &args.inputs.workload(args.workloads[0])?, args.workloads[0]);
    }
    let mut table = table::Table::default();
    for &scenario in &args.workloads {
        side_by_side::measure(&args, scenario, &mut table)?;
        scaling::measure(&args, scenario, &mut table)?;
    }
    print!("{table}");
    Ok(())
}
