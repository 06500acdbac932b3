//! What a publisher waits for: a subscriber to catch up, or the budget to have room.

use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};
use std::time::Duration;

use super::any_router::AnyRouter;
use super::blocking::block_on_polling;
use super::signal::{Signal, Wait};

/// A request that a publisher wait before it publishes again. [`Router::send`](crate::Router::send)
/// waits for you.
///
/// Await it, or [block](Self::blocking_wait) on it. It ends when each subscriber that is behind has
/// caught up a little, or has [stalled](crate::Overflow::Reliable), detached or ended. A shared
/// group asks only when no member has room, and only until any one has, or its members change.
///
/// The router has no timer, so it finds a stall when this is polled, at a publish to the same
/// inbox, or in [`maintain`](crate::Router::maintain). A program that awaits this must therefore
/// call `maintain` on a timer.
///
/// Dropping it loses nothing: inboxes pass their limits, and once the budget is spent, publishes
/// are [refused](crate::PublishError::OverBudget).
///
/// A task that both publishes and receives should go on receiving while it waits, since the inbox
/// may be its own.
#[must_use = "a publisher that does not wait is refused once the budget is spent"]
pub struct Backpressure(Box<Waits>);

struct Waits {
    pending: Vec<Wait>,
    router: Weak<dyn AnyRouter>,
    /// Whether the router counts it as a slowed publisher.
    is_counted: bool,
}

impl Waits {
    fn set_counted(&mut self, is_counted: bool) {
        if std::mem::replace(&mut self.is_counted, is_counted) != is_counted
            && let Some(router) = self.router.upgrade()
        {
            match is_counted {
                true => router.slowed_publishers().fetch_add(1, Relaxed),
                false => router.slowed_publishers().fetch_sub(1, Relaxed),
            };
        }
    }
}

impl Drop for Waits {
    fn drop(&mut self) {
        self.set_counted(false);
    }
}

impl Backpressure {
    pub(crate) fn new(signals: Vec<Arc<Signal>>, router: Weak<dyn AnyRouter>) -> Self {
        let pending = signals.into_iter().map(Wait::new).collect();
        Self(Box::new(Waits { pending, router, is_counted: false }))
    }

    /// Blocks this thread for up to `timeout`, and says whether the pressure has ended.
    /// `Duration::MAX` waits as long as it takes, and zero only looks.
    pub fn blocking_wait(&mut self, timeout: Duration) -> bool {
        block_on_polling(self, timeout).is_some()
    }
}

impl Future for Backpressure {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        let Waits { pending, router, .. } = &mut *self.0;
        if let (Some(wait), Some(router)) = (pending.last_mut(), router.upgrade()) {
            // The review may fire this signal, and must not wake the task from inside its poll.
            wait.forget_waker();
            router.review_waits();
        }
        while pending.pop_if(|wait| wait.poll(context.waker()).is_ready()).is_some() {}
        let is_waiting = !pending.is_empty();
        self.0.set_counted(is_waiting);
        if is_waiting { Poll::Pending } else { Poll::Ready(()) }
    }
}

impl fmt::Debug for Backpressure {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Backpressure").field("waits", &self.0.pending.len()).finish()
    }
}

/// The [memory budget](crate::RouterBuilder::memory_budget) has no room now, and nothing more may
/// be shed (0x97).
#[derive(Clone, thiserror::Error)]
#[error("the router's memory budget of {budget} bytes is spent")]
pub struct OverBudget {
    budget: usize,
    relief: Arc<Signal>,
    router: Weak<dyn AnyRouter>,
}

impl OverBudget {
    pub(crate) fn new(budget: usize, relief: Arc<Signal>, router: Weak<dyn AnyRouter>) -> Self {
        Self { budget, relief, router }
    }

    /// What to wait for before trying again. Another caller may take the room first.
    pub fn backpressure(&self) -> Backpressure {
        Backpressure::new(vec![Arc::clone(&self.relief)], self.router.clone())
    }
}

impl PartialEq for OverBudget {
    fn eq(&self, other: &Self) -> bool {
        self.budget == other.budget
    }
}

impl Eq for OverBudget {}

impl fmt::Debug for OverBudget {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("OverBudget").field("budget", &self.budget).finish_non_exhaustive()
    }
}

// A panic never leaves a signal or the router half changed.
impl UnwindSafe for Backpressure {}
impl RefUnwindSafe for Backpressure {}
impl UnwindSafe for OverBudget {}
impl RefUnwindSafe for OverBudget {}
