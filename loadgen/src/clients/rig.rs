//! Brings a fleet's clients in, drives them, judges each phase, and sees them out.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use indicatif::HumanCount;
use parking_lot::Mutex;
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinSet;
use tokio::time::timeout;
use topicroute_cli::text::{counted, escaped, quoted};
use topicroute_cli::{note, progress};

use super::client::Client;
use super::link::Place;
use super::pacer::{Paced, Pacer};
use super::shared::Shared;
use super::{crowd, housekeeping, window};
use crate::check::Latencies;
use crate::clock::Clock;
use crate::memory::Usage;
use crate::run::{self, DistinctTopics, Driven, Phase, Progress, Rig, Schedule, Settings, Silence};
use crate::scenario::{Fleet, Member};
use crate::track::Tracker;
use crate::workload::Workload;

/// A thread that is busy for this share of a phase has held it back.
const SATURATED: f64 = 0.9;

/// Cleaning up stops once this many clients have failed to.
const MOST_FAILED_ERRANDS: usize = 64;

/// How long the clients have to leave.
const LEAVING: Duration = Duration::from_secs(5);

pub(crate) struct Clients<'a> {
    shared: Arc<Shared>,
    workload: &'a Workload,
    largest_payload: usize,
    phase: Mutex<PhaseState>,
    running: JoinSet<()>,
    runtime: Runtime,
}

#[derive(Default)]
struct PhaseState {
    /// The clients' threads' busy time and the broker's usage, at the start and then over the phase.
    busy: Duration,
    broker_usage: Option<Usage>,
    paced: Paced,
}

impl<'a> Clients<'a> {
    /// Opens no socket.
    pub(crate) fn new(
        fleet: Fleet,
        place: Place,
        workload: &'a Workload,
        settings: &Settings,
        largest_payload: usize,
    ) -> Result<Self> {
        let runtime = Builder::new_multi_thread()
            .worker_threads(settings.threads)
            .thread_name("clients")
            .enable_all()
            .build()?;
        let shared = Arc::new(Shared::new(fleet, place, settings.patience)?);
        Ok(Self {
            shared,
            workload,
            largest_payload,
            phase: Mutex::default(),
            running: JoinSet::new(),
            runtime,
        })
    }

    pub(crate) fn fleet(&self) -> &Fleet {
        &self.shared.fleet
    }

    /// Returns once every client that starts connected has subscribed, and the retained messages are stored.
    pub(crate) fn start(&mut self) -> Result<()> {
        self.survey()
            .and_then(|()| self.connect())
            .and_then(|()| self.store())
            .with_context(|| self.shared.place.name())?;
        ensure!(!run::is_interrupted(), "interrupted before the run began");
        Ok(())
    }

