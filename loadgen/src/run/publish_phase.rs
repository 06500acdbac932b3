//! Tells subscribers with behaviors when to act on them: only while messages are being published.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::{timeout, timeout_at};

use crate::behavior::Cycle;
use crate::clock::{Clock, Nanos, nanos};

/// `end` wakes only the subscribers that are pausing, so the others' final deliveries are not delayed.
#[derive(Default)]
pub(crate) struct PublishPhase {
    is_on: AtomicBool,
    began: watch::Sender<Nanos>,
    ended: Notify,
}

impl PublishPhase {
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
    pub(crate) async fn turn(&self, cycle: Cycle, stagger: Duration, clock: Clock) {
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

    /// Waits this long, or until publishing ends.
    pub(crate) async fn pause(&self, time: Duration) {
        let ended = self.ended.notified();
        if self.is_on() {
            _ = timeout(time, ended).await;
        }
    }
}
