//! A run's clock.

use std::time::{Duration, Instant};

/// A time by [`Clock::now`], or a length of time.
pub(crate) type Nanos = u64;

pub(crate) fn nanos(time: Duration) -> Nanos {
    time.as_nanos().try_into().unwrap_or(Nanos::MAX)
}

#[derive(Clone, Copy)]
pub(crate) struct Clock(Instant);

impl Clock {
    pub(crate) fn start() -> Self {
        Self(Instant::now())
    }

    #[inline]
    pub(crate) fn now(self) -> Nanos {
        nanos(self.0.elapsed())
    }

    pub(crate) fn instant(self, time: Nanos) -> Instant {
        self.0 + Duration::from_nanos(time)
    }
}
