//! What every handle to one router shares.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Weak};
use std::task::Waker;

use parking_lot::Mutex;
use topicroute_topic::TopicName;

use crate::budget::Budget;
use crate::effects::buffer::Effects;
use crate::effects::counters::Counters;
use crate::effects::metrics::{Report, Sampling};
use crate::journal::log::Log;
use crate::retained::Retained;
use crate::sessions::{Ended, InboxLists, Sessions, Timers};
use crate::subscriptions::Subscriptions;
use crate::types::any_router::AnyRouter;
use crate::types::clock::{Nanos, Time};
use crate::types::error::SessionEnded;
use crate::types::hooks::Hooks;
use crate::types::policy::{DeliveryRequest, Policy};
use crate::types::restored::Restored;
use crate::types::route::{Routes, arrange};
use crate::types::stats::RouterStats;

pub(crate) struct Core<P> {
    pub(crate) subscriptions: Subscriptions<P>,
    pub(crate) sessions: Sessions<P>,
    pub(crate) lists: InboxLists,
    pub(crate) timers: Timers,
    pub(crate) ended: Ended<P>,
    pub(crate) retained: Retained<P>,
    pub(crate) budget: Arc<Budget>,
    pub(crate) journal: Log<P>,
    pub(crate) max_groups: usize,
    pub(crate) policy: Policy<P>,
    pub(crate) hooks: Hooks<P>,
    pub(crate) time: Time,
    pub(crate) counters: Counters,
    pub(crate) sampling: Sampling,
    /// This router, for the waits and reservations that it gives out.
    pub(crate) this: Weak<dyn AnyRouter>,
    pub(crate) is_shut_down: AtomicBool,
    /// Whether any session has ever asked that QoS 0 copies not be lost.
    pub(crate) may_protect_qos_0: AtomicBool,
    pub(crate) schedule: Schedule,
    pub(crate) restored: Mutex<Restored<P>>,
    /// What the metrics recorder was last told, if it has been told anything.
    pub(crate) reported: Mutex<Option<RouterStats>>,
}

/// When upkeep has run.
#[derive(Default)]
pub(crate) struct Schedule {
    pub(crate) maintain_calls: AtomicU64,
    /// Whether `maintain` has been seen to run while a `send` waited.
    pub(crate) has_timer: AtomicBool,
    /// The moment, in [`Nanos`], before which a poll does not look for stalls again.
    pub(crate) next_wait_review: AtomicU64,
    /// When shedding last freed too little, and all that had been queued by then.
    pub(crate) failed_shed: Mutex<Option<(Nanos, u64)>>,
}

impl<P> Core<P> {
    /// Fills `routes` with those that match `topic`, and gives what [`arrange`] says of them.
    #[inline]
    pub(crate) fn find(&self, topic: &TopicName, routes: &mut Routes) -> bool {
        self.subscriptions.trie.for_each_match(topic, |route| routes.push(route));
        arrange(routes)
    }

    /// Whoever has locked an inbox or a stripe of ids since the shutdown did sees it.
    #[inline]
    pub(crate) fn is_shut_down(&self) -> bool {
        self.is_shut_down.load(Relaxed)
    }

    /// What to tell a handle that no longer works.
    #[cold]
    pub(crate) fn explain(&self, ended: SessionEnded) -> SessionEnded {
        if self.is_shut_down() { SessionEnded::ShutDown } else { ended }
    }

    /// Asks the delivery hook, if there is one. A panic in it is a refusal. No lock may be held.
    pub(crate) fn allows_delivery(
        &self,
        request: &DeliveryRequest<'_, P>,
        effects: &mut Effects<'_, P>,
    ) -> bool {
        self.policy
            .delivery
            .as_ref()
            .is_none_or(|allows| effects.call(|| allows(request)) == Some(true))
    }

    /// Does what `effects` have queued so far. No lock may be held.
    pub(crate) fn flush(&self, effects: &mut Effects<'_, P>) {
        for notice in effects.take_room_notices() {
            self.subscriptions.groups.apply(&notice, effects);
        }
        effects.run();
    }

    pub(crate) fn stats(&self) -> RouterStats {
        let (groups, group_members) = self.subscriptions.groups.counts();
        let (retained, trie) = (self.retained.usage(), self.subscriptions.trie.stats());
        self.budget.set_index_bytes(trie.bytes);
        self.budget.set_active_inboxes(self.lists.active.len(&self.counters));
        let counted = self.counters.stats();
        let (journal_backlog_bytes, journal_commits, has_journal_failed) = self.journal.stats();
        RouterStats {
            sessions: self.sessions.count.load(Relaxed),
            detached_sessions: self.sessions.detached.load(Relaxed),
            groups,
            group_members,
            memory_budget: self.budget.total,
            memory_used: self.budget.fixed().saturating_add(counted.queued_bytes),
            retained: retained.messages,
            retained_bytes: retained.bytes,
            trie,
            journal_backlog_bytes,
            journal_commits,
            has_journal_failed,
            ..counted
        }
    }
}

impl<P> Drop for Core<P> {
    fn drop(&mut self) {
        self.budget.take_all_waiters().flat_map(|signal| signal.fire()).for_each(Waker::wake);
        if let Some(reported) = self.reported.get_mut().take() {
            Report::last(&self.counters.labels, reported, self.stats()).send();
        }
    }
}
