use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use parking_lot::Mutex;
use topicroute_topic::TopicName;
use topicroute_trie::Trie;

use crate::backlog::Backlog;
use crate::clock::Time;
use crate::counters::Counters;
use crate::group::Groups;
use crate::inbox::Link;
use crate::interest::Feeds;
use crate::metrics::{self, Sampling};
use crate::policy::Policy;
use crate::publish::Routes;
use crate::retained::Retained;
use crate::route::Route;
use crate::session::{Existing, Sessions};
use crate::{
    Delivery, Detached, HandBackError, Message, OpenError, Payload, PublishError, Published,
    Publisher, Recipient, RouterBuilder, RouterStats, Session, SessionOptions,
};

/// What every handle to one router shares.
pub(crate) struct Core<P> {
    pub(crate) trie: Trie<Route>,
    pub(crate) sessions: Sessions<P>,
    pub(crate) groups: Groups<P>,
    pub(crate) retained: Retained<P>,
    pub(crate) backlog: Backlog,
    pub(crate) feeds: Feeds,
    pub(crate) policy: Policy<P>,
    pub(crate) time: Time,
    pub(crate) counters: Counters,
    pub(crate) sampling: Sampling,
    /// What the metrics recorder was last told, if it has been told anything.
    pub(crate) reported: Mutex<Option<RouterStats>>,
}

impl<P> Core<P> {
    fn find(&self, topic: &TopicName, routes: &mut Routes) {
        self.trie.for_each_match(topic, |route| routes.push(route));
    }

    fn stats(&self) -> RouterStats {
        let ((groups, group_members), retained) = (self.groups.counts(), self.retained.usage());
        RouterStats {
            sessions: self.sessions.count.load(Relaxed),
            detached_sessions: self.sessions.detached.load(Relaxed),
            groups,
            group_members,
            memory_budget: self.backlog.budget,
            retained: retained.messages,
            retained_bytes: retained.bytes,
            trie: self.trie.stats(),
            ..self.counters.stats()
        }
    }
}

impl<P> Drop for Core<P> {
    fn drop(&mut self) {
        if let Some(reported) = self.reported.get_mut().take() {
            metrics::report_last(&reported, &self.stats());
        }
    }
}

/// Routes messages with payloads of type `P` to sessions. Its clones are the same router.
pub struct Router<P = Bytes> {
    pub(crate) core: Arc<Core<P>>,
}

impl<P: Payload> Router<P> {
    /// A router with the defaults of [`RouterBuilder`].
    pub fn new() -> Self {
        Self::builder().build()
    }

    /// Starts from the defaults.
    pub fn builder() -> RouterBuilder<P> {
        RouterBuilder::new()
    }

    /// Opens a session with no subscriptions and an empty inbox, as Clean Start asks. If
    /// `client_id` has one already, that one [ends](Session::end), and its handle is fenced.
    pub fn open(&self, client_id: &str, options: SessionOptions) -> Result<Session<P>, OpenError> {
        Session::open(&self.core, client_id, &options, Existing::End)
    }

    /// Attaches to the session of `client_id` and fences its older handle, or opens one if there is
    /// none. [`Session::is_resumed`] says which.
    ///
    /// The [held](SessionOptions::hold_until_settled) copies come again first, and then those that
    /// wait, in order. The cost does not depend on the inbox or the plain subscriptions; a detached
    /// session takes one step for each of its groups.
    pub fn resume(
        &self,
        client_id: &str,
        options: SessionOptions,
    ) -> Result<Session<P>, OpenError> {
        Session::open(&self.core, client_id, &options, Existing::Resume)
    }

    /// Ends the session of `client_id`, attached or not, and says whether there was one.
    pub fn end(&self, client_id: &str) -> bool {
        self.core.revoke(client_id)
    }

    /// Ends a session that has expired, and says so, unless it has been resumed or ended since it
    /// gave `detached`. A timer that fires late can therefore do no harm.
    pub fn end_detached(&self, detached: Detached) -> bool {
        self.core.sessions.has_slot(detached.0.slot)
            && self.core.end(detached.0, |link| link == Link::Detached)
    }

    /// Puts one copy of `message` in the inbox of each session with a matching plain subscription,
    /// and of one member of each matching group. A retained message is stored first.
    pub fn publish(&self, message: Message<'_, P>) -> Result<Published, PublishError> {
        self.core
            .publish(message, &mut Routes::new(), |topic, routes| self.core.find(topic, routes))
    }

    /// Calls `visit`, with the payload, for each copy that [`publish`](Self::publish) would make, and makes none.
    ///
    /// It is for a broker that keeps its own queues. Hooks, No Local and the groups' strategies
    /// apply, and a retained message is stored. For one of those `visit` runs in its topic's turn,
    /// and must not call the router; otherwise no lock is held.
    pub fn route(
        &self,
        message: Message<'_, P>,
        visit: impl FnMut(Recipient<'_>, &P),
    ) -> Result<Published, PublishError> {
        let find = |topic: &TopicName, routes: &mut Routes| self.core.find(topic, routes);
        self.core.name_recipients(message, &mut Routes::new(), find, visit)
    }

    /// A handle for one worker that publishes often.
    pub fn publisher(&self) -> Publisher<P> {
        Publisher::new(Arc::clone(&self.core))
    }

    /// Gives a group's copy that the client has not been sent to another member with room, at that
    /// member's QoS and with the expiry unchanged. It works after the session's handle is fenced.
    ///
    /// There is no need to call this for a held copy when its session ends.
    pub fn hand_back(&self, delivery: Delivery<P>) -> Result<(), HandBackError<P>> {
        self.core.hand_back(&delivery).map_err(|kind| HandBackError { kind, delivery })
    }

    /// What the router holds, and has done.
    pub fn stats(&self) -> RouterStats {
        self.core.stats()
    }

    /// Removes what has expired, frees the memory of idle inboxes and removed subscriptions, and
    /// brings the [metrics](::metrics) up to date. Call it about once a second, from any thread.
    ///
    /// Each call does a bounded share of the work, and deliveries are right without it.
    pub fn maintain(&self) {
        self.core.sweep_inboxes();
        self.core.sweep_retained();
        self.core.trie.reclaim();
        let mut reported = self.core.reported.lock();
        let now = self.stats();
        metrics::report(&reported.take().unwrap_or_default(), &now);
        *reported = Some(now);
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
