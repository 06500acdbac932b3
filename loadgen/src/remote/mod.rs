//! A scenario over real connections, against any broker.

mod client;
mod connect;
mod packets;
mod target;
mod traffic;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64};
use std::time::Duration;

use anyhow::{Context, Result};
use indicatif::HumanCount;
use parking_lot::{Mutex, MutexGuard};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::Notify;
use tokio::sync::mpsc::Sender;
use tokio::task::JoinSet;
use tokio::time::timeout;
use topicroute::{QoS, RouterStats};
use topicroute_common::progress;
use topicroute_common::wire::Version;

use self::packets::{Content, Job};
pub(crate) use self::target::{Target, TargetArgs, fit};
use self::traffic::Oracle;
use crate::Workload;
use crate::check::{Ledger, Ledgers, Line, Samples};
use crate::report::Network;
use crate::run::{Driven, Rig, Schedule, Settings};
use crate::scenario::Habit;

/// How long the broker has to let a client in and subscribe it, or to see all of them out.
const HANDSHAKE: Duration = Duration::from_secs(30);

struct Shared {
    target: Target,
    settings: Settings,
    /// One for all the clients.
    ledgers: Ledgers,
    has_retained: bool,
    /// While nothing is being published, subscribers give up their habits.
    is_calm: AtomicBool,
    /// Publishes and acknowledgements that the broker has yet to take in.
    unfinished: AtomicI64,
    /// Told of each change to that or the ledger.
    progress: Notify,
}

impl Shared {
    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledgers.lock(0)
    }

    /// Whether a subscriber has to get every message. A broker need not keep QoS 0 for one that is away.
    fn is_sure(habit: Habit, qos: QoS) -> bool {
        habit == Habit::Steady || (matches!(habit, Habit::Resume(_)) && qos != QoS::AtMostOnce)
    }
}

pub(crate) struct Remote<'a> {
    shared: Arc<Shared>,
    workload: &'a Workload,
    lines: Vec<Line<'a>>,
    oracle: Oracle,
    /// A client runs until its sender here is dropped. The publishers come last.
    clients: Vec<Sender<Job>>,
    publishers: usize,
    running: Mutex<JoinSet<Result<()>>>,
    runtime: Runtime,
}

impl<'a> Remote<'a> {
    /// Returns once every client has connected and subscribed.
    pub(crate) fn start(
        target: Target,
        workload: &'a Workload,
        publishers: usize,
        seed: u64,
        settings: Settings,
    ) -> Result<Self> {
        let mut runtime = if settings.threads == 1 {
            Builder::new_current_thread()
        } else {
            Builder::new_multi_thread()
        };
        let runtime = runtime.worker_threads(settings.threads).enable_all().build()?;
        let samples = Samples::new(workload, seed, |habit| Shared::is_sure(habit, settings.qos));
        let lines = samples.lines(workload);
        let shared = Arc::new(Shared {
            target,
            settings,
            ledgers: Ledgers::new(1, samples),
            has_retained: workload.retained.len() > 0,
            is_calm: true.into(),
            unfinished: 0.into(),
            progress: Notify::new(),
        });
        let roles = connect::roles(workload, publishers, &shared)?;
        let (oracle, mut running) = (Oracle::new(&roles)?, JoinSet::new());
        let clients = runtime.block_on(connect::all(&shared, roles, &mut running));
        let clients = clients.with_context(|| format!("the broker at {}", shared.target.name))?;
        let remote = Self {
            shared,
            workload,
            lines,
            oracle,
            clients,
            publishers,
            running: running.into(),
            runtime,
        };
        progress::during("Storing retained messages", || {
            remote.watching(remote.set_retained(Content::Store))
        })?;
        eprintln!("Connected {} clients", HumanCount(remote.clients.len() as u64));
        Ok(remote)
    }

    pub(crate) fn subscriptions(&self) -> usize {
        self.oracle.subscriptions()
    }

    pub(crate) fn network(&self) -> Network {
        let Shared { target, settings, .. } = &*self.shared;
        Network {
            address: target.name.clone(),
            protocol: if target.version == Version::V5 { "5.0" } else { "3.1.1" }.to_owned(),
            qos: settings.qos as u8,
            payload_size: settings.payload_size,
            connections: self.clients.len(),
        }
    }

    /// Takes the run's retained messages and sessions off the broker.
    pub(crate) fn finish(self) {
        eprintln!("Disconnecting");
        if let Err(error) = self.watching(self.set_retained(Content::Clear)) {
            eprintln!("warning: retained messages may be left behind: {error:#}");
        }
        drop(self.clients);
        let mut running = self.running.into_inner();
        let all_gone = async { while running.join_next().await.is_some() {} };
        _ = self.runtime.block_on(async { timeout(HANDSHAKE, all_gone).await });
    }

    /// Does `work`, unless a client fails first.
    fn watching<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let mut running = self.running.lock();
        let done = self.runtime.block_on(async {
            tokio::select! {
                done = work => done,
                Some(ended) = running.join_next() => Err(ended?.expect_err("its jobs are still open")),
            }
        });
        done.with_context(|| format!("the broker at {}", self.shared.target.name))
    }
}

impl Rig for Remote<'_> {
    fn ledgers(&self) -> &Ledgers {
        &self.shared.ledgers
    }

    fn upkeep(&self) -> Option<RouterStats> {
        None
    }

    fn drive(&self, schedule: &Schedule) -> Result<Driven> {
        let sent = self.watching(self.publish(schedule))?;
        Ok(Driven {
            sent: vec![sent],
            unacknowledged: self.shared.unfinished.load(Relaxed).max(0) as u64,
        })
    }
}
