//! The store of retained messages, and the reading of it for replays.
//!
//! A retained publish holds its topic's turn while it takes a version, stores, and routes. A
//! subscribe adds its route, reads the newest version, and waits out the turns in progress. Each
//! later version then reaches it live, and each earlier one has finished being routed.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, SeqCst};
use std::time::Instant;

use ahash::RandomState;
use crossbeam_utils::CachePadded;
use topicroute_topic::{SubscriptionFilter, TopicName};
use topicroute_trie::{Cursor, TopicIndex};

use crate::entry::Entry;
use crate::envelope::Envelope;
use crate::inbox::{Replay, ReplayTurn};
use crate::route::Route;
use crate::router::Core;
use crate::sync::{AtomicU64, Mutex, MutexGuard, fence};
use crate::{DeliveryRequest, Payload, PublishError};

const TURNS: usize = if cfg!(topicroute_loom) { 1 } else { 32 };

/// The most expired messages that one sweep removes.
const SWEEP_STEPS: usize = 4096;

pub(crate) struct Retained<P> {
    pub(crate) index: TopicIndex<Stored<P>>,
    turns: Box<[CachePadded<Mutex<()>>]>,
    keys: RandomState,
    newest: AtomicU64,
    books: Mutex<Books<P>>,
    limit: Usage,
}

pub(crate) struct Stored<P> {
    pub(crate) envelope: Arc<Envelope<P>>,
    pub(crate) sender: Option<Arc<str>>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Usage {
    pub(crate) messages: usize,
    pub(crate) bytes: usize,
}

struct Books<P> {
    usage: Usage,
    /// The messages that expire, by when and then by address.
    expiring: BTreeMap<(Instant, usize), Arc<Envelope<P>>>,
}

/// The right to change one topic's retained message.
pub(crate) struct Turn<'a>(#[expect(dead_code, reason = "held for its lock")] MutexGuard<'a, ()>);

impl<P> Stored<P> {
    fn usage(stored: Option<&Self>) -> Usage {
        stored.map_or_else(Usage::default, |Self { envelope, sender }| Usage {
            messages: 1,
            bytes: envelope.size + sender.as_deref().map_or(0, str::len),
        })
    }

    fn expiry(&self) -> Option<(Instant, usize)> {
        self.envelope.deadline.map(|deadline| (deadline.at, Arc::as_ptr(&self.envelope).addr()))
    }
}

impl<P> Clone for Stored<P> {
    fn clone(&self) -> Self {
        Self { envelope: Arc::clone(&self.envelope), sender: self.sender.clone() }
    }
}

impl<P> Retained<P> {
    pub(crate) fn new(limit: Usage) -> Self {
        Self {
            index: TopicIndex::new(),
            turns: (0..TURNS).map(|_| CachePadded::default()).collect(),
            keys: RandomState::new(),
            newest: AtomicU64::new(0),
            books: Mutex::new(Books { usage: Usage::default(), expiring: BTreeMap::new() }),
            limit,
        }
    }

    pub(crate) fn usage(&self) -> Usage {
        self.books.lock().usage
    }

    fn turn(&self, topic: &TopicName) -> Turn<'_> {
        Turn(self.turns[self.keys.hash_one(topic) as usize % self.turns.len()].lock())
    }

    /// Replaces or deletes a topic's message, and gives the old one.
    fn replace(
        &self,
        _turn: &Turn<'_>,
        topic: &TopicName,
        new: Option<Stored<P>>,
    ) -> Result<Option<Stored<P>>, PublishError> {
        let old = self.index.get(topic);
        let (freed, taken) = (Stored::usage(old.as_ref()), Stored::usage(new.as_ref()));
        let mut books = self.books.lock();
        let messages = books.usage.messages - freed.messages + taken.messages;
        let bytes = books.usage.bytes - freed.bytes + taken.bytes;
        if messages > self.limit.messages || bytes > self.limit.bytes {
            let Usage { messages, bytes } = self.limit;
            return Err(PublishError::RetainedFull { max_messages: messages, max_bytes: bytes });
        }
        books.usage = Usage { messages, bytes };
        old.as_ref().and_then(Stored::expiry).map(|expiry| books.expiring.remove(&expiry));
        books
            .expiring
            .extend(new.as_ref().and_then(|new| Some((new.expiry()?, Arc::clone(&new.envelope)))));
        drop(books);
        Ok(match new {
            Some(new) => self.index.insert(topic, new),
            None => old.and_then(|_| self.index.remove(topic)),
        })
    }

    /// A replay of what is stored now, for a subscription that is in the trie already. `None` if
    /// nothing matches.
    pub(crate) fn begin_replay(&self, filter: &SubscriptionFilter, route: Route) -> Option<Replay> {
        // Pairs with the fence in `retain`: that publish finds the route, or this finds its version.
        fence(SeqCst);
        let newest = self.newest.load(Acquire);
        if newest == 0 {
            return None;
        }
        self.turns.iter().filter(|turn| turn.is_locked()).for_each(|turn| drop(turn.lock()));
        // Pairs with the unlocking of each turn that was found free.
        fence(Acquire);

        let (mut probe, mut has_match) = (Cursor::new(filter.filter()), false);
        self.index.read_page(&mut probe, 1, |_, _| has_match = true);
        (has_match || !probe.is_finished()).then(|| Replay {
            filter: Arc::new(filter.to_owned()),
            route,
            cursor: Cursor::new(filter.filter()),
            newest,
            arrived_live: Vec::new(),
        })
    }
}

