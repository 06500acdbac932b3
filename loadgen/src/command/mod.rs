//! From arguments to a report.

mod args;
mod consumers;
mod deliver;
mod ledger;
mod match_only;
mod memory;
mod plan;
mod publishers;
mod remote;
mod report;

use anyhow::Result;
use topicroute_common::output::Output;
use topicroute_common::{exporter, progress};
use topicroute_loadgen::Workload;

pub(crate) use args::Args;
use args::{Command, Replay, Run};
use plan::Plan;
use report::Report;

const METRICS_PORT: u16 = 9464;

pub(crate) fn execute(args: Args) -> Result<Report> {
    match args.into_command() {
        Command::Run(args) => run(args),
        Command::Replay(args) => replay(args),
    }
}

fn run(
    Run { scenario, scale, duration, rate, seed, batch, common, remote }: Run,
) -> Result<Report> {
    let (name, threads) = (scenario.name(), common.threads);
    let plan = Plan { name, threads, batch, duration: Some(duration), rate };
    let generate =
        |scale| progress::during("Generating", || Workload::generate(scenario, scale, seed));
    if let Some(target) = remote::Target::new(remote)? {
        let (scale, output) = (remote::fit(scenario, scale)?, Output::prepare(common.json)?);
        return written(
            &output,
            remote::run(target, &generate(scale), scenario.publishers(scale), &plan)?,
        );
    }
    let scale = scale.unwrap_or(1.0);
    memory::ensure_room_for(scenario.population(scale))?;
    let output = Output::prepare(common.json)?;
    exporter::serve(common.metrics_addr, METRICS_PORT)?;
    written(&output, deliver::run(&generate(scale), &plan)?)
}

fn written(output: &Output, report: Report) -> Result<Report> {
    output.write(&report).map(|()| report)
}

fn replay(Replay { subscriptions, topics, match_only, batch, common }: Replay) -> Result<Report> {
    let workload = progress::during("Reading", || Workload::read(&subscriptions, &topics))?;
    workload.warnings().for_each(|warning| eprintln!("warning: {warning}"));
    let output = Output::prepare(common.json)?;
    let plan = Plan { name: "replay", threads: common.threads, batch, duration: None, rate: None };
    if match_only {
        return written(&output, match_only::run(&workload, &plan)?);
    }
    exporter::serve(common.metrics_addr, METRICS_PORT)?;
    written(&output, deliver::run(&workload, &plan)?)
}
