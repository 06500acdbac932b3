//! What an inbox tells a shared group about itself.

/// How well an inbox can take one more copy, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Room {
    /// The copy fits, and its publisher would not be slowed.
    Free,
    /// It fits, but the subscriber is behind.
    Behind,
    /// It does not fit, but the inbox passes its limit for the copies that it protects.
    OverLimit,
    /// It fits, but the subscriber has stalled.
    Stalled,
    /// It would set off the overflow policy.
    Full,
}

impl Room {
    pub(crate) const ALL: [Self; 5] =
        [Self::Free, Self::Behind, Self::OverLimit, Self::Stalled, Self::Full];
}
