//! One call into the router, and the work that waits for its end.

use std::ops::{Deref, DerefMut};
use std::{panic, thread};

use super::core::Core;
use super::memory;
use crate::effects::buffer::Effects;

/// The effects of one call, which it runs when it is dropped. It must outlive every lock.
pub(crate) struct Operation<'a, P> {
    core: &'a Core<P>,
    effects: Effects<'a, P>,
}

impl<'a, P> Operation<'a, P> {
    #[inline]
    pub(crate) fn new(core: &'a Core<P>) -> Self {
        let Core { counters, time, journal, budget, .. } = core;
        Self { core, effects: Effects::new(counters, time, journal, budget.fair_share()) }
    }

    #[cold]
    fn finish(&mut self) {
        let Self { core, effects } = self;
        effects.end_step();
        core.flush(effects);
        if effects.is_review_due {
            memory::review(core, effects);
        } else if core.budget.queue_relief.wanted() > 0 {
            memory::observe(core, effects);
        }
        effects.end_step();
        core.flush(effects);
        if let Some(panic) = effects.take_panic().filter(|_| !thread::panicking()) {
            panic::resume_unwind(panic);
        }
    }
}

impl<P> Drop for Operation<'_, P> {
    #[inline]
    fn drop(&mut self) {
        let (budget, effects) = (&*self.core.budget, &mut self.effects);
        let has_released = effects.released > 0;
        effects.is_review_due |= effects.count(budget.stride);
        effects.wake_now();
        if effects.is_review_due
            || effects.has_rare_work()
            || has_released && budget.is_queue_relief_awaited()
        {
            self.finish();
        }
    }
}

impl<'a, P> Deref for Operation<'a, P> {
    type Target = Effects<'a, P>;

    #[inline]
    fn deref(&self) -> &Self::Target {
        &self.effects
    }
}

impl<P> DerefMut for Operation<'_, P> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.effects
    }
}
