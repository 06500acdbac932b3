//! Publish to receipt on two threads, with one publishing task. A worker's thread takes the place of
//! tokio's second.

use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use parking_lot::Mutex;
use tokio::task::yield_now;
use topicroute_benches::Inputs;

use crate::Results;
use crate::check::{Check, LATENCY, histogram};
use crate::shape::{Probe, Shape};
use crate::systems::{Channels, Ours, System};

/// The publisher takes the messages that are due, up to this many, and then yields, as a connection
/// would after a read.
const BURST: u64 = 64;

const PACED_SECONDS: f64 = 0.7;

const RIVAL: &str = "tuned channels";
const OURS: [(&str, Run); 2] =
    [("a task each", run::<Ours<false>>), ("a worker", run::<Ours<true>>)];

type Run = fn(&Shape, u64, Option<f64>) -> Result<Timing>;

pub(crate) struct Timing {
    /// Nanoseconds for each delivery, up to the last receipt.
    pub(crate) each: f64,
    /// If paced, the p50 and p99 in microseconds from when each message was due.
    pub(crate) latency: [f64; 2],
}

pub(crate) fn throughput(inputs: &Inputs, results: &mut Results) -> Result<()> {
    for shape in Shape::all() {
        eprintln!("Delivery, {}", shape.name);
        let (laps, mut rounds) = (shape.laps(shape.deliveries), [const { Vec::new() }; 2]);
        for _ in 0..inputs.rounds {
            let theirs = run::<Channels>(&shape, laps, None)?.each;
            for ((_, run), rounds) in OURS.iter().zip(&mut rounds) {
                rounds.push([run(&shape, laps, None)?.each, theirs]);
            }
        }
        for ((way, _), rounds) in OURS.iter().zip(rounds) {
            results.add(&format!("{}, {way}", shape.name), "ns", RIVAL, &rounds);
        }
    }
    Ok(())
}

pub(crate) fn latency(inputs: &Inputs, results: &mut Results) -> Result<()> {
    for shape in Shape::all() {
        eprintln!("Latency, {}", shape.name);
        let peak = 1e9 / run::<Channels>(&shape, shape.laps(shape.deliveries), None)?.each;
        for (load, rate) in [("a tenth", peak / 10.0), ("half", peak / 2.0)] {
            let gap = Some(1e9 / rate * (shape.filters.len() / shape.topics.len()) as f64);
            let (laps, mut rounds) = (1 + shape.laps(rate * PACED_SECONDS), Vec::new());
            for _ in 0..inputs.rounds {
                let runs = [OURS[0].1, OURS[1].1, run::<Channels>];
                let round = runs.into_iter().map(|run| Ok(run(&shape, laps, gap)?.latency));
                rounds.push(round.collect::<Result<Vec<_>>>()?);
            }
            for (ours, (way, _)) in OURS.iter().enumerate() {
                for (at, quantile) in ["p50", "p99"].iter().enumerate() {
                    let pairs = Vec::from_iter(rounds.iter().map(|it| [it[ours][at], it[2][at]]));
                    results.add(
                        &format!("{}, {way}, {quantile} at {load}", shape.name),
                        "µs",
                        RIVAL,
                        &pairs,
                    );
                }
            }
        }
    }
    Ok(())
}

/// Publishes flat out, or a message every `gap` nanoseconds.
pub(crate) fn run<S: System>(shape: &Shape, laps: u64, gap: Option<f64>) -> Result<Timing> {
    let latency = Arc::new(Mutex::new(histogram()));
    let total = Arc::clone(&latency);
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(S::RUNTIME_THREADS)
        .on_thread_stop(move || LATENCY.with_borrow(|own| *total.lock() += own))
        .build()?;
    let (mut system, origin) = (S::default(), Instant::now());
    let inboxes = shape.filters.iter().enumerate().map(|(number, it)| system.subscribe(number, it));
    let inboxes = inboxes.collect();
    let readers = system.read(inboxes, Check::new(laps, gap.map(|_| origin)), &runtime);
    let topics = shape.topics.clone();
    let (started, finished) = runtime.block_on(async {
        // Lets every subscriber start to wait first.
        while runtime.metrics().global_queue_depth() > 0 {
            std::thread::yield_now();
        }
        let (started, _system) = tokio::spawn(publish(system, topics, laps, gap, origin)).await?;
        let (mut finished, mut kept) = (started, Vec::new());
        for reader in readers {
            let (last_receipt, inboxes) = reader.await?;
            finished = finished.max(last_receipt);
            kept.push(inboxes);
        }
        anyhow::Ok((started, finished))
    })?;
    drop(runtime);
    let each = (finished - started).as_nanos() as f64 / (laps as f64 * shape.filters.len() as f64);
    let latency = latency.lock();
    Ok(Timing { each, latency: [0.5, 0.99].map(|it| latency.value_at_quantile(it) as f64 / 1e3) })
}

async fn publish<S: System>(
    mut system: S,
    topics: Vec<String>,
    laps: u64,
    gap: Option<f64>,
    origin: Instant,
) -> (Instant, S) {
    let (started, total) = (Instant::now(), laps * topics.len() as u64);
    let first_due = (started - origin).as_nanos() as u64;
    let due = |number: u64| gap.map_or(0, |gap| first_due + (number as f64 * gap) as u64);
    let (mut sent, mut burst) = (0, Vec::new());
    while sent < total {
        let now = origin.elapsed().as_nanos() as u64;
        burst.clear();
        for number in (sent..total.min(sent + BURST)).take_while(|&number| due(number) <= now) {
            let (lap, topic) = (number / topics.len() as u64, number as usize % topics.len());
            burst.push((topics[topic].as_str(), Probe { lap, due: due(number) }));
        }
        system.publish(&burst).await;
        sent += burst.len() as u64;
        yield_now().await;
    }
    (started, system)
}
