//! The course of a run, wherever its router is: a warm-up, and then one measurement or a sweep.

mod exposition;
mod monitor;
mod outcome;
mod schedule;
mod season;
mod sweep;
mod timeline;

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use topicroute::{QoS, RouterStats};
use topicroute_cli::note;

use self::monitor::Monitor;
pub(crate) use self::outcome::{KEEPING_UP, Outcome, Thresholds, describe};
pub(crate) use self::schedule::{Phase, Schedule, catch_interrupts, is_interrupted};
pub(crate) use self::season::Season;
pub(crate) use self::sweep::Sweep;
pub(crate) use self::timeline::Point;
use crate::check::Ledgers;

/// Publishers and consumers that are ready to go.
pub(crate) trait Rig: Sync {
    fn ledgers(&self) -> &Ledgers;

    /// Does the upkeep of a router in this process, and gives its counts.
    fn upkeep(&self) -> Option<RouterStats>;

    /// Sets the subscribers' habits going, just before a phase's clock starts.
    fn ready(&self);

    /// Publishes on schedule, and waits for the copies.
    fn drive(&self, schedule: &Schedule) -> Result<Driven>;
}

#[derive(Default)]
pub(crate) struct Driven {
    /// How many messages each thread published. The threads take the numbers in turn.
    pub(crate) sent: Vec<u64>,
    /// What went wrong with a broker, apart from the copies.
    pub(crate) trouble: Option<String>,
}

/// How messages are published.
#[derive(Clone, Copy)]
pub(crate) struct Settings {
    pub(crate) threads: usize,
    pub(crate) batch: usize,
    pub(crate) qos: QoS,
    pub(crate) payload_size: usize,
    /// Copies are taken to be lost once none has come for this long.
    pub(crate) patience: Duration,
}

pub(crate) struct Plan {
    pub(crate) warm_up: Duration,
    pub(crate) phase: Phase,
    pub(crate) thresholds: Thresholds,
    pub(crate) is_sweep: bool,
}

/// All that a run found.
pub(crate) struct Findings {
    pub(crate) measured: Outcome,
    pub(crate) warm_up: Option<Outcome>,
    pub(crate) sweep: Option<Sweep>,
    /// Each check that failed, in any phase.
    pub(crate) failures: Vec<String>,
}

struct Conductor<'a, R> {
    rig: &'a R,
    /// The sequence numbers used so far.
    numbered: u64,
}

/// `topics` is the length of the rig's list.
pub(crate) fn conduct(rig: &impl Rig, topics: usize, plan: &Plan) -> Result<Findings> {
    let mut conductor = Conductor { rig, numbered: 0 };
    // It keeps away from the first topics, which would otherwise be measured in a warm cache.
    let phase = Phase {
        duration: plan.warm_up,
        publishes: u64::MAX,
        first_topic: topics / 2,
        ..plan.phase
    };
    let warm_up =
        (!plan.warm_up.is_zero()).then(|| conductor.play("Warming up", phase)).transpose()?;
    let mut findings = match warm_up {
        // There is nothing else to report, or no sense in going on.
        Some(warm_up) if is_interrupted() || warm_up.is_fatal(plan) => {
            note!("warning: the run ended during its warm-up, so these figures are of that");
            return Ok(Findings::new(warm_up, &plan.thresholds));
        }
        _ if plan.is_sweep => sweep::run(&mut conductor, plan)?,
        _ => Findings::new(conductor.play("Publishing", plan.phase)?, &plan.thresholds),
    };
    findings.warm_up = warm_up;
    Ok(findings)
}

impl Findings {
    pub(crate) fn new(measured: Outcome, thresholds: &Thresholds) -> Self {
        let failures = [measured.discrepancies.clone(), thresholds.missed(&measured)].concat();
        Self { measured, warm_up: None, sweep: None, failures }
    }
}

impl<R: Rig> Conductor<'_, R> {
    /// Each phase starts with empty inboxes and empty books.
    fn play(&mut self, label: &'static str, phase: Phase) -> Result<Outcome> {
        let mut monitor = Monitor::new(self.rig, label, &phase);
        self.rig.ready();
        let schedule = Schedule::new(&phase, monitor.start(), self.numbered);
        let (done, is_done) = mpsc::channel::<()>();
        let driven = thread::scope(|scope| {
            let monitor = &mut monitor;
            scope.spawn(move || {
                while is_done.recv_timeout(monitor.period) == Err(RecvTimeoutError::Timeout) {
                    monitor.tick();
                }
            });
            let _until_return = done;
            self.rig.drive(&schedule)
        })?;
        self.numbered += driven.sent.iter().max().unwrap_or(&0) * driven.sent.len() as u64;
        Ok(monitor.finish(phase, &schedule, driven))
    }
}
