//! What an operation sets off, kept until its locks are free.
//!
//! Wakers, payloads' destructors and the metrics recorder are the embedder's code. It may be slow,
//! call the router or panic, so it is queued here and [run](Effects::run) with no lock held. A panic
//! in it is caught and kept, so that the operation finishes and its counts balance first.

use std::any::Any;
use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use topicroute_trie::prefetch_to_write;

use super::counters::{Counters, Tally};
use super::metrics;
use super::thread_number::{self, Lease};
use crate::journal::change::Change;
use crate::journal::log::Log;
use crate::types::clock::{Deadline, Nanos, Time};
use crate::types::dropped::{Addressee, PendingDrop};
use crate::types::entry::{Entry, Source};
use crate::types::envelope::Envelope;
use crate::types::keys::{GroupKey, SessionKey};
use crate::types::signal::Signal;
use crate::types::stats::DropReason;
use crate::types::strategy::Strategy;

pub(crate) struct Effects<'a, P> {
    pub(crate) tally: &'a Tally,
    pub(crate) time: &'a Time,
    pub(crate) journal: &'a Log<P>,
    /// The weight past which an inbox is behind, as the budget stands.
    pub(crate) fair_share: usize,
    /// Memory that the queues took and gave back, and deliveries, that the tally lacks so far.
    pub(crate) charged: usize,
    pub(crate) released: usize,
    delivered: usize,
    /// Whether memory has moved in a way that the budget must hear of before the operation ends.
    pub(crate) is_review_due: bool,
    now: Option<Instant>,
    waker: Option<Waker>,
    rare: Option<Box<Rare<P>>>,
    _lease: Option<Lease>,
}

/// What most operations have none of.
struct Rare<P> {
    wakers: Vec<Waker>,
    fired: Vec<Arc<Signal>>,
    garbage: Vec<Garbage<P>>,
    drops: Vec<PendingDrop<P>>,
    /// When each timed copy was published, and how many copies its inbox had when it left.
    timed: Vec<(Nanos, u32)>,
    awaited: Vec<Arc<Signal>>,
    room_notices: Vec<RoomNotice>,
    /// The groups that have gained their first attached member, or lost their last.
    attendance: Vec<Arc<Source>>,
    panic: Option<Box<dyn Any + Send>>,
    /// Whether it has a step open in the journal.
    is_in_step: bool,
}

/// A value whose destructor may be the embedder's.
#[expect(dead_code, reason = "each is kept only to be dropped later")]
pub(crate) enum Garbage<P> {
    Message(Envelope<P>),
    Waker(Waker),
    Strategy(Strategy<P>),
}

/// Tells a group that a member may have more room than it last found.
pub(crate) struct RoomNotice {
    pub(crate) group: GroupKey,
    pub(crate) member: SessionKey,
    /// Whether the publishers that wait for the group may go on.
    pub(crate) ends_wait: bool,
}

impl<'a, P> Effects<'a, P> {
    #[inline]
    pub(crate) fn new(
        counters: &'a Counters,
        time: &'a Time,
        journal: &'a Log<P>,
        fair_share: usize,
    ) -> Self {
        let (number, _lease) = thread_number::current();
        Self {
            tally: counters.of_thread(number),
            time,
            journal,
            fair_share,
            charged: 0,
            released: 0,
            delivered: 0,
            is_review_due: false,
            now: None,
            waker: None,
            rare: None,
            _lease,
        }
    }

    #[cold]
    fn rare(&mut self) -> &mut Rare<P> {
        self.rare.get_or_insert_with(|| {
            Box::new(Rare {
                wakers: Vec::new(),
                fired: Vec::new(),
                garbage: Vec::new(),
                drops: Vec::new(),
                timed: Vec::new(),
                awaited: Vec::new(),
                room_notices: Vec::new(),
                attendance: Vec::new(),
                panic: None,
                is_in_step: false,
            })
        })
    }

