//! One session's bounded queue. Its slot is reused by later sessions.
//!
//! Wakers and payloads run the embedder's code, so they are woken and dropped outside the lock.

use std::collections::VecDeque;
use std::mem;
use std::task::Waker;

use parking_lot::Mutex;

use crate::{Delivery, DropReason, SessionEnded, SessionOptions};

/// A drained inbox gives its memory back if it has room for more copies than this.
const KEPT_CAPACITY: usize = 64;

pub(crate) struct Inbox<P>(Mutex<State<P>>);

struct State<P> {
    generation: u32,
    queue: VecDeque<Delivery<P>>,
    bytes: usize,
    max_messages: usize,
    max_bytes: usize,
    waker: Option<Waker>,
}

impl<P> Inbox<P> {
    pub(crate) fn new() -> Self {
        Self(Mutex::new(State {
            generation: 0,
            queue: VecDeque::new(),
            bytes: 0,
            max_messages: 0,
            max_bytes: 0,
            waker: None,
        }))
    }

    /// Readies an unused inbox for a session, and gives the generation that addresses it.
    pub(crate) fn open(&self, options: &SessionOptions) -> u32 {
        let mut state = self.0.lock();
        (state.max_messages, state.max_bytes) = (options.inbox_messages, options.inbox_bytes);
        state.generation
    }

    /// Ends this generation, and gives the copies that were waiting.
    pub(crate) fn close(&self) -> VecDeque<Delivery<P>> {
        let mut state = self.0.lock();
        state.generation = state.generation.wrapping_add(1);
        state.bytes = 0;
        let (waker, waiting) = (state.waker.take(), mem::take(&mut state.queue));
        drop(state);
        waker.into_iter().for_each(Waker::wake);
        waiting
    }

    pub(crate) fn push(&self, generation: u32, delivery: Delivery<P>) -> Result<(), DropReason> {
        let mut state = self.0.lock();
        if state.generation != generation {
            return Err(DropReason::SessionEnded);
        }
        let bytes = state.bytes.saturating_add(delivery.size());
        let has_bytes = bytes <= state.max_bytes || state.queue.is_empty();
        if state.queue.len() >= state.max_messages || !has_bytes {
            return Err(DropReason::InboxFull);
        }
        state.bytes = bytes;
        state.queue.push_back(delivery);
        let waker = state.waker.take();
        drop(state);
        waker.into_iter().for_each(Waker::wake);
        Ok(())
    }

    /// Hands up to `limit` copies to `take`, and says how many. If it finds none, it leaves
    /// `waker` for the next push, under the same lock, so no wake-up is missed.
    pub(crate) fn drain(
        &self,
        generation: u32,
        limit: usize,
        waker: Option<&Waker>,
        mut take: impl FnMut(Delivery<P>),
    ) -> Result<usize, SessionEnded> {
        let mut guard = self.0.lock();
        let state = &mut *guard;
        if state.generation != generation {
            return Err(SessionEnded::TakenOver);
        }
        let count = limit.min(state.queue.len());
        for delivery in state.queue.drain(..count) {
            state.bytes = state.bytes.saturating_sub(delivery.size());
            take(delivery);
        }
        if state.queue.is_empty() && state.queue.capacity() > KEPT_CAPACITY {
            state.queue = VecDeque::new();
        }
        if let (0, Some(waker)) = (count, waker) {
            let displaced = state.waker.replace(waker.clone());
            drop((guard, displaced));
        }
        Ok(count)
    }
}
