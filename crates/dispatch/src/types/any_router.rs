//! The router, as the layers below it may call it.

use std::sync::atomic::AtomicUsize;

use super::keys::SessionKey;

/// A router of any payload type. It has no thread, so waiters and reservations set off its upkeep.
pub(crate) trait AnyRouter: Send + Sync {
    /// Ends the waits for subscribers that have stalled since the last look.
    fn review_waits(&self);

    /// Sheds copies if reservations have left them too little of the budget.
    fn review_budget(&self);

    /// The waits that have been polled, and are not over.
    fn slowed_publishers(&self) -> &AtomicUsize;

    /// The copies in a session's inbox.
    fn queued(&self, session: SessionKey) -> usize;
}