    /// Runs `job` for each member that is `chosen`, a crowd at a time.
    fn for_each<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
        &self,
        label: &'static str,
        (chosen, job): (impl Fn(usize) -> bool, impl Fn(Arc<Shared>, usize) -> F),
        is_stopped: impl Fn() -> bool,
        mut done: impl FnMut(Result<T>) -> Result<()>,
    ) -> Result<()> {
        let (shared, members) = (&self.shared, &self.shared.fleet.members);
        let chosen = Vec::from_iter((0..members.len()).filter(|&member| chosen(member)));
        let jobs = chosen.into_iter().map(|member| {
            let job = job(Arc::clone(shared), member);
            async move { (member, job.await) }
        });
        let named = |(member, result): (usize, Result<T>)| {
            done(result.with_context(|| format!("client {}", quoted(&members[member].client_id))))
        };
        let rate = shared.place.broker().and_then(|broker| broker.connect_rate);
        self.runtime.block_on(crowd::run(label, jobs, rate, is_stopped, named))
    }

    fn survey(&self) -> Result<()> {
        let looks = self.shared.place.broker().is_some_and(|broker| !broker.overwrites_retained);
        let chosen =
            |member: usize| looks && !self.fleet().members[member].retained_topics.is_empty();
        self.for_each(
            "Looking for retained values",
            (chosen, housekeeping::survey),
            run::is_interrupted,
            |done| done,
        )
    }

    /// Each client runs from the moment that it has subscribed, so as to keep its connection alive.
    fn connect(&mut self) -> Result<()> {
        let (mut running, runtime) = (JoinSet::new(), self.runtime.handle());
        let starts_connected =
            |member| self.fleet().class_of(member).conduct.stages.starts_connected();
        let connect = async |shared, member| {
            let mut client = Client::new(shared, member);
            let exchange = client.connect().await?;
            Ok((client, Box::new(exchange)))
        };
        let connected = self.for_each(
            "Connecting",
            (starts_connected, connect),
            run::is_interrupted,
            |connected| {
                let (client, exchange) = connected
                    .with_context(|| format!("after {}", counted(running.len(), "connection")))?;
                running.spawn_on(client.run(Some(exchange)), runtime);
                Ok(())
            },
        );
        let count = running.len();
        for member in (0..self.fleet().members.len())
            .filter(|&member| connected.is_ok() && !starts_connected(member))
        {
            running.spawn_on(Client::new(Arc::clone(&self.shared), member).run(None), runtime);
        }
        self.running = running;
        connected.map(|()| note!("Connected {} clients", HumanCount(count as u64)))
    }

    fn store(&self) -> Result<()> {
        progress::during("Storing retained messages", || {
            Pacer::new(&self.shared, self.largest_payload).store()
        })?;
        let mut tracker = self.shared.tracker.lock();
        tracker.close();
        if let Some(first) =
            tracker.tally.refusals.first.as_ref().or(tracker.tally.disconnects.first.as_ref())
        {
            bail!("client {first}");
        }
        tracker.tally.clear();
        Ok(())
    }

    fn busy_time(&self) -> Duration {
        let metrics = self.runtime.metrics();
        let workers = 0..metrics.num_workers();
        workers.map(|worker| metrics.worker_total_busy_duration(worker)).sum::<Duration>()
            / metrics.num_workers() as u32
    }

    fn broker_usage(&self) -> Option<Usage> {
        Usage::of(self.shared.place.broker()?.process?)
    }

    fn troubles(&self, tracker: &Tracker, paced: &Paced) -> Vec<String> {
        let (shared, tally) = (&*self.shared, &tracker.tally);
        let mut troubles = Vec::new();
        if let Some(first) = &tally.disconnects.first {
            troubles.push(format!(
                "{} broke, first that of {first}",
                counted(tally.disconnects.count, "connection")
            ));
        }
        if let Some(first) = &tally.refusals.first {
            troubles.push(format!(
                "it refused {}, first from {first}",
                counted(tally.refusals.count, "message")
            ));
        }
        if let absent @ 1.. = shared.returning.load(Relaxed) {
            let cause = shared
                .last_refusal
                .lock()
                .as_ref()
                .map_or(String::new(), |it| format!(", such as {it}"));
            troubles.push(format!("{} could not connect{cause}", counted(absent, "client")));
        }
        if tally.all_in_flight > 0 {
            troubles
                .push(format!("it left {} unfinished", counted(tally.all_in_flight, "handshake")));
        }
        if paced.is_stalled && troubles.is_empty() && tally.faults().lost == 0 {
            troubles.push(format!("no message could be published for {:?}", shared.patience));
        }
        troubles.iter().map(|trouble| format!("{}: {trouble}", shared.place.name())).collect()
    }

    /// Where the load generator held the phase back, or kept away from others' topics.
    fn cautions(&self, tracker: &Tracker, phase: &PhaseState, schedule: &Schedule) -> Vec<String> {
        let length = Duration::from_nanos(phase.paced.stopped.saturating_sub(schedule.started));
        // The clients go on working until the last receipt.
        let working =
            phase.paced.stopped.max(tracker.tally.last_receipt).saturating_sub(schedule.started);
        let busy = phase.busy.div_duration_f64(Duration::from_nanos(working)).min(1.0);
        let is_pacer_busy = phase.paced.slept.div_duration_f64(length) < 1.0 - SATURATED;
        let medians = tracker
            .tally
            .class_figures()
            .into_iter()
            .filter_map(|class| Some(class.latency_ns?.p50));
        let is_window = !schedule.is_paced()
            && medians
                .max()
                .zip(tracker.tally.fastest)
                .is_some_and(|(median, fastest)| window::was_the_limit(median, fastest));
        let limits = [
            (busy > SATURATED, format!("its clients' threads were {:.0}% busy. Raise --threads, or give it a machine of its own", 100.0 * busy)),
            (is_pacer_busy, "it could not make messages any faster".to_owned()),
            (is_window, "its window was still growing to fill the round trip. Run for longer, or with --rate".to_owned()),
            (self.shared.has_waited_on_us.swap(false, Relaxed), "publishers waited for its limit on unacknowledged messages. See --max-inflight".to_owned()),
        ];
        let limits = limits.into_iter().filter(|&(applies, _)| {
            applies && self.shared.place.broker().is_some() && !length.is_zero()
        });
        let foreign = Some(tracker.foreign_topics()).filter(|&count| count > 0).map(|count| {
            format!(
                "Other clients use {} of the scenario's retained ones, so it left those alone.",
                counted(count, "topic")
            )
        });
        limits
            .map(|(_, limit)| format!("The load generator was itself a bottleneck: {limit}."))
            .chain(foreign)
            .collect()
    }
}

