use std::time::Instant;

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
