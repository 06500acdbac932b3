//! The changes that wait for the writer, in order, and who waits for them.
//!
//! Each is noted under the lock that orders it. The changes of one operation are a *step*, and a
//! commit ends only where no step is under way. So whichever commit is the last, the records are
//! those of a router at rest.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;
use std::time::Duration;

use ahash::AHashSet;
use crossbeam_utils::CachePadded;
use parking_lot::{Condvar, Mutex};

use super::change::{Change, MessageAddress};
use crate::types::clock::Nanos;
use crate::types::confirmation::{Confirmation, Promise};
use crate::types::signal::Signal;

const FAILED: &str = "the journal could not be written";

/// Steps that overlap for this many changes slow their publishers, so that a gap comes.
const LONGEST_OVERLAP: u64 = 1 << 16;

/// The journal has failed once changes have waited this long with no commit.
const PATIENCE: Duration = Duration::from_secs(60);

/// The most of that which one look counts, since the whole process may have been frozen.
const LONGEST_LOOK: Duration = Duration::from_secs(5);

pub(crate) struct Log<P> {
    is_on: AtomicBool,
    is_full: AtomicBool,
    /// The most bytes that wait. Publishers are slowed from a quarter of it.
    pub(crate) limit: usize,
    backlog: CachePadded<Mutex<Backlog<P>>>,
    has_work: Condvar,
}

/// All that had been noted up to some point.
#[derive(Clone, Copy, Default)]
struct Mark {
    changes: u64,
    bytes: u64,
    /// The part of those that is for sessions, subscriptions and wills.
    state_bytes: u64,
}

struct Backlog<P> {
    /// Those after `taken`.
    changes: Vec<Change<P>>,
    /// The messages of those, each of which is weighed once.
    weighed: AHashSet<MessageAddress>,
    open_steps: usize,
    noted: Mark,
    /// Where no step was last under way.
    whole: Mark,
    taken: Mark,
    confirmed: Mark,
    /// Each is kept once that many changes are confirmed.
    promises: VecDeque<(u64, Promise)>,
    /// For the publishers that wait for the next commit to end.
    relief: Option<Arc<Signal>>,
    /// When `maintain` last found changes waiting, and how long it has since the last commit.
    stuck: Option<(Nanos, Duration)>,
    commits: u64,
    has_failed: bool,
}

impl<P> Backlog<P> {
    fn bytes(&self) -> usize {
        (self.noted.bytes - self.confirmed.bytes) as usize
    }

    fn relief(&mut self) -> Arc<Signal> {
        Arc::clone(self.relief.get_or_insert_default())
    }
}

impl<P> Log<P> {
    pub(crate) fn new(budget: usize) -> Self {
        let backlog = Backlog {
            changes: Vec::new(),
            weighed: AHashSet::new(),
            open_steps: 0,
            noted: Mark::default(),
            whole: Mark::default(),
            taken: Mark::default(),
            confirmed: Mark::default(),
            promises: VecDeque::new(),
            relief: None,
            stuck: None,
            commits: 0,
            has_failed: false,
        };
        Self {
            is_on: false.into(),
            is_full: false.into(),
            limit: (budget / 16).max(64 << 10),
            backlog: Mutex::new(backlog).into(),
            has_work: Condvar::new(),
        }
    }

    /// For a router that nobody else is using yet.
    pub(crate) fn turn_on(&self) {
        self.is_on.store(true, Relaxed);
    }

    #[inline]
    pub(crate) fn is_on(&self) -> bool {
        self.is_on.load(Relaxed)
    }

    pub(crate) fn begin_step(&self) {
        self.backlog.lock().open_steps += 1;
    }

    pub(crate) fn end_step(&self) {
        let mut backlog = self.backlog.lock();
        backlog.open_steps -= 1;
        if backlog.open_steps == 0 && backlog.whole.changes < backlog.noted.changes {
            backlog.whole = backlog.noted;
            drop(backlog);
            self.has_work.notify_one();
        }
    }

    /// Adds to a step, which it may begin. Gives what a publisher should wait for, if anything. The
    /// caller has another reference to the change's message.
    pub(crate) fn note(&self, change: Change<P>, begins_step: bool) -> Option<Arc<Signal>> {
        let backlog = &mut *self.backlog.lock();
        backlog.open_steps += usize::from(begins_step);
        if backlog.has_failed {
            return None;
        }
        let message = change.message().filter(|it| backlog.weighed.insert(MessageAddress::of(it)));
        let cost = (change.cost() + message.map_or(0, |message| message.cost())) as u64;
        backlog.noted.changes += 1;
        backlog.noted.bytes += cost;
        backlog.noted.state_bytes += if change.is_state() { cost } else { 0 };
        backlog.changes.push(change);
        if backlog.bytes() > self.limit {
            self.is_full.store(true, Relaxed);
        }
        let overlap = backlog.noted.changes - backlog.whole.changes;
        let is_behind = backlog.bytes() > self.limit / 4;
        (is_behind || overlap > LONGEST_OVERLAP && backlog.open_steps > 1).then(|| backlog.relief())
    }

