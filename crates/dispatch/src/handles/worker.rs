//! One handle that waits on many sessions.

use std::fmt;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::thread;
use std::time::{Duration, Instant};

use bytes::Bytes;
use topicroute_trie::prefetch_to_write;

use super::router::Router;
use super::session::Session;
use crate::inbox::{Ready, ReadyList};
use crate::ops::core::Core;
use crate::ops::operation::Operation;
use crate::ops::receive::lock_inbox;
use crate::types::blocking::block_on;
use crate::types::error::SessionEnded;
use crate::types::message::Payload;

/// How many sessions ahead a worker asks for an inbox and its first copy.
const AHEAD: usize = 8;

/// A task that has been given this many sessions without a wait lets other tasks run.
const TURN: u32 = 256;

/// The bounds on a thread's pause between rounds, and how long it then looks before it sleeps.
const SHORTEST_PAUSE: Duration = Duration::from_micros(2);
const LONGEST_PAUSE: Duration = Duration::from_micros(200);
const LOOKING: Duration = Duration::from_micros(30);

/// A list with room for more sessions than this is freed once it is mostly unused.
const KEPT_CAPACITY: usize = 1 << 12;

/// Waits on many sessions and says which to receive from, as `epoll` does for sockets. It comes from
/// [`Router::worker`], and suits one thread or task that serves many connections.
///
/// A session is ready when it has copies or its handle has failed. Receive from it then, with
/// [`try_recv_batch`](Session::try_recv_batch): it is not yielded for copies again until you have. If
/// that leaves some, it goes to the back of the line, so no session starves the others. A receive
/// with no credit asks to hear only of a failure, until the next one that has some.
///
/// A ready session may turn out to have nothing. The token of a handle that failed may come after
/// you have dropped that handle.
pub struct Worker<P = Bytes> {
    core: Arc<Core<P>>,
    list: Arc<ReadyList>,
    /// The sessions last taken from the list, and how many of them have had their turn.
    round: Vec<Ready>,
    position: usize,
    since_wait: u32,
    /// If a thread lingered before this round.
    round_began: Option<Instant>,
}

impl<P: Payload> Router<P> {
    /// A worker with no sessions.
    pub fn worker(&self) -> Worker<P> {
        let (core, list) = (Arc::clone(&self.core), Arc::default());
        Worker { core, list, round: Vec::new(), position: 0, since_wait: 0, round_began: None }
    }
}

impl<P: Payload> Worker<P> {
    /// Has this worker yield `token` for `session`, which leaves any other. Its copies stay in its
    /// inbox, so a move loses and reorders nothing.
    ///
    /// # Panics
    ///
    /// If the session is another router's.
    pub fn add(&self, session: &mut Session<P>, token: usize) -> Result<(), SessionEnded> {
        assert!(Arc::ptr_eq(&self.core, &session.core), "the session is another router's");
        let mut operation = Operation::new(&self.core);
        session.has_joined_worker = true;
        let mut inbox = lock_inbox(&self.core, session.attachment.connection())?;
        inbox.join_worker(&self.list, token, &mut operation);
        Ok(())
    }

    /// Stops waiting on `session`, and says whether it was this worker's. Dropping a handle does the
    /// same.
    pub fn remove(&self, session: &mut Session<P>) -> bool {
        let inbox = lock_inbox(&session.core, session.attachment.connection());
        inbox.is_ok_and(|mut inbox| inbox.leave_worker(|list| Arc::ptr_eq(list, &self.list)))
    }

    /// Waits for a session to be ready, on any runtime, and gives its token. Cancelling the wait loses
    /// nothing. It lets other tasks run now and then, however many are ready.
    pub async fn ready(&mut self) -> usize {
        poll_fn(|context| self.poll_ready(context)).await
    }

