use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use parking_lot::Mutex;
use topicroute_topic::SubscriptionFilter;
use topicroute_trie::Trie;

use crate::backlog::Backlog;
use crate::clock::Time;
use crate::counters::Counters;
use crate::group::{Groups, StrategyFor};
use crate::interest::Feeds;
use crate::metrics::Sampling;
use crate::policy::Policy;
use crate::retained::{Retained, Usage};
use crate::router::Core;
use crate::session::Sessions;
use crate::{
    Clock, DeliveryRequest, DollarPolicy, Payload, PublishRequest, Router, Strategy,
    SubscribeRequest,
};

const FOUR_GIB: usize = (1_usize << 30).saturating_mul(4);

/// The settings of a [`Router`], from [`Router::builder`].
#[must_use]
pub struct RouterBuilder<P = Bytes> {
    max_sessions: usize,
    max_groups: usize,
    max_retained: Usage,
    memory_budget: usize,
    sample_one_in: u32,
    strategy_for: StrategyFor<P>,
    policy: Policy<P>,
    clock: Box<dyn Clock>,
}

impl<P: Payload> RouterBuilder<P> {
    pub(crate) fn new() -> Self {
        Self {
            max_sessions: 1 << 26,
            max_groups: 1 << 22,
            max_retained: Usage { messages: 1 << 24, bytes: FOUR_GIB },
            memory_budget: FOUR_GIB,
            sample_one_in: 64,
            strategy_for: Box::new(|_| Strategy::RoundRobin),
            policy: Policy::new(),
            clock: Box::new(Instant::now),
        }
    }

    /// Sets the most sessions, attached or not: 67,108,864 by default, and 2³⁰ at most.
    pub fn max_sessions(mut self, sessions: usize) -> Self {
        self.max_sessions = sessions;
        self
    }

    /// Sets the most shared groups: 4,194,304 by default. Zero turns shared subscriptions off.
    pub fn max_groups(mut self, groups: usize) -> Self {
        self.max_groups = groups;
        self
    }

    /// Sets the most retained messages: 16,777,216 by default.
    pub fn max_retained_messages(mut self, messages: usize) -> Self {
        self.max_retained.messages = messages;
        self
    }

    /// Sets the most bytes in the topics, payloads and senders' ids of the retained messages: 4 GiB
    /// by default.
    pub fn max_retained_bytes(mut self, bytes: usize) -> Self {
        self.max_retained.bytes = bytes;
        self
    }

    /// Sets the bytes that all inboxes together may hold: 4 GiB by default.
    ///
    /// A copy counts for 64 bytes and its message's size, but a message of 256 bytes or more counts
    /// once for all its copies. The publish that finds the budget spent sheds from the largest
    /// inboxes, each by its own [`Overflow`](crate::Overflow) order, until a margin is free: an
    /// eighth of the budget, or less if that is over 1 MiB and few inboxes are in use.
    pub fn memory_budget(mut self, bytes: usize) -> Self {
        self.memory_budget = bytes;
        self
    }

    /// Has `strategy_for` choose the strategy of each new group, given its `$share/NAME/FILTER`.
    /// The default is round robin. It must not call the router.
    pub fn share_strategy(
        mut self,
        strategy_for: impl Fn(&SubscriptionFilter) -> Strategy<P> + Send + Sync + 'static,
    ) -> Self {
        self.strategy_for = Box::new(strategy_for);
        self
    }

    /// Sets which names that start with `$` a client may publish to: by default, none.
    pub fn dollar_policy(mut self, policy: DollarPolicy) -> Self {
        self.policy.dollar = policy;
        self
    }

    /// Has `allows` decide on each message that is not the broker's own. It runs under no lock.
    pub fn authorize_publish(
        mut self,
        allows: impl Fn(&PublishRequest<'_, P>) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.policy.publish = Some(Box::new(allows));
        self
    }

    /// Has `allows` decide on each subscribe, replacements included. It runs under no lock.
    pub fn authorize_subscribe(
        mut self,
        allows: impl Fn(&SubscribeRequest<'_>) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.policy.subscribe = Some(Box::new(allows));
        self
    }

    /// Has `allows` decide on each copy before it enters an inbox, replays and hand-backs included.
    /// A group passes over the members that it refuses, and may ask about one more than once.
    ///
    /// It may run under a lock, so it must not call the router, and should not block.
    pub fn authorize_delivery(
        mut self,
        allows: impl Fn(&DeliveryRequest<'_, P>) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.policy.delivery = Some(Box::new(allows));
        self
    }

    /// Sets the share of publishes that go into the histograms: one in 64 by default. Zero is none.
    pub fn sample_one_in(mut self, publishes: u32) -> Self {
        self.sample_one_in = publishes;
        self
    }

    /// Replaces the system's clock, as a test would. It must not call the router.
    pub fn clock(mut self, clock: impl Clock) -> Self {
        self.clock = Box::new(clock);
        self
    }

    /// Makes the router.
    pub fn build(self) -> Router<P> {
        let core = Core {
            trie: Trie::new(),
            sessions: Sessions::new(self.max_sessions),
            groups: Groups::new(self.max_groups, self.strategy_for),
            retained: Retained::new(self.max_retained),
            backlog: Backlog::new(self.memory_budget),
            feeds: Feeds::default(),
            policy: self.policy,
            time: Time::new(self.clock),
            counters: Counters::new(),
            sampling: Sampling::one_in(self.sample_one_in),
            reported: Mutex::default(),
        };
        Router { core: Arc::new(core) }
    }
}

impl<P> fmt::Debug for RouterBuilder<P> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("RouterBuilder")
            .field("max_sessions", &self.max_sessions)
            .field("max_groups", &self.max_groups)
            .field("memory_budget", &self.memory_budget)
            .finish_non_exhaustive()
    }
}
