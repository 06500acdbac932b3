//! What every subscriber does with its copies: checks them, and in a paced run times them.

use std::cell::RefCell;
use std::time::Instant;

use hdrhistogram::Histogram;

use crate::shape::Probe;

/// The laps at the start of a run that its latency leaves out, while queues take their memory.
const WARM_UP_LAPS: u64 = 1;

thread_local!(pub(crate) static LATENCY: RefCell<Histogram<u64>> = RefCell::new(histogram()));

pub(crate) fn histogram() -> Histogram<u64> {
    Histogram::new_with_bounds(1, 1 << 40, 2).expect("the bounds are valid")
}

/// That each lap's message comes, once and in order.
#[derive(Clone, Copy)]
pub(crate) struct Check {
    next: u64,
    laps: u64,
    /// What a probe's time counts from, if the run is paced.
    origin: Option<Instant>,
}

impl Check {
    pub(crate) fn new(laps: u64, origin: Option<Instant>) -> Self {
        Self { next: 0, laps, origin }
    }

    pub(crate) fn is_done(&self) -> bool {
        self.next >= self.laps
    }

    #[inline]
    pub(crate) fn receive(&mut self, copies: impl Iterator<Item = Probe>) {
        let now = self.origin.map(|origin| origin.elapsed().as_nanos() as u64);
        for Probe { lap, due } in copies {
            assert_eq!(lap, self.next, "a copy was lost, repeated or reordered");
            self.next += 1;
            if let Some(now) = now.filter(|_| lap >= WARM_UP_LAPS) {
                LATENCY.with_borrow_mut(|latency| latency.saturating_record(now - due));
            }
        }
    }
}
