//! The publishers' and consumers' own counts, in this process. The router's counts are not taken on trust.

use std::mem;

use crossbeam_utils::CachePadded;

use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;
use topicroute_cli::text::quoted;

use super::counts::Counts;
use super::latencies::{Latencies, record};
use super::naive;
use super::samples::{Samples, Seen, Whom};
use crate::clock::{Clock, Nanos};
use crate::mix::mix;

/// What a message carries, so that its consumers can account for it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Probe {
    pub(crate) publisher: u32,
    /// The message's number in the whole run, from 1.
    pub(crate) sequence: u64,
    /// When it was planned for, or if there was no plan, published.
    pub(crate) sent: Nanos,
}

impl Probe {
    #[inline]
    fn fingerprint(&self) -> u64 {
        mix(self.sequence)
    }
}

/// The highest sequence that one consumer has had from each publisher, through each group or none.
#[derive(Default)]
pub(crate) struct Highest(SmallVec<[(u64, u64); 1]>);

impl Highest {
    #[inline]
    pub(crate) fn of(&mut self, probe: &Probe, whom: Whom) -> &mut u64 {
        let source = u64::from(probe.publisher) ^ whom.group();
        let known = self.0.binary_search_by_key(&source, |&(source, _)| source);
        let at = known.inspect_err(|&at| self.0.insert(at, (source, 0))).unwrap_or_else(|at| at);
        &mut self.0[at].1
    }
}

/// One thread's counts.
pub(crate) struct Ledger {
    pub(crate) counts: Counts,
    pub(crate) seen: Vec<Seen>,
    pub(crate) last_publish: Nanos,
    pub(crate) last_receipt: Nanos,
    /// The cause of the first stray.
    pub(crate) complaint: Option<String>,
    latencies: Latencies,
}

impl Ledger {
    fn new(samples: usize) -> Self {
        Self {
            counts: Counts::default(),
            seen: vec![Seen::default(); samples],
            last_publish: 0,
            last_receipt: 0,
            complaint: None,
            latencies: Latencies::new(),
        }
    }

    #[inline]
    pub(crate) fn publish(&mut self, matches: usize, sample: Option<u16>) {
        self.counts.publishes += 1;
        self.counts.matches += matches as u64;
        self.counts.unmatched += u64::from(matches == 0);
        if let Some(sample) = sample {
            self.counts.checked += 1;
            self.seen[usize::from(sample)].publishes += 1;
        }
    }

    /// Expects this many copies.
    #[inline]
    pub(crate) fn owe(&mut self, probe: &Probe, copies: u64) {
        self.counts.owed += copies;
        self.counts.balance =
            self.counts.balance.wrapping_add(probe.fingerprint().wrapping_mul(copies));
    }

    /// Takes in a copy that was [owed](Self::owe), and checks its order against any `highest`.
    #[inline]
    pub(crate) fn receive(&mut self, probe: &Probe, highest: Option<&mut u64>) {
        self.counts.received += 1;
        if let Some(highest) = highest {
            if probe.sequence == *highest {
                return self.counts.repeated += 1;
            }
            self.counts.late += u64::from(probe.sequence < *highest);
            *highest = probe.sequence.max(*highest);
        }
        self.counts.balance = self.counts.balance.wrapping_sub(probe.fingerprint());
    }

    /// Notes whom a copy of a sampled publish was for.
    #[inline]
    pub(crate) fn witness(&mut self, sample: u16, whom: Whom) {
        self.seen[usize::from(sample)].copies.add(whom.0);
    }

    /// Objects to a copy that none of its subscriber's filters is for.
    pub(crate) fn vet(&mut self, topic: &str, filters: &[String]) {
        if !filters.iter().any(|filter| naive::matches(filter, topic)) {
            self.object(|| format!("{} reached a subscriber with no filter for it", quoted(topic)));
        }
    }

    pub(crate) fn object(&mut self, complaint: impl FnOnce() -> String) {
        self.counts.strays += 1;
        self.complaint.get_or_insert_with(complaint);
    }

    #[inline]
    pub(crate) fn time_delivery(&mut self, probe: &Probe, now: Nanos) {
        record(&mut self.latencies.delivery, now.saturating_sub(probe.sent));
    }

