//! One feed of each filter's first and last subscriber.

use std::collections::VecDeque;
use std::fmt;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use ahash::AHashMap;
use parking_lot::Mutex;
use topicroute_topic::{SubscriptionFilter, SubscriptionFilterBuf};

use crate::types::blocking::block_on;

/// A change in whether anyone subscribes to a filter. Each shared group is a filter of its own, by
/// its whole `$share/NAME/FILTER`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Interest {
    /// The filter has gained its first subscriber.
    First(SubscriptionFilterBuf),
    /// It has lost its last.
    Last(SubscriptionFilterBuf),
}

/// Why an [`InterestFeed`] has no more events. Those before the end are all given first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum FeedEnded {
    /// More events waited than its capacity. Start again from a new snapshot.
    #[error("the feed overflowed, and has missed events")]
    Overflowed,
    /// The router and all its handles have been dropped.
    #[error("the router has been dropped")]
    RouterDropped,
}

#[derive(Default)]
pub(super) struct State {
    subscribers: AHashMap<SubscriptionFilterBuf, usize>,
    pub(super) events: VecDeque<Interest>,
    pub(super) capacity: usize,
    /// The sessions in slots below this one have been read.
    pub(super) next_slot: u32,
    pub(super) ended: Option<FeedEnded>,
    pub(super) waker: Option<Waker>,
}

impl State {
    pub(super) fn add(&mut self, filter: &SubscriptionFilter) {
        if let Some(count) = self.subscribers.get_mut(filter) {
            return *count += 1;
        }
        self.subscribers.insert(filter.to_owned(), 1);
        self.emit(Interest::First(filter.to_owned()));
    }

    pub(super) fn remove(&mut self, filter: &SubscriptionFilter) {
        match self.subscribers.get_mut(filter) {
            Some(count @ 2..) => *count -= 1,
            _ => {
                let Some((filter, _)) = self.subscribers.remove_entry(filter) else { return };
                if self.subscribers.len() * 8 < self.subscribers.capacity() {
                    self.subscribers.shrink_to_fit();
                }
                self.emit(Interest::Last(filter));
            }
        }
    }

    fn emit(&mut self, event: Interest) {
        if self.events.len() < self.capacity {
            return self.events.push_back(event);
        }
        (self.ended, self.subscribers) = (Some(FeedEnded::Overflowed), AHashMap::new());
    }
}

/// The changes since a snapshot, in order, from
/// [`Router::watch_interest`](crate::Router::watch_interest).
pub struct InterestFeed(pub(super) Arc<Mutex<State>>);

impl InterestFeed {
    /// Waits for the next event, on any runtime. Cancelling the wait loses nothing.
    pub async fn recv(&mut self) -> Result<Interest, FeedEnded> {
        poll_fn(|context| {
            self.next(Some(context.waker())).transpose().map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    /// The next event, if one is waiting.
    pub fn try_recv(&mut self) -> Result<Option<Interest>, FeedEnded> {
        self.next(None)
    }

    /// [`recv`](Self::recv) for a thread: it blocks, and gives `None` after `timeout`.
    pub fn blocking_recv(&mut self, timeout: Duration) -> Result<Option<Interest>, FeedEnded> {
        block_on(self.recv(), timeout).transpose()
    }

    fn next(&self, waker: Option<&Waker>) -> Result<Option<Interest>, FeedEnded> {
        // Declared first, so that whichever waker it ends up with is dropped after the lock.
        let mut waker = waker.cloned();
        let mut state = self.0.lock();
        if let Some(event) = state.events.pop_front() {
            return Ok(Some(event));
        }
        state.events.shrink_to(64);
        std::mem::swap(&mut state.waker, &mut waker);
        state.ended.map_or(Ok(None), Err)
    }
}

/// The router may be the state's last owner, and must not drop a waker under its locks.
impl Drop for InterestFeed {
    fn drop(&mut self) {
        let waker = self.0.lock().waker.take();
        drop(waker);
    }
}

impl fmt::Debug for InterestFeed {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("InterestFeed").field("waiting", &self.0.lock().events.len()).finish()
    }
}
