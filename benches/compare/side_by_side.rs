//! The engines on one workload: a short trial of each, and then full rounds of the quickest, in turns.

use std::path::Path;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use topicroute_benches::engine::Digest;
use topicroute_benches::ratios::median;
use topicroute_loadgen::Scenario;

use crate::table::Table;
use crate::timing::{Extent, Operation, Task, Timing};
use crate::worker::{Kind, Worker};
use crate::{Args, Part};

/// A rival this many times slower than the best one is not timed again.
const OUT_OF_THE_RUNNING: f64 = 2.0;

pub(crate) fn measure(args: &Args, scenario: Scenario, table: &mut Table) -> Result<()> {
    let mut tasks = Vec::new();
    if args.only.contains(&Part::Match) {
        tasks.push(Task::Match);
    }
    // The hot workload has the fleet's subscriptions, so its updates would repeat that row.
    if args.only.contains(&Part::Update) && scenario != Scenario::Hot {
        tasks.push(Task::Update);
    }
    if tasks.is_empty() {
        return Ok(());
    }
    let (name, files) = (scenario.name(), args.inputs.files_for(scenario)?);
    let trials = run_trials(scenario, files, &tasks, table)?;

    let mut workers = Vec::new();
    for &kind in Kind::value_variants() {
        if tasks.iter().any(|&task| trials.is_in_the_running(kind, task)) {
            eprintln!("{name}: loading {}", kind.name());
            let mut worker = Worker::start(kind, scenario, files)?;
            worker.load()?;
            workers.push(worker);
        }
    }
    let mut rounds = Results::default();
    for task in tasks {
        for round in 1..=args.inputs.rounds {
            eprintln!("  round {round} of {}", args.inputs.rounds);
            let so_far = if round == 1 { &trials } else { &rounds };
            let is_running = |worker: &&mut Worker| so_far.is_in_the_running(worker.kind, task);
            for worker in Vec::from_iter(workers.iter_mut().filter(is_running)) {
                rounds.record(worker.kind, task, worker.time(task, Extent::Full)?)?;
                if task == Task::Match && !worker.kind.is_rival() {
                    let timings = worker.time(Task::MatchInBatches, Extent::Full)?;
                    rounds.record(worker.kind, Task::MatchInBatches, timings)?;
                }
            }
        }
    }
    for (operation, digests) in &rounds.agreed {
        let has_matches = digests.iter().any(|digest| digest.matches > 0);
        match operation {
            Operation::Unsubscribe => ensure!(!has_matches, "a removed filter still matched"),
            _ => ensure!(has_matches, "no topic matched anything"),
        }
    }
    tabulate(table, name, &trials, &rounds);
    Ok(())
}

/// Only one engine is loaded at a time, since the slow ones also take the most memory.
fn run_trials(
    scenario: Scenario,
    files: Option<&Path>,
    tasks: &[Task],
    table: &mut Table,
) -> Result<Results> {
    let (name, mut trials) = (scenario.name(), Results::default());
    for &kind in Kind::value_variants() {
        eprintln!("{name}: a trial of {}", kind.name());
        let mut worker = Worker::start(kind, scenario, files)?;
        if let Some(reason) = worker.refusal()? {
            let note = format!("{} is left out of `{name}`, since {reason}", kind.name());
            eprintln!("  {note}");
            table.notes.push(note);
            continue;
        }
        let bytes = worker.load_and_measure_bytes()?;
        table.figure(format!("`{name}`, bytes a subscription"), kind, bytes, Extent::Full);
        for &task in tasks {
            trials.record(kind, task, worker.time(task, Extent::Trial)?)?;
        }
    }
    Ok(trials)
}

/// One engine's nanoseconds at one operation, a figure for each round that it took part in.
struct Series {
    kind: Kind,
    task: Task,
    operation: Operation,
    nanoseconds: Vec<f64>,
}

impl Series {
    fn median(&self) -> f64 {
        median(&self.nanoseconds)
    }
}

#[derive(Default)]
struct Results {
    series: Vec<Series>,
    /// The longest list of digests so far for each operation. Every other list must be a prefix of it.
    agreed: Vec<(Operation, Vec<Digest>)>,
}

impl Results {
    fn record(&mut self, kind: Kind, task: Task, timings: Vec<Timing>) -> Result<()> {
        for Timing { operation, nanoseconds, digests } in timings {
            match self.agreed.iter_mut().find(|(known, _)| *known == baseline(operation)) {
                Some((_, agreed)) => {
                    let is_same = agreed.iter().zip(&digests).all(|(one, other)| one == other);
                    ensure!(is_same, "{} gave other subscribers", kind.name());
                    agreed.extend(digests.into_iter().skip(agreed.len()));
                }
                None => self.agreed.push((baseline(operation), digests)),
            }
            match self.series.iter_mut().find(|it| it.kind == kind && it.operation == operation) {
                Some(series) => series.nanoseconds.push(nanoseconds),
                None => self.series.push(Series {
                    kind,
                    task,
                    operation,
                    nanoseconds: vec![nanoseconds],
                }),
            }
        }
        Ok(())
    }

    fn find(&self, kind: Kind, operation: Operation) -> Option<&Series> {
        self.series.iter().find(|series| series.kind == kind && series.operation == operation)
    }

    fn best_rival(&self, operation: Operation) -> Option<&Series> {
        let rivals =
            self.series.iter().filter(|it| it.kind.is_rival() && it.operation == operation);
        rivals.min_by(|one, other| one.median().total_cmp(&other.median()))
    }

    fn is_in_the_running(&self, kind: Kind, task: Task) -> bool {
        let is_close = |series: &Series| {
            let best = self.best_rival(series.operation);
            best.is_none_or(|best| series.median() < OUT_OF_THE_RUNNING * best.median())
        };
        let mut own =
            self.series.iter().filter(|series| series.kind == kind && series.task == task);
        !kind.is_rival() || own.any(is_close)
    }
}

/// What an operation is compared with. No rival has a call for batches.
fn baseline(operation: Operation) -> Operation {
    if operation == Operation::MatchInBatches { Operation::Match } else { operation }
}

fn tabulate(table: &mut Table, name: &str, trials: &Results, rounds: &Results) {
    for (operation, words) in [
        (Operation::Match, "one topic a call"),
        (Operation::MatchInBatches, "in batches"),
        (Operation::Subscribe, "subscribe"),
        (Operation::Unsubscribe, "unsubscribe"),
    ] {
        let label = format!("`{name}`, {words}");
        for &kind in Kind::value_variants() {
            let full = rounds.find(kind, operation).map(|series| (series, Extent::Full));
            let trial = trials.find(kind, operation).map(|series| (series, Extent::Trial));
            if let Some((series, extent)) = full.or(trial) {
                table.figure(format!("{label}, ns"), kind, series.median(), extent);
            }
        }
        let ours = rounds.find(Kind::Topicroute, operation);
        if let (Some(ours), Some(rival)) = (ours, rounds.best_rival(baseline(operation))) {
            let pairs = rival.nanoseconds.iter().zip(&ours.nanoseconds);
            let ratios = pairs.map(|(theirs, ours)| theirs / ours).collect();
            table.ratios.add(label, rival.kind.name(), ratios);
        }
    }
}
