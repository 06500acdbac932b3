//! Sets up the router, drives it, and compares its counts with the consumers' own.

use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use parking_lot::Mutex;
use topicroute::{DropReason, RetainHandling, Router, RouterStats, SavedMessage, Session};
use topicroute_cli::progress;

use super::shared::{Parcel, Shared, is_sure};
use super::workers::Workers;
use super::{consumers, publishers};
use crate::check::{Counts, Latencies, Ledgers, Line, Probe, Samples};
use crate::clock::Clock;
use crate::memory;
use crate::run::{
    DistinctTopics, Driven, Phase, Progress, PublishPhase, Rig, Schedule, Settings, Silence, Unsent,
};
use crate::workload::Workload;

const POLL_EVERY: Duration = Duration::from_micros(200);

pub(crate) struct Local<'a> {
    pub(super) shared: Arc<Shared>,
    workload: &'a Workload,
    workers: Workers,
    lines: Vec<Line<'a>>,
    /// The router's counts as the phase began, and how many messages each thread has published in it.
    phase: Mutex<(RouterStats, Vec<u64>)>,
    pub(crate) subscriptions: usize,
    /// Of resident memory, while subscribing.
    pub(crate) growth: u64,
}

impl<'a> Local<'a> {
    /// Returns once a worker or a task waits on every inbox.
    pub(crate) fn start(
        router: Router<Parcel>,
        workload: &'a Workload,
        seed: u64,
        settings: Settings,
    ) -> Result<Self> {
        router.maintain();
        let (sessions, growth) = memory::growth(|| subscribe(&router, workload, &settings));
        let (sessions, subscriptions) = (sessions?, router.stats().subscriptions);
        let _spinner = progress::spinner("Preparing");
        let samples = Samples::new(workload, seed, is_sure);
        let lines = samples.lines(workload, settings.payload_size);
        let ledgers = Ledgers::new(3 * settings.threads, samples);
        let shared = Shared {
            router,
            settings,
            ledgers,
            publishing: PublishPhase::default(),
            failure: OnceLock::new(),
        };
        retain(&shared, workload)?;
        let shared = Arc::new(shared);
        let workers = Workers::start(&shared, sessions, workload)?;
        let phase = Mutex::new((shared.router.stats(), Vec::new()));
        Ok(Self { shared, workload, workers, lines, phase, subscriptions, growth })
    }

    fn progress(&self) -> Progress {
        let dropped = self.shared.router.stats().dropped() - self.phase.lock().0.dropped();
        let counts = self.shared.ledgers.counts();
        Progress { counts, dropped, outstanding: counts.outstanding(dropped) }
    }

    /// Waits until every copy is accounted for, or none has come for too long.
    fn drain(&self) {
        let mut progress = (u64::MAX, Instant::now());
        while progress.0 > 0 && progress.1.elapsed() < self.shared.settings.patience {
            // This also gives a surplus copy the time to arrive.
            self.workers.mark().wait();
            let outstanding = self.progress().outstanding;
            if outstanding < progress.0 {
                progress = (outstanding, Instant::now());
            } else {
                thread::sleep(POLL_EVERY);
            }
        }
    }
}

