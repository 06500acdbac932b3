//! How much a client that holds a large buffer has moved lately.

use std::time::{Duration, Instant};

/// While the buffers' share of the budget is spent, a client that holds some of it must move a 64th
/// of that, or 64 KiB if that is less, in each span of this length.
const PROGRESS_SPAN: Duration = Duration::from_secs(2);

/// The bytes that a client has read or written since some time.
pub(super) struct Progress {
    pub(super) since: Instant,
    pub(super) bytes: usize,
}

impl Progress {
    pub(super) fn deadline(&self) -> Instant {
        self.since + PROGRESS_SPAN
    }
}
