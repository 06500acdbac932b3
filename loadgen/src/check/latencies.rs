//! Histograms of times.

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

use crate::clock::Nanos;

/// Nanoseconds, to three figures.
#[derive(Clone)]
pub(crate) struct Latencies {
    /// From a publish, or its planned time, to a receipt.
    pub(crate) delivery: Histogram<u64>,
    /// From the planned time to the publish.
    pub(crate) lag: Histogram<u64>,
}

impl Latencies {
    pub(crate) fn new() -> Self {
        let empty = || Histogram::new(3).expect("three figures are allowed");
        Self { delivery: empty(), lag: empty() }
    }

    pub(crate) fn add(&mut self, other: &Self) {
        self.delivery += &other.delivery;
        self.lag += &other.lag;
    }

    pub(crate) fn clear(&mut self) {
        self.delivery.reset();
        self.lag.reset();
    }
}

#[inline]
pub(crate) fn record(histogram: &mut Histogram<u64>, time: Nanos) {
    histogram.record(time).expect("it grows to fit");
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Percentiles {
    pub(crate) p50: u64,
    pub(crate) p99: u64,
    pub(crate) p999: u64,
    pub(crate) max: u64,
}

impl Percentiles {
    /// All are 0 if nothing was timed.
    pub(crate) fn of(times: &Histogram<u64>) -> Self {
        let [p50, p99, p999] = [0.5, 0.99, 0.999].map(|share| times.value_at_quantile(share));
        Self { p50, p99, p999, max: times.max() }
    }

    pub(crate) fn of_any(times: &Histogram<u64>) -> Option<Self> {
        (!times.is_empty()).then(|| Self::of(times))
    }

    pub(crate) fn named(&self) -> [(&'static str, u64); 4] {
        [("p50", self.p50), ("p99", self.p99), ("p99.9", self.p999), ("max", self.max)]
    }
}