    /// [`ready`](Self::ready) for a state machine. Only the latest `context` is woken.
    #[inline]
    pub fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<usize> {
        if self.since_wait == TURN {
            context.waker().wake_by_ref();
        } else if let Some(token) = self.next(Some(context.waker())) {
            self.since_wait += 1;
            return Poll::Ready(token);
        }
        self.since_wait = 0;
        Poll::Pending
    }

    /// The token of a session that is ready now, if there is one.
    #[inline]
    pub fn try_ready(&mut self) -> Option<usize> {
        self.next(None)
    }

    /// A token that is likely to come a few calls from now. With many sessions, start to load what you
    /// keep for it, as with [`prefetch_to_write`].
    #[inline]
    pub fn upcoming(&self) -> Option<usize> {
        let (Ready::Copies { token, .. } | Ready::Failed { token }) =
            *self.round.get(self.position + AHEAD / 2)?;
        Some(token)
    }

    /// [`ready`](Self::ready) for a thread: it sleeps, and gives `None` after `timeout`.
    /// `Duration::MAX` waits as long as it takes.
    pub fn blocking_ready(&mut self, timeout: Duration) -> Option<usize> {
        if self.position == self.round.len() && !timeout.is_zero() {
            self.linger(timeout);
        }
        self.try_ready().or_else(|| {
            let poll = |context: &mut Context<'_>| {
                self.next(Some(context.waker())).map_or(Poll::Pending, Poll::Ready)
            };
            block_on(poll_fn(poll), timeout)
        })
    }

    /// Between a thread's rounds: pauses, and then looks for a while, since waking the thread would cost
    /// a publisher as much as several messages do.
    ///
    /// On a publisher's heels it would find one copy in each inbox, and take every cache line that the
    /// publisher is using. A pause of half the last round lets batches build up once it is two thirds
    /// busy, and dies away below that.
    fn linger(&mut self, timeout: Duration) {
        let ended = Instant::now();
        let worked =
            self.round_began.filter(|_| !self.list.take_backlog()).map(|began| ended - began);
        let pause = worked
            .map_or(Duration::ZERO, |worked| (worked / 2).clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
        let mut now = ended;
        while !(now - ended >= pause && self.begin_round(None)) {
            if now - ended >= timeout.min(pause + LOOKING) {
                return;
            }
            thread::yield_now();
            now = Instant::now();
        }
        self.round_began = Some(now);
    }

    /// If it finds none, `waker` will be woken.
    #[inline]
    fn next(&mut self, waker: Option<&Waker>) -> Option<usize> {
        loop {
            if self.position == self.round.len() && !self.begin_round(waker) {
                return None;
            }
            self.prefetch(self.position + AHEAD);
            self.position += 1;
            let token = match self.round[self.position - 1] {
                Ready::Failed { token } => Some(token),
                Ready::Copies { slot, .. } => {
                    self.core.sessions.inbox(slot).lock().take_turn(&self.list)
                }
            };
            if token.is_some() {
                return token;
            }
        }
    }

    /// Says whether any session is ready.
    fn begin_round(&mut self, waker: Option<&Waker>) -> bool {
        if self.round.capacity() > KEPT_CAPACITY.max(self.round.len() * 8) {
            self.round = Vec::new();
        }
        self.round.clear();
        (self.position, self.round_began) = (0, None);
        self.list.take(&mut self.round, &mut None);
        if self.round.is_empty() && waker.is_some() {
            self.list.take(&mut self.round, &mut waker.cloned());
        }
        (0..AHEAD).for_each(|position| self.prefetch(position));
        !self.round.is_empty()
    }

    #[inline]
    fn prefetch(&self, position: usize) {
        if let Some(&Ready::Copies { slot, first: [copy, message], .. }) = self.round.get(position)
        {
            self.core.sessions.slot(slot).prefetch();
            [copy, message, message + 64].into_iter().for_each(prefetch_to_write);
        }
    }
}

impl<P> Drop for Worker<P> {
    fn drop(&mut self) {
        self.list.close();
    }
}

impl<P> fmt::Debug for Worker<P> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Worker").finish_non_exhaustive()
    }
}
