//! A router's time and memory.

use super::router::Router;
use crate::budget::{Pool, Reservation};
use crate::ops::maintain::maintain;
use crate::ops::operation::Operation;
use crate::types::backpressure::OverBudget;
use crate::types::message::Payload;

impl<P: Payload> Router<P> {
    /// Does what waits for time to pass. Call it on a timer, once a second or more often, from any
    /// thread. Each call does a bounded share of the work.
    ///
    /// It finds [stalled](crate::Overflow::Reliable) subscribers and lets their publishers go on,
    /// ends [expired](crate::SessionOptions::session_expiry) sessions, removes expired messages,
    /// frees the memory of idle inboxes and removed subscriptions, and brings the
    /// [metrics] up to date.
    pub fn maintain(&self) {
        maintain(&self.core, &mut Operation::new(&self.core));
    }

    /// The [memory budget](crate::RouterBuilder::memory_budget), in bytes.
    pub fn memory_budget(&self) -> usize {
        self.core.budget.total
    }

    /// The [limit on sessions](crate::RouterBuilder::max_sessions).
    pub fn max_sessions(&self) -> usize {
        self.core.sessions.limit
    }

    /// Counts memory that the broker keeps for a client, such as a will, against the budget. It
    /// shares a ceiling with sessions, subscriptions and retained messages.
    pub fn reserve_state(&self, bytes: usize) -> Result<Reservation, OverBudget> {
        Reservation::new(&self.core.budget, &self.core.this, Pool::State, bytes)
    }

    /// Counts a buffer that the broker needs for a while, such as for a packet that is arriving,
    /// against the budget. Buffers have a quarter of it, and full queues never keep one out. One
    /// of any size is let in while they use no more than half of that.
    pub fn reserve_buffer(&self, bytes: usize) -> Result<Reservation, OverBudget> {
        Reservation::new(&self.core.budget, &self.core.this, Pool::Buffers, bytes)
    }
}