    #[inline]
    pub(crate) fn time_lag(&mut self, probe: &Probe, now: Nanos) {
        record(&mut self.latencies.lag, now.saturating_sub(probe.sent));
    }
}

/// Every thread's counts, and their clock.
pub(crate) struct Ledgers {
    pub(crate) samples: Samples,
    pub(crate) clock: Clock,
    all: Box<[CachePadded<Mutex<Ledger>>]>,
}

impl Ledgers {
    pub(crate) fn new(threads: usize, samples: Samples) -> Self {
        let all = (0..threads).map(|_| Mutex::new(Ledger::new(samples.all.len())).into()).collect();
        Self { samples, clock: Clock::start(), all }
    }

    #[inline]
    pub(crate) fn lock(&self, thread: usize) -> MutexGuard<'_, Ledger> {
        self.all[thread].lock()
    }

    pub(crate) fn counts(&self) -> Counts {
        let mut counts = Counts::default();
        self.all.iter().for_each(|ledger| counts += ledger.lock().counts);
        counts
    }

    /// Moves the latencies to `into`. They are swapped for `spare`, so that no thread waits.
    pub(crate) fn take_latencies(&self, into: &mut Latencies, spare: &mut Latencies) {
        for ledger in &self.all {
            mem::swap(&mut ledger.lock().latencies, spare);
            into.add(spare);
            spare.clear();
        }
    }

    /// Adds up all but the latencies, and starts afresh.
    pub(crate) fn close(&self) -> Ledger {
        let mut total = Ledger::new(self.samples.all.len());
        for mut ledger in self.all.iter().map(|ledger| ledger.lock()) {
            total.counts += mem::take(&mut ledger.counts);
            total.last_publish = total.last_publish.max(ledger.last_publish);
            total.last_receipt = total.last_receipt.max(ledger.last_receipt);
            total.complaint = total.complaint.or(ledger.complaint.take());
            for (total, seen) in total.seen.iter_mut().zip(ledger.seen.iter_mut().map(mem::take)) {
                total.publishes += seen.publishes;
                total.copies.merge(seen.copies);
            }
        }
        total
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Lost, duplicated and reordered, when subscriber 0 is owed messages 1 to 4 of one publisher,
    /// and these come to subscribers 0 and 1.
    fn faults(arrivals: [&[u64]; 2], dropped: u64) -> [u64; 3] {
        let (mut ledger, probe) =
            (Ledger::new(0), |sequence| Probe { publisher: 3, sequence, sent: 0 });
        (1..=4).for_each(|sequence| ledger.owe(&probe(sequence), 1));
        for (whom, sequences) in [Whom(0), Whom(1)].into_iter().zip(arrivals) {
            let mut highest = Highest::default();
            for probe in sequences.iter().copied().map(probe) {
                ledger.receive(&probe, Some(highest.of(&probe, whom)));
            }
        }
        let faults = ledger.counts.faults(dropped);
        [faults.lost, faults.duplicated, faults.reordered]
    }

    #[test]
    fn each_kind_of_fault_is_found() {
        assert_eq!(faults([&[1, 2, 3, 4], &[]], 0), [0, 0, 0]);
        assert_eq!(faults([&[1, 2, 4], &[]], 1), [0, 0, 0]);
        assert_eq!(faults([&[1, 2, 4], &[]], 0), [1, 0, 0]);
        assert_eq!(faults([&[1, 2, 2, 3, 4], &[]], 0), [0, 1, 0]);
        assert_eq!(faults([&[1, 2, 3, 1, 4], &[]], 0), [0, 1, 0]);
        assert_eq!(faults([&[1, 2, 2, 4], &[]], 0), [1, 1, 0]);
        assert_eq!(faults([&[1, 2, 1, 4], &[]], 0), [1, 1, 0]);
        assert_eq!(faults([&[1, 3, 2, 4], &[]], 0), [0, 0, 1]);
        assert_eq!(faults([&[1, 2, 3, 4], &[2]], 0), [0, 1, 0]);
        assert_eq!(faults([&[1, 2, 3], &[2]], 0), [1, 1, 0]);
    }
}
