//! A scenario over real connections, against any broker.

mod client;
mod connect;
mod packets;
mod target;
mod traffic;

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64, AtomicUsize};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use indicatif::HumanCount;
use parking_lot::{Mutex, MutexGuard};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::Notify;
use tokio::sync::mpsc::Sender;
use tokio::task::JoinSet;
use tokio::time::timeout;
use topicroute::{QoS, RouterStats};
use topicroute_cli::note;
use topicroute_cli::progress;
use topicroute_wire::Version;

use self::packets::{Content, Job};
pub(crate) use self::target::{Target, TargetArgs, fit};
use self::traffic::Oracle;
use crate::Workload;
use crate::check::{Ledger, Ledgers, Line, Samples};
use crate::report::Network;
use crate::run::{self, Driven, Rig, Schedule, Season, Settings};
use crate::scenario::Habit;

/// How long the broker has to let a client in and subscribe it, or to see all of them out.
const HANDSHAKE: Duration = Duration::from_secs(30);

struct Shared {
    target: Target,
    settings: Settings,
    /// One for all the clients.
    ledgers: Ledgers,
    has_retained: bool,
    season: Season,
    /// That of the present phase.
    first_sequence: AtomicU64,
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
    /// How many of the retained messages the broker may have.
    stored: AtomicUsize,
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
            season: Season::default(),
            first_sequence: 0.into(),
            unfinished: 0.into(),
            progress: Notify::new(),
        });
        let roles = connect::roles(workload, publishers, &shared)?;
        let (oracle, (clients, running, stored)) = (Oracle::new(&roles)?, Default::default());
        let mut remote =
            Self { shared, workload, lines, oracle, clients, publishers, stored, running, runtime };
        let connecting =
            connect::all(&remote.shared, roles, &mut remote.clients, remote.running.get_mut());
        remote
            .runtime
            .block_on(connecting)
            .with_context(|| format!("the broker at {}", remote.shared.target.name))?;
        progress::during("Storing retained messages", || {
            remote.watching(remote.set_retained(Content::Store))
        })?;
        ensure!(!run::is_interrupted(), "interrupted before the run began");
        note!("Connected {} clients", HumanCount(remote.clients.len() as u64));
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

/// Takes the run's retained messages and sessions off the broker.
impl Drop for Remote<'_> {
    fn drop(&mut self) {
        if !self.running.get_mut().is_empty() {
            note!("Disconnecting");
        }
        self.shared.season.end();
        self.shared.ledgers.close();
        if let Err(error) = self.runtime.block_on(self.set_retained(Content::Clear)) {
            note!("warning: retained messages may be left on the broker: {error:#}");
        }
        self.clients.clear();
        let all_gone = async { while self.running.get_mut().join_next().await.is_some() {} };
        _ = self.runtime.block_on(async { timeout(HANDSHAKE, all_gone).await });
    }
}

impl Rig for Remote<'_> {
    fn ledgers(&self) -> &Ledgers {
        &self.shared.ledgers
    }

    fn upkeep(&self) -> Option<RouterStats> {
        None
    }

    fn ready(&self) {
        self.shared.season.begin(self.shared.ledgers.now());
        // On one thread, this is when the clients hear of it.
        self.runtime.block_on(tokio::task::yield_now());
    }

    /// What has been measured is worth a report, whatever the broker has done since.
    fn drive(&self, schedule: &Schedule) -> Result<Driven> {
        let trouble = self.watching(self.publish(schedule)).err().map(|error| format!("{error:#}"));
        Ok(Driven { sent: vec![self.shared.ledger().counts.publishes], trouble })
    }
}
