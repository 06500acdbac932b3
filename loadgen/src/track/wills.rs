//! Which wills have fallen due.

use ahash::AHashMap;

/// A member's wills are numbered round and round, over this many connections.
const CONNECTIONS: u64 = 256;

/// The will of one connection.
pub(crate) struct Will {
    pub(super) number: u64,
    pub(crate) payload: Vec<u8>,
    pub(crate) retain: bool,
}

#[derive(Default)]
pub(super) struct Wills {
    /// The sequence number that each was given as it fell due.
    due: AHashMap<u64, u64>,
    /// Copies of the others. A broker can publish a will before its client knows of the loss.
    early: AHashMap<u64, u64>,
}

impl Wills {
    /// The number for a member's next connection.
    pub(super) fn number(&mut self, member: usize, connections: u64) -> u64 {
        let number = member as u64 * CONNECTIONS + connections % CONNECTIONS;
        self.due.remove(&number);
        number
    }

    /// With sequence 0, its copies are passed over.
    pub(super) fn fall_due(&mut self, will: &Will, sequence: u64) {
        self.due.insert(will.number, sequence);
        if sequence == 0 {
            self.early.remove(&will.number);
        }
    }

    pub(super) fn receive(&mut self, number: u64) -> u64 {
        self.due.get(&number).copied().unwrap_or_else(|| {
            *self.early.entry(number).or_default() += 1;
            0
        })
    }

    /// Each member whose will came and was never due, with the number of copies.
    pub(super) fn take_undue(&mut self) -> Vec<(usize, u64)> {
        let mut undue = Vec::from_iter(
            self.early.drain().map(|(number, copies)| ((number / CONNECTIONS) as usize, copies)),
        );
        undue.sort_unstable();
        undue
    }
}
