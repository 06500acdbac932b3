//! Which connection has each client id, and what passes from one connection to the next.
//!
//! Connections with one id queue for it. The one in front learns that another waits, handles what
//! has arrived on its socket, and closes. So two connections never work on one session at once.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::task::Context;

use ahash::{AHashMap, RandomState};
use futures_util::task::AtomicWaker;
use parking_lot::{Mutex, MutexGuard};
use topicroute::{Reservation, Session, SessionKey};

use crate::content::Content;
use crate::handshakes::Handshakes;

/// Enough that growing one shard's table is quick, even with a million clients.
const SHARDS: usize = 64;

type Shard = AHashMap<Arc<str>, Entry>;

/// The router is never called while a shard is locked.
pub(crate) struct Clients {
    shards: [Mutex<Shard>; SHARDS],
    hasher: RandomState,
}

/// There is none for an absent client with no unfinished handshake.
#[derive(Default)]
struct Entry {
    queue: VecDeque<Arc<Ticket>>,
    unfinished: Option<Box<Unfinished>>,
    /// Kept attached between two connections, so that it does not overflow as an absent one would.
    session: Option<Box<Session<Content>>>,
}

/// The handshakes that a lasting session's last connection left.
pub(crate) struct Unfinished {
    pub(crate) session: SessionKey,
    pub(crate) handshakes: Handshakes,
    pub(crate) _memory: Option<Reservation>,
}

impl Unfinished {
    /// What an absent client's entry costs.
    pub(crate) fn cost(client_id: &str, handshakes: &Handshakes) -> usize {
        384 + client_id.len() + handshakes.bytes()
    }
}

/// A connection's place in a queue.
struct Ticket {
    address: SocketAddr,
    is_first: AtomicBool,
    /// Whether the connection before it was closed for its sake.
    has_displaced: AtomicBool,
    /// The number of a connection that waits behind it, or 0.
    successor: AtomicUsize,
    waker: AtomicWaker,
}

/// A connection's claim to a client id. Dropping it lets the next one in.
pub(crate) struct Claim {
    clients: Arc<Clients>,
    client_id: Arc<str>,
    ticket: Arc<Ticket>,
    is_takeover: bool,
}

impl Clients {
    pub(crate) fn new() -> Self {
        Self { shards: std::array::from_fn(|_| Mutex::default()), hasher: RandomState::new() }
    }

    /// Joins the queue for `client_id`. Connections are numbered from 1.
    pub(crate) fn claim(
        self: &Arc<Self>,
        client_id: &str,
        connection: usize,
        address: SocketAddr,
    ) -> Claim {
        let (is_first, has_displaced, successor, waker) = Default::default();
        let ticket = Arc::new(Ticket { address, is_first, has_displaced, successor, waker });
        let mut shard = self.shard(client_id);
        let known = shard.get_key_value(client_id).map(|(known, _)| Arc::clone(known));
        let client_id = known.unwrap_or_else(|| client_id.into());
        let queue = &mut shard.entry(Arc::clone(&client_id)).or_default().queue;
        let previous = queue.back().cloned();
        match &previous {
            Some(previous) => previous.successor.store(connection, Release),
            None => ticket.is_first.store(true, Release),
        }
        queue.push_back(Arc::clone(&ticket));
        drop(shard);
        let is_takeover = previous.inspect(|previous| previous.waker.wake()).is_some();
        Claim { clients: Arc::clone(self), client_id, ticket, is_takeover }
    }

    /// Where the connection that has this id comes from.
    pub(crate) fn address(&self, client_id: &str) -> Option<SocketAddr> {
        Some(self.shard(client_id).get(client_id)?.queue.front()?.address)
    }

    /// Drops what is kept for a session that has expired or been ended.
    pub(crate) fn forget(&self, client_id: &str, session: SessionKey) {
        self.take(client_id, session).into_iter().for_each(|it| it.handshakes.erase());
    }

    pub(crate) fn take(&self, client_id: &str, session: SessionKey) -> Option<Box<Unfinished>> {
        let mut shard = self.shard(client_id);
        let taken = shard.get_mut(client_id)?.unfinished.take_if(|it| it.session == session);
        remove_if_unused(&mut shard, client_id);
        taken
    }

