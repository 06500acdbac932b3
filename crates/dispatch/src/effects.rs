//! What a change to inboxes sets off, kept until their locks are free.
//!
//! Wakers, payloads' destructors and the metrics recorder are the embedder's code, and may be slow.
//! So make an [`Effects`] before taking a lock: it is then dropped, and acts, after the guard.

use std::sync::Arc;
use std::task::Waker;
use std::time::Instant;

use event_listener::{Event, EventListener};
use topicroute_trie::prefetch_to_write;

use crate::counters::Tally;
use crate::entry::Entry;
use crate::router::Core;
use crate::{Backpressure, DropReason, metrics};

/// What a copy counts for against the memory budget, besides its message.
pub(crate) const COPY_OVERHEAD: usize = 64;

pub(crate) struct Effects<'a, P> {
    core: &'a Core<P>,
    pub(crate) tally: &'a Tally,
    charged: usize,
    released: usize,
    delivered: usize,
    waker: Option<Waker>,
    rare: Option<Box<Rare<P>>>,
}

/// What most operations have none of.
struct Rare<P> {
    now: Option<Instant>,
    wakers: Vec<Waker>,
    stale_wakers: Vec<Waker>,
    reliefs: Vec<Arc<Event>>,
    pressures: Vec<EventListener>,
    finished: Vec<Entry<P>>,
    /// When each timed copy was published, and how many copies its inbox had when it left.
    timed: Vec<(Instant, u32)>,
}

impl<'a, P> Effects<'a, P> {
    #[inline]
    pub(crate) fn new(core: &'a Core<P>) -> Self {
        let tally = core.counters.local();
        Self { core, tally, charged: 0, released: 0, delivered: 0, waker: None, rare: None }
    }

    #[cold]
    fn rare(&mut self) -> &mut Rare<P> {
        self.rare.get_or_insert_with(|| {
            Box::new(Rare {
                now: None,
                wakers: Vec::new(),
                stale_wakers: Vec::new(),
                reliefs: Vec::new(),
                pressures: Vec::new(),
                finished: Vec::new(),
                timed: Vec::new(),
            })
        })
    }

    /// The time, read once for the whole operation.
    pub(crate) fn now(&mut self) -> Instant {
        let time = &self.core.time;
        *self.rare().now.get_or_insert_with(|| time.now())
    }

    #[inline]
    pub(crate) fn charge(&mut self, entry: &Entry<P>) {
        self.charged += COPY_OVERHEAD + size_of_val(entry.ids()) + entry.envelope.charge();
    }

    #[inline]
    pub(crate) fn release(&mut self, entry: &Entry<P>) {
        self.released += COPY_OVERHEAD + size_of_val(entry.ids()) + entry.envelope.release();
    }

    /// The memory given back so far.
    pub(crate) fn released(&self) -> usize {
        self.released
    }

    #[inline]
    pub(crate) fn count_delivery(&mut self) {
        self.delivered += 1;
    }

    pub(crate) fn count_drop(&mut self, reason: DropReason) {
        self.tally.drops(reason).add(1);
    }

    /// Counts a copy as dropped, and frees it later.
    pub(crate) fn discard(&mut self, entry: Entry<P>, reason: DropReason) {
        self.count_drop(reason);
        self.rare().finished.push(entry);
    }

    pub(crate) fn time_receipt(&mut self, published: Option<Instant>, depth: u32) {
        self.rare().timed.extend(published.map(|published| (published, depth)));
    }

    pub(crate) fn enlist(&mut self, slot: u32) {
        self.tally.enlisted.lock().push(slot);
    }

    #[inline]
    pub(crate) fn wake(&mut self, waker: Option<Waker>) {
        let Some(waker) = waker else { return };
        // Most wakers point to a task, whose line can come while the inbox is unlocked.
        prefetch_to_write(waker.data().addr());
        if let Some(earlier) = self.waker.replace(waker) {
            self.rare().wakers.push(earlier);
        }
    }

    /// Lets one subscriber start while a publisher goes on to the next. No inbox may be locked.
    #[inline]
    pub(crate) fn wake_now(&mut self) {
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }

    pub(crate) fn forget_waker(&mut self, waker: Waker) {
        self.rare().stale_wakers.push(waker);
    }

    pub(crate) fn press(&mut self, until: EventListener) {
        self.rare().pressures.push(until);
    }

    pub(crate) fn relieve(&mut self, publishers: Arc<Event>) {
        self.rare().reliefs.push(publishers);
    }

    #[inline]
    pub(crate) fn take_backpressure(&mut self) -> Option<Backpressure> {
        let pressures = &mut self.rare.as_mut()?.pressures;
        (!pressures.is_empty()).then(|| Backpressure::new(std::mem::take(pressures)))
    }

    #[cold]
    fn act_on(&self, rare: Rare<P>) {
        rare.wakers.into_iter().for_each(Waker::wake);
        rare.reliefs.iter().for_each(|publishers| _ = publishers.notify(usize::MAX));
        if !rare.timed.is_empty() {
            metrics::record_receipts(self.core.time.now(), &rare.timed);
        }
    }
}

impl<P> Drop for Effects<'_, P> {
    #[inline]
    fn drop(&mut self) {
        if self.released > 0 {
            self.tally.released.add(self.released);
        }
        if self.delivered > 0 {
            self.tally.deliveries.add(self.delivered);
        }
        self.wake_now();
        if let Some(rare) = self.rare.take() {
            self.act_on(*rare);
        }
        if self.charged > 0 {
            let before = self.tally.charged.add(self.charged);
            if self.core.backlog.is_check_due(before, self.charged) {
                self.core.keep_to_budget();
            }
        }
    }
}