impl Rig for Clients<'_> {
    fn clock(&self) -> Clock {
        self.shared.clock
    }

    fn ready(&self, phase: &Phase) {
        *self.phase.lock() = PhaseState {
            busy: self.busy_time(),
            broker_usage: self.broker_usage(),
            paced: Paced::default(),
        };
        let (shared, now) = (&self.shared, self.clock().now());
        shared.sent.store(0, Relaxed);
        shared.publishing.begin(now);
        if !phase.is_warm_up {
            shared.stages.send_replace(Some(now));
        }
    }

    fn tick(&self, into: &mut Latencies, spare: &mut Latencies) -> Progress {
        if let Place::Router(router) = &self.shared.place {
            router.maintain();
        }
        let mut tracker = self.shared.tracker.lock();
        let tally = &mut tracker.tally;
        mem::swap(&mut tally.latencies, spare);
        let progress = Progress {
            counts: tally.counts,
            dropped: tally.drops().map(|(_, count)| count).sum(),
            outstanding: tally.required,
        };
        drop(tracker);
        into.add(spare);
        spare.clear();
        progress
    }

    fn drive(&self, schedule: &Schedule) -> Result<()> {
        let paced = Pacer::new(&self.shared, self.largest_payload).run(self.workload, schedule)?;
        if let Some(failure) = self.shared.failure.get() {
            bail!("{failure:#}");
        }
        let mut phase = self.phase.lock();
        let usage = self.broker_usage().zip(phase.broker_usage);
        let broker_usage =
            usage.map(|(now, before)| Usage { cpu: now.cpu.saturating_sub(before.cpu), ..now });
        *phase = PhaseState { busy: self.busy_time() - phase.busy, broker_usage, paced };
        Ok(())
    }

    fn close(&self, schedule: &Schedule) -> Driven {
        let (phase, mut tracker) = (self.phase.lock(), self.shared.tracker.lock());
        let (distinct, paced) = (tracker.close(), &phase.paced);
        let (tally, planned_time) =
            (&tracker.tally, paced.planned_until.saturating_sub(schedule.started));
        let planned_rate =
            (planned_time > 0).then(|| paced.planned as f64 * 1e9 / planned_time as f64);
        let driven = Driven {
            sent: self.shared.sent.load(Relaxed),
            unsent: paced.unsent,
            planned_rate: planned_rate.filter(|&rate| {
                schedule.phase.rate.is_some_and(|asked| (rate / asked - 1.0).abs() > 1e-4)
            }),
            numbers_used: 0,
            distinct_topics: DistinctTopics::Counted(distinct),
            stopped: paced.stopped,
            last_receipt: tally.last_receipt,
            counts: tally.counts,
            faults: tally.faults(),
            complaint: tally.complaint.clone(),
            troubles: self.troubles(&tracker, paced),
            drops: tally.drops().collect(),
            has_unseen_drops: true,
            classes: tally.class_figures(),
            foreign_messages: tally.foreign_messages,
            cautions: self.cautions(&tracker, &phase, schedule),
            broker_usage: phase.broker_usage,
        };
        tracker.tally.clear();
        driven
    }

    fn silent_classes(&self) -> Vec<(&str, Silence)> {
        let (fleet, tracker) = (self.fleet(), self.shared.tracker.lock());
        let classes = fleet.classes.iter().zip(&tracker.tally.classes).enumerate();
        let silences = classes.filter_map(|(number, (class, tally))| {
            // The workload's classes come first.
            let is_by_chance = || {
                !tally.was_due_a_copy
                    && self.workload.classes.get(number).is_some_and(|it| self.workload.reaches(it))
            };
            let silence = match (
                tally.has_received || class.is_idle,
                tally.has_asked && !tally.has_an_answer,
            ) {
                (false, _) if is_by_chance() => Silence::ByChance,
                (false, _) => Silence::NoCopies,
                (true, true) => Silence::NoResponses,
                (true, false) => return None,
            };
            Some((&*class.name, silence))
        });
        silences.collect()
    }
}

/// Takes the run's retained messages and sessions off the broker.
impl Drop for Clients<'_> {
    fn drop(&mut self) {
        let shared = Arc::clone(&self.shared);
        let has_connected = |member: usize| shared.has_connected[member].load(Relaxed);
        let is_used = Vec::from_iter(
            shared.fleet.classes.iter().map(|class| class.members.clone().any(has_connected)),
        );
        if !is_used.contains(&true) {
            return;
        }
        note!("Disconnecting");
        self.shared.publishing.end();
        self.shared.mailboxes.iter().for_each(|mailbox| mailbox.close());
        self.runtime.block_on(async {
            while let Ok(Some(_)) = timeout(LEAVING, self.running.join_next()).await {}
            self.running.shutdown().await;
        });
        let (fleet, is_remote, mut failures) =
            (self.fleet(), self.shared.place.broker().is_some(), Vec::new());
        let has_left_something = |member: usize| {
            let Member { class, retained_topics, .. } = &fleet.members[member];
            let has_session =
                has_connected(member) && fleet.classes[*class].conduct.session_expiry > 0;
            is_remote && (has_session || (is_used[*class] && !retained_topics.is_empty()))
        };
        _ = self.for_each(
            "Cleaning up",
            (has_left_something, housekeeping::clean_up),
            || false,
            |done| {
                failures.extend(done.err());
                ensure!(failures.len() < MOST_FAILED_ERRANDS, "too many have failed");
                Ok(())
            },
        );
        if let Some(first) = failures.first() {
            let cause = escaped(&format!("{first:#}")).to_string();
            note!(
                "warning: sessions or retained messages may be left on {}: {cause}",
                self.shared.place.name()
            );
        }
    }
}
