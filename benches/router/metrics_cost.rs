//! A router that reports to a Prometheus recorder beside one that samples and reports nothing.
//!
//! The difference is smaller than the drift of a threaded run, so both publish and receive on one
//! thread, in slices that take turns.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use metrics_exporter_prometheus::{Matcher, PrometheusBuilder, PrometheusRecorder};
use topicroute::HISTOGRAM_BUCKETS;
use topicroute::{Message, Publisher, Router, Session};
use topicroute_benches::Inputs;
use topicroute_benches::engine::name;

use crate::Results;
use crate::shape::{Probe, Shape};
use crate::systems::{open, subscribe};

/// The slices of a round, and the deliveries in each. The reporting side does its upkeep and is
/// scraped once a round.
const SLICES: usize = 40;
const SLICE: f64 = 50_000.0;

/// The topics that are published to before their subscribers read.
const WINDOW: usize = 64;

struct Side {
    router: Router<Probe>,
    publisher: Publisher<Probe>,
    sessions: Vec<Session<Probe>>,
    spent: Duration,
}

pub(crate) fn recorder() -> Result<PrometheusRecorder> {
    let mut builder = PrometheusBuilder::new();
    for &(name, buckets) in HISTOGRAM_BUCKETS {
        builder = builder.set_buckets_for_metric(Matcher::Full(name.to_owned()), buckets)?;
    }
    Ok(builder.build_recorder())
}

pub(crate) fn measure(inputs: &Inputs, results: &mut Results) -> Result<()> {
    let recorder = recorder()?;
    let _installed = metrics::set_default_local_recorder(&recorder);
    for shape in Shape::all() {
        eprintln!("Metrics, {}", shape.name);
        let (laps, mut rounds) = (shape.laps(SLICE), Vec::new());
        for round in 0..usize::from(inputs.rounds) {
            let mut sides =
                [Router::new(), Router::builder().sample_one_in(0).build()].map(Side::new);
            // Where a side's memory lands matters a little, so they take turns to be built first.
            for side in [round % 2, 1 - round % 2] {
                shape
                    .filters
                    .iter()
                    .enumerate()
                    .for_each(|(number, filter)| sides[side].subscribe(number, filter));
                sides[side].run(&shape, laps);
                sides[side].spent = Duration::ZERO;
            }
            for _ in 0..SLICES {
                sides.iter_mut().for_each(|side| side.run(&shape, laps));
            }
            let started = Instant::now();
            sides[0].router.maintain();
            let page = recorder.handle().render();
            sides[0].spent += started.elapsed();
            ensure!(
                !page.contains("topicroute_delivery_latency_seconds_count 0\n"),
                "nothing was sampled"
            );
            let deliveries = (SLICES * shape.filters.len()) as f64 * laps as f64;
            rounds.push(sides.map(|side| side.spent.as_nanos() as f64 / deliveries));
        }
        results.add(&format!("{}, time with metrics", shape.name), "ns", "none", &rounds);
    }
    Ok(())
}

impl Side {
    fn new(router: Router<Probe>) -> Self {
        Self { publisher: router.publisher(), router, sessions: Vec::new(), spent: Duration::ZERO }
    }

    fn subscribe(&mut self, number: usize, filter: &str) {
        self.sessions.push(open(&self.router, number));
        subscribe(&self.sessions[number], filter);
    }

    fn run(&mut self, shape: &Shape, laps: u64) {
        let (started, mut copies) = (Instant::now(), Vec::new());
        let reached = shape.order.len() / shape.topics.len() * WINDOW;
        for (topics, subscribers) in shape.topics.chunks(WINDOW).zip(shape.order.chunks(reached)) {
            for (lap, topic) in
                (0..laps).flat_map(|lap| topics.iter().map(move |topic| (lap, topic)))
            {
                assert!(
                    self.publisher
                        .publish(Message::new(name(topic), Probe { lap, due: 0 }))
                        .is_ok()
                );
            }
            for &subscriber in subscribers {
                assert!(self.sessions[subscriber].try_recv_batch(&mut copies, usize::MAX).is_ok());
                assert!(copies.drain(..).map(|copy| copy.payload().lap).eq(0..laps));
            }
        }
        self.spent += started.elapsed();
    }
}
