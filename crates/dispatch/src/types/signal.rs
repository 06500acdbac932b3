//! An event that happens once, and that any number of tasks can wait for.
//!
//! No waker is cloned, woken or dropped under its lock, so a waker may poll or drop its own wait.

use std::sync::Arc;
use std::task::{Poll, Waker};

use slab::Slab;

use super::sync::Mutex;

/// The waiters' wakers, until it fires.
pub(crate) struct Signal(Mutex<Option<Slab<Waker>>>);

impl Default for Signal {
    fn default() -> Self {
        Self(Mutex::new(Some(Slab::new())))
    }
}

impl Signal {
    /// Ends every wait, and gives the wakers for the caller to wake.
    pub(crate) fn fire(&self) -> impl Iterator<Item = Waker> + use<> {
        let wakers = self.0.lock().take();
        wakers.into_iter().flatten().map(|(_, waker)| waker)
    }
}

/// One task's wait for a signal.
pub(crate) struct Wait {
    signal: Arc<Signal>,
    /// Where its waker is.
    key: Option<usize>,
}

impl Wait {
    pub(crate) fn new(signal: Arc<Signal>) -> Self {
        Self { signal, key: None }
    }

    pub(crate) fn poll(&mut self, waker: &Waker) -> Poll<()> {
        self.forget_waker();
        let waker = waker.clone();
        let mut wakers = self.signal.0.lock();
        let Some(wakers) = wakers.as_mut() else { return Poll::Ready(()) };
        self.key = Some(wakers.insert(waker));
        Poll::Pending
    }

    pub(crate) fn forget_waker(&mut self) {
        let Some(key) = self.key.take() else { return };
        let waker = self.signal.0.lock().as_mut().map(|wakers| wakers.remove(key));
        drop(waker);
    }
}

impl Drop for Wait {
    fn drop(&mut self) {
        self.forget_waker();
    }
}
