//! A lock that a plain store releases, for data that is held briefly and seldom contended.
//!
//! A lock that wakes its waiters needs an atomic exchange to find out whether it has any, which
//! doubles its cost. Here they poll instead: they spin, then yield, and then sleep.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::thread;
use std::time::Duration;

use crossbeam_utils::Backoff;
use parking_lot::lock_api::{self, GuardSend, RawMutex};

/// Sleeping lets a holder of lower priority run, and leaves the core alone during a long copy.
const NAP: Duration = Duration::from_micros(50);

/// A mutex that takes one locked instruction and not two, for data that is held briefly. Its waiters
/// spin, then yield, and then poll between naps. The trie's writers and the router's inboxes use it.
pub type SpinMutex<T> = lock_api::Mutex<IsLocked, T>;

/// Holds a [`SpinMutex`].
pub type SpinGuard<'a, T> = lock_api::MutexGuard<'a, IsLocked, T>;

pub struct IsLocked(AtomicBool);

// SAFETY: only the swap that finds the flag clear takes the lock, and it stays set until `unlock`.
// That swap's `Acquire` pairs with the `Release` there.
unsafe impl RawMutex for IsLocked {
    const INIT: Self = Self(AtomicBool::new(false));

    type Guard = GuardSend;

    #[inline(always)]
    fn lock(&self) -> GuardSend {
        self.try_lock().unwrap_or_else(|| self.wait_and_lock())
    }

    #[inline(always)]
    fn try_lock(&self) -> Option<GuardSend> {
        (!self.0.swap(true, Acquire)).then(GuardSend::new)
    }

    #[inline(always)]
    unsafe fn unlock(&self, _: GuardSend) {
        self.0.store(false, Release);
    }

    #[inline]
    fn is_locked(&self) -> bool {
        self.0.load(Relaxed)
    }
}

impl IsLocked {
    #[cold]
    fn wait_and_lock(&self) -> GuardSend {
        let backoff = Backoff::new();
        while self.is_locked() || self.try_lock().is_none() {
            if backoff.is_completed() { thread::sleep(NAP) } else { backoff.snooze() }
        }
        GuardSend::new()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_update_is_lost_whether_the_lock_is_held_briefly_or_for_long() {
        let total = SpinMutex::new(0);
        let add = |round: usize| {
            let mut total = total.lock();
            let before = *total;
            if round.is_multiple_of(1000) {
                thread::sleep(20 * NAP);
            }
            *total = before + 1;
        };
        thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(|| (0..20_000).for_each(add))));
        assert_eq!(total.into_inner(), 80_000);
    }
}
