//! How many different values one level takes, in bounded memory.

use ahash::{AHashSet, RandomState};

use super::report::LevelCardinality;

/// The count is exact up to this many values. Beyond, the standard error is about 1%.
const KEPT: usize = 16_384;

/// The levels in which volatile identifiers get a warning.
const NEAR_THE_ROOT: usize = 2;

/// Fixed, so that one capture always gives one estimate.
const KEYS: RandomState = RandomState::with_seeds(1, 2, 3, 4);

/// Keeps the hashes that start with `zeros` zero bits, and asks for one more when it is full.
#[derive(Default)]
pub(super) struct Cardinality {
    hashes: AHashSet<u64>,
    zeros: u32,
    topics: u64,
    /// The values that were ever kept, and how many of them look generated.
    sampled: u64,
    generated: u64,
}

impl Cardinality {
    pub(super) fn observe(&mut self, value: &str) {
        self.topics += 1;
        let hash = KEYS.hash_one(KEYS.hash_one(value));
        if hash.leading_zeros() >= self.zeros && self.hashes.insert(hash) {
            self.sampled += 1;
            self.generated += u64::from(looks_generated(value));
            while self.hashes.len() > KEPT {
                self.zeros += 1;
                self.hashes.retain(|hash| hash.leading_zeros() >= self.zeros);
            }
        }
    }

    /// `level` counts from 1.
    pub(super) fn report(&self, level: usize) -> LevelCardinality {
        let distinct = ((self.hashes.len() as u64) << self.zeros).min(self.topics);
        let are_generated = distinct >= 20 && self.generated * 2 > self.sampled;
        let seldom_repeat = distinct >= 1000 && distinct * 2 > self.topics;
        LevelCardinality {
            level,
            topics: self.topics,
            distinct,
            is_exact: self.zeros == 0,
            is_volatile: level <= NEAR_THE_ROOT
                && (are_generated || seldom_repeat || distinct >= 10_000),
        }
    }
}

/// As a UUID, a hash or a timestamp does.
fn looks_generated(value: &str) -> bool {
    value.bytes().filter(u8::is_ascii_digit).count() >= 8
}
