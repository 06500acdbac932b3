//! Hands the clients their messages, at the planned pace or as fast as they are delivered. It has a
//! thread of its own, whose sleeps are far more exact than a task's.

use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::mailbox::Status;
use super::shared::Shared;
use super::turns::Turns;
use super::window::Window;
use crate::clock::{Nanos, nanos};
use crate::run::{self, LONGEST_SLEEP, Schedule, Unsent};
use crate::scenario::{Class, Draft};
use crate::track::Outgoing;
use crate::workload::Workload;

/// The most messages that are handed over under one hold of the tracker.
const BATCH: usize = 256;

/// How often it looks whether there is room, or whether all has come.
const POLL_EVERY: Duration = Duration::from_micros(200);

/// Adding up the gaps between messages can put the last one this far past the end.
const ROUNDING: f64 = 1.0 + 1e-8;

/// The time for a surplus copy to show itself, and for one that may have been dropped.
const AFTERMATH: Duration = Duration::from_millis(100);
const STRAGGLERS: Duration = Duration::from_millis(500);

/// What became of a phase's plan.
#[derive(Default)]
pub(super) struct Paced {
    /// How many messages were due from clients that were meant to be connected, and when the last was.
    pub(super) planned: u64,
    pub(super) planned_until: Nanos,
    pub(super) unsent: Unsent,
    pub(super) stopped: Nanos,
    /// Whether it gave up, since the broker took nothing for too long.
    pub(super) is_stalled: bool,
    pub(super) slept: Duration,
}

pub(super) struct Pacer<'a> {
    shared: &'a Shared,
    payload_size: usize,
    paced: Paced,
    /// Since when there have been messages to hand over, and nobody has taken one.
    blocked_since: Option<Nanos>,
}

impl<'a> Pacer<'a> {
    /// `payload_size` is the largest.
    pub(super) fn new(shared: &'a Shared, payload_size: usize) -> Self {
        Self { shared, payload_size, paced: Paced::default(), blocked_since: None }
    }

    /// Publishes on schedule, and waits for the last receipt.
    pub(super) fn run(mut self, workload: &Workload, schedule: &Schedule) -> Result<Paced> {
        let (shared, mut turns) =
            (self.shared, Turns::new(&self.shared.fleet, workload, &schedule.phase));
        match schedule.phase.rate {
            Some(rate) => self.on_schedule(&mut turns, schedule, rate)?,
            None => self.flat_out(&mut turns, schedule)?,
        }
        let handed_over = self.paced.planned - self.paced.unsent.count;
        let queued = || {
            if schedule.is_over(shared.clock.now()) {
                0
            } else {
                handed_over - shared.sent.load(Relaxed)
            }
        };
        self.paced.is_stalled = self.paced.is_stalled || !wait_for(queued, shared.patience);
        self.take_back();
        let is_whole = self.paced.unsent.count == 0 && schedule.is_paced();
        self.paced.stopped =
            if is_whole { shared.last_sent.load(Relaxed) } else { shared.clock.now() };
        shared.publishing.end();
        self.drain();
        Ok(self.paced)
    }

    fn on_schedule(&mut self, turns: &mut Turns<'_>, schedule: &Schedule, rate: f64) -> Result<()> {
        let (shared, phase) = (self.shared, &schedule.phase);
        let length = (nanos(phase.duration) as f64 * ROUNDING) as Nanos;
        while self.paced.planned < phase.publishes && !self.paced.is_stalled {
            let (now, next) = (shared.clock.now(), turns.next_due());
            let elapsed = now - schedule.started;
            if schedule.is_over(now) {
                // The turns that it never came to, at the usual rate.
                let (from, until) = (next.min(length), elapsed.min(length));
                let count = (until.saturating_sub(from) as f64 * rate / 1e9) as u64;
                self.miss(
                    count.min(phase.publishes - self.paced.planned),
                    schedule.started + from,
                    schedule.started + until,
                );
                break;
            } else if next.min(length) > elapsed {
                self.sleep(Duration::from_nanos(next.min(length) - elapsed).min(LONGEST_SLEEP));
            } else if next > length {
                break;
            } else {
                let turn = turns.take();
                let (due, status) =
                    (schedule.started + turn.due, shared.mailboxes[turn.member].status());
                let offered = if status == Status::Online {
                    self.offer(turn.member, turns.draft(turn)?, Some(due))
                } else {
                    Err(status)
                };
                if offered != Err(Status::Offline) {
                    self.paced.planned_until = due;
                    self.note_progress(offered.is_ok(), now);
                    self.miss(u64::from(offered.is_err()), due, due);
                } else if self.is_endless(schedule, now) {
                    self.note_progress(false, now);
                }
            }
        }
        Ok(())
    }