    /// What to wait for, if there is no room for another message.
    #[inline]
    pub(crate) fn refusal(&self) -> Option<Arc<Signal>> {
        if self.is_full.load(Relaxed) { self.confirm_refusal() } else { None }
    }

    #[cold]
    fn confirm_refusal(&self) -> Option<Arc<Signal>> {
        let mut backlog = self.backlog.lock();
        (backlog.bytes() > self.limit).then(|| backlog.relief())
    }

    /// Messages are left out, so that a burst of them refuses no client.
    pub(crate) fn has_room_for_state(&self) -> bool {
        !self.is_full.load(Relaxed) || {
            let backlog = self.backlog.lock();
            backlog.noted.state_bytes - backlog.confirmed.state_bytes <= self.limit as u64
        }
    }

    pub(crate) fn confirmation(&self) -> Confirmation {
        let backlog = &mut *self.backlog.lock();
        let (noted, whole) = (backlog.noted.changes, backlog.whole.changes);
        if backlog.has_failed {
            return Promise::new(FAILED).confirmation();
        } else if noted == backlog.confirmed.changes {
            return Confirmation::READY;
        }
        // A promise is shared if the same commit is sure to keep it.
        let is_shared = |last: u64| {
            last == noted || last > whole || last > backlog.taken.changes && whole == noted
        };
        match backlog.promises.back_mut() {
            Some((last, promise)) if is_shared(*last) => {
                *last = noted;
                promise.confirmation()
            }
            _ => backlog.promises.push_back_mut((noted, Promise::new(FAILED))).1.confirmation(),
        }
    }

    /// For the one writer: waits for whole steps, and takes all that there are. `None` once the
    /// journal has failed.
    pub(crate) fn take(&self, timeout: Duration) -> Option<Vec<Change<P>>> {
        let mut backlog = self.backlog.lock();
        let is_idle = |it: &mut Backlog<P>| it.has_failed || it.whole.changes == it.taken.changes;
        self.has_work.wait_while_for(&mut backlog, is_idle, timeout);
        if backlog.has_failed {
            return None;
        }
        let count = (backlog.whole.changes - backlog.taken.changes) as usize;
        let unfinished = backlog.changes.split_off(count);
        (backlog.taken, backlog.weighed) = (backlog.whole, AHashSet::new());
        Some(mem::replace(&mut backlog.changes, unfinished))
    }

    /// Says that all that has been taken is safe. No lock may be held.
    pub(crate) fn confirm(&self) {
        let mut backlog = self.backlog.lock();
        if backlog.has_failed {
            return;
        }
        if backlog.taken.changes > backlog.confirmed.changes {
            backlog.stuck = None;
        }
        (backlog.confirmed, backlog.commits) = (backlog.taken, backlog.commits + 1);
        self.is_full.store(backlog.bytes() > self.limit, Relaxed);
        let kept = backlog.promises.partition_point(|it| it.0 <= backlog.confirmed.changes);
        let (kept, relief) =
            (Vec::from_iter(backlog.promises.drain(..kept)), backlog.relief.take());
        drop(backlog);
        kept.into_iter().for_each(|(_, promise)| promise.keep());
        relief.iter().flat_map(|signal| signal.fire()).for_each(Waker::wake);
    }

    /// Ends every wait, and keeps no change from now on. No lock may be held.
    pub(crate) fn fail(&self) {
        let mut backlog = self.backlog.lock();
        (backlog.has_failed, backlog.confirmed) = (true, backlog.noted);
        self.is_full.store(false, Relaxed);
        let lost = (mem::take(&mut backlog.promises), mem::take(&mut backlog.changes));
        let relief = backlog.relief.take();
        drop((backlog, lost));
        relief.iter().flat_map(|signal| signal.fire()).for_each(Waker::wake);
    }

    /// Whether the writer has been given long enough.
    pub(crate) fn is_stuck(&self, now: Nanos) -> bool {
        let mut backlog = self.backlog.lock();
        let (then, waited) = backlog.stuck.unwrap_or((now, Duration::ZERO));
        let waited = waited + now.since(then).min(LONGEST_LOOK);
        backlog.stuck = (backlog.bytes() > 0).then_some((now, waited));
        backlog.stuck.is_some() && waited >= PATIENCE
    }

    /// The bytes that wait, the commits so far, and whether it has failed.
    pub(crate) fn stats(&self) -> (usize, u64, bool) {
        let backlog = self.backlog.lock();
        (backlog.bytes(), backlog.commits, backlog.has_failed)
    }
}
