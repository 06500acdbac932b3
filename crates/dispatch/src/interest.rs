//! Feeds of each filter's first and last subscriber.
//!
//! A feed counts the subscribers itself, so a router with none open pays nothing. It starts by
//! reading the sessions slot by slot, and hears of a session's changes once it has read that slot.

use std::collections::VecDeque;
use std::fmt;
use std::future::poll_fn;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::task::{Poll, Waker};
use std::time::Duration;

use ahash::{AHashMap, AHashSet};
use parking_lot::{Mutex, RwLock};
use topicroute_topic::{SubscriptionFilter, SubscriptionFilterBuf};

use crate::blocking::block_on;
use crate::{Payload, Router};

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
struct State {
    subscribers: AHashMap<SubscriptionFilterBuf, usize>,
    events: VecDeque<Interest>,
    capacity: usize,
    /// The sessions in slots below this one have been read.
    next_slot: u32,
    ended: Option<FeedEnded>,
    waker: Option<Waker>,
}

impl State {
    fn add(&mut self, filter: &SubscriptionFilter) {
        if let Some(count) = self.subscribers.get_mut(filter) {
            return *count += 1;
        }
        self.subscribers.insert(filter.to_owned(), 1);
        self.emit(Interest::First(filter.to_owned()));
    }

    fn remove(&mut self, filter: &SubscriptionFilter) {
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

/// A router's open feeds.
#[derive(Default)]
pub(crate) struct Feeds {
    /// Set before a feed reads its first session, whose lock then carries it to that session's calls.
    is_any_open: AtomicBool,
    open: RwLock<Vec<Weak<Mutex<State>>>>,
}

impl Feeds {
    /// To be called under the lock of the session's subscriptions.
    pub(crate) fn added(&self, slot: u32, filter: &SubscriptionFilter) {
        self.tell(slot, |state| state.add(filter));
    }

    /// Likewise.
    pub(crate) fn removed(&self, slot: u32, filter: &SubscriptionFilter) {
        self.tell(slot, |state| state.remove(filter));
    }

    fn tell(&self, slot: u32, change: impl Fn(&mut State)) {
        if !self.is_any_open.load(Relaxed) {
            return;
        }
        let mut has_closed = false;
        for feed in self.open.read().iter() {
            let Some(feed) = feed.upgrade() else {
                has_closed = true;
                continue;
            };
            let mut state = feed.lock();
            if slot < state.next_slot && state.ended.is_none() {
                change(&mut state);
                let has_news = !state.events.is_empty() || state.ended.is_some();
                let waker = state.waker.take_if(|_| has_news);
                drop(state);
                waker.into_iter().for_each(Waker::wake);
            }
        }
        if has_closed {
            self.update(None);
        }
    }

    /// Forgets the feeds that have been dropped, and adds any new one.
    fn update(&self, new: Option<&Arc<Mutex<State>>>) {
        let mut open = self.open.write();
        open.retain(|feed| feed.strong_count() > 0);
        open.extend(new.map(Arc::downgrade));
        self.is_any_open.store(!open.is_empty(), Relaxed);
    }
}

impl Drop for Feeds {
    fn drop(&mut self) {
        for feed in self.open.get_mut().iter().filter_map(Weak::upgrade) {
            let mut state = feed.lock();
            state.ended.get_or_insert(FeedEnded::RouterDropped);
            let waker = state.waker.take();
            drop(state);
            waker.into_iter().for_each(Waker::wake);
        }
    }
}

impl<P: Payload> Router<P> {
    /// Every filter that has a subscriber, in no set order, and a feed of each change from then on.
    ///
    /// Traffic goes on meanwhile. An event is in the feed before the call that caused it returns.
    /// At most `capacity` events wait. While it is open, a feed keeps a copy of every filter, and
    /// subscribes and unsubscribes take turns at its lock.
    pub fn watch_interest(&self, capacity: usize) -> (Vec<SubscriptionFilterBuf>, InterestFeed) {
        let feed = Arc::new(Mutex::new(State { capacity: usize::MAX, ..State::default() }));
        self.core.feeds.update(Some(&feed));
        let (sessions, mut slot) = (&self.core.sessions, 0);
        let so_far = loop {
            let finish = || {
                let mut state = feed.lock();
                (state.next_slot, state.capacity) = (u32::MAX, capacity);
                std::mem::take(&mut state.events)
            };
            if let Some(events) = sessions.unless_grown(slot, finish) {
                break events;
            }
            let (subscriptions, mut state) = (sessions.subscriptions(slot), feed.lock());
            subscriptions.iter().for_each(|(filter, _)| state.add(filter));
            slot += 1;
            state.next_slot = slot;
        };
        let mut snapshot = AHashSet::new();
        for event in so_far {
            match event {
                Interest::First(filter) => snapshot.insert(filter),
                Interest::Last(filter) => snapshot.remove(&filter),
            };
        }
        (snapshot.into_iter().collect(), InterestFeed(feed))
    }
}

/// The changes since a snapshot, in order, from [`Router::watch_interest`].
pub struct InterestFeed(Arc<Mutex<State>>);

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
        let mut state = self.0.lock();
        if let Some(event) = state.events.pop_front() {
            return Ok(Some(event));
        }
        state.events.shrink_to(64);
        state.waker = waker.cloned();
        state.ended.map_or(Ok(None), Err)
    }
}

impl fmt::Debug for InterestFeed {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("InterestFeed").field("waiting", &self.0.lock().events.len()).finish()
    }
}
