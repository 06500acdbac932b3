use std::time::{Duration, Instant};

/// Where a router gets the time. Any `Fn() -> Instant` is one, and the default is [`Instant::now`].
pub trait Clock: Send + Sync + 'static {
    /// The time now. It must never go back.
    fn now(&self) -> Instant;
}

impl<F: Fn() -> Instant + Send + Sync + 'static> Clock for F {
    fn now(&self) -> Instant {
        self()
    }
}

/// The moment when a message expires.
#[derive(Clone, Copy)]
pub(crate) struct Deadline {
    pub(crate) at: Instant,
    pub(crate) second: Second,
}

/// A moment in four bytes: whole seconds since the router was built, rounded down.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Second(u32);

impl Second {
    pub(crate) const NEVER: Self = Self(u32::MAX);
}

/// A router's clock, and when it began.
pub(crate) struct Time {
    clock: Box<dyn Clock>,
    origin: Instant,
}

impl Time {
    pub(crate) fn new(clock: Box<dyn Clock>) -> Self {
        Self { origin: clock.now(), clock }
    }

    pub(crate) fn now(&self) -> Instant {
        self.clock.now()
    }

    pub(crate) fn second(&self, moment: Instant) -> Second {
        let seconds = moment.saturating_duration_since(self.origin).as_secs();
        u32::try_from(seconds).map_or(Second::NEVER, Second)
    }

    /// `None` if that is further off than an `Instant` can tell.
    pub(crate) fn deadline(&self, lifetime: Duration) -> Option<Deadline> {
        self.now().checked_add(lifetime).map(|at| Deadline { at, second: self.second(at) })
    }
}
