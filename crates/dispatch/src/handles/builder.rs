//! A router's settings.

use std::fmt;
use std::sync::{Arc, Weak};
use std::time::Instant;

use bytes::Bytes;
use metrics::Label;
use parking_lot::Mutex;
use topicroute_topic::SubscriptionFilter;

use super::router::Router;
use crate::budget::{Budget, default_budget};
use crate::effects::counters::Counters;
use crate::effects::metrics::Sampling;
use crate::journal::log::Log;
use crate::ops::core::{Core, Schedule};
use crate::retained::{Retained, Usage};
use crate::sessions::{Ended, InboxLists, RecentTakeovers, Sessions, Timers};
use crate::subscriptions::Subscriptions;
use crate::types::clock::{Clock, Time};
use crate::types::dropped::DroppedCopy;
use crate::types::hooks::Hooks;
use crate::types::identity::Identity;
use crate::types::keys::SessionKey;
use crate::types::message::Payload;
use crate::types::policy::{
    DeliveryRequest, DollarPolicy, Policy, PublishRequest, SubscribeRequest,
};
use crate::types::restored::Restored;
use crate::types::strategy::Strategy;

const FOUR_GIB: usize = (1_usize << 30).saturating_mul(4);

impl<P: Payload> Router<P> {
    /// A router with the defaults of [`RouterBuilder`].
    pub fn new() -> Self {
        Self::builder().build()
    }

    /// Starts from the defaults.
    pub fn builder() -> RouterBuilder<P> {
        RouterBuilder::new()
    }
}

impl<P: Payload> Default for Router<P> {
    fn default() -> Self {
        Self::new()
    }
}

/// The settings of a [`Router`], from [`Router::builder`].
///
/// No hook runs under any of the router's locks, so each may call the router. If one panics, the
/// call that it ran in finishes as if it had said no, and then the panic goes on.
#[must_use]
pub struct RouterBuilder<P = Bytes> {
    max_sessions: usize,
    max_groups: usize,
    max_retained: Usage,
    memory_budget: Option<usize>,
    sample_one_in: u32,
    labels: Vec<Label>,
    hooks: Hooks<P>,
    policy: Policy<P>,
    clock: Box<dyn Clock>,
}

