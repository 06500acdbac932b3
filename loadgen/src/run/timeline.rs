//! A phase over time, in memory that does not grow with it.

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

use crate::check::{Counts, Percentiles};
use crate::clock::Nanos;

/// When there are this many spans, each pair becomes one.
const MOST_SPANS: usize = 240;

/// The spell from the point before, or from the start, up to `seconds`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Point {
    pub(crate) seconds: f64,
    pub(crate) publishes_per_second: f64,
    pub(crate) matches_per_second: f64,
    pub(crate) unmatched_per_second: f64,
    pub(crate) deliveries_per_second: f64,
    pub(crate) latency_ns: Option<Percentiles>,
    pub(crate) resident_bytes: u64,
}

struct Span {
    until: Nanos,
    /// From the start of the phase.
    counts: Counts,
    resident: u64,
    latency: Histogram<u64>,
}

impl Span {
    fn extend(&mut self, mut next: Self) {
        next.latency += &self.latency;
        *self = next;
    }
}

pub(super) struct Timeline {
    spans: Vec<Span>,
    ticks_a_span: usize,
    /// How many more ticks the last span takes.
    room: usize,
}

impl Timeline {
    pub(super) fn new() -> Self {
        Self { spans: Vec::new(), ticks_a_span: 1, room: 0 }
    }

    pub(super) fn push(
        &mut self,
        until: Nanos,
        counts: Counts,
        latency: &Histogram<u64>,
        resident: u64,
    ) {
        let coarse = Histogram::new(2).expect("two figures are allowed");
        let mut span = Span { until, counts, resident, latency: coarse };
        span.latency += latency;
        if let Some(last) = self.spans.last_mut().filter(|_| self.room > 0) {
            self.room -= 1;
            return last.extend(span);
        }
        if self.spans.len() == MOST_SPANS {
            let mut spans = std::mem::take(&mut self.spans).into_iter();
            while let (Some(mut first), Some(second)) = (spans.next(), spans.next()) {
                first.extend(second);
                self.spans.push(first);
            }
            self.ticks_a_span *= 2;
        }
        self.spans.push(span);
        self.room = self.ticks_a_span - 1;
    }

    /// A last span that is short would have a wild rate, so it joins the one before.
    pub(super) fn finish(mut self, end: Nanos) -> Vec<Point> {
        let half_a_span = self.spans.first().map_or(0, |first| first.until / 2);
        while let [.., before, _] = &self.spans[..]
            && end < before.until + half_a_span
            && let Some((last, before)) = self.spans.pop().zip(self.spans.last_mut())
        {
            before.extend(last);
        }
        self.spans.last_mut().into_iter().for_each(|last| last.until = end);

        let mut before = (0, Counts::default());
        let point = |span: &Span| {
            let (from, counts) = std::mem::replace(&mut before, (span.until, span.counts));
            let rate = |read: fn(&Counts) -> u64| {
                (read(&span.counts) - read(&counts)) as f64 * 1e9
                    / (span.until - from).max(1) as f64
            };
            Point {
                seconds: span.until as f64 / 1e9,
                publishes_per_second: rate(|counts| counts.publishes),
                matches_per_second: rate(|counts| counts.matches),
                unmatched_per_second: rate(|counts| counts.unmatched),
                deliveries_per_second: rate(Counts::deliveries),
                latency_ns: Percentiles::of_any(&span.latency),
                resident_bytes: span.resident,
            }
        };
        self.spans.iter().map(point).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_run_has_few_points_and_keeps_its_rate_and_its_spike() {
        const TICK: Nanos = 250_000_000;
        let mut timeline = Timeline::new();
        for tick in 1..=5000 {
            let mut latency = Histogram::new(3).unwrap();
            latency.record(if tick == 77 { 200 } else { 10 }).unwrap();
            timeline.push(
                tick * TICK,
                Counts { publishes: tick * 25, ..Counts::default() },
                &latency,
                0,
            );
        }
        let points = timeline.finish(5000 * TICK);
        assert!((MOST_SPANS / 2..=MOST_SPANS).contains(&points.len()));
        assert!(points.iter().all(|point| point.publishes_per_second == 100.0));
        assert_eq!(points.iter().filter(|point| point.latency_ns.unwrap().max == 200).count(), 1);
        assert_eq!(points.last().unwrap().seconds, 1250.0);
    }
}
