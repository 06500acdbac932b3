//! Publish to receipt on two tokio workers, with one publishing task and a task for each subscriber.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use hdrhistogram::Histogram;
use parking_lot::Mutex;
use tokio::task::yield_now;
use topicroute_benches::Inputs;

use crate::Results;
use crate::shape::{Probe, Shape};
use crate::systems::{Channels, Ours, System};

/// The publisher takes the messages that are due, up to this many, and then yields, as a connection
/// would after a read.
const BURST: u64 = 64;

/// The deliveries of a run at full speed, and the seconds of a paced one.
const DELIVERIES: [f64; 2] = [20e6, 3e6];
const PACED_SECONDS: f64 = 2.0;

/// The laps at the start of a run that its latency leaves out, while queues take their memory.
const WARM_UP_LAPS: u64 = 2;

thread_local!(static LATENCY: RefCell<Histogram<u64>> = RefCell::new(histogram()));

fn histogram() -> Histogram<u64> {
    Histogram::new_with_bounds(1, 1 << 40, 2).expect("the bounds are valid")
}

pub(crate) fn measure(inputs: &Inputs, results: &mut Results) -> Result<()> {
    for (shape, deliveries) in Shape::all().into_iter().zip(DELIVERIES) {
        eprintln!("Delivery, {}", shape.name);
        let runs: [Run; 4] =
            [run::<Ours<false>>, run::<Ours<true>>, run::<Channels<false>>, run::<Channels<true>>];
        let (mut times, mut latencies) = (Vec::new(), Vec::new());
        for _ in 0..inputs.rounds {
            let time = runs.map(|run| run(&shape, shape.laps(deliveries), None).map(|run| run.0));
            let time = time.into_iter().collect::<Result<Vec<_>>>()?;
            let mut paced = Vec::new();
            for baseline in [2, 3] {
                let rate = 1e9 / time[baseline] / 2.0;
                let gap = Some(1e9 / rate * (shape.filters.len() / shape.topics.len()) as f64);
                for system in [0, 1, baseline] {
                    paced.push(runs[system](&shape, shape.laps(rate * PACED_SECONDS), gap)?.1);
                }
            }
            times.push(time);
            latencies.push(paced);
        }
        for (baseline, against) in ["plain channels", "tuned channels"].into_iter().enumerate() {
            for (ours, call) in ["one a call", "in batches"].into_iter().enumerate() {
                let pairs = |rounds: &[Vec<f64>], ours: usize, theirs: usize| {
                    Vec::from_iter(rounds.iter().map(|round| [round[ours], round[theirs]]))
                };
                let label = format!("{}, {call}", shape.name);
                results.add(
                    &format!("{label}, time"),
                    "ns",
                    against,
                    &pairs(&times, ours, 2 + baseline),
                );
                let latencies = pairs(&latencies, 3 * baseline + ours, 3 * baseline + 2);
                results.add(&format!("{label}, p99"), "µs", against, &latencies);
            }
        }
    }
    Ok(())
}

type Run = fn(&Shape, u64, Option<f64>) -> Result<(f64, f64)>;

/// Publishes flat out, or a message every `gap` nanoseconds. Gives the nanoseconds for each delivery
/// up to the last receipt, and if paced, the p99 in microseconds from when each message was due.
fn run<S: System>(shape: &Shape, laps: u64, gap: Option<f64>) -> Result<(f64, f64)> {
    let latency = Arc::new(Mutex::new(histogram()));
    let total = Arc::clone(&latency);
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(2)
        .on_thread_stop(move || LATENCY.with_borrow(|own| *total.lock() += own))
        .build()?;
    let (mut system, origin) = (S::default(), Instant::now());
    let subscribers = Vec::from_iter(shape.filters.iter().enumerate().map(|(number, filter)| {
        runtime.spawn(consume::<S>(system.subscribe(number, filter), laps, gap.map(|_| origin)))
    }));
    let topics = shape.topics.clone();
    let (started, finished) = runtime.block_on(async {
        // Lets every subscriber start to wait first.
        while runtime.metrics().global_queue_depth() > 0 {
            std::thread::yield_now();
        }
        let (started, _system) = tokio::spawn(publish(system, topics, laps, gap, origin)).await?;
        let mut finished = (started, Vec::new());
        for subscriber in subscribers {
            let (last_receipt, inbox) = subscriber.await?;
            finished.0 = finished.0.max(last_receipt);
            finished.1.push(inbox);
        }
        anyhow::Ok((started, finished.0))
    })?;
    drop(runtime);
    let each = (finished - started).as_nanos() as f64 / (laps as f64 * shape.filters.len() as f64);
    Ok((each, latency.lock().value_at_quantile(0.99) as f64 / 1e3))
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

/// Checks that each lap's message comes, once and in order. Gives the time of the last.
async fn consume<S: System>(
    mut inbox: S::Inbox,
    laps: u64,
    origin: Option<Instant>,
) -> (Instant, S::Inbox) {
    let (mut next, mut batch) = (0, Vec::new());
    while next < laps {
        S::receive(&mut inbox, &mut batch).await;
        let now = origin.map(|origin| origin.elapsed().as_nanos() as u64);
        for copy in batch.drain(..) {
            let Probe { lap, due } = S::probe(&copy);
            assert_eq!(lap, next, "a copy was lost, repeated or reordered");
            next += 1;
            if let Some(now) = now.filter(|_| lap >= WARM_UP_LAPS) {
                LATENCY.with_borrow_mut(|latency| latency.saturating_record(now - due));
            }
        }
    }
    (Instant::now(), inbox)
}
