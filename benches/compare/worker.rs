//! Each engine runs in a process of its own, so that none inherits another's fragmented heap.
//! The parent asks for one task at a time, a line of JSON each way, and the others sit idle.

use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use anyhow::{Context, Result};
use clap::ValueEnum;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;
use topicroute_benches::engine::{Engine, Ours, timed_topics};
use topicroute_benches::textbook::Textbook;
use topicroute_loadgen::{Scenario, Workload};

use crate::peers;
use crate::timing::{Bench, Extent, Task, Timing};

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

    pub(crate) fn is_rival(self) -> bool {
        self != Self::Topicroute
    }
}

#[derive(Serialize, Deserialize)]
enum Request {
    Refusal,
    Load,
    LoadAndMeasureBytes,
    Time(Task, Extent),
}

pub(crate) struct Worker {
    pub(crate) kind: Kind,
    process: Child,
    replies: BufReader<ChildStdout>,
}

impl Worker {
    pub(crate) fn start(kind: Kind, scenario: Scenario, files: Option<&Path>) -> Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["--worker", &kind.name(), "--workloads", scenario.name()]);
        if let Some(files) = files {
            command.arg("--files").arg(files);
        }
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let replies = BufReader::new(process.stdout.take().context("no pipe")?);
        Ok(Self { kind, process, replies })
    }

    /// Why the engine cannot take the workload, if it cannot.
    pub(crate) fn refusal(&mut self) -> Result<Option<String>> {
        self.ask(Request::Refusal)
    }

    pub(crate) fn load(&mut self) -> Result<()> {
        self.ask(Request::Load)
    }

    /// Gives the bytes for each subscription.
    pub(crate) fn load_and_measure_bytes(&mut self) -> Result<f64> {
        self.ask(Request::LoadAndMeasureBytes)
    }

    pub(crate) fn time(&mut self, task: Task, extent: Extent) -> Result<Vec<Timing>> {
        self.ask(Request::Time(task, extent))
    }

    fn ask<T: DeserializeOwned>(&mut self, request: Request) -> Result<T> {
        let requests = self.process.stdin.as_mut().context("no pipe")?;
        writeln!(requests, "{}", serde_json::to_string(&request)?)?;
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
    let spell = |(subscriber, filter)| (E::spell(filter), subscriber as u64);
    let subscriptions: Vec<(String, u64)> = workload.subscriptions().map(spell).collect();
    let (bench, mut engine) = (Bench { subscriptions: &subscriptions, topics }, None::<E>);
    for request in io::stdin().lines() {
        let reply = match serde_json::from_str(&request?)? {
            Request::Refusal => json!(bench.refusal::<E>()),
            Request::Load => {
                engine = Some(bench.load());
                json!(())
            }
            Request::LoadAndMeasureBytes => {
                let (loaded, bytes) = bench.load_and_measure_bytes()?;
                engine = Some(loaded);
                json!(bytes)
            }
            Request::Time(task, extent) => {
                json!(bench.time(engine.as_mut().context("nothing is loaded")?, task, extent))
            }
        };
        println!("{reply}");
    }
    // Freeing a million nodes one by one would only keep the parent waiting.
    std::mem::forget(engine);
    Ok(())
}
