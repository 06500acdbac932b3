//! When each message is due. It depends on the plan alone, never on how the router is doing.

use std::time::Duration;

use super::interrupt::is_interrupted;
use crate::clock::{Nanos, nanos};

/// A paced run that has fallen behind gets a tenth of its time to catch up, within these bounds.
pub(super) const SHORTEST_GRACE: Duration = Duration::from_millis(250);
const LONGEST_GRACE: Duration = Duration::from_secs(1);

/// A longer sleep would be deaf to Ctrl-C.
pub(crate) const LONGEST_SLEEP: Duration = Duration::from_millis(100);

/// A spell of publishing. It ends at whichever limit comes first.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Phase {
    /// Publishes a second over all publishers, or `None` for flat out.
    pub(crate) rate: Option<f64>,
    pub(crate) duration: Duration,
    pub(crate) publishes: u64,
    pub(crate) is_warm_up: bool,
}

impl Phase {
    /// Where in a list of this many topics it starts. A warm-up keeps away from the first ones, which
    /// would otherwise be measured in a warm cache.
    #[inline]
    pub(crate) fn first_topic(&self, topics: usize) -> usize {
        if self.is_warm_up { topics / 2 } else { 0 }
    }

    /// The most messages that it has.
    pub(crate) fn messages(&self) -> u64 {
        let paced =
            self.rate.map(|rate| (rate * self.duration.as_secs_f64() * (1.0 + 1e-12)) as u64);
        self.publishes.min(paced.unwrap_or(u64::MAX))
    }
}

/// A phase that has begun. Its messages are numbered from 0.
#[derive(Debug)]
pub(crate) struct Schedule {
    pub(crate) phase: Phase,
    pub(crate) started: Nanos,
    pub(crate) messages: u64,
    ends: Nanos,
    gap: Option<f64>,
    /// The numbers that earlier phases have used.
    earlier: u64,
}

impl Schedule {
    pub(crate) fn new(phase: &Phase, started: Nanos, earlier: u64) -> Self {
        let grace = phase
            .rate
            .map_or(Duration::ZERO, |_| (phase.duration / 10).clamp(SHORTEST_GRACE, LONGEST_GRACE));
        Self {
            phase: *phase,
            started,
            messages: phase.messages(),
            ends: started.saturating_add(nanos(phase.duration.saturating_add(grace))),
            gap: phase.rate.map(|rate| 1e9 / rate),

            earlier,
        }
    }

    pub(crate) fn is_paced(&self) -> bool {
        self.gap.is_some()
    }

    pub(crate) fn is_over(&self, now: Nanos) -> bool {
        now >= self.ends || is_interrupted()
    }

    /// When a message is planned for: the end of its even share of time, or flat out, `now`.
    #[inline]
    pub(crate) fn due(&self, number: u64, now: Nanos) -> Nanos {
        self.gap
            .map_or(now, |gap| self.started.saturating_add(((number + 1) as f64 * gap) as Nanos))
    }

    /// How many messages are planned for no later than `now`. Flat out there are none.
    pub(crate) fn due_by(&self, now: Nanos) -> u64 {
        self.gap.map_or(0, |gap| {
            self.messages.min((now.saturating_sub(self.started) as f64 / gap) as u64)
        })
    }

    /// How long to sleep before a message, on a timer that may be late by `slack`. With `None` it
    /// is so near that the publisher should only yield.
    pub(crate) fn sleep_before(
        &self,
        number: u64,
        now: Nanos,
        slack: Duration,
    ) -> Option<Duration> {
        let wait = Duration::from_nanos(self.due(number, now).saturating_sub(now));
        Some(wait.checked_sub(slack)?.min(LONGEST_SLEEP))
    }

    /// Which of this many topics a message has.
    #[inline]
    pub(crate) fn position(&self, number: u64, topics: usize) -> usize {
        ((self.phase.first_topic(topics) as u64 + number) % topics as u64) as usize
    }

    #[inline]
    pub(crate) fn sequence(&self, number: u64) -> u64 {
        self.earlier + number + 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn paced(rate: f64, duration: Duration) -> Schedule {
        Schedule::new(
            &Phase { rate: Some(rate), duration, publishes: u64::MAX, is_warm_up: false },
            700,
            0,
        )
    }

    #[test]
    fn messages_are_evenly_spaced_however_late_it_is() {
        let schedule = paced(50_000.0, Duration::from_secs(10));
        assert_eq!(schedule.messages, 500_000);
        for now in [0, 5_000_000_000] {
            assert!(
                (0..500_000).all(|number| schedule.due(number, now) == 700 + (number + 1) * 20_000)
            );
        }
    }

    #[test]
    fn an_awkward_rate_neither_drifts_nor_loses_a_message() {
        let schedule = paced(30_000.0, Duration::from_hours(24));
        assert!(schedule.due(schedule.messages - 1, 0).abs_diff(700 + 86_400_000_000_000) <= 1);
        assert_eq!(paced(100.0, Duration::from_millis(290)).messages, 29);
    }
}
