//! Timing the publishes that go into the histograms.

use std::time::{Duration, Instant};

use super::core::Core;
use crate::effects::buffer::Effects;
use crate::effects::metrics;
use crate::types::published::Published;

#[derive(Clone, Copy)]
pub(crate) struct Sample {
    pub(super) started: Instant,
    match_duration: Duration,
}

/// Runs the match of this thread's next few publishes, and times it only if one is sampled.
#[inline]
pub(crate) fn time_match<P, T>(
    core: &Core<P>,
    publishes: usize,
    effects: &mut Effects<'_, P>,
    find: impl FnOnce() -> T,
) -> (T, Option<Sample>) {
    let is_sampled =
        (effects.tally.publishes.get()..).take(publishes).any(|n| core.sampling.takes(n));
    let started = is_sampled.then(|| effects.read_clock());
    let found = find();
    let sample = started.map(|started| {
        let elapsed = effects.read_clock().saturating_duration_since(started);
        Sample { started, match_duration: elapsed / publishes as u32 }
    });
    (found, sample)
}

/// The timing of a batch's match, if this thread's next publish is one of those sampled.
#[inline]
pub(super) fn if_sampled<P>(
    core: &Core<P>,
    sample: Option<Sample>,
    effects: &Effects<'_, P>,
) -> Option<Sample> {
    sample.filter(|_| core.sampling.takes(effects.tally.publishes.get()))
}

/// Puts a sampled publish into the histograms. No lock may be held.
#[inline]
pub(super) fn record<P>(
    sample: Option<Sample>,
    published: &Published,
    effects: &mut Effects<'_, P>,
) {
    if let Some(sample) = sample {
        let labels = &effects.tally.labels;
        effects.call(|| metrics::record_publish(labels, sample.match_duration, published.copies()));
    }
}
