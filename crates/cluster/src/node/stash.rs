//! The messages for sessions that are on their way here, from before their old nodes let them go.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use ahash::AHashMap;
use parking_lot::Mutex;
use smallvec::SmallVec;
use topicroute::trie::Trie;
use topicroute::{SubscriptionFilterBuf, TopicName};

use crate::wire::keys::{self, GroupId};
use crate::wire::records::Stashed;

/// The tokens of claims.
pub(crate) type Tokens = SmallVec<[u64; 4]>;

pub(crate) struct Stash {
    has_any: AtomicBool,
    filters: Trie<u64>,
    state: Mutex<State>,
    limit: usize,
}

#[derive(Default)]
struct State {
    groups: AHashMap<GroupId, Tokens>,
    sessions: AHashMap<u64, Vec<Stashed>>,
    bytes: usize,
}

impl Stash {
    pub(crate) fn new(limit: usize) -> Self {
        Self { has_any: false.into(), filters: Trie::new(), state: Mutex::default(), limit }
    }

    #[inline]
    pub(crate) fn has_any(&self) -> bool {
        self.has_any.load(Acquire)
    }

    pub(crate) fn open(&self, token: u64, filters: &[SubscriptionFilterBuf], so_far: Vec<Stashed>) {
        let mut state = self.state.lock();
        state.bytes += so_far.iter().map(|it| it.body.len()).sum::<usize>();
        state.sessions.insert(token, so_far);
        for filter in filters {
            match filter.share_name() {
                Some(_) => {
                    state.groups.entry(keys::id_of(filter.as_str())).or_default().push(token)
                }
                None => _ = self.filters.insert(filter.filter(), token),
            }
        }
        self.has_any.store(true, Release);
    }

    pub(crate) fn for_topic(&self, topic: &TopicName) -> Tokens {
        let mut tokens = Tokens::new();
        self.filters.for_each_match(topic, |token| tokens.push(token));
        tokens.sort_unstable();
        tokens.dedup();
        tokens
    }

    pub(crate) fn for_group(&self, id: &GroupId) -> Option<u64> {
        self.has_any().then(|| self.state.lock().groups.get(id)?.first().copied())?
    }

    /// Gives its number among that session's, unless there is no room.
    pub(crate) fn add(&self, token: u64, message: Stashed) -> Option<u64> {
        let State { sessions, bytes, .. } = &mut *self.state.lock();
        let messages = sessions.get_mut(&token).filter(|_| *bytes < self.limit)?;
        *bytes += message.body.len();
        messages.push(message);
        Some(messages.len() as u64)
    }

    pub(crate) fn read(&self, token: u64) -> Vec<Stashed> {
        self.state.lock().sessions.get(&token).cloned().unwrap_or_default()
    }

    pub(crate) fn close(&self, token: u64, filters: &[SubscriptionFilterBuf]) -> Vec<Stashed> {
        let mut state = self.state.lock();
        for filter in filters {
            let id = filter.share_name().map(|_| keys::id_of(filter.as_str()));
            match id.and_then(|id| Some((id, state.groups.remove(&id)?))) {
                Some((id, mut tokens)) => {
                    tokens.retain(|other| *other != token);
                    state.groups.extend((!tokens.is_empty()).then_some((id, tokens)));
                }
                None => _ = self.filters.remove(filter.filter(), &token),
            }
        }
        let messages = state.sessions.remove(&token).unwrap_or_default();
        state.bytes -= messages.iter().map(|it| it.body.len()).sum::<usize>();
        self.has_any.store(!state.sessions.is_empty(), Release);
        messages
    }

    pub(crate) fn reclaim(&self) {
        self.filters.reclaim();
    }
}
