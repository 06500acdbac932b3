//! Subscribers that are slow, or come and go.

use std::time::Duration;

use serde::Deserialize;
use topicroute::{Overflow, SessionOptions};

use crate::values::{Positive, Time, Whole};

/// What a subscriber does besides reading all that it can.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Behavior {
    Steady,
    Slow(Slow),
    /// Unsubscribes, and subscribes again. Such subscribers take turns.
    Churn(Cycle),
    /// Loses its connection, and resumes its session. Such subscribers all go at once.
    Resume(Cycle),
    /// The same with a clean start.
    Restart(Cycle),
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { rate = 100 }")]
pub(crate) struct Slow {
    rate: Positive,
    inbox: Option<Whole<1, { 1 << 31 }>>,
    #[serde(default)]
    overflow: WhenFull,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum WhenFull {
    #[default]
    DropNewest,
    DropOldest,
    KeepLatest,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { every = \"1s\" }")]
pub(crate) struct Cycle {
    pub(crate) every: Time,
    #[serde(default)]
    pub(crate) away: Time,
}

impl Behavior {
    /// For a session in this process. Only a slow subscriber's inbox has a limit of its own.
    pub(crate) fn session_options(self) -> SessionOptions {
        let options = SessionOptions::new().hold_until_settled(true).max_inbox_bytes(usize::MAX);
        let options = options.max_subscriptions(usize::MAX).max_filter_bytes(usize::MAX);
        match self {
            Self::Slow(slow) => options.max_inbox_messages(slow.inbox()).overflow(slow.overflow()),
            _ => options.max_inbox_messages(usize::MAX),
        }
    }

    pub(crate) fn is_slow(self) -> bool {
        matches!(self, Self::Slow(_))
    }

    pub(crate) fn cycle(self) -> Option<Cycle> {
        match self {
            Self::Steady | Self::Slow(_) => None,
            Self::Churn(cycle) | Self::Resume(cycle) | Self::Restart(cycle) => Some(cycle),
        }
    }
}

impl Slow {
    /// The time that it takes over one copy, up to an hour.
    pub(crate) fn gap(self) -> Duration {
        Duration::from_secs_f64(self.rate.0.recip().clamp(1e-9, 3600.0))
    }

    fn inbox(self) -> usize {
        self.inbox.map_or(1000, |inbox| inbox.0 as usize)
    }

    fn overflow(self) -> Overflow {
        match self.overflow {
            WhenFull::DropNewest => Overflow::DropNewest,
            WhenFull::DropOldest => Overflow::DropOldest,
            WhenFull::KeepLatest => Overflow::KeepLatest,
        }
    }
}

impl Cycle {
    pub(crate) fn every(self) -> Duration {
        self.every.0
    }

    pub(crate) fn away(self) -> Duration {
        self.away.0
    }
}
