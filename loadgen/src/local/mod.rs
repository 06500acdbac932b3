//! A router in this process, with publishing threads and as many workers.

mod consumers;
mod habits;
pub(crate) mod match_only;
mod publishers;
#[cfg(test)]
mod tests;
mod workers;

use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use topicroute::{
    Payload, RetainHandling, Router, RouterBuilder, RouterStats, SavedMessage, Session,
};
use topicroute_cli::progress;

use self::workers::Workers;
use crate::check::{Ledgers, Line, Probe, Samples};
use crate::run::{Driven, Rig, Schedule, Season, Settings};
use crate::scenario::Habit;
use crate::{Workload, memory};

const POLL_EVERY: Duration = Duration::from_micros(200);

#[derive(Clone)]
pub(crate) struct Parcel {
    probe: Probe,
    sample: Option<u16>,
    padding: Box<[u8]>,
}

impl Parcel {
    #[inline]
    fn new(probe: Probe, sample: Option<u16>, size: usize) -> Self {
        Self { probe, sample, padding: vec![b'x'; size - Probe::SIZE].into() }
    }
}

impl Payload for Parcel {
    fn size(&self) -> usize {
        Probe::SIZE + self.padding.len()
    }

    fn is_empty(&self) -> bool {
        false
    }
}

/// What publishers and consumers share.
struct Shared {
    router: Router<Parcel>,
    settings: Settings,
    /// One for each publishing thread, and then one for each of the consumers' threads.
    ledgers: Ledgers,
    season: Season,
    /// Why a consumer has stopped.
    failure: OnceLock<anyhow::Error>,
}

pub(crate) struct Local<'a> {
    shared: Arc<Shared>,
    workers: Workers,
    lines: Vec<Line<'a>>,
    pub(crate) subscriptions: usize,
    /// Of resident memory, while subscribing.
    pub(crate) growth: u64,
}

/// Whether a subscriber has to get every message.
fn is_sure(habit: Habit) -> bool {
    matches!(habit, Habit::Steady | Habit::Resume(_))
}

/// A router whose only limit is memory.
pub(crate) fn router(budget: usize) -> RouterBuilder<Parcel> {
    let unlimited = Router::builder().max_sessions(usize::MAX).max_groups(usize::MAX);
    unlimited.max_retained_messages(usize::MAX).max_retained_bytes(usize::MAX).memory_budget(budget)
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
        let lines = samples.lines(workload);
        let ledgers = Ledgers::new(3 * settings.threads, samples);
        let shared = Shared {
            router,
            settings,
            ledgers,
            season: Season::default(),
            failure: OnceLock::new(),
        };
        retain(&shared, workload)?;
        let shared = Arc::new(shared);
        let workers = Workers::start(&shared, sessions, workload)?;
        Ok(Self { shared, workers, lines, subscriptions, growth })
    }

    /// Waits until every copy is accounted for, or none has come for too long.
    fn drain(&self, dropped_before: u64) {
        let Shared { router, ledgers, settings, .. } = &*self.shared;
        let mut progress = (u64::MAX, Instant::now());
        while progress.0 > 0 && progress.1.elapsed() < settings.patience {
            // This also gives a surplus copy the time to arrive.
            self.workers.mark().wait();
            let outstanding =
                ledgers.counts().outstanding(router.stats().dropped() - dropped_before);
            if outstanding < progress.0 {
                progress = (outstanding, Instant::now());
            } else {
                thread::sleep(POLL_EVERY);
            }
        }
    }
}

impl Rig for Local<'_> {
    fn ledgers(&self) -> &Ledgers {
        &self.shared.ledgers
    }

    fn upkeep(&self) -> Option<RouterStats> {
        self.shared.router.maintain();
        Some(self.shared.router.stats())
    }

    fn ready(&self) {
        self.shared.season.begin(self.shared.ledgers.now());
        self.workers.mark().wait();
    }

    fn drive(&self, schedule: &Schedule) -> Result<Driven> {
        let dropped_before = self.shared.router.stats().dropped();
        let sent: Result<_> = thread::scope(|scope| {
            let spawn = |thread| scope.spawn(move || self.publish(thread, schedule));
            let others = Vec::from_iter((1..self.shared.settings.threads).map(spawn));
            let joined =
                others.into_iter().map(|other| other.join().expect("publishers do not panic"));
            std::iter::once(self.publish(0, schedule)).chain(joined).collect()
        });
        self.shared.season.end();
        self.drain(dropped_before);
        if let Some(failure) = self.shared.failure.get() {
            bail!("a consumer stopped: {failure:#}");
        }
        Ok(Driven { sent: sent?, trouble: None })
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
            let options = consumers::options(workload.habit(subscriber));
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
