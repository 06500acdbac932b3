//! Tells subscribers with habits when to act on them: only while messages are being published.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::{timeout, timeout_at};

use crate::check::{Ledgers, Nanos, nanos};
use crate::scenario::Cycle;

/// The end wakes only those who are away, so as not to delay the last copies of the rest.
#[derive(Default)]
pub(crate) struct Season {
    is_on: AtomicBool,
    began: watch::Sender<Nanos>,
    ended: Notify,
}

impl Season {
    pub(crate) fn begin(&self, now: Nanos) {
        self.is_on.store(true, Relaxed);
        self.began.send_replace(now);
    }

    pub(crate) fn end(&self) {
        self.is_on.store(false, Relaxed);
        self.ended.notify_waiters();
    }

    pub(crate) fn is_on(&self) -> bool {
        self.is_on.load(Relaxed)
    }

    /// Waits for the next time that is `stagger` into a cycle. Each phase starts the cycles afresh.
    pub(crate) async fn turn(&self, cycle: Cycle, stagger: Duration, clock: &Ledgers) {
        let mut began = self.began.subscribe();
        loop {
            let (first, every) =
                (*began.borrow_and_update() + nanos(stagger), nanos(cycle.every()));
            let next = first + (clock.now() + 1).saturating_sub(first).next_multiple_of(every);
            if !self.is_on() {
                _ = began.changed().await;
            } else if timeout_at(clock.instant(next).into(), began.changed()).await.is_err()
                && self.is_on()
            {
                return;
            }
        }
    }

    pub(crate) async fn absence(&self, cycle: Cycle) {
        let ended = self.ended.notified();
        if self.is_on() {
            _ = timeout(cycle.away(), ended).await;
        }
    }
}
