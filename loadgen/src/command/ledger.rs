//! The consumers' own accounting.

use std::time::Instant;

use hdrhistogram::Histogram;
use smallvec::SmallVec;
use topicroute::Payload;

use super::report;

/// A payload that lets its consumers account for it.
#[derive(Clone, Copy)]
pub(super) struct Probe {
    pub(super) publisher: usize,
    /// Counts the publisher's messages, from 1.
    pub(super) sequence: u64,
    pub(super) sent: Instant,
}

impl Payload for Probe {
    fn size(&self) -> usize {
        size_of::<Self>()
    }

    fn is_empty(&self) -> bool {
        false
    }
}

/// What some consumers have seen.
pub(super) struct Ledger {
    pub(super) received: u64,
    pub(super) duplicated: u64,
    pub(super) reordered: u64,
    pub(super) latency: Histogram<u64>,
    pub(super) last_receipt: Option<Instant>,
}

/// The highest sequence that one consumer has had from each publisher, by publisher.
pub(super) type Highest = SmallVec<[(usize, u64); 1]>;

impl Ledger {
    pub(super) fn new() -> Self {
        let latency = report::latency_histogram();
        Self { received: 0, duplicated: 0, reordered: 0, latency, last_receipt: None }
    }

    pub(super) fn record(&mut self, probe: &Probe, highest: &mut Highest, now: Instant) {
        let known = highest.binary_search_by_key(&probe.publisher, |&(publisher, _)| publisher);
        let at = known
            .inspect_err(|&at| highest.insert(at, (probe.publisher, 0)))
            .unwrap_or_else(|at| at);
        let highest = &mut highest[at].1;
        self.received += 1;
        self.duplicated += u64::from(probe.sequence == *highest);
        self.reordered += u64::from(probe.sequence < *highest);
        *highest = probe.sequence.max(*highest);
        self.latency.saturating_record(now.saturating_duration_since(probe.sent).as_nanos() as u64);
        self.last_receipt = Some(now);
    }

    pub(super) fn merged(mut self, other: Self) -> Self {
        self.received += other.received;
        self.duplicated += other.duplicated;
        self.reordered += other.reordered;
        self.latency += other.latency;
        self.last_receipt = self.last_receipt.max(other.last_receipt);
        self
    }

    /// How many of the copies that inboxes took never came out.
    pub(super) fn lost(&self, queued: u64) -> u64 {
        queued.saturating_sub(self.received - self.duplicated)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Lost, duplicated and reordered, when four copies were queued and these came out.
    fn faults(arrivals: &[(usize, u64)]) -> [u64; 3] {
        let (mut ledger, mut highest, sent) = (Ledger::new(), Highest::new(), Instant::now());
        for &(publisher, sequence) in arrivals {
            ledger.record(&Probe { publisher, sequence, sent }, &mut highest, sent);
        }
        [ledger.lost(4), ledger.duplicated, ledger.reordered]
    }

    #[test]
    fn each_kind_of_fault_is_found() {
        assert_eq!(faults(&[(0, 5), (3, 1), (0, 9), (3, 5)]), [0, 0, 0]);
        assert_eq!(faults(&[(0, 1), (0, 2), (0, 4)]), [1, 0, 0]);
        assert_eq!(faults(&[(0, 1), (0, 2), (0, 2), (0, 3), (0, 4)]), [0, 1, 0]);
        assert_eq!(faults(&[(0, 1), (0, 2), (0, 2), (0, 4)]), [1, 1, 0]);
        assert_eq!(faults(&[(0, 1), (0, 3), (0, 2), (0, 4)]), [0, 0, 1]);
    }
}
