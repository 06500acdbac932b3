//! What every handle to one router shares.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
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
use crate::sessions::{Ended, InboxLists, RecentTakeovers, Sessions, Timers};
use crate::subscriptions::Subscriptions;
use crate::types::any_router::AnyRouter;
use crate::types::clock::{Nanos, Time};
use crate::types::dropped::{Addressee, DroppedCopy, PendingDrop};
use crate::types::entry::Source;
use crate::types::error::SessionEnded;
use crate::types::hooks::Hooks;
use crate::types::message::QoS;
use crate::types::policy::{DeliveryRequest, Policy};
use crate::types::restored::Restored;
use crate::types::stats::{DropReason, RouterStats};
use crate::types::survey::Survey;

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
    pub(crate) takeovers: RecentTakeovers,
    pub(crate) survey: Mutex<Survey>,
    pub(crate) slowed_publishers: AtomicUsize,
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
        let drops = effects.take_drops();
        effects.run();
        for group in effects.take_attendance() {
            let hook = self.hooks.on_attendance.read().clone();
            hook.zip(group.group()).map(|(hook, name)| effects.call(move || hook(name)));
        }
        for PendingDrop { reason, addressee, envelope } in drops {
            let (topic, payload) = envelope.contents();
            self.report_drop(reason, addressee, (topic, payload, envelope.qos), effects);
            effects.call(|| drop(envelope));
        }
    }

    /// Tells the hook, unless the hook itself caused the drop. No lock may be held.
    pub(crate) fn report_drop(
        &self,
        reason: DropReason,
        Addressee { session, identity, source }: Addressee,
        (topic, payload, qos): (&TopicName, &P, QoS),
        effects: &mut Effects<'_, P>,
    ) {
        thread_local!(static IS_IN_HOOK: Cell<bool> = const { Cell::new(false) });
        let Some(hook) = self.hooks.on_drop.as_ref().filter(|_| !IS_IN_HOOK.replace(true)) else {
            return;
        };
        let identity = identity.or_else(|| self.sessions.identity(session?));
        let (identity, group) = (identity.as_ref(), source.as_deref().and_then(Source::group));
        effects
            .call(|| hook(&DroppedCopy { reason, session, identity, group, topic, payload, qos }));
        IS_IN_HOOK.set(false);
    }

    pub(crate) fn stats(&self) -> RouterStats {
        let (groups, group_members, unattended_groups) = self.subscriptions.groups.counts();
        let found = self.survey.lock().last_round;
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
            unattended_groups,
            unserved_groups: self.subscriptions.groups.vacated.count_unserved(self.time.recent()),
            attached_queues: found.attached,
            detached_queues: found.detached,
            stalled_sessions: found.stalled,
            lagging_sessions: found.lagging,
            slowed_publishers: self.slowed_publishers.load(Relaxed),
            contested_client_ids: self.takeovers.contested(),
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
