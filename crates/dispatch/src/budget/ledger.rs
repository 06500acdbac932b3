//! How the budget is shared out.
//!
//! State and buffers cannot be shed, so each has a ceiling. The queues have whatever those leave,
//! which is an eighth at least. Their bytes are counted by each thread and added up at a review,
//! which leaves two figures for publishers to read: a fair share and an allowance.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use crossbeam_utils::CachePadded;

use super::relief::Relief;
use crate::effects::buffer::Effects;
use crate::types::signal::Signal;
use crate::types::sync::fence;

/// The least ceiling on state, so that a tiny budget still has sessions to queue for.
const LEAST_STATE: usize = 1 << 20;

/// What an inbox with a few copies takes besides them: from nothing, to a ring and its extras.
const ACTIVE_INBOX_COST: usize = 64;

/// The memory that cannot be shed.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Pool {
    /// Sessions, subscriptions, retained messages, and what the broker keeps for its clients.
    State,
    /// What the broker holds for a moment, such as a packet that is being read.
    Buffers,
}

pub(crate) struct Budget {
    pub(crate) total: usize,
    /// A thread has the budget reviewed each time that it has queued `1 << stride` bytes.
    pub(crate) stride: u32,
    fair_share: AtomicUsize,
    allowance: AtomicUsize,
    /// Publishers that were refused.
    pub(crate) queue_relief: Relief,
    accounts: [CachePadded<Account>; 2],
    /// The trie's memory, which is part of the state, as last measured.
    index: AtomicUsize,
    active_inboxes: AtomicUsize,
    /// The journal's ledger, and its backlog's share.
    journal: AtomicUsize,
}

#[derive(Default)]
struct Account {
    limit: usize,
    used: AtomicUsize,
    /// What `used` was at the last review that it called for.
    reviewed: AtomicUsize,
    relief: Relief,
}

/// The queues' part of the budget at one moment.
#[derive(Clone, Copy)]
pub(crate) struct QueueUsage {
    pub(crate) used: usize,
    pub(crate) room: usize,
}

impl QueueUsage {
    pub(crate) fn free(self) -> usize {
        self.room.saturating_sub(self.used)
    }

    /// What must be free for a message of this cost. None is too large ever to be let in.
    pub(crate) fn needed_for(self, cost: usize) -> usize {
        cost.min(self.room / 4)
    }

    pub(crate) fn fits(self, cost: usize) -> bool {
        self.used + self.needed_for(cost) <= self.room || self.used == 0
    }

    /// Less than this is not worth waking a publisher or scanning the inboxes for.
    pub(crate) fn step(self) -> usize {
        self.room / 64
    }
}

impl Budget {
    pub(crate) fn new(total: usize) -> Self {
        let limits = [Self::state_limit(total), total / 4];
        Self {
            total,
            stride: (total / 256).clamp(1, 256 << 10).ilog2(),
            fair_share: AtomicUsize::new(usize::MAX),
            allowance: AtomicUsize::new(total / 4),
            queue_relief: Relief::default(),
            accounts: limits.map(|limit| Account { limit, ..Account::default() }.into()),
            index: AtomicUsize::new(0),
            active_inboxes: AtomicUsize::new(0),
            journal: AtomicUsize::new(0),
        }
    }

    fn state_limit(total: usize) -> usize {
        (total / 8 * 5).max(LEAST_STATE)
    }

    /// The most for retained messages, which leaves clients room to connect and delete them.
    pub(crate) fn retained_limit(&self) -> usize {
        Self::state_limit(self.total) / 5 * 4
    }

    /// The weight past which an inbox slows its publishers, whatever its own limits.
    #[inline]
    pub(crate) fn fair_share(&self) -> usize {
        self.fair_share.load(Relaxed)
    }

    /// A message that costs no more than this needs no closer look.
    #[inline]
    pub(crate) fn allowance(&self) -> usize {
        self.allowance.load(Relaxed)
    }

    /// For a thread that has just counted copies out: whether any publisher waits for that.
    #[inline]
    pub(crate) fn is_queue_relief_awaited(&self) -> bool {
        // Nobody is refused while half the room is free, so the usual receive needs no fence.
        if self.fair_share() != usize::MAX {
            fence(SeqCst);
        }
        self.queue_relief.is_awaited()
    }

    /// All but the queues.
    pub(crate) fn fixed(&self) -> usize {
        let pools = self.used(Pool::State).saturating_add(self.used(Pool::Buffers));
        let inboxes = self.active_inboxes.load(Relaxed) * ACTIVE_INBOX_COST;
        pools.saturating_add(inboxes).saturating_add(self.journal.load(Relaxed))
    }

    /// Takes the bytes in all queues, and brings the fair share and the allowance up to date.
    pub(crate) fn observe(&self, used: usize) -> QueueUsage {
        let usage = QueueUsage { used, room: self.total - self.fixed().min(self.total / 8 * 7) };
        let fair_share = match used > usage.room / 2 {
            true => (usage.free() / 64).max(self.total / 4096),
            false => usize::MAX,
        };
        let allowance = usage.needed_for(usage.free());
        for (figure, value) in [(&self.fair_share, fair_share), (&self.allowance, allowance)] {
            if figure.load(Relaxed) != value {
                figure.store(value, Relaxed);
            }
        }
        usage
    }

