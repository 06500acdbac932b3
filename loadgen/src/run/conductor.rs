//! Plays one phase after another.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;

use anyhow::Result;

use super::monitor::Monitor;
use super::outcome::Outcome;
use super::rig::Rig;
use super::schedule::{Phase, Schedule};

pub(super) struct Conductor<'a, R> {
    rig: &'a R,
    /// The sequence numbers used so far.
    numbered: u64,
}

impl<'a, R: Rig> Conductor<'a, R> {
    pub(super) fn new(rig: &'a R) -> Self {
        Self { rig, numbered: 0 }
    }

    /// Each phase starts with empty inboxes, and with its counts at zero.
    pub(super) fn play(&mut self, label: &'static str, phase: Phase) -> Result<Outcome> {
        let mut monitor = Monitor::new(self.rig, label, &phase);
        self.rig.ready(&phase);
        let schedule = Schedule::new(&phase, monitor.start(), self.numbered);
        let (done, is_done) = mpsc::channel::<()>();
        thread::scope(|scope| {
            let monitor = &mut monitor;
            scope.spawn(move || {
                while is_done.recv_timeout(monitor.period) == Err(RecvTimeoutError::Timeout) {
                    monitor.tick();
                }
            });
            let _until_return = done;
            self.rig.drive(&schedule)
        })?;
        monitor.tick();
        let driven = self.rig.close(&schedule);
        self.numbered += driven.numbers_used;
        Ok(monitor.finish(phase, driven))
    }
}
