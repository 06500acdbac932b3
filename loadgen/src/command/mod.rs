//! From arguments to a report.

mod args;
mod consumers;
mod deliver;
mod exporter;
mod match_only;
mod memory;
mod output;
mod plan;
mod progress;
mod publishers;
mod report;

use anyhow::Result;
use topicroute_loadgen::Workload;

pub(crate) use args::Args;
use args::{Command, Replay, Run};
use output::Output;
use plan::Plan;
use report::Report;

pub(crate) fn execute(args: Args) -> Result<Report> {
    match args.into_command() {
        Command::Run(args) => run(args),
        Command::Replay(args) => replay(args),
    }
}

fn run(Run { scenario, scale, duration, rate, seed, batch, common }: Run) -> Result<Report> {
    memory::ensure_room_for(scenario.population(scale))?;
    let output = Output::prepare(common.json)?;
    exporter::serve(common.metrics_addr)?;
    let workload = progress::during("Generating", || Workload::generate(scenario, scale, seed));
    let (name, threads) = (scenario.name(), common.threads);
    let plan = Plan { name, threads, batch, duration: Some(duration), rate };
    output.write(deliver::run(&workload, &plan)?)
}

fn replay(Replay { subscriptions, topics, match_only, batch, common }: Replay) -> Result<Report> {
    let workload = progress::during("Reading", || Workload::read(&subscriptions, &topics))?;
    workload.warnings().for_each(|warning| eprintln!("warning: {warning}"));
    let output = Output::prepare(common.json)?;
    let plan = Plan { name: "replay", threads: common.threads, batch, duration: None, rate: None };
    if match_only {
        return output.write(match_only::run(&workload, &plan)?);
    }
    exporter::serve(common.metrics_addr)?;
    output.write(deliver::run(&workload, &plan)?)
}