    /// The trie does not count its allocator's overhead, which adds about a fifth.
    pub(crate) fn set_index_bytes(&self, bytes: usize) {
        self.index.store(bytes + bytes / 5, Relaxed);
    }

    pub(crate) fn set_journal_bytes(&self, bytes: usize) {
        self.journal.store(bytes, Relaxed);
    }

    pub(crate) fn set_active_inboxes(&self, inboxes: usize) {
        self.active_inboxes.store(inboxes, Relaxed);
    }

    /// Changes one holder's part of a pool, and says whether there was room. Shrinking always works.
    pub(crate) fn try_resize(&self, pool: Pool, from: usize, to: usize) -> bool {
        let change = |used: usize| {
            let others = used.wrapping_sub(from);
            (to <= from || self.has_room(pool, others, to)).then(|| others.checked_add(to))?
        };
        self.account(pool).used.fetch_update(Relaxed, Relaxed, change).is_ok()
    }

    /// The same for memory that is in use already.
    pub(crate) fn force_resize(&self, pool: Pool, from: usize, to: usize) {
        self.account(pool).used.fetch_add(to.wrapping_sub(from), Relaxed);
    }

    /// [`try_resize`](Self::try_resize) for the router's own state.
    pub(crate) fn try_resize_state<P>(
        &self,
        from: usize,
        to: usize,
        effects: &mut Effects<'_, P>,
    ) -> bool {
        let has_room = from == to || self.try_resize(Pool::State, from, to);
        effects.is_review_due |= self.has_drifted(Pool::State);
        has_room
    }

    /// [`force_resize`](Self::force_resize) for the router's own state.
    pub(crate) fn resize_state<P>(&self, from: usize, to: usize, effects: &mut Effects<'_, P>) {
        if from != to {
            self.force_resize(Pool::State, from, to);
            effects.is_review_due |= self.has_drifted(Pool::State);
        }
    }

    pub(crate) fn is_state_full(&self) -> bool {
        self.used(Pool::State) >= self.account(Pool::State).limit
    }

    /// Further than a running router gets by what is measured late, such as the trie.
    pub(crate) fn is_state_far_over(&self) -> bool {
        self.used(Pool::State) / 17 > self.account(Pool::State).limit / 16
    }

    /// Whether a pool has changed enough since its last review to call for another.
    pub(crate) fn has_drifted(&self, pool: Pool) -> bool {
        let Account { used, reviewed, .. } = self.account(pool);
        used.load(Relaxed).abs_diff(reviewed.load(Relaxed)) >> self.stride > 0
    }

    /// Says whether the pool had drifted.
    pub(crate) fn mark_reviewed(&self, pool: Pool) -> bool {
        let (Account { used, reviewed, .. }, has_drifted) =
            (self.account(pool), self.has_drifted(pool));
        if has_drifted {
            reviewed.store(used.load(Relaxed), Relaxed);
        }
        has_drifted
    }

    /// What to wait on for a holder that could not grow. It must try once more after this.
    pub(super) fn join_waiters(&self, pool: Pool, from: usize, to: usize) -> Arc<Signal> {
        self.account(pool).relief.join(self.counted(pool, to).saturating_sub(from))
    }

    /// The signal to fire, if the pool now has room for one of its waiters.
    pub(crate) fn take_relieved(&self, pool: Pool) -> Option<Arc<Signal>> {
        let Account { limit, relief, .. } = self.account(pool);
        relief.take_if(|wanted| self.used(pool).saturating_add(wanted) <= *limit)
    }

    /// The signals of all who wait, whether there is room or not.
    pub(crate) fn take_all_waiters(&self) -> impl Iterator<Item = Arc<Signal>> {
        let reliefs = self.accounts.iter().map(|account| &account.relief);
        reliefs.chain([&self.queue_relief]).filter_map(|relief| relief.take_if(|_| true))
    }

    fn account(&self, pool: Pool) -> &Account {
        &self.accounts[pool as usize]
    }

    fn used(&self, pool: Pool) -> usize {
        self.account(pool).used.load(Relaxed).saturating_add(self.measured(pool))
    }

    fn measured(&self, pool: Pool) -> usize {
        match pool {
            Pool::State => self.index.load(Relaxed),
            Pool::Buffers => 0,
        }
    }

    /// A buffer needs no more than half its pool to be free, so that none is too large ever to fit.
    fn counted(&self, pool: Pool, bytes: usize) -> usize {
        match pool {
            Pool::State => bytes,
            Pool::Buffers => bytes.min(self.account(pool).limit / 2),
        }
    }

    fn has_room(&self, pool: Pool, others: usize, bytes: usize) -> bool {
        let others = others.saturating_add(self.measured(pool));
        others.saturating_add(self.counted(pool, bytes)) <= self.account(pool).limit
    }
}
