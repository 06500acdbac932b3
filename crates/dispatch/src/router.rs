use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use parking_lot::Mutex;
use topicroute_trie::Trie;

use crate::counters::Counters;
use crate::publish::Routes;
use crate::registry::Registry;
use crate::route::Route;
use crate::{
    Clock, Message, OpenError, Payload, PublishError, Published, Publisher, RouterStats, Session,
    SessionOptions, metrics,
};

/// What every handle to one router shares.
pub(crate) struct Core<P> {
    pub(crate) trie: Trie<Route>,
    pub(crate) registry: Registry<P>,
    pub(crate) counters: Counters,
    pub(crate) clock: Box<dyn Clock>,
    /// What the metrics recorder was last told.
    reported: Mutex<RouterStats>,
}

impl<P> Core<P> {
    fn stats(&self) -> RouterStats {
        self.counters.stats(self.registry.sessions(), self.trie.stats())
    }

    fn report(&self) {
        let mut reported = self.reported.lock();
        let now = self.stats();
        metrics::report(&reported, &now);
        *reported = now;
    }
}

impl<P> Drop for Core<P> {
    /// Takes this router's share back out of the gauges, if it ever had one.
    fn drop(&mut self) {
        if *self.reported.get_mut() != RouterStats::default() {
            self.report();
        }
    }
}

/// Routes messages with payloads of type `P` to sessions. Its clones are the same router.
pub struct Router<P = Bytes> {
    core: Arc<Core<P>>,
}

impl<P: Payload> Router<P> {
    /// A router with the defaults of [`RouterBuilder`].
    pub fn new() -> Self {
        Self::builder().build()
    }

    /// Starts from the defaults.
    pub fn builder() -> RouterBuilder<P> {
        RouterBuilder {
            max_sessions: 1 << 26,
            clock: Box::new(Instant::now),
            payload: std::marker::PhantomData,
        }
    }

    /// Opens a session with no subscriptions and an empty inbox. If `client_id` has one already,
    /// that one ends, and calls on its handle fail from then on.
    pub fn open(&self, client_id: &str, options: SessionOptions) -> Result<Session<P>, OpenError> {
        let member = self.core.registry.admit(client_id, &options, |older| self.core.end(older))?;
        Ok(Session::new(Arc::clone(&self.core), member))
    }

    /// Puts one copy of `message` in the inbox of each session with a matching subscription.
    pub fn publish(&self, message: Message<'_, P>) -> Result<Published, PublishError> {
        self.core.publish(message, &mut Routes::new(), |topic, routes| {
            self.core.trie.for_each_match(topic, |route| routes.push(route));
        })
    }

    /// A handle for one worker that publishes often.
    pub fn publisher(&self) -> Publisher<P> {
        Publisher::new(Arc::clone(&self.core))
    }

    /// What the router holds, and has done.
    pub fn stats(&self) -> RouterStats {
        self.core.stats()
    }

    /// Brings the [metrics] up to date and frees memory that removals have left. Call it about once
    /// a second, from any thread. Its work is bounded, and routing is right without it.
    pub fn maintain(&self) {
        self.core.report();
        self.core.trie.reclaim();
    }
}

impl<P> Clone for Router<P> {
    fn clone(&self) -> Self {
        Self { core: Arc::clone(&self.core) }
    }
}

impl<P: Payload> Default for Router<P> {
    fn default() -> Self {
        Self::new()
    }
}

impl<P> fmt::Debug for Router<P> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Router").field("stats", &self.core.stats()).finish_non_exhaustive()
    }
}

/// The settings of a [`Router`], from [`Router::builder`].
#[must_use]
pub struct RouterBuilder<P = Bytes> {
    max_sessions: usize,
    clock: Box<dyn Clock>,
    payload: std::marker::PhantomData<fn(P)>,
}

impl<P: Payload> RouterBuilder<P> {
    /// Sets the most sessions that may be open at once: 67,108,864 by default, and 2³¹ at most.
    pub fn max_sessions(mut self, sessions: usize) -> Self {
        self.max_sessions = sessions;
        self
    }

    /// Replaces the system's clock, as a test would.
    pub fn clock(mut self, clock: impl Clock) -> Self {
        self.clock = Box::new(clock);
        self
    }

    /// Makes the router.
    pub fn build(self) -> Router<P> {
        let core = Core {
            trie: Trie::new(),
            registry: Registry::new(self.max_sessions),
            counters: Counters::new(),
            clock: self.clock,
            reported: Mutex::default(),
        };
        Router { core: Arc::new(core) }
    }
}

impl<P> fmt::Debug for RouterBuilder<P> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut out = out.debug_struct("RouterBuilder");
        out.field("max_sessions", &self.max_sessions).finish_non_exhaustive()
    }
}
