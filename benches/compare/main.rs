//! The trie beside four published engines and a textbook trie, as ratios within one run.
//!
//! `cargo bench --features peers --bench compare -- --help` lists the options.

#![forbid(unsafe_code)]

mod engine;
mod peers;
mod scaling;
mod side_by_side;
mod table;
mod textbook;
mod worker;

use std::path::PathBuf;

use anyhow::Result;
use clap::{Parser, ValueEnum};
use topicroute_loadgen::{Scenario, Workload};

#[derive(Parser)]
struct Args {
    /// Read NAME/subscriptions.tsv and NAME/topics.txt under this absolute path, in place of
    /// generating each workload
    #[arg(long, value_name = "DIR")]
    files: Option<PathBuf>,
    /// Interleaved runs behind each figure
    #[arg(long, default_value_t = 9, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// The workloads to use
    #[arg(long, value_delimiter = ',', default_value = "fleet,hot,exact,wild")]
    workloads: Vec<Scenario>,
    /// The measures to take
    #[arg(long, value_delimiter = ',', default_value = "match,update,threads,churn,size")]
    only: Vec<Part>,
    /// Serve one engine to the parent process
    #[arg(long, hide = true)]
    worker: Option<worker::Kind>,
    /// Passed by cargo
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Match,
    Update,
    Threads,
    Churn,
    Size,
}

impl Args {
    fn workload(&self, scenario: Scenario) -> Result<Workload> {
        let Some(folder) = self.files.as_ref().map(|files| files.join(scenario.name())) else {
            return Ok(Workload::generate(scenario, 1.0, 1));
        };
        Ok(Workload::read(&folder.join("subscriptions.tsv"), &folder.join("topics.txt"))?)
    }
}

fn main() -> Result<()> {
    let args = Args::parse();
    if let Some(kind) = args.worker {
        return worker::serve(kind, &args.workload(args.workloads[0])?, args.workloads[0]);
    }
    let mut table = table::Table::default();
    for &scenario in &args.workloads {
        side_by_side::measure(&args, scenario, &mut table)?;
        scaling::measure(&args, scenario, &mut table)?;
    }
    print!("{table}");
    Ok(())
}
