use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use event_listener::EventListener;

use crate::blocking::block_on;

/// A request from some subscribers that a publisher wait before it publishes again.
///
/// The message has been routed already. Await this, or [block](Self::blocking_wait) on it, until
/// each of their inboxes has drained to half its soft limit, or its session has detached or ended.
/// A takeover ends it only if the new options would not ask for a wait with the inbox as it is. A
/// shared group asks only when no member has room, and only until any one has, or one joins,
/// leaves, detaches or comes back.
///
/// Dropping it is allowed, and loses copies only when an inbox reaches its hard limit.
///
/// A task that both publishes and receives must go on receiving while it waits, since the inbox
/// may be its own.
#[must_use = "a publisher that does not wait may overflow the inbox"]
pub struct Backpressure {
    inboxes: Vec<EventListener>,
}

impl Backpressure {
    pub(crate) fn new(inboxes: Vec<EventListener>) -> Self {
        Self { inboxes }
    }

    /// Blocks this thread for up to `timeout`, and says whether the pressure has ended.
    /// `Duration::MAX` waits as long as it takes, and zero only looks.
    pub fn blocking_wait(&mut self, timeout: Duration) -> bool {
        block_on(self, timeout).is_some()
    }
}

impl Future for Backpressure {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        while let Some(inbox) = self.inboxes.last_mut() {
            ready!(Pin::new(inbox).poll(context));
            self.inboxes.pop();
        }
        Poll::Ready(())
    }
}

impl fmt::Debug for Backpressure {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Backpressure").field("inboxes", &self.inboxes.len()).finish()
    }
}