    /// Runs the embedder's code, and gives `None` if it panics. The first panic goes on when the
    /// operation ends.
    #[inline]
    pub(crate) fn call<T>(&mut self, code: impl FnOnce() -> T) -> Option<T> {
        catch_unwind(AssertUnwindSafe(code)).map_err(|panic| self.keep_panic(panic)).ok()
    }

    #[cold]
    fn keep_panic(&mut self, panic: Box<dyn Any + Send>) {
        self.rare().panic.get_or_insert(panic);
    }

    /// The time, read once for the whole operation.
    pub(crate) fn now(&mut self) -> Instant {
        self.now.unwrap_or_else(|| self.read_clock())
    }

    pub(crate) fn now_in_nanos(&mut self) -> Nanos {
        self.time.nanos(self.now())
    }

    /// When a message that has this lifetime from now expires.
    #[inline]
    pub(crate) fn deadline(&mut self, lifetime: Option<Duration>) -> Option<Deadline> {
        lifetime.and_then(|lifetime| self.time.deadline(self.now(), lifetime))
    }

    /// The time, read afresh.
    pub(crate) fn read_clock(&mut self) -> Instant {
        let time = self.time;
        let now = self.call(|| time.now()).unwrap_or(time.origin());
        *self.now.insert(now)
    }

    /// Counts copies that are about to be offered to inboxes. Each must be released once.
    #[inline]
    pub(crate) fn hold(&mut self, message: &Envelope<P>, copies: usize) {
        self.charged += message.hold(copies);
    }

    #[inline]
    pub(crate) fn release(&mut self, message: &Envelope<P>) {
        self.released += message.release();
    }

    #[inline]
    pub(crate) fn count_deliveries(&mut self, count: usize) {
        self.delivered += count;
    }

    /// Counts a copy as dropped, and keeps it for the hook if there is one.
    pub(crate) fn count_drop(
        &mut self,
        reason: DropReason,
        message: &Envelope<P>,
        addressee: impl FnOnce() -> Addressee,
    ) {
        self.tally.drops(reason).add(1);
        if self.tally.reports_drops {
            let (addressee, envelope) = (addressee(), message.clone());
            self.rare().drops.push(PendingDrop { reason, addressee, envelope });
        }
    }

    /// The same for a copy that has been released, which it frees later.
    pub(crate) fn discard(
        &mut self,
        entry: Entry<P>,
        reason: DropReason,
        addressee: impl FnOnce() -> Addressee,
    ) {
        self.count_drop(reason, &entry.envelope, || addressee().through(&entry.source));
        self.drop_later(Garbage::Message(entry.envelope));
    }

    pub(crate) fn take_drops(&mut self) -> Vec<PendingDrop<P>> {
        self.rare.as_mut().map(|rare| mem::take(&mut rare.drops)).unwrap_or_default()
    }

    pub(crate) fn drop_later(&mut self, garbage: Garbage<P>) {
        self.rare().garbage.push(garbage);
    }

    pub(crate) fn time_receipt(&mut self, published: Nanos, depth: u32) {
        if published != Nanos::NEVER {
            self.rare().timed.push((published, depth));
        }
    }

    #[inline]
    pub(crate) fn wake(&mut self, waker: Option<Waker>) {
        let Some(waker) = waker else { return };
        // Most wakers point to a task, whose line can come while the inbox is unlocked.
        prefetch_to_write(waker.data().addr());
        if let Some(earlier) = self.waker.replace(waker) {
            self.rare().wakers.push(earlier);
        }
    }

    /// Lets one subscriber start while a publisher goes on to the next. No lock may be held.
    #[inline]
    pub(crate) fn wake_now(&mut self) {
        if self.waker.is_some()
            && let Some(waker) = self.waker.take()
        {
            self.call(|| waker.wake());
        }
    }

    /// Ends the waits for `signal`.
    pub(crate) fn fire(&mut self, signal: Option<Arc<Signal>>) {
        if let Some(signal) = signal {
            self.rare().fired.push(signal);
        }
    }

