//! What should arrive beside what does. A broker's own counts are not trusted, or even known.

use std::time::{Duration, Instant};

use bytes::{Buf, BufMut, BytesMut};

use crate::command::ledger::{Highest, Ledger, Probe};

/// Stands for whichever member a group chooses.
pub(super) const ANY_MEMBER: usize = usize::MAX;

/// The bytes at the start of a payload that hold its probe.
pub(super) const PROBE_SIZE: usize = 16;

/// A probe has this many bits for the sequence, and the rest of a word for the publisher.
const SEQUENCE_BITS: u32 = 44;

pub(super) struct Books {
    pub(super) ledger: Ledger,
    /// Publishes and acknowledgements that the broker has yet to take in.
    pub(super) unfinished: u64,
    expected: u64,
    /// Each copy adds its fingerprint when it is expected, and takes it off when it arrives.
    balance: u64,
}

impl Books {
    pub(super) fn new() -> Self {
        Self { ledger: Ledger::new(), unfinished: 0, expected: 0, balance: 0 }
    }

    pub(super) fn expect(&mut self, probe: &Probe, subscriber: usize) {
        self.expected += 1;
        self.balance = self.balance.wrapping_add(fingerprint(probe, subscriber));
    }

    pub(super) fn record(
        &mut self,
        probe: &Probe,
        subscriber: usize,
        highest: &mut Highest,
        now: Instant,
    ) {
        let duplicated = self.ledger.duplicated;
        self.ledger.record(probe, highest, now);
        if self.ledger.duplicated == duplicated {
            self.balance = self.balance.wrapping_sub(fingerprint(probe, subscriber));
        }
    }

    /// Copies and acknowledgements that have yet to come.
    pub(super) fn outstanding(&self) -> u64 {
        self.ledger.lost(self.expected) + self.unfinished
    }

    /// Copies lost and copies duplicated. If the count is right and the copies are not, as when one
    /// goes to the wrong subscriber, there is at least one of each.
    pub(super) fn faults(&self) -> (u64, u64) {
        let Ledger { received, duplicated, .. } = self.ledger;
        let (lost, surplus) = (
            self.ledger.lost(self.expected),
            (received - duplicated).saturating_sub(self.expected),
        );
        let hidden = u64::from(lost + surplus == 0 && self.balance != 0);
        (lost + hidden, duplicated + surplus + hidden)
    }
}

fn identity(probe: &Probe) -> u64 {
    (probe.publisher as u64) << SEQUENCE_BITS | probe.sequence
}

fn fingerprint(probe: &Probe, subscriber: usize) -> u64 {
    ahash::RandomState::with_seeds(1, 2, 3, 4).hash_one((identity(probe), subscriber))
}

pub(super) fn write_probe(probe: &Probe, origin: Instant, out: &mut BytesMut) {
    out.put_u64(identity(probe));
    out.put_u64((probe.sent - origin).as_nanos() as u64);
}

pub(super) fn read_probe(mut payload: &[u8], origin: Instant) -> Option<Probe> {
    let (identity, sent) = (payload.try_get_u64().ok()?, payload.try_get_u64().ok()?);
    let (publisher, sequence) =
        ((identity >> SEQUENCE_BITS) as usize, identity % (1 << SEQUENCE_BITS));
    Some(Probe { publisher, sequence, sent: origin.checked_add(Duration::from_nanos(sent))? })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Lost and duplicated, when subscriber 0 should get messages 1 and 2, and these arrive.
    fn faults(arrivals: &[(usize, u64)]) -> (u64, u64) {
        let (mut books, mut highest, sent) =
            (Books::new(), [Highest::new(), Highest::new()], Instant::now());
        let probe = |sequence| Probe { publisher: 3, sequence, sent };
        (1..=2).for_each(|sequence| books.expect(&probe(sequence), 0));
        for &(subscriber, sequence) in arrivals {
            let mut payload = BytesMut::new();
            write_probe(&probe(sequence), sent, &mut payload);
            books.record(
                &read_probe(&payload, sent).unwrap(),
                subscriber,
                &mut highest[subscriber],
                sent,
            );
        }
        books.faults()
    }

    #[test]
    fn each_kind_of_fault_is_found() {
        assert_eq!(faults(&[(0, 1), (0, 2)]), (0, 0));
        assert_eq!(faults(&[(0, 2)]), (1, 0));
        assert_eq!(faults(&[(0, 1), (0, 1), (0, 2)]), (0, 1));
        assert_eq!(faults(&[(0, 1), (0, 2), (1, 2)]), (0, 1));
        assert_eq!(faults(&[(0, 1), (1, 2)]), (1, 1));
    }
}
