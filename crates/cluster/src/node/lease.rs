//! How recently the node has read its own record back from the directory, and so all before it.
//!
//! For [`FRESH`] after it sent that record, it may route by what it has read: a node that adds a
//! subscription waits that long for those that do not answer. For most of the failure timeout it may
//! serve its clients: no other node takes it for dead sooner. Only the rates of clocks matter.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::{Duration, Instant};

use crate::wire::frame::nanoseconds;

pub(crate) const HEARTBEAT: Duration = Duration::from_millis(500);
pub(crate) const FRESH: Duration = Duration::from_secs(2);

/// A node that is out of touch for longer may have missed records that have since been purged.
pub(crate) const LONGEST_LAPSE: Duration = Duration::from_secs(60);

pub(crate) struct Lease {
    origin: Instant,
    /// When that record was sent, in nanoseconds from `origin`, or 0.
    renewed: AtomicU64,
    serving: Duration,
}

impl Lease {
    pub(crate) fn new(failure_timeout: Duration) -> Self {
        Self { origin: Instant::now(), renewed: 0.into(), serving: failure_timeout / 5 * 4 }
    }

    pub(crate) fn renew(&self, sent: Instant) {
        self.renewed.store(nanoseconds(sent - self.origin).max(1), Release);
    }

    /// `None` before the first record.
    #[inline]
    pub(crate) fn age(&self, now: Instant) -> Option<Duration> {
        let renewed = Some(self.renewed.load(Acquire)).filter(|&it| it > 0)?;
        Some(now.saturating_duration_since(self.origin + Duration::from_nanos(renewed)))
    }

    #[inline]
    pub(crate) fn is_fresh(&self) -> bool {
        self.age(Instant::now()).is_some_and(|age| age < FRESH)
    }

    #[inline]
    pub(crate) fn is_serving(&self, now: Instant) -> bool {
        self.age(now).is_some_and(|age| age < self.serving)
    }

    pub(crate) fn has_lapsed(&self) -> bool {
        self.age(Instant::now()).is_some_and(|age| age > LONGEST_LAPSE.max(self.serving))
    }
}