    /// Each publisher has its share of the window, so that one that stalls holds up no other.
    fn flat_out(&mut self, turns: &mut Turns<'_>, schedule: &Schedule) -> Result<()> {
        let (shared, fleet) = (self.shared, &self.shared.fleet);
        let mut shares = vec![0.0; fleet.classes.len()];
        let rate: f64 = fleet.sources.iter().map(|source| source.rate).sum();
        for source in &fleet.sources {
            shares[source.class] +=
                source.rate / rate / fleet.classes[source.class].members.len() as f64;
        }
        let (mut window, mut batch) = (
            Window::new(self.payload_size, &shared.tracker.lock().tally, shared.clock.now()),
            Vec::new(),
        );
        let mut pause = POLL_EVERY;
        while self.paced.planned < schedule.phase.publishes && !self.paced.is_stalled {
            let now = shared.clock.now();
            if schedule.is_over(now) {
                break;
            }
            let mut tracker = shared.tracker.lock();
            let (size, tally) = (window.size(&tracker.tally, now), &mut tracker.tally);
            let room = window.room(size, tally);
            let (room, mut is_blocked) =
                (room.min(schedule.phase.publishes - self.paced.planned) as usize, room == 0);
            for _ in 0..BATCH {
                if batch.len() == room {
                    break;
                }
                let turn = turns.take();
                let (status, share) = (
                    shared.mailboxes[turn.member].status(),
                    shares[fleet.members[turn.member].class],
                );
                if status == Status::Online
                    && f64::from(tally.in_flight(turn.member)) < size as f64 * share
                {
                    tally.start(turn.member);
                    batch.push(turn);
                } else {
                    is_blocked |= status != Status::Offline || self.is_endless(schedule, now);
                }
            }
            drop(tracker);
            self.note_progress(!batch.is_empty() || !is_blocked, now);
            // Each look should find about an eighth of the window free, or the looks cost more than the messages.
            pause = if (batch.len() as u64) < size / 8 { pause * 2 } else { pause / 2 }
                .clamp(POLL_EVERY / 2, 10 * POLL_EVERY);
            let is_full = batch.is_empty() || batch.len() == room;
            for turn in batch.drain(..) {
                _ = self.offer_started(turn.member, turns.draft(turn)?, None);
            }
            if is_full {
                self.sleep(pause);
            }
        }

        Ok(())
    }

    /// Stores the fleet's retained messages, on the topics that are free.
    pub(super) fn store(mut self) -> Result<()> {
        let shared = self.shared;
        let mut window =
            Window::new(self.payload_size, &shared.tracker.lock().tally, shared.clock.now());
        let is_stored = |(member, draft): &(usize, Draft)| {
            let size = window
                .size(&shared.tracker.lock().tally, shared.clock.now())
                .min(shared.mailbox_limit as u64);
            let excess = || (shared.tracker.lock().tally.all_in_flight + 1).saturating_sub(size);
            let is_free = shared.tracker.lock().may_retain(&draft.topic);
            !is_free
                || (wait_for(excess, shared.patience)
                    && self.offer(*member, draft.clone(), None).is_ok())
        };
        let is_moving =
            shared.fleet.stored.iter().take_while(|_| !run::is_interrupted()).all(is_stored)
                && wait_for(|| shared.tracker.lock().tally.all_in_flight, shared.patience);
        ensure!(is_moving, "it made no progress with the retained messages");
        Ok(())
    }

    fn offer(&mut self, member: usize, draft: Draft, planned: Option<Nanos>) -> Result<(), Status> {
        self.shared.tracker.lock().tally.start(member);
        self.offer_started(member, draft, planned)
    }

    fn offer_started(
        &mut self,
        member: usize,
        draft: Draft,
        planned: Option<Nanos>,
    ) -> Result<(), Status> {
        let outgoing = Outgoing { draft, planned, responds_to: None };
        let offered = self.shared.mailboxes[member].offer(outgoing, self.shared.mailbox_limit);
        match offered {
            Ok(()) => self.paced.planned += 1,
            Err(_) => self.shared.tracker.lock().tally.finish(member),
        }
        offered
    }

    fn miss(&mut self, count: u64, first_due: Nanos, last_due: Nanos) {
        if count > 0 {
            self.paced.planned += count;
            self.paced.planned_until = last_due;
            self.paced.unsent.add(count, first_due, last_due);
        }
    }

    /// Whether only more messages can end the phase, and no stage is left to bring an offline client in.
    fn is_endless(&self, schedule: &Schedule, now: Nanos) -> bool {
        let is_past = |class: &Class| nanos(class.conduct.stages.length()) < now - schedule.started;
        schedule.phase.duration == Duration::MAX && self.shared.fleet.classes.iter().all(is_past)
    }

    fn note_progress(&mut self, has_moved: bool, now: Nanos) {
        self.blocked_since = self.blocked_since.or(Some(now)).filter(|_| !has_moved);
        self.paced.is_stalled =
            self.blocked_since.is_some_and(|since| now - since > nanos(self.shared.patience));
    }

    fn sleep(&mut self, time: Duration) {
        let started = Instant::now();
        thread::sleep(time);
        self.paced.slept += started.elapsed();
    }

    /// Empties the mailboxes of what was planned.
    fn take_back(&mut self) {
        let tally = &mut self.shared.tracker.lock().tally;
        for (member, mailbox) in self.shared.mailboxes.iter().enumerate() {
            for message in mailbox.take_planned() {
                tally.finish(member);
                message.planned.into_iter().for_each(|due| self.paced.unsent.add(1, due, due));
            }
        }
    }

    /// Waits for the clients that are on their way back, and for the copies.
    fn drain(&self) {
        let shared = self.shared;
        let outstanding = || {
            let tracker = shared.tracker.lock();
            tracker.tally.required
                + tracker.tally.all_in_flight
                + tracker.awaited_replays()
                + shared.returning.load(Relaxed) as u64
        };
        // A phase that stalled has had its time.
        if self.paced.is_stalled || !wait_for(outstanding, shared.patience) {
            return;
        }
        let path = Duration::from_nanos(shared.tracker.lock().tally.fastest.unwrap_or(0));
        wait_for(|| shared.tracker.lock().tally.droppable, STRAGGLERS + path);
        thread::sleep(AFTERMATH + path);
        wait_for(outstanding, shared.patience);
    }
}

/// Waits until `left` gives 0, and says so, or until it has reached no new low for `patience`.
fn wait_for(left: impl Fn() -> u64, patience: Duration) -> bool {
    let mut least = (left(), Instant::now());
    while least.0 > 0 && least.1.elapsed() < patience {
        thread::sleep(POLL_EVERY);
        least = match left() {
            left if left < least.0 => (left, Instant::now()),
            _ => least,
        };
    }
    least.0 == 0
}
