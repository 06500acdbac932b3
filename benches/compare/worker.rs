//! Each engine runs in a process of its own, so that none inherits another's fragmented heap.
//! The parent asks for one task at a time, a line of JSON each way, and the others sit idle.

use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result};
use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use topicroute_benches::engine::{Digest, Engine, Ours, time_passes, timed_topics};
use topicroute_benches::resident_bytes;
use topicroute_benches::textbook::Textbook;
use topicroute_loadgen::{Scenario, Workload};

use crate::{Args, peers};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Kind {
    Topicroute,
    Rmqtt,
    MqttTopicEngine,
    QuillPubsub,
    ZenohKeyexpr,
    Textbook,
}

impl Kind {
    pub(crate) fn name(self) -> String {
        self.to_possible_value().expect("no kind is hidden").get_name().to_owned()
    }

    pub(crate) fn is_peer(self) -> bool {
        !matches!(self, Self::Topicroute | Self::Textbook)
    }
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Task {
    Subscribe,
    Unsubscribe,
    Match,
    MatchInBatches,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Outcome {
    pub(crate) nanoseconds: f64,
    /// What the timed topics matched, or after an update, what the first few of them do.
    pub(crate) digest: Digest,
    /// Growth of resident memory since the worker was ready, for each subscription.
    pub(crate) bytes: f64,
}

pub(crate) struct Worker {
    pub(crate) kind: Kind,
    process: Child,
    replies: BufReader<ChildStdout>,
}

impl Worker {
    pub(crate) fn start(args: &Args, kind: Kind, scenario: Scenario) -> Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["--worker", &kind.name(), "--workloads", scenario.name()]);
        if let Some(files) = &args.inputs.files {
            command.arg("--files").arg(files);
        }
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let replies = BufReader::new(process.stdout.take().context("no pipe")?);
        Ok(Self { kind, process, replies })
    }

    pub(crate) fn run(&mut self, task: Task) -> Result<Outcome> {
        let requests = self.process.stdin.as_mut().context("no pipe")?;
        writeln!(requests, "{}", serde_json::to_string(&task)?)?;
        let mut reply = String::new();
        self.replies.read_line(&mut reply)?;
        serde_json::from_str(&reply).with_context(|| format!("{} failed", self.kind.name()))
    }
}

impl Drop for Worker {
    /// Closes its input, which ends it, and waits so that its exit overlaps no timing.
    fn drop(&mut self) {
        _ = self.process.wait();
    }
}

pub(crate) fn serve(kind: Kind, workload: &Workload, scenario: Scenario) -> Result<()> {
    let serve = match kind {
        Kind::Topicroute => serve_engine::<Ours>,
        Kind::Rmqtt => serve_engine::<peers::Rmqtt>,
        Kind::MqttTopicEngine => serve_engine::<peers::TopicEngine>,
        Kind::QuillPubsub => serve_engine::<peers::Quill>,
        Kind::ZenohKeyexpr => serve_engine::<peers::Zenoh>,
        Kind::Textbook => serve_engine::<Textbook>,
    };
    serve(workload, &timed_topics(workload, scenario))
}

fn serve_engine<E: Engine>(workload: &Workload, topics: &[&str]) -> Result<()> {
    const CHECKED_AFTER_AN_UPDATE: usize = 1000;

    let spell = |(subscriber, filter)| (E::spell(filter), subscriber as u64);
    let subscriptions: Vec<(String, u64)> = workload.subscriptions().map(spell).collect();
    let (resident_at_start, count) = (resident_bytes()?, subscriptions.len() as f64);
    let mut engine = E::default();
    let update = |engine: &mut E, change: fn(&mut E, &str, u64)| {
        let started = Instant::now();
        subscriptions.iter().for_each(|(filter, subscriber)| change(engine, filter, *subscriber));
        let (nanoseconds, mut digest) =
            (started.elapsed().as_nanos() as f64 / count, Digest::default());
        let few = &topics[..topics.len().min(CHECKED_AFTER_AN_UPDATE)];
        engine.matches_each(few, |topic, found| digest.add(topic, found));
        (nanoseconds, digest)
    };
    for request in io::stdin().lines() {
        let (nanoseconds, digest) = match serde_json::from_str(&request?)? {
            Task::Subscribe => update(&mut engine, E::subscribe),
            Task::Unsubscribe => update(&mut engine, E::unsubscribe),
            Task::Match => time_passes(topics.len(), |digest| {
                engine.matches_each(topics, |topic, found| digest.add(topic, found));
            }),
            Task::MatchInBatches => time_passes(topics.len(), |digest| {
                engine.matches_in_batches(topics, |topic, found| digest.add(topic, found));
            }),
        };
        let bytes = (resident_bytes()? - resident_at_start) / count;
        println!("{}", serde_json::to_string(&Outcome { nanoseconds, digest, bytes })?);
    }
    // Freeing a million nodes one by one would only keep the parent waiting.
    std::mem::forget(engine);
    Ok(())
}
