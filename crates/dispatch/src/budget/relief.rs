//! Those who were refused memory, and wait for some to be freed.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use crate::types::signal::Signal;
use crate::types::sync::{AtomicBool, Mutex, fence};

#[derive(Default)]
pub(crate) struct Relief {
    is_awaited: AtomicBool,
    /// What they wait on, and the least that any of them needs.
    waiters: Mutex<Option<(Arc<Signal>, usize)>>,
}

impl Relief {
    /// The caller must look for room once more after this.
    pub(crate) fn join(&self, bytes: usize) -> Arc<Signal> {
        let mut waiters = self.waiters.lock();
        let (signal, least) = waiters.get_or_insert_with(|| (Arc::default(), bytes));
        *least = bytes.min(*least);
        self.is_awaited.store(true, Relaxed);
        // Pairs with the fence of whoever frees memory: that finds the flag, or this finds the room.
        fence(SeqCst);
        Arc::clone(signal)
    }

    #[inline]
    pub(super) fn is_awaited(&self) -> bool {
        self.is_awaited.load(Relaxed)
    }

    /// The least that any waiter needs, or zero if there is none.
    pub(crate) fn wanted(&self) -> usize {
        let least = || self.waiters.lock().as_ref().map_or(0, |&(_, least)| least);
        if self.is_awaited() { least() } else { 0 }
    }

    /// The signal to fire, if the smallest need `fits`.
    pub(crate) fn take_if(&self, fits: impl FnOnce(usize) -> bool) -> Option<Arc<Signal>> {
        fence(SeqCst);
        let mut waiters = self.is_awaited().then(|| self.waiters.lock())?;
        let (signal, _) = waiters.take_if(|(_, least)| fits(*least))?;
        self.is_awaited.store(false, Relaxed);
        Some(signal)
    }
}