impl<P: Payload> RouterBuilder<P> {
    fn new() -> Self {
        Self {
            max_sessions: 1 << 26,
            max_groups: 1 << 22,
            max_retained: Usage { messages: 1 << 24, bytes: FOUR_GIB, memory: usize::MAX },
            memory_budget: None,
            sample_one_in: 64,
            labels: Vec::new(),
            hooks: Hooks::new(),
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

    /// Sets the memory for queues, retained messages, sessions, subscriptions and the broker's
    /// [reservations](crate::Reservation). By default it is a quarter of what the process may use, by
    /// the machine, its cgroup and its resource limits, rising to nearly half on a large machine.
    ///
    /// What cannot be shed has a ceiling, and is refused beyond it: five eighths for state (1 MiB at
    /// least), of which retained messages may take four fifths, and a quarter for
    /// [buffers](Router::reserve_buffer). The queues have the rest. A message counts once for all its
    /// copies.
    ///
    /// Past half of that, subscribers that are behind [slow their publishers](crate::Backpressure)
    /// ever sooner. When it is spent, copies are shed from the largest inboxes: first QoS 0 ones, then
    /// those of absent and stalled sessions, and then those of sessions that
    /// [slow no publisher](crate::SessionOptions::slow_publishers). If that is not enough, a message
    /// that must not be lost is [refused](crate::PublishError::OverBudget).
    pub fn memory_budget(mut self, bytes: usize) -> Self {
        self.memory_budget = Some(bytes);
        self
    }

    /// Has `strategy_for` choose the strategy of each new group, given its `$share/NAME/FILTER`.
    /// The default is round robin. It must not publish to that group.
    pub fn share_strategy(
        mut self,
        strategy_for: impl Fn(&SubscriptionFilter) -> Strategy<P> + Send + Sync + 'static,
    ) -> Self {
        self.hooks.strategy_for = Box::new(strategy_for);
        self
    }

    /// Sets which names that start with `$` a client may publish to: by default, none.
    pub fn dollar_policy(mut self, policy: DollarPolicy) -> Self {
        self.policy.dollar = policy;
        self
    }

    /// Has `allows` decide on each message that is not the broker's own.
    pub fn authorize_publish(
        mut self,
        allows: impl Fn(&PublishRequest<'_, P>) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.policy.publish = Some(Box::new(allows));
        self
    }

    /// Has `allows` decide on each subscribe, replacements included.
    pub fn authorize_subscribe(
        mut self,
        allows: impl Fn(&SubscribeRequest<'_>) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.policy.subscribe = Some(Box::new(allows));
        self
    }

    /// Has `allows` decide on each copy before it enters an inbox, replays and hand-backs included.
    /// A group passes over the members that it refuses, and may ask about one more than once.
    pub fn authorize_delivery(
        mut self,
        allows: impl Fn(&DeliveryRequest<'_, P>) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.policy.delivery = Some(Box::new(allows));
        self
    }

    /// Has `exempts` say, at each subscribe and [reauthorization](Router::reauthorize), whether the
    /// [delivery hook](Self::authorize_delivery) would allow every message that the filter matches.
    /// That hook is not asked about live plain copies for a session that has only such
    /// subscriptions, which makes a wide fan-out nearly as fast as with no hook.
    pub fn exempt_subscriptions(
        mut self,
        exempts: impl Fn(&SubscribeRequest<'_>) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.policy.exempt = Some(Box::new(exempts));
        self
    }

    /// Tells `hook` the identity and the key of each session that [`maintain`](Router::maintain)
    /// ends because it has [expired](crate::SessionOptions::session_expiry). One that a resume
    /// finds expired first is not told of.
    pub fn on_session_expired(
        mut self,
        hook: impl Fn(&Identity, SessionKey) + Send + Sync + 'static,
    ) -> Self {
        self.hooks.on_session_expired = Some(Box::new(hook));
        self
    }

    /// Has [`maintain`](Router::maintain) tell `hook` the identity of each session that has lost
    /// copies for want of room, and how many since it was last told.
    pub fn on_missed(mut self, hook: impl Fn(&Identity, u64) + Send + Sync + 'static) -> Self {
        self.hooks.on_missed = Some(Box::new(hook));
        self
    }

    /// Shows `hook` each copy that is [dropped](crate::DropReason), with its session and the reason,
    /// before the call that dropped it returns.
    ///
    /// It may publish, as to a dead-letter topic. What that drops in turn is counted, and not shown.
    pub fn on_drop(mut self, hook: impl Fn(&DroppedCopy<'_, P>) + Send + Sync + 'static) -> Self {
        self.hooks.on_drop = Some(Box::new(hook));
        self
    }

    /// Sets the share of publishes that go into the histograms: one in 64 by default. Zero is none.
    pub fn sample_one_in(mut self, publishes: u32) -> Self {
        self.sample_one_in = publishes;
        self
    }

    /// Adds a label to all of this router's [metrics], such as `tenant`. Routers with the same labels
    /// add up to one series.
    pub fn metrics_label(mut self, name: &'static str, value: impl Into<Arc<str>>) -> Self {
        self.labels.retain(|label| label.key() != name);
        self.labels.push(Label::new(name, value.into()));
        self
    }

    /// Replaces the system's clock, as a test would. Unlike a hook, it may be read under a lock, and
    /// must not call the router.
    pub fn clock(mut self, clock: impl Clock) -> Self {
        self.clock = Box::new(clock);
        self
    }

    /// Makes the router.
    pub fn build(self) -> Router<P> {
        let budget = Arc::new(Budget::new(self.memory_budget.unwrap_or_else(default_budget)));
        let time = Time::new(self.clock);
        let core = Arc::new_cyclic(|this: &Weak<Core<P>>| Core {
            subscriptions: Subscriptions::new(),
            sessions: Sessions::new(self.max_sessions),
            lists: InboxLists::new(),
            timers: Timers::default(),
            ended: Ended::new(),
            retained: Retained::new(Usage { memory: budget.retained_limit(), ..self.max_retained }),
            journal: Log::new(budget.total),
            budget,
            max_groups: self.max_groups,
            policy: self.policy,
            time,
            counters: Counters::new(self.labels.into(), self.hooks.on_drop.is_some()),
            hooks: self.hooks,
            sampling: Sampling::one_in(self.sample_one_in),
            this: Weak::<Core<P>>::clone(this),
            is_shut_down: false.into(),
            may_protect_qos_0: false.into(),
            schedule: Schedule::default(),
            restored: Mutex::new(Restored::new()),
            takeovers: RecentTakeovers::new(),
            survey: Mutex::default(),
            slowed_publishers: 0.into(),
            reported: Mutex::default(),
        });
        Router { core }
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
