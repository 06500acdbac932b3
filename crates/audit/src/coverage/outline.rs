//! A filter's first levels in two numbers, which rule out most pairs that share no name.

use ahash::RandomState;
use topicroute::TopicFilter;

/// Fixed, so that a contract always takes the same steps.
const KEYS: RandomState = RandomState::with_seeds(1, 2, 3, 4);

/// Set in the byte of a level that is there. The other bits are from its hash.
const PRESENT: u8 = 0x80;

/// A byte for each of 16 levels, and which of its bits are the same in all of the filter's names.
#[derive(Clone, Copy)]
pub(super) struct Outline {
    bits: u128,
    fixed: u128,
}

impl Outline {
    pub(super) fn of(filter: &TopicFilter) -> Self {
        let (mut bits, mut fixed) = ([0; 16], [u8::MAX; 16]);
        for (depth, level) in filter.levels().take(bits.len()).enumerate() {
            match level {
                "#" => fixed[depth..].fill(0),
                "+" => (bits[depth], fixed[depth]) = (PRESENT, PRESENT),
                _ => bits[depth] = PRESENT | KEYS.hash_one(level) as u8,
            }
        }
        Self { bits: u128::from_le_bytes(bits), fixed: u128::from_le_bytes(fixed) }
    }

    /// It is never false for filters that do share a name.
    pub(super) fn may_overlap(self, other: Self) -> bool {
        (self.bits ^ other.bits) & self.fixed & other.fixed == 0
    }
}
