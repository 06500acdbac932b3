//! A router's open interest feeds.
//!
//! A feed counts the subscribers itself, so a router with none open pays nothing. It starts by
//! reading the sessions slot by slot, and hears of a session's changes once it has read that slot.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::task::Waker;

use ahash::AHashSet;
use parking_lot::{Mutex, RwLock};
use topicroute_topic::{SubscriptionFilter, SubscriptionFilterBuf};

use super::feed::{FeedEnded, Interest, InterestFeed, State};
use crate::effects::buffer::Effects;
use crate::sessions::Sessions;

#[derive(Default)]
pub(crate) struct Feeds {
    /// Set before a feed reads its first session, whose lock then carries it to that session's calls.
    is_any_open: AtomicBool,
    open: RwLock<Vec<Weak<Mutex<State>>>>,
}

impl Feeds {
    pub(super) fn added<P>(
        &self,
        slot: u32,
        filter: &SubscriptionFilter,
        effects: &mut Effects<'_, P>,
    ) {
        self.tell(slot, |state| state.add(filter), effects);
    }

    pub(super) fn removed<P>(
        &self,
        slot: u32,
        filter: &SubscriptionFilter,
        effects: &mut Effects<'_, P>,
    ) {
        self.tell(slot, |state| state.remove(filter), effects);
    }

    /// Every filter that has a subscriber, and a feed of the changes since.
    pub(crate) fn watch<P>(
        &self,
        sessions: &Sessions<P>,
        capacity: usize,
    ) -> (Vec<SubscriptionFilterBuf>, InterestFeed) {
        let feed = Arc::new(Mutex::new(State::default()));
        feed.lock().capacity = usize::MAX;
        self.update(Some(&feed));
        let mut slot = 0;
        let so_far = loop {
            let finish = || {
                let mut state = feed.lock();
                (state.next_slot, state.capacity) = (u32::MAX, capacity);
                std::mem::take(&mut state.events)
            };
            if let Some(events) = sessions.unless_grown(slot, finish) {
                break events;
            }
            let (record, mut state) = (sessions.record(slot), feed.lock());
            record.filters.iter().for_each(|(filter, _)| state.add(filter));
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

    fn tell<P>(&self, slot: u32, change: impl Fn(&mut State), effects: &mut Effects<'_, P>) {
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
                effects.wake(state.waker.take_if(|_| has_news));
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
