//! Finding the subscribers that have stalled while publishers wait for them.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::core::Core;
use super::memory;
use super::operation::Operation;
use crate::effects::buffer::Effects;
use crate::types::any_router::AnyRouter;
use crate::types::clock::Nanos;
use crate::types::keys::SessionKey;
use crate::types::message::Payload;

/// However many waits are polled, they look for stalls no more often than this.
const REVIEW_EVERY: Nanos = Nanos::of(Duration::from_millis(20));

/// Lets go the publishers that wait for a subscriber that has stalled.
pub(super) fn review_waits<P>(core: &Core<P>, effects: &mut Effects<'_, P>) {
    let stalls = effects.tally.stalls.get();
    core.lists.awaited.with(&core.counters, |awaited| {
        awaited.retain(|&slot| core.sessions.inbox(slot).lock().review_wait(effects));
    });
    if effects.tally.stalls.get() != stalls {
        memory::forget_failed_shed(core, effects);
    }
}

impl<P: Payload> AnyRouter for Core<P> {
    fn review_waits(&self) {
        let mut operation = Operation::new(self);
        let now = operation.now_in_nanos();
        let postpone = |next: u64| (next <= now.0).then_some(now.plus(REVIEW_EVERY).0);
        if self.schedule.next_wait_review.fetch_update(Relaxed, Relaxed, postpone).is_ok() {
            review_waits(self, &mut operation);
            operation.is_review_due |= self.budget.queue_relief.wanted() > 0;
        }
    }

    fn review_budget(&self) {
        Operation::new(self).is_review_due = true;
    }

    fn slowed_publishers(&self) -> &AtomicUsize {
        &self.slowed_publishers
    }

    fn queued(&self, session: SessionKey) -> usize {
        self.sessions.inbox(session.slot).lock().len()
    }
}
