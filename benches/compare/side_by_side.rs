//! Every engine on one workload, in turns.

use anyhow::{Result, ensure};
use clap::ValueEnum;
use topicroute_benches::engine::Digest;
use topicroute_benches::ratios::median;
use topicroute_loadgen::Scenario;

use crate::table::Table;
use crate::worker::{Kind, Task, Worker};
use crate::{Args, Part};

/// An engine this many times slower than the best peer is timed in the first round only.
const OUT_OF_THE_RUNNING: f64 = 2.0;

/// One engine's nanoseconds at one task, a figure for each round that it took part in.
struct Series {
    worker: usize,
    kind: Kind,
    task: Task,
    nanoseconds: Vec<f64>,
}

pub(crate) fn measure(args: &Args, scenario: Scenario, table: &mut Table) -> Result<()> {
    // The hot workload has the fleet's subscriptions, so its updates would repeat that row.
    let with_updates = args.only.contains(&Part::Update) && scenario != Scenario::Hot;
    if !args.only.contains(&Part::Match) && !with_updates {
        return Ok(());
    }
    let name = scenario.name();
    let mut workers = Vec::new();
    for &kind in Kind::value_variants() {
        // Zenoh compares each of a plant's devices in turn, and takes minutes for one pass.
        if kind == Kind::ZenohKeyexpr && matches!(scenario, Scenario::Fleet | Scenario::Hot) {
            continue;
        }
        eprintln!("{name}: loading {}", kind.name());
        let mut worker = Worker::start(args, kind, scenario)?;
        table.figure(
            format!("`{name}`, bytes a subscription"),
            kind,
            worker.run(Task::Subscribe)?.bytes,
        );
        workers.push(worker);
    }

    if args.only.contains(&Part::Match) {
        let series = take_turns(args, &mut workers, &[Task::Match, Task::MatchInBatches])?;
        tabulate(table, format!("`{name}`, one topic a call"), &series, Task::Match, Task::Match);
        tabulate(
            table,
            format!("`{name}`, in batches"),
            &series,
            Task::MatchInBatches,
            Task::Match,
        );
    }
    if with_updates {
        let series = take_turns(args, &mut workers, &[Task::Unsubscribe, Task::Subscribe])?;
        for (task, verb) in [(Task::Subscribe, "subscribe"), (Task::Unsubscribe, "unsubscribe")] {
            tabulate(table, format!("`{name}`, {verb}"), &series, task, task);
        }
    }
    Ok(())
}

fn take_turns(args: &Args, workers: &mut [Worker], tasks: &[Task]) -> Result<Vec<Series>> {
    let mut all = Vec::new();
    for (worker, kind) in workers.iter().map(|worker| worker.kind).enumerate() {
        let has = |task: &&Task| **task != Task::MatchInBatches || kind == Kind::Topicroute;
        all.extend(tasks.iter().filter(has).map(|&task| Series {
            worker,
            kind,
            task,
            nanoseconds: Vec::new(),
        }));
    }
    let (mut agreed, mut running) = (None, vec![true; workers.len()]);
    for round in 1..=args.inputs.rounds {
        eprintln!("  round {round} of {}", args.inputs.rounds);
        for series in all.iter_mut().filter(|series| running[series.worker]) {
            let outcome = workers[series.worker].run(series.task)?;
            let expected = match series.task {
                Task::Unsubscribe => Digest::default(),
                _ => *agreed.get_or_insert(outcome.digest),
            };
            ensure!(outcome.digest == expected, "{} gave other subscribers", series.kind.name());
            series.nanoseconds.push(outcome.nanoseconds);
        }
        let is_close = |series: &Series| {
            let best = best_peer(&all, series.task).map(|best| median(&best.nanoseconds));
            best.is_none_or(|best| median(&series.nanoseconds) < OUT_OF_THE_RUNNING * best)
        };
        for (worker, running) in running.iter_mut().enumerate() {
            let mut own = all.iter().filter(|series| series.worker == worker);
            *running &= own.any(|series| series.kind == Kind::Topicroute || is_close(series));
        }
    }
    ensure!(agreed.is_some_and(|digest| digest.matches > 0), "no topic matched anything");
    Ok(all)
}

fn best_peer(all: &[Series], task: Task) -> Option<&Series> {
    let peers = all.iter().filter(|series| series.kind.is_peer() && series.task == task);
    peers.min_by(|a, b| median(&a.nanoseconds).total_cmp(&median(&b.nanoseconds)))
}

fn tabulate(table: &mut Table, label: String, all: &[Series], our_task: Task, their_task: Task) {
    for series in all.iter().filter(|series| series.task == our_task) {
        table.figure(format!("{label}, ns"), series.kind, median(&series.nanoseconds));
    }
    let ours = all.iter().find(|series| series.kind == Kind::Topicroute && series.task == our_task);
    if let (Some(ours), Some(peer)) = (ours, best_peer(all, their_task)) {
        let pairs = peer.nanoseconds.iter().zip(&ours.nanoseconds);
        table.ratios.add(
            label,
            peer.kind.name(),
            pairs.map(|(theirs, ours)| theirs / ours).collect(),
        );
    }
}
