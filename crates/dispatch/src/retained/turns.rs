//! Orders the retained publishes on one topic, and against subscribes.
//!
//! A retained publish holds its topic's turn while it takes a version, stores, and fills inboxes. A
//! subscribe adds its route, reads the newest version, and waits out the turns in progress on topics
//! that its filter matches. Each later version then reaches it live, and each earlier one has
//! finished being routed. None of the embedder's code runs in a turn.

use std::cell::Cell;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use topicroute_topic::{TopicFilter, TopicName, TopicNameBuf};

use crate::types::sync::{AtomicBool, Condvar, Mutex, fence};

/// The longest that one `route` visitor waits for an earlier one on its topic. That one is the
/// embedder's code, and may itself be waiting for this thread.
const LONGEST_VISIT: Duration = Duration::from_millis(100);

thread_local!(static IS_VISITING: Cell<bool> = const { Cell::new(false) });

#[derive(Default)]
pub(crate) struct Turns {
    /// Lets subscribes skip the lock in a router that has never retained anything.
    is_used: AtomicBool,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    newest: u64,
    /// At most one for each thread, and one for each nested visitor.
    taken: Vec<Taken>,
}

struct Taken {
    topic: TopicNameBuf,
    version: u64,
    /// Whether it has been stored, and only its visitor is still running.
    is_visiting: bool,
}

/// The right to change one topic's retained message.
pub(crate) struct TopicTurn<'a> {
    turns: &'a Turns,
    pub(crate) version: u64,
    /// What to put back in `IS_VISITING`.
    was_visiting: Option<bool>,
}

impl Turns {
    pub(crate) fn take(&self, topic: &TopicName) -> TopicTurn<'_> {
        let topic = topic.to_owned();
        let mut state = self.state.lock();
        self.changed.wait_while(&mut state, |state| {
            state.taken.iter().any(|other| !other.is_visiting && other.topic == topic)
        });
        if !self.is_used.load(Relaxed) {
            self.is_used.store(true, Relaxed);
            // Pairs with the fence in `wait_for_earlier`: this publish finds the route, or that
            // subscribe finds the flag.
            fence(SeqCst);
        }
        state.newest += 1;
        let version = state.newest;
        state.taken.push(Taken { topic, version, is_visiting: false });
        TopicTurn { turns: self, version, was_visiting: None }
    }

    /// For a subscription that is in the trie already: gives the newest version, once no publish up
    /// to that one can still store a match or send it here. `None` if there has been none.
    pub(super) fn wait_for_earlier(&self, filter: &TopicFilter) -> Option<u64> {
        fence(SeqCst);
        if !self.is_used.load(Relaxed) {
            return None;
        }
        let mut state = self.state.lock();
        let newest = state.newest;
        self.changed.wait_while(&mut state, |state| {
            let mut earlier = state.taken.iter().filter(|turn| turn.version <= newest);
            earlier.any(|turn| !turn.is_visiting && filter.matches(&turn.topic))
        });
        Some(newest)
    }
}

impl TopicTurn<'_> {
    /// Lets the topic go, and waits for earlier visitors, so that an embedder's own queues get its
    /// values in the order that they were stored. A visitor that routes does not wait.
    pub(crate) fn begin_visit(&mut self, topic: &TopicName) {
        let (Turns { state, changed, .. }, version) = (self.turns, self.version);
        let mut state = state.lock();
        let own = state.taken.iter_mut().filter(|turn| turn.version == version);
        own.for_each(|turn| turn.is_visiting = true);
        changed.notify_all();
        self.was_visiting = Some(IS_VISITING.replace(true));
        if self.was_visiting == Some(false) {
            let is_earlier = |turn: &Taken| turn.version < version && *turn.topic == *topic;
            let must_wait = |state: &mut State| state.taken.iter().any(is_earlier);
            changed.wait_while_for(&mut state, must_wait, LONGEST_VISIT);
        }
    }
}

impl Drop for TopicTurn<'_> {
    fn drop(&mut self) {
        self.was_visiting.into_iter().for_each(|before| IS_VISITING.set(before));
        self.turns.state.lock().taken.retain(|turn| turn.version != self.version);
        self.turns.changed.notify_all();
    }
}
