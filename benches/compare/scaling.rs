//! The trie against itself: with a second thread, under changes, and at ten times the size.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use topicroute::trie::Trie;
use topicroute_loadgen::{Scenario, Workload};

use crate::engine::{Digest, Engine, filter, name, time_passes, timed_topics};
use crate::table::Table;
use crate::textbook::Textbook;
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
    if wants(Part::Size, &[Scenario::Fleet]) {
        size(args, table);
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

/// Asks a textbook trie, a million subscriptions at a time to bound its memory.
fn expected(workload: &Workload, topics: &[&str]) -> Digest {
    let (mut digest, mut subscriptions) = (Digest::default(), workload.subscriptions().peekable());
    while subscriptions.peek().is_some() {
        let mut textbook = Textbook::default();
        for (subscriber, text) in subscriptions.by_ref().take(1 << 20) {
            textbook.subscribe(text, subscriber as u64);
        }
        textbook.matches_each(topics, |topic, found| digest.add(topic, found));
    }
    digest
}

fn side_by_side<A: Send, B>(
    first: impl FnOnce() -> A + Send,
    second: impl FnOnce() -> B,
) -> (A, B) {
    thread::scope(|scope| {
        let (first, second) = (scope.spawn(first), second());
        (first.join().expect("the other thread failed its check"), second)
    })
}

/// Adds the rows for two threads on one trie and on a trie each, given each round's speed-ups.
fn tabulate_pair(
    table: &mut Table,
    label: String,
    against: &str,
    rounds: impl Iterator<Item = (f64, f64)>,
) {
    let (together, apart) = rounds.unzip();
    table.ratio(label.clone(), against, together);
    table.ratio(format!("{label} on separate tries"), against, apart);
}

fn readers(args: &Args, scenario: Scenario, table: &mut Table) -> Result<()> {
    eprintln!("{}: two matching threads", scenario.name());
    let workload = args.workload(scenario)?;
    let (trie, other) = (load(&workload), load(&workload));
    let forward = Pass::new(&workload, timed_topics(&workload, scenario));
    // In the same order, one thread would fetch each node for the other.
    let backward = Pass::new(&workload, forward.topics.iter().rev().copied().collect());
    let rounds = (0..args.rounds).map(|_| {
        let alone = forward.time(&trie);
        let beside = |its_trie| {
            let (first, second) = side_by_side(|| forward.time(&trie), || backward.time(its_trie));
            alone / first + alone / second
        };
        (beside(&trie), beside(&other))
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
    let workload = args.workload(Scenario::Exact)?;
    let all: Vec<(usize, &str)> = workload.subscriptions().collect();
    let halves = all.split_at(all.len() / 2);
    let fill_and_empty = |trie: &Trie<u64>, share: &[(usize, &str)]| {
        subscribe(trie, share.iter().copied());
        for &(subscriber, text) in share {
            assert!(trie.remove(filter(text), &(subscriber as u64)).is_some());
        }
    };
    let seconds = |work: &dyn Fn(&[Trie<u64>; 2])| {
        let (tries, started) = (Default::default(), Instant::now());
        work(&tries);
        let seconds = started.elapsed().as_secs_f64();
        assert!(tries.iter().all(|trie| trie.stats().nodes == 0));
        seconds
    };
    let two = |second: usize| {
        seconds(&|tries| {
            side_by_side(
                || fill_and_empty(&tries[0], halves.0),
                || fill_and_empty(&tries[second], halves.1),
            );
        })
    };
    let rounds = (0..args.rounds).map(|_| {
        let alone = seconds(&|tries| fill_and_empty(&tries[0], &all));
        (alone / two(0), alone / two(1))
    });
    tabulate_pair(table, "`exact`, two writers".to_owned(), "one writer", rounds);
    Ok(())
}

fn churn(args: &Args, scenario: Scenario, table: &mut Table) -> Result<()> {
    eprintln!("{}: matching during changes", scenario.name());
    let (workload, strangers) =
        (args.workload(scenario)?, Workload::generate(Scenario::Fleet, 0.01, u64::MAX));
    let trie = load(&workload);
    let pass = Pass::new(&workload, timed_topics(&workload, scenario));
    let devices =
        strangers.subscriptions().map(|(_, text)| text).filter(|text| !text.contains('+'));
    let changes = devices.clone().map(|text| (true, text)).chain(devices.map(|text| (false, text)));
    let mut changes = changes.cycle();

    let mut kept = Vec::new();
    for _ in 0..args.rounds {
        let quiet = pass.time(&trie);
        let (busy, rate) = thread::scope(|scope| {
            let (reader, started, mut made) = (scope.spawn(|| pass.time(&trie)), Instant::now(), 0);
            while !reader.is_finished() {
                if started.elapsed() >= Duration::from_secs(1) / CHANGES_A_SECOND * made {
                    match changes.next().expect("a cycle has no end") {
                        (true, text) => assert!(trie.insert(filter(text), u64::MAX).is_none()),
                        (false, text) => assert!(trie.remove(filter(text), &u64::MAX).is_some()),
                    }
                    made += 1;
                }
            }
            let rate = f64::from(made) / started.elapsed().as_secs_f64();
            (reader.join().expect("the reader failed its check"), rate)
        });
        ensure!(rate > 0.9 * f64::from(CHANGES_A_SECOND), "only {rate:.0} changes a second");
        kept.push(quiet / busy);
    }
    table.ratio(
        format!("`{}`, during 100,000 changes a second", scenario.name()),
        "no changes",
        kept,
    );
    Ok(())
}

fn size(args: &Args, table: &mut Table) {
    eprintln!("fleet: ten million subscriptions");
    let workloads = [1.0, 10.0].map(|scale| Workload::generate(Scenario::Fleet, scale, 1));
    let tries = workloads.each_ref().map(load);
    let [small, large] = workloads
        .each_ref()
        .map(|workload| Pass::new(workload, timed_topics(workload, Scenario::Fleet)));
    let rounds = (0..args.rounds).map(|_| large.time(&tries[1]) / small.time(&tries[0])).collect();
    table.ratio("`fleet`, time a match at 10 million".to_owned(), "1 million", rounds);
}
