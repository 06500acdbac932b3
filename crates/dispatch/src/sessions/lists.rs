//! The few inboxes that need upkeep, so that an idle one costs none.
//!
//! An inbox that needs it adds its slot to its thread's tally, and so takes no shared lock. Whoever
//! locks a list collects those first.

use std::collections::VecDeque;
use std::mem;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::effects::counters::{Counters, Tally};
use crate::types::sync::Mutex;

pub(crate) struct InboxLists {
    /// Those that have had copies lately: for the budget, expiry, and freeing an idle queue.
    pub(crate) active: InboxList,
    /// Those that publishers wait for, which may stall.
    pub(crate) awaited: InboxList,
}

impl InboxLists {
    pub(crate) fn new() -> Self {
        let list = |arrivals| InboxList { slots: Mutex::default(), len: 0.into(), arrivals };
        Self { active: list(|it| &it.newly_active), awaited: list(|it| &it.newly_awaited) }
    }
}

pub(crate) struct InboxList {
    slots: Mutex<VecDeque<u32>>,
    len: AtomicUsize,
    arrivals: fn(&Tally) -> &parking_lot::Mutex<Vec<u32>>,
}

impl InboxList {
    /// Runs `work` on the slots, under the list's lock.
    pub(crate) fn with<T>(
        &self,
        counters: &Counters,
        work: impl FnOnce(&mut VecDeque<u32>) -> T,
    ) -> T {
        let mut slots = self.slots.lock();
        for tally in counters.all() {
            let arrivals = mem::take(&mut *(self.arrivals)(tally).lock());
            slots.extend(arrivals);
        }
        self.len.store(slots.len(), Relaxed);
        let result = work(&mut slots);
        self.len.store(slots.len(), Relaxed);
        if slots.len() * 4 < slots.capacity() {
            slots.shrink_to_fit();
        }
        result
    }

    /// About how many there are, without waiting for the list's lock.
    pub(crate) fn len(&self, counters: &Counters) -> usize {
        let arrivals = counters.all().map(|tally| (self.arrivals)(tally).lock().len());
        self.len.load(Relaxed) + arrivals.sum::<usize>()
    }
}
