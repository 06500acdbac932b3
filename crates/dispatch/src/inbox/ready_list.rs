//! One worker's list of the sessions that have something for it.

use std::mem;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;

use crossbeam_utils::CachePadded;
use topicroute_trie::prefetch_to_write;

use crate::types::sync::SpinMutex;

/// How far past its end a publisher asks for the list's memory, which the worker had last.
const AHEAD: usize = 8;

/// A session on the list.
#[derive(Clone, Copy)]
pub(crate) enum Ready {
    /// Its inbox has the token, and knows whether the session is still this worker's.
    Copies {
        slot: u32,
        /// Its token when it was listed, which is only a hint.
        token: usize,
        /// The addresses of its first copy and of that one's message, to prefetch.
        first: [usize; 2],
    },
    /// The handle has failed, and the inbox has forgotten this worker.
    Failed { token: usize },
}

#[derive(Default)]
pub(crate) struct ReadyList {
    state: CachePadded<SpinMutex<State>>,
    /// Whether a receive has left copies behind of late.
    has_backlog: AtomicBool,
}

#[derive(Default)]
struct State {
    sessions: Vec<Ready>,
    waker: Option<Waker>,
    is_closed: bool,
}

impl ReadyList {
    /// Gives the worker's waker, if it waits.
    #[inline(always)]
    pub(super) fn push(&self, session: Ready) -> Option<Waker> {
        let mut state = self.state.lock();
        if !state.is_closed {
            prefetch_to_write(state.sessions.as_ptr_range().end.wrapping_add(AHEAD).addr());
            state.sessions.push(session);
        }
        state.waker.take()
    }

    pub(super) fn note_backlog(&self) {
        self.has_backlog.store(true, Relaxed);
    }

    pub(crate) fn take_backlog(&self) -> bool {
        self.has_backlog.load(Relaxed) && self.has_backlog.swap(false, Relaxed)
    }

    pub(super) fn is_closed(&self) -> bool {
        self.state.lock().is_closed
    }

    /// Swaps the list for an empty one. If it has no session, it swaps wakers too.
    pub(crate) fn take(&self, empty: &mut Vec<Ready>, waker: &mut Option<Waker>) {
        let mut state = self.state.lock();
        if !state.sessions.is_empty() {
            mem::swap(&mut state.sessions, empty);
        } else if waker.is_some() {
            mem::swap(&mut state.waker, waker);
        }
    }

    /// Inboxes may keep it after this, and must not be left to drop a waker under their locks.
    pub(crate) fn close(&self) {
        let state =
            mem::replace(&mut *self.state.lock(), State { is_closed: true, ..State::default() });
        drop(state);
    }
}
