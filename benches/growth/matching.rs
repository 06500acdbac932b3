//! A match at each size, and one dependent cache miss in as much memory as that trie has.

use std::hint::black_box;
use std::time::Instant;

use topicroute_benches::engine::{Engine, Ours, time_passes, timed_topics};
use topicroute_benches::ratios::{Ratios, median};
use topicroute_benches::textbook::expected;
use topicroute_loadgen::{Scenario, Workload};

const HOPS: u32 = 2_000_000;

#[derive(Clone, Copy)]
#[repr(align(64))]
struct CacheLine(usize);

/// One cycle through every line, in random order (Sattolo's shuffle).
fn maze(bytes: usize) -> Vec<CacheLine> {
    let mut lines = Vec::from_iter((0..bytes / size_of::<CacheLine>()).map(CacheLine));
    let mut random = fastrand::Rng::with_seed(1);
    (1..lines.len()).rev().for_each(|at| lines.swap(at, random.usize(..at)));
    lines
}

fn time_a_miss(maze: &[CacheLine]) -> f64 {
    let started = Instant::now();
    black_box((0..HOPS).fold(fastrand::usize(..maze.len()), |at, _| maze[at].0));
    started.elapsed().as_nanos() as f64 / f64::from(HOPS)
}

pub(crate) fn measure(workloads: &[Workload; 3], rounds: u16) {
    let mut sizes = workloads.each_ref().map(|workload| {
        eprintln!("Loading {} subscriptions", workload.subscriptions().len());
        let (mut engine, topics) = (Ours::default(), timed_topics(workload, Scenario::Fleet));
        workload.subscriptions().for_each(|(who, filter)| engine.subscribe(filter, who as u64));
        let bytes = engine.trie().stats().bytes;
        (expected(workload, &topics), maze(bytes), engine, topics)
    });
    // For each round and size: one topic a call, in batches, and a miss.
    let times = Vec::from_iter((0..rounds).map(|_| {
        sizes.each_mut().map(|(wanted, maze, engine, topics)| {
            let singly = time_passes(topics.len(), |it| {
                engine.matches_each(topics, |at, who| it.add(at, who))
            });
            let batched = time_passes(topics.len(), |it| {
                engine.matches_in_batches(topics, |at, who| it.add(at, who))
            });
            assert_eq!(
                [singly.1, batched.1],
                [*wanted; 2],
                "the trie and the textbook trie disagree"
            );
            [singly.0, batched.0, time_a_miss(maze)]
        })
    }));

    println!(
        "| Subscriptions | Bytes each | One topic a call, ns | In batches, ns | A miss, ns |\n|---:|---:|---:|---:|---:|"
    );
    let mut ratios = Ratios::default();
    for (size, (.., engine, _)) in sizes.iter().enumerate() {
        let stats = engine.trie().stats();
        let (count, each) = (stats.subscriptions, stats.bytes / stats.subscriptions);
        let [singly, batched, miss] =
            [0, 1, 2].map(|at| median(&Vec::from_iter(times.iter().map(|round| round[size][at]))));
        println!("| {count} | {each} | {singly:.0} | {batched:.0} | {miss:.0} |");
        ratios.add(
            format!("A match at {count}"),
            "a miss",
            times.iter().map(|round| round[size][0] / round[size][2]).collect(),
        );
    }
    ratios.add(
        "A match at 10 million".to_owned(),
        "1 million",
        times.iter().map(|round| round[2][0] / round[1][0]).collect(),
    );
    println!("\n{ratios}");
}
