//! The trie against itself: with a second thread, and under changes.

use std::thread::{self, Scope, ScopedJoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use topicroute::trie::Trie;
use topicroute_benches::engine::{Digest, filter, name, time_passes, timed_topics};
use topicroute_benches::textbook::expected;
use topicroute_loadgen::{Scenario, Workload};

use crate::table::Table;
use crate::{Args, Part};

const CHANGES_A_SECOND: u32 = 100_000;

pub(crate) fn measure(args: &Args, scenario: Scenario, table: &mut Table) -> Result<()> {
    let wants =
        |part, scenarios: &[Scenario]| args.only.contains(&part) && scenarios.contains(&scenario);
    if wants(Part::Threads, &[Scenario::Fleet, Scenario::Hot]) {
        readers(args, scenario, table)?;
    }
    if wants(Part::Threads, &[Scenario::Exact]) {
        writers(args, table)?;
    }
    if wants(Part::Churn, &[Scenario::Fleet, Scenario::Hot]) {
        churn(args, scenario, table)?;
    }
    Ok(())
}

fn subscribe<'a>(trie: &Trie<u64>, subscriptions: impl Iterator<Item = (usize, &'a str)>) {
    subscriptions.for_each(|(subscriber, text)| _ = trie.insert(filter(text), subscriber as u64));
}

fn load(workload: &Workload) -> Trie<u64> {
    let trie = Trie::new();
    subscribe(&trie, workload.subscriptions());
    trie
}

/// Topics, and what the textbook trie says that they match.
struct Pass<'a> {
    topics: Vec<&'a str>,
    expected: Digest,
}

impl<'a> Pass<'a> {
    fn new(workload: &Workload, topics: Vec<&'a str>) -> Self {
        Self { expected: expected(workload, &topics), topics }
    }

    /// Nanoseconds a topic.
    fn time(&self, trie: &Trie<u64>) -> f64 {
        let mut matcher = trie.matcher();
        let (nanoseconds, digest) = time_passes(self.topics.len(), |digest| {
            for (index, topic) in self.topics.iter().enumerate() {
                matcher.for_each_match(name(topic), |found| digest.add(index, found));
            }
        });
        assert_eq!(digest, self.expected, "the trie and the textbook trie disagree");
        nanoseconds
    }
}

/// Starts `work` on the first core or the second. A virtual machine's cores differ in speed from
/// minute to minute, so each run is compared with one on the same core.
fn spawn_on<'scope, T: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    core: usize,
    work: impl FnOnce() -> T + Send + 'scope,
) -> ScopedJoinHandle<'scope, T> {
    let core = core_affinity::get_core_ids().and_then(|cores| cores.get(core).copied());
    scope.spawn(move || {
        core_affinity::set_for_current(core.expect("this needs two cores"));
        work()
    })
}

fn finish<T>(thread: ScopedJoinHandle<'_, T>) -> T {
    thread.join().expect("a thread failed its check")
}

/// How many cores' worth of work gets done when both run at once, given each one's time for an
/// item while the other is idle, and a way to take it again.
fn speed_up(alone: [f64; 2], together: impl Fn(usize) -> f64 + Sync) -> f64 {
    let together = &together;
    let times = thread::scope(|scope| {
        [0, 1].map(|core| spawn_on(scope, core, move || together(core))).map(finish)
    });
    alone[0] / times[0] + alone[1] / times[1]
}

fn on_core<T: Send>(core: usize, work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| finish(spawn_on(scope, core, work)))
}

/// Adds the rows for two threads on one trie and on a trie each, given each round's speed-ups.
fn tabulate_pair(
    table: &mut Table,
    label: String,
    against: &str,
    rounds: impl Iterator<Item = (f64, f64)>,
) {
    let (together, apart) = rounds.unzip();
    table.ratios.add(label.clone(), against, together);
    table.ratios.add(format!("{label} on separate tries"), against, apart);
}

