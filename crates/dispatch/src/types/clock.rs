//! The router's time, and compact forms of it.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant, SystemTime};

/// Where a router gets the time. Any `Fn() -> Instant` is one, and the default is [`Instant::now`].
pub trait Clock: Send + Sync + 'static {
    /// The time now. It must never go back.
    fn now(&self) -> Instant;

    /// The time by the wall, in which a [journal](crate::Router::recover) keeps its deadlines.
    fn wall(&self) -> SystemTime {
        SystemTime::now()
    }
}

impl<F: Fn() -> Instant + Send + Sync + 'static> Clock for F {
    fn now(&self) -> Instant {
        self()
    }
}

/// How long a copy with a lifetime of zero may wait for a subscriber that is attached.
const GRACE: Duration = Duration::from_secs(1);

/// The moment when a message expires.
#[derive(Clone, Copy)]
pub(crate) struct Deadline {
    pub(crate) at: Instant,
    /// The second of [`for_queues`](Self::for_queues).
    pub(crate) second: Second,
    /// Whether the message was published with a lifetime of zero.
    pub(crate) is_immediate: bool,
}

impl Deadline {
    pub(crate) fn without_grace(self) -> Self {
        let second =
            if self.is_immediate { Second(self.second.0.saturating_sub(1)) } else { self.second };
        Self { at: self.at, second, is_immediate: false }
    }

    /// When a copy that waits is dropped.
    #[inline]
    pub(crate) fn for_queues(self) -> Instant {
        if self.is_immediate { self.at + GRACE } else { self.at }
    }
}

/// A duration, or a moment since the router was built, in eight bytes. It saturates at `NEVER`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Nanos(pub(crate) u64);

impl Nanos {
    pub(crate) const NEVER: Self = Self(u64::MAX);

    pub(crate) const fn of(duration: Duration) -> Self {
        let nanos = duration.as_nanos();
        if nanos < u64::MAX as u128 { Self(nanos as u64) } else { Self::NEVER }
    }

    pub(crate) fn plus(self, duration: Self) -> Self {
        Self(self.0.saturating_add(duration.0))
    }

    pub(crate) fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

/// A moment in four bytes: whole seconds since the router was built, rounded down.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Second(u32);

impl Second {
    pub(crate) const ZERO: Self = Self(0);
    pub(crate) const NEVER: Self = Self(u32::MAX);

    pub(crate) fn since(self, earlier: Self) -> Duration {
        Duration::from_secs(self.0.saturating_sub(earlier.0).into())
    }

    pub(crate) fn get(self) -> u32 {
        self.0
    }

    pub(crate) fn low_bits(self) -> u8 {
        self.0 as u8
    }
}

/// A router's clock, and when it began.
pub(crate) struct Time {
    clock: Box<dyn Clock>,
    origin: Instant,
    recent: AtomicU32,
}

impl Time {
    pub(crate) fn new(clock: Box<dyn Clock>) -> Self {
        Self { origin: clock.now(), clock, recent: 0.into() }
    }

    /// The second in which `maintain` last ran, for what is not worth reading the clock.
    #[inline]
    pub(crate) fn recent(&self) -> Second {
        Second(self.recent.load(Relaxed))
    }

    pub(crate) fn set_recent(&self, now: Instant) {
        self.recent.fetch_max(self.second(now).0, Relaxed);
    }

    pub(crate) fn now(&self) -> Instant {
        self.clock.now()
    }

    pub(crate) fn wall(&self) -> SystemTime {
        self.clock.wall()
    }

    pub(crate) fn second(&self, moment: Instant) -> Second {
        let seconds = moment.saturating_duration_since(self.origin).as_secs();
        u32::try_from(seconds).map_or(Second::NEVER, Second)
    }

    pub(crate) fn origin(&self) -> Instant {
        self.origin
    }

    pub(crate) fn nanos(&self, moment: Instant) -> Nanos {
        Nanos::of(moment.saturating_duration_since(self.origin))
    }

    /// `None` if that is further off than an `Instant` can tell.
    pub(crate) fn deadline(&self, now: Instant, lifetime: Duration) -> Option<Deadline> {
        let (at, is_immediate) = (now.checked_add(lifetime)?, lifetime.is_zero());
        let deadline = Deadline { at, second: Second::NEVER, is_immediate };
        Some(Deadline { second: self.second(deadline.for_queues()), ..deadline })
    }
}
