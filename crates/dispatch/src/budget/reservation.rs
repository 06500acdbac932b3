//! The broker's own memory, counted against the router's budget.

use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::{Arc, Weak};
use std::task::Waker;

use super::ledger::{Budget, Pool};
use crate::types::any_router::AnyRouter;
use crate::types::backpressure::OverBudget;

/// Bytes of the [memory budget](crate::RouterBuilder::memory_budget), held until this is dropped.
/// It comes from [`reserve_state`](crate::Router::reserve_state) or
/// [`reserve_buffer`](crate::Router::reserve_buffer).
#[must_use = "dropping it gives the bytes back"]
pub struct Reservation {
    budget: Arc<Budget>,
    router: Weak<dyn AnyRouter>,
    pool: Pool,
    bytes: usize,
}

impl Reservation {
    pub(crate) fn new(
        budget: &Arc<Budget>,
        router: &Weak<dyn AnyRouter>,
        pool: Pool,
        bytes: usize,
    ) -> Result<Self, OverBudget> {
        let mut empty = Self { budget: Arc::clone(budget), router: router.clone(), pool, bytes: 0 };
        empty.resize(bytes).map(|()| empty)
    }

    /// The bytes that it holds.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Holds `bytes` from now on. Shrinking always works, and an error changes nothing.
    pub fn resize(&mut self, bytes: usize) -> Result<(), OverBudget> {
        let try_resize = || self.budget.try_resize(self.pool, self.bytes, bytes);
        if !try_resize() {
            let relief = self.budget.join_waiters(self.pool, self.bytes, bytes);
            if !try_resize() {
                return Err(OverBudget::new(self.budget.total, relief, self.router.clone()));
            }
        }
        self.after_resize(bytes);
        Ok(())
    }

    /// Holds `bytes` whether there is room or not, for memory that is in use already.
    pub fn force_resize(&mut self, bytes: usize) {
        self.budget.force_resize(self.pool, self.bytes, bytes);
        self.after_resize(bytes);
    }

    fn after_resize(&mut self, bytes: usize) {
        if bytes < std::mem::replace(&mut self.bytes, bytes) {
            let relieved = self.budget.take_relieved(self.pool);
            relieved.iter().flat_map(|signal| signal.fire()).for_each(Waker::wake);
        }
        if self.budget.has_drifted(self.pool)
            && let Some(router) = self.router.upgrade()
        {
            router.review_budget();
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.force_resize(0);
    }
}

impl fmt::Debug for Reservation {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut out = out.debug_struct("Reservation");
        out.field("pool", &self.pool).field("bytes", &self.bytes).finish()
    }
}

// A panic never leaves the budget half changed.
impl UnwindSafe for Reservation {}
impl RefUnwindSafe for Reservation {}