fn readers(args: &Args, scenario: Scenario, table: &mut Table) -> Result<()> {
    eprintln!("{}: two matching threads", scenario.name());
    let workload = args.inputs.workload(scenario)?;
    let tries = [load(&workload), load(&workload)];
    // The second thread is half a pass ahead, or one would fetch each node for the other.
    let passes = [0, 1].map(|core| {
        let mut topics = timed_topics(&workload, scenario);
        let ahead = core * topics.len() / 2;
        topics.rotate_left(ahead);
        Pass::new(&workload, topics)
    });
    let rounds = (0..args.inputs.rounds).map(|_| {
        let alone = [0, 1].map(|core| on_core(core, || passes[core].time(&tries[0])));
        let together = speed_up(alone, |core| passes[core].time(&tries[0]));
        (together, speed_up(alone, |core| passes[core].time(&tries[core])))
    });
    tabulate_pair(
        table,
        format!("`{}`, two matching threads", scenario.name()),
        "one thread",
        rounds,
    );
    Ok(())
}

fn writers(args: &Args, table: &mut Table) -> Result<()> {
    eprintln!("exact: two writers");
    let workload = args.inputs.workload(Scenario::Exact)?;
    let all: Vec<(usize, &str)> = workload.subscriptions().collect();
    let halves = <[_; 2]>::from(all.split_at(all.len() / 2));
    // Seconds for each subscription, to make it and then remove it.
    let time = |trie: &Trie<u64>, share: &[(usize, &str)]| {
        let started = Instant::now();
        subscribe(trie, share.iter().copied());
        for &(subscriber, text) in share {
            assert!(trie.remove(filter(text), &(subscriber as u64)).is_some());
        }
        started.elapsed().as_secs_f64() / share.len() as f64
    };
    let tries = [Trie::new(), Trie::new()];
    let rounds = (0..args.inputs.rounds).map(|_| {
        let alone = [0, 1].map(|core| on_core(core, || time(&tries[0], &all)));
        let together = speed_up(alone, |core| time(&tries[0], halves[core]));
        (together, speed_up(alone, |core| time(&tries[core], halves[core])))
    });
    tabulate_pair(table, "`exact`, two writers".to_owned(), "one writer", rounds);
    Ok(())
}

fn churn(args: &Args, scenario: Scenario, table: &mut Table) -> Result<()> {
    eprintln!("{}: matching during changes", scenario.name());
    let (workload, strangers) =
        (args.inputs.workload(scenario)?, Workload::generate(Scenario::Fleet, 0.01, u64::MAX));
    let trie = load(&workload);
    let pass = Pass::new(&workload, timed_topics(&workload, scenario));
    let devices =
        strangers.subscriptions().map(|(_, text)| text).filter(|text| !text.contains('+'));
    let changes = devices.clone().map(|text| (true, text)).chain(devices.map(|text| (false, text)));
    let mut changes = changes.cycle();

    let mut kept = Vec::new();
    for _ in 0..args.inputs.rounds {
        let quiet = on_core(0, || pass.time(&trie));
        let (busy, rate) = thread::scope(|scope| {
            let reader = spawn_on(scope, 0, || pass.time(&trie));
            let rate = on_core(1, || {
                let (started, mut made) = (Instant::now(), 0);
                while !reader.is_finished() {
                    if started.elapsed() >= Duration::from_secs(1) / CHANGES_A_SECOND * made {
                        match changes.next().expect("a cycle has no end") {
                            (true, text) => assert!(trie.insert(filter(text), u64::MAX).is_none()),
                            (false, text) => {
                                assert!(trie.remove(filter(text), &u64::MAX).is_some())
                            }
                        }
                        made += 1;
                    }
                }
                f64::from(made) / started.elapsed().as_secs_f64()
            });
            (finish(reader), rate)
        });
        ensure!(rate > 0.9 * f64::from(CHANGES_A_SECOND), "only {rate:.0} changes a second");
        kept.push(quiet / busy);
    }
    table.ratios.add(
        format!("`{}`, during 100,000 changes a second", scenario.name()),
        "no changes",
        kept,
    );
    Ok(())
}