    /// Asks this operation's publisher to wait for `signal`.
    pub(crate) fn wait_for(&mut self, signal: &Arc<Signal>) {
        let awaited = &mut self.rare().awaited;
        if !awaited.last().is_some_and(|last| Arc::ptr_eq(last, signal)) {
            awaited.push(Arc::clone(signal));
        }
    }

    #[inline]
    pub(crate) fn take_awaited(&mut self) -> Option<Vec<Arc<Signal>>> {
        let awaited = &mut self.rare.as_mut()?.awaited;
        (!awaited.is_empty()).then(|| mem::take(awaited))
    }

    /// Adds a change to this operation's step in the journal. The lock that orders it is held.
    #[cold]
    pub(crate) fn note(&mut self, change: Change<P>) {
        let begins_step = !mem::replace(&mut self.rare().is_in_step, true);
        if let Some(relief) = self.journal.note(change, begins_step) {
            self.wait_for(&relief);
        }
    }

    /// Lets the changes so far be committed.
    pub(crate) fn end_step(&mut self) {
        if self.rare.as_mut().is_some_and(|rare| mem::take(&mut rare.is_in_step)) {
            self.journal.end_step();
        }
    }

    pub(crate) fn notify_group(&mut self, notice: RoomNotice) {
        self.rare().room_notices.push(notice);
    }

    pub(crate) fn take_room_notices(&mut self) -> Vec<RoomNotice> {
        self.rare.as_mut().map(|rare| mem::take(&mut rare.room_notices)).unwrap_or_default()
    }

    pub(crate) fn note_attendance(&mut self, group: &Arc<Source>) {
        self.rare().attendance.push(Arc::clone(group));
    }

    pub(crate) fn take_attendance(&mut self) -> Vec<Arc<Source>> {
        self.rare.as_mut().map(|rare| mem::take(&mut rare.attendance)).unwrap_or_default()
    }

    pub(crate) fn take_panic(&mut self) -> Option<Box<dyn Any + Send>> {
        self.rare.as_mut()?.panic.take()
    }

    /// Whether there is more to do than [`count`](Self::count) and [`wake_now`](Self::wake_now).
    #[inline]
    pub(crate) fn has_rare_work(&self) -> bool {
        self.rare.is_some()
    }

    /// Adds the counts so far to the tally. Says whether the bytes that this thread has ever queued
    /// passed a multiple of `1 << stride`.
    #[inline]
    pub(crate) fn count(&mut self, stride: u32) -> bool {
        if self.released > 0 {
            self.tally.released.add(mem::take(&mut self.released));
        }
        if self.delivered > 0 {
            self.tally.deliveries.add(mem::take(&mut self.delivered));
        }
        let charged = mem::take(&mut self.charged);
        charged > 0 && {
            let before = self.tally.charged.add(charged);
            before >> stride != before.wrapping_add(charged as u64) >> stride
        }
    }

    /// Adds the counts so far to the tally, in the middle of an operation.
    pub(crate) fn count_now(&mut self) {
        self.is_review_due |= self.charged > 0 || self.released > 0;
        self.count(0);
    }

    /// Runs the embedder's code that has been queued. No lock may be held.
    pub(crate) fn run(&mut self) {
        self.count_now();
        self.wake_now();
        let Some(rare) = &mut self.rare else { return };
        let (wakers, fired) = (mem::take(&mut rare.wakers), mem::take(&mut rare.fired));
        let (garbage, timed) = (mem::take(&mut rare.garbage), mem::take(&mut rare.timed));
        for waker in wakers.into_iter().chain(fired.iter().flat_map(|signal| signal.fire())) {
            self.call(|| waker.wake());
        }
        for value in garbage {
            self.call(|| drop(value));
        }
        if !timed.is_empty() {
            let (now, labels) = (self.time.nanos(self.read_clock()), &self.tally.labels);
            self.call(|| metrics::record_receipts(labels, now, &timed));
        }
    }
}