type Routing<'a, P> = &'a mut dyn FnMut(&Arc<Envelope<P>>);

/// Copies of retained messages for one subscription, and how many more the hook refused.
pub(crate) struct Page<P> {
    pub(crate) copies: Vec<Entry<P>>,
    pub(crate) denied: usize,
}

impl<P> Core<P> {
    /// Stores `envelope`, or deletes its topic's message if it is empty, and then runs `route` in
    /// the same turn. With no `route`, no replay skips the message, since it never arrives live.
    pub(crate) fn retain(
        &self,
        mut envelope: Envelope<P>,
        sender: Option<&str>,
        route: Option<Routing<'_, P>>,
    ) -> Result<(), PublishError>
    where
        P: Payload,
    {
        let (retained, is_empty) = (&self.retained, envelope.payload.is_empty());
        let Usage { messages, bytes } = retained.usage();
        let size = envelope.size + sender.map_or(0, str::len);
        if messages >= retained.limit.messages || bytes + size > retained.limit.bytes {
            self.sweep_retained();
        }
        let turn = retained.turn(&envelope.topic);
        let version = retained.newest.fetch_add(1, SeqCst) + 1;
        fence(SeqCst);
        envelope.version = if route.is_some() { version } else { 0 };
        let envelope = Arc::new(envelope);
        let stored = || Stored { envelope: Arc::clone(&envelope), sender: sender.map(Arc::from) };
        let old = retained.replace(&turn, &envelope.topic, (!is_empty).then(stored));
        if let (Ok(_), Some(route)) = (&old, route) {
            route(&envelope);
        }
        drop(turn);
        old.map(drop)
    }

    pub(crate) fn sweep_retained(&self) {
        let (retained, mut now) = (&self.retained, None);
        for _ in 0..SWEEP_STEPS {
            let first = retained.books.lock().expiring.values().next().cloned();
            let now = || *now.get_or_insert_with(|| self.time.now());
            let Some(expired) = first.filter(|first| first.has_expired(now)) else { return };
            let turn = retained.turn(&expired.topic);
            let current = retained.index.get(&expired.topic);
            if current.is_some_and(|current| Arc::ptr_eq(&current.envelope, &expired)) {
                _ = retained.replace(&turn, &expired.topic, None);
                self.counters.local().retained_expired.add(1);
            }
        }
    }

    /// Reads the next page of a replay, and moves its cursor.
    pub(crate) fn read_replay(&self, turn: &mut ReplayTurn, client_id: &str) -> Page<P> {
        let Replay { filter, route, cursor, newest, arrived_live } = &mut turn.replay;
        let mut copies = Vec::new();
        self.retained.index.read_page(cursor, turn.limit, |_, Stored { envelope, sender }| {
            let is_live = envelope.version > *newest || arrived_live.contains(&envelope.version);
            let is_own = route.is_no_local() && sender.as_deref() == Some(client_id);
            if !is_live && !is_own {
                copies.push(Entry { retain: true, ..Entry::new(envelope, *route) });
            }
        });
        let mut bytes = 0;
        if let Some(last) = copies.iter().position(|copy| {
            bytes += copy.size();
            bytes >= turn.bytes
        }) {
            copies.truncate(last + 1);
            *cursor = Cursor::new(filter.filter()).after(Some(&copies[last].envelope.topic));
        }
        let mut now = None;
        copies.retain(|copy| {
            !copy.envelope.has_expired(|| *now.get_or_insert_with(|| self.time.now()))
        });
        let found = copies.len();
        copies.retain(|Entry { envelope, .. }| {
            self.policy.allows_delivery(|| DeliveryRequest {
                client_id,
                session: route.session(),
                topic: &envelope.topic,
                payload: &envelope.payload,
                group: None,
                is_replay: true,
            })
        });
        Page { denied: found - copies.len(), copies }
    }
}