    /// For what the last run left, or another node has sent.
    pub(crate) fn restore(&self, client_id: &str, unfinished: Unfinished) {
        let mut shard = self.shard(client_id);
        let older =
            shard.entry(client_id.into()).or_default().unfinished.replace(unfinished.into());
        drop(shard);
        older.into_iter().for_each(|older| older.handshakes.erase());
    }

    /// Gives every connection that has a client id a turn.
    pub(crate) fn wake_all(&self) {
        for shard in &self.shards {
            let tickets = Vec::from_iter(shard.lock().values().flat_map(|it| &it.queue).cloned());
            tickets.iter().for_each(|ticket| ticket.waker.wake());
        }
    }

    #[cfg(test)]
    pub(crate) fn len(&self) -> usize {
        self.shards.iter().map(|shard| shard.lock().len()).sum()
    }

    fn shard(&self, client_id: &str) -> MutexGuard<'_, Shard> {
        self.shards[self.hasher.hash_one(client_id) as usize % SHARDS].lock()
    }
}

fn remove_if_unused(shard: &mut Shard, client_id: &str) {
    if shard.get(client_id).is_some_and(|it| it.queue.is_empty() && it.unfinished.is_none()) {
        shard.remove(client_id);
        if shard.capacity() > 4 * shard.len().max(16) {
            shard.shrink_to_fit();
        }
    }
}

impl Claim {
    pub(crate) fn client_id(&self) -> &Arc<str> {
        &self.client_id
    }

    /// Whether another connection had the id when this one asked for it.
    pub(crate) fn is_takeover(&self) -> bool {
        self.is_takeover
    }

    /// Has `context` woken when the claim is granted, or gets a successor.
    pub(crate) fn register(&self, context: &Context<'_>) {
        self.ticket.waker.register(context.waker());
    }

    pub(crate) fn is_granted(&self) -> bool {
        self.ticket.is_first.load(Acquire)
    }

    /// The number of a connection that waits for this one to close.
    pub(crate) fn successor(&self) -> Option<usize> {
        Some(self.ticket.successor.load(Acquire)).filter(|&number| number > 0)
    }

    /// Tells the next connection that this one is closed for its sake, and gives that one's address.
    pub(crate) fn yield_to_successor(&self) -> Option<SocketAddr> {
        let next = self.with_entry(|entry| entry.queue.get(1).cloned())?;
        next.has_displaced.store(true, Release);
        Some(next.address)
    }

    /// Unlike [`is_takeover`](Self::is_takeover), this is not so if the other left by itself.
    pub(crate) fn has_displaced(&self) -> bool {
        self.ticket.has_displaced.load(Acquire)
    }

    /// Takes what the last connection left. Call it once the session has been opened.
    pub(crate) fn inherit(&self) -> Option<Box<Unfinished>> {
        let (unfinished, _old_handle) =
            self.with_entry(|entry| (entry.unfinished.take(), entry.session.take()));
        unfinished
    }

    /// Leaves a lasting session to the next connection. It is detached if none waits.
    pub(crate) fn leave(self, session: Session<Content>, unfinished: Option<Unfinished>) {
        self.with_entry(|entry| {
            (entry.session, entry.unfinished) = (Some(session.into()), unfinished.map(Box::new));
        });
    }

    fn with_entry<T>(&self, act: impl FnOnce(&mut Entry) -> T) -> T {
        let mut shard = self.clients.shard(&self.client_id);
        act(shard.get_mut(&self.client_id).expect("a claim keeps its entry"))
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let mut shard = self.clients.shard(&self.client_id);
        let Some(Entry { queue, session, .. }) = shard.get_mut(&self.client_id) else { return };
        let position = queue.iter().position(|ticket| Arc::ptr_eq(ticket, &self.ticket));
        position.map(|position| queue.remove(position));
        queue.back().inspect(|last| last.successor.store(0, Release));
        let next = queue.front().cloned().inspect(|next| next.is_first.store(true, Release));
        let unclaimed = session.take_if(|_| next.is_none());
        remove_if_unused(&mut shard, &self.client_id);
        drop((shard, unclaimed));
        next.inspect(|next| next.waker.wake());
    }
}
