//! Passwords that wait to be hashed, on threads that serve no connection.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock, Weak};
use std::task::Context;

use futures_util::task::AtomicWaker;
use parking_lot::{Condvar, Mutex};

use super::passwords::Hash;

/// The most logins that wait.
const MOST_WAITING: usize = 16_384;

/// One password to try. If its connection lets go of it first, it is not tried.
pub(crate) struct Check {
    pub(crate) hash: Arc<Hash>,
    password: Vec<u8>,
    outcome: OnceLock<bool>,
    waker: AtomicWaker,
}

impl Check {
    /// Whether the password is right. Until that is known, `context` is woken when it is.
    pub(crate) fn poll(&self, context: &Context<'_>) -> Option<bool> {
        self.waker.register(context.waker());
        self.outcome.get().copied()
    }
}

#[derive(Default)]
pub(crate) struct Hashers {
    waiting: Mutex<VecDeque<Weak<Check>>>,
    has_work: Condvar,
}

impl Hashers {
    /// `None` if too many wait.
    pub(crate) fn submit(&self, hash: Arc<Hash>, password: &[u8]) -> Option<Arc<Check>> {
        let (outcome, waker) = Default::default();
        let check = Arc::new(Check { hash, password: password.to_vec(), outcome, waker });
        let mut waiting = self.waiting.lock();
        (waiting.len() < MOST_WAITING).then(|| {
            waiting.push_back(Arc::downgrade(&check));
            self.has_work.notify_one();
            check
        })
    }

    /// Takes the oldest, and says whether there was one.
    pub(crate) fn try_next(&self) -> bool {
        let Some(next) = self.waiting.lock().pop_front() else { return false };
        if let Some(check) = next.upgrade() {
            check.outcome.get_or_init(|| check.hash.is_of(&check.password));
            check.waker.wake();
        }
        true
    }

    /// Runs for ever, on a thread that may block.
    pub(crate) fn run(&self) {
        loop {
            self.has_work.wait_while(&mut self.waiting.lock(), |waiting| waiting.is_empty());
            self.try_next();
        }
    }
}

#[cfg(test)]
mod tests {
    use topicroute_cli::document::Document;

    use super::super::passwords::Passwords;
    use super::*;

    #[test]
    fn logins_wait_up_to_the_limit() {
        let line = format!("ann:$6$AAAA${}==", "A".repeat(86));
        let hash = Passwords::parse(&Document::new("passwords", line)).unwrap().decoy.unwrap();
        let hashers = Hashers::default();
        let submit = || hashers.submit(Arc::clone(&hash), b"guess");
        assert_eq!(std::iter::from_fn(submit).take(2 * MOST_WAITING).count(), 16_384);
        assert!(hashers.try_next());
        assert_eq!([submit().is_some(), submit().is_some()], [true, false]);
    }
}
