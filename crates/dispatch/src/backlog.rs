//! The inboxes that have had copies lately, and the upkeep that only they need: the memory budget,
//! expiry, and giving back an idle queue's room.

use std::collections::{BinaryHeap, VecDeque};

use crate::effects::Effects;
use crate::router::Core;
use crate::sync::Mutex;

/// The inboxes and copies that one round of upkeep looks at, before it finishes the inbox in hand.
const SWEEP_STEPS: usize = 1 << 14;

pub(crate) struct Backlog {
    pub(crate) budget: usize,
    /// A thread adds up the memory in use each time that it has queued `1 << stride` bytes.
    stride: u32,
    /// The slots of the listed inboxes. Whoever holds this lock does the upkeep.
    listed: Mutex<VecDeque<u32>>,
}

impl Backlog {
    pub(crate) fn new(budget: usize) -> Self {
        let stride = (budget / 256).clamp(1, 256 << 10).ilog2();
        Self { budget, stride, listed: Mutex::default() }
    }

    #[inline]
    pub(crate) fn is_check_due(&self, charged_before: u64, charge: usize) -> bool {
        charged_before >> self.stride != charged_before.wrapping_add(charge as u64) >> self.stride
    }
}

impl<P> Core<P> {
    fn with_listed(&self, work: impl FnOnce(&mut VecDeque<u32>)) {
        let mut listed = self.backlog.listed.lock();
        for tally in self.counters.all() {
            let arrivals = std::mem::take(&mut *tally.enlisted.lock());
            listed.extend(arrivals);
        }
        work(&mut listed);
        if listed.len() * 4 < listed.capacity() {
            listed.shrink_to_fit();
        }
    }

    /// If the budget has run out, sheds from the largest inboxes until a margin is free.
    /// That margin is what pays for a look at every listed inbox.
    #[cold]
    pub(crate) fn keep_to_budget(&self) {
        let budget = self.backlog.budget;
        if self.counters.queued_bytes() <= budget {
            return;
        }
        self.with_listed(|listed| {
            // Another thread may have shed while this one waited.
            let used = self.counters.queued_bytes();
            if used <= budget {
                return;
            }
            let mut largest = BinaryHeap::new();
            listed.retain(|&slot| {
                let mut inbox = self.sessions.inbox(slot).lock();
                largest.extend(Some((inbox.weight(), slot)).filter(|&(weight, _)| weight > 0));
                inbox.stays_listed()
            });
            let mut excess = used - budget + (budget / 8).min((1 << 20) + listed.len() * 512);
            while excess > 0
                && let Some((weight, slot)) = largest.pop()
            {
                // Each step is counted as it ends, so other publishers soon find the budget kept.
                let mut effects = Effects::new(self);
                let mut inbox = self.sessions.inbox(slot).lock();
                let floor = weight - weight.div_ceil(8);
                while inbox.weight() > floor && effects.released() < excess {
                    inbox.shed_one(&mut effects);
                }
                excess = excess.saturating_sub(effects.released());
                largest.extend(Some((inbox.weight(), slot)).filter(|&(weight, _)| weight > 0));
            }
        });
    }

    /// Gives the next listed inboxes their turn to drop what has expired, and to leave the list.
    pub(crate) fn sweep_inboxes(&self) {
        let mut effects = Effects::new(self);
        self.with_listed(|listed| {
            let mut steps = 0;
            for _ in 0..listed.len() {
                let Some(slot) = listed.pop_front_if(|_| steps < SWEEP_STEPS) else { break };
                let mut inbox = self.sessions.inbox(slot).lock();
                steps += 1 + inbox.drop_expired(&self.time, &mut effects);
                listed.extend(inbox.stays_listed().then_some(slot));
            }
        });
    }
}
