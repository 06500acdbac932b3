//! The messages for sessions that are on their way here, from before their old nodes let them go.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use ahash::AHashMap;
use parking_lot::Mutex;
use smallvec::SmallVec;
use topicroute::trie::Trie;
use topicroute::{SubscriptionFilterBuf, TopicName};

use crate::wire::batch::Lane;
use crate::wire::keys::{self, GroupId};
use crate::wire::records::Stashed;

/// QoS 0 may take only a quarter of this.
const MOST_BYTES: usize = 256 << 20;

/// The tokens of claims.
pub(crate) type Tokens = SmallVec<[u64; 4]>;

pub(crate) struct Stash {
    has_any: AtomicBool,
    filters: Trie<u64>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    groups: AHashMap<GroupId, Tokens>,
    /// Each one's messages, and its share of the bytes.
    sessions: AHashMap<u64, (Vec<Stashed>, usize)>,
    bytes: usize,
}

impl Stash {
    pub(crate) fn new() -> Self {
        Self { has_any: false.into(), filters: Trie::new(), state: Mutex::default() }
    }

    #[inline]
    pub(crate) fn has_any(&self) -> bool {
        self.has_any.load(Acquire)
    }

    pub(crate) fn open(&self, token: u64, filters: &[SubscriptionFilterBuf], so_far: Vec<Stashed>) {
        let mut state = self.state.lock();
        let bytes = so_far.iter().map(|it| it.body.len()).sum();
        state.bytes += bytes;
        state.sessions.insert(token, (so_far, bytes));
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

    /// Gives its number among that session's, unless there is no room. So many sessions share its body.
    pub(crate) fn add(&self, token: u64, message: Stashed, sharers: usize) -> Option<u64> {
        let State { sessions, bytes, .. } = &mut *self.state.lock();
        let limit = if message.lane == Lane::Core { MOST_BYTES / 4 } else { MOST_BYTES };
        let (messages, share) = sessions.get_mut(&token).filter(|_| *bytes < limit)?;
        let cost = size_of::<Stashed>() + message.origin.len() + message.body.len() / sharers;
        (*bytes, *share) = (*bytes + cost, *share + cost);
        messages.push(message);
        Some(messages.len() as u64)
    }

    pub(crate) fn read(&self, token: u64) -> Vec<Stashed> {
        self.state.lock().sessions.get(&token).map(|it| it.0.clone()).unwrap_or_default()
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
        let (messages, share) = state.sessions.remove(&token).unwrap_or_default();
        state.bytes -= share;
        self.has_any.store(!state.sessions.is_empty(), Release);
        messages
    }

    pub(crate) fn reclaim(&self) {
        self.filters.reclaim();
    }
}