impl Rig for Local<'_> {
    fn clock(&self) -> Clock {
        self.shared.ledgers.clock
    }

    fn ready(&self, _: &Phase) {
        self.phase.lock().0 = self.shared.router.stats();
        self.shared.publishing.begin(self.clock().now());
        self.workers.mark().wait();
    }

    fn tick(&self, into: &mut Latencies, spare: &mut Latencies) -> Progress {
        self.shared.router.maintain();
        self.shared.ledgers.take_latencies(into, spare);
        self.progress()
    }

    fn drive(&self, schedule: &Schedule) -> Result<()> {
        let publish = |thread| {
            publishers::publish(&self.shared, &self.workers, &self.lines, thread, schedule)
        };
        let sent: Result<_> = thread::scope(|scope| {
            let spawn = |thread| scope.spawn(move || publish(thread));
            let others = Vec::from_iter((1..self.shared.settings.threads).map(spawn));
            let joined =
                others.into_iter().map(|other| other.join().expect("publishers do not panic"));
            std::iter::once(publish(0)).chain(joined).collect()
        });
        self.shared.publishing.end();
        self.drain();
        if let Some(failure) = self.shared.failure.get() {
            bail!("a consumer stopped: {failure:#}");
        }
        sent.map(|sent| self.phase.lock().1 = sent)
    }

    fn close(&self, schedule: &Schedule) -> Driven {
        let (ledger, stats, (before, sent)) =
            (self.shared.ledgers.close(), self.shared.router.stats(), &*self.phase.lock());
        let dropped_for = |reason| stats.dropped_for(reason) - before.dropped_for(reason);
        let drops = DropReason::ALL.iter().map(|&reason| (reason.as_str(), dropped_for(reason)));

        // Those who have to get every message have no limit but the budget.
        let complaints = self
            .shared
            .ledgers
            .samples
            .complaints(&ledger.seen, dropped_for(DropReason::MemoryBudget));
        let mut faults = ledger.counts.faults(stats.dropped() - before.dropped());
        faults.mismatched += complaints.len() as u64;
        let Counts { publishes, matches, unmatched, .. } = ledger.counts;
        let disagrees = [publishes, matches, unmatched]
            != [
                stats.publishes - before.publishes,
                stats.matches - before.matches,
                stats.unmatched - before.unmatched,
            ];
        let trouble = "the router's counters disagree with what its publishers were told";

        let (stopped, due) = (ledger.last_publish, schedule.due_by(ledger.last_publish));
        Driven {
            sent: publishes,
            unsent: Unsent {
                count: due.saturating_sub(publishes),
                first_due: schedule.due(publishes, stopped),
                last_due: schedule.due(due, stopped),
            },
            numbers_used: sent.iter().max().unwrap_or(&0) * sent.len() as u64,
            distinct_topics: DistinctTopics::ByThread(sent.clone()),
            stopped,
            last_receipt: ledger.last_receipt,
            counts: ledger.counts,
            faults,
            complaint: complaints.into_iter().next().or(ledger.complaint),
            troubles: Vec::from_iter(disagrees.then(|| trouble.to_owned())),
            drops: drops.filter(|&(_, count)| count > 0).collect(),
            ..Driven::default()
        }
    }

    fn silent_classes(&self) -> Vec<(&str, Silence)> {
        let classes = self.workload.classes.iter().enumerate();
        let silent =
            classes.filter(|&(number, class)| !class.is_idle && !self.workers.has_received(number));
        silent
            .map(|(_, class)| {
                (
                    &*class.name,
                    if self.workload.reaches(class) {
                        Silence::ByChance
                    } else {
                        Silence::NoCopies
                    },
                )
            })
            .collect()
    }
}

fn subscribe(
    router: &Router<Parcel>,
    workload: &Workload,
    settings: &Settings,
) -> Result<Vec<Session<Parcel>>> {
    let bar = progress::bar("Subscribing", workload.subscriptions().len());
    let mut sessions = Vec::new();
    for (subscriber, filter) in bar.wrap_iter(workload.subscriptions()) {
        if subscriber == sessions.len() {
            let options = workload.behavior(subscriber).session_options();
            sessions.push(router.open(&subscriber.to_string(), options)?);
        }
        consumers::subscribe(&sessions[subscriber], filter, settings, RetainHandling::Never)?;
    }
    Ok(sessions)
}

/// Stores the retained messages. They go to no subscriber until it subscribes again.
fn retain(Shared { router, settings, .. }: &Shared, workload: &Workload) -> Result<()> {
    for topic in workload.retained.iter() {
        let parcel =
            Parcel::new(Probe { publisher: 0, sequence: 0, sent: 0 }, None, settings.payload_size);
        let mut message = SavedMessage::new(topic.parse()?, parcel);
        message.qos = settings.qos;
        router.store_retained(&message)?;
    }
    Ok(())
}
