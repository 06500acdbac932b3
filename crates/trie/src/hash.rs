//! Keyed hashes of levels and of whole topics.
//!
//! A level's hash depends on its position, so the hash of a filter is just the sum of its literal
//! levels' hashes. A name hashes each level once, and then adds them up for any shape.

use std::hash::Hash;

use crate::raw::vector::{self, Chunk, LANES};
use crate::raw::{Level, Padded, Tail};

/// The bytes that take one round of the long hash.
const BLOCK: usize = 4 * LANES;

/// The positions that have a key of their own.
const KEYED_LEVELS: usize = 32;

/// One trie's keys. They are random, since clients choose the topics.
#[repr(C, align(16))]
pub(crate) struct Keys {
    /// For a short level, by its position. The first few serve longer text too.
    chunks: [Chunk; KEYED_LEVELS],
    salt: u64,
    salt_step: u64,
    values: ahash::RandomState,
    /// Clears hash bits, so that tests can make collisions common.
    #[cfg(any(test, fuzzing))]
    mask: u32,
}

/// For each length, a chunk that keeps just that many bytes.
const KEEP: Masks = {
    let mut masks = [[0xff; LANES]; LANES + 1];
    let mut length = 0;
    while length < LANES {
        masks[length] = ((1_u128 << (8 * length)) - 1).to_le_bytes();
        length += 1;
    }
    Masks(masks)
};

#[repr(align(16))]
struct Masks([Chunk; LANES + 1]);

/// Makes each bit of the result depend on every bit of `number`.
#[inline(always)]
fn fold(number: u64) -> u64 {
    /// An odd number whose bits have no pattern: 2⁶⁴ over the golden ratio.
    const SPREAD: u128 = 0x9e37_79b9_7f4a_7c15;

    let product = u128::from(number) * SPREAD;
    product as u64 ^ (product >> 64) as u64
}

impl Keys {
    #[cfg(not(fuzzing))]
    pub(crate) fn random() -> Self {
        Self::from_state(ahash::RandomState::new(), ahash::RandomState::new())
    }

    #[cfg(any(test, fuzzing))]
    pub(crate) fn fixed(mask: u32) -> Self {
        let state = || ahash::RandomState::with_seeds(1, 2, 3, 4);
        Self { mask, ..Self::from_state(state(), state()) }
    }

    fn from_state(source: ahash::RandomState, values: ahash::RandomState) -> Self {
        let word = |number: usize| source.hash_one(number);
        let chunk =
            |at| (u128::from(word(2 * at)) << 64 | u128::from(word(2 * at + 1))).to_le_bytes();
        Self {
            chunks: std::array::from_fn(chunk),
            salt: word(2 * KEYED_LEVELS),
            salt_step: word(2 * KEYED_LEVELS + 1) | 1,
            values,
            #[cfg(any(test, fuzzing))]
            mask: u32::MAX,
        }
    }

    #[inline(always)]
    pub(crate) fn level(&self, Level { text, chunk, position }: Level<'_>) -> u32 {
        let mut mixed = match KEEP.0.get(text.len()) {
            Some(keep) => vector::mix(chunk, keep, &self.chunks[position % KEYED_LEVELS]),
            None => self.mix_long_level(text, position % KEYED_LEVELS),
        };
        if position >= KEYED_LEVELS {
            mixed = fold(mixed ^ self.salt).wrapping_add(position as u64);
        }
        self.finish(mixed)
    }

    #[inline(always)]
    pub(crate) fn text(&self, text: &[u8]) -> u32 {
        if text.len() <= LANES {
            let tail = &mut Tail::default();
            return self.level(Level {
                text,
                chunk: Padded::new(text, tail).first_chunk(),
                position: 0,
            });
        }
        self.finish(self.mix_long(text, 0))
    }

    /// This calls the embedder's `Hash`.
    pub(crate) fn value(&self, value: &impl Hash) -> u32 {
        self.finish(self.values.hash_one(value))
    }

    /// Apart, so that it takes no registers from the loop over short levels.
    #[cold]
    #[inline(never)]
    fn mix_long_level(&self, text: &[u8], position: usize) -> u64 {
        self.mix_long(text, position)
    }

    /// For text of a chunk or more. Late chunks slide back to end with it: reading some bytes twice
    /// costs less than a loop whose trip count changes from one topic to the next.
    #[inline(always)]
    fn mix_long(&self, text: &[u8], position: usize) -> u64 {
        assert!(text.len() >= LANES);
        let (last, mut block) = (text.len() - LANES, 0);
        let mut mixed = self.salt_step.wrapping_mul((text.len() * KEYED_LEVELS + position) as u64);
        loop {
            for (index, key) in self.chunks[..BLOCK / LANES].iter().enumerate() {
                let chunk = text[last.min(block + index * LANES)..].first_chunk();
                let chunk = chunk.expect("a chunk starts at `last` or before");
                mixed = mixed.wrapping_add(vector::mix(chunk, &KEEP.0[LANES], key));
            }
            block += BLOCK;
            if block >= text.len() {
                return mixed;
            }
            mixed = fold(mixed ^ self.salt);
        }
    }

    #[inline(always)]
    fn finish(&self, mixed: u64) -> u32 {
        let hash = fold(mixed) as u32;
        #[cfg(any(test, fuzzing))]
        let hash = hash & self.mask;
        hash
    }
}

#[cfg(all(test, not(topicroute_loom)))]
mod tests {
    use std::collections::HashSet;

    use super::*;
    use crate::raw::Split;

    fn level(keys: &Keys, text: &str, position: usize) -> u32 {
        let (text, tail) = (text.as_bytes(), &mut Tail::default());
        keys.level(Level { text, chunk: Padded::new(text, tail).first_chunk(), position })
    }

    fn seeded(seed: u64) -> Keys {
        let state = || ahash::RandomState::with_seeds(seed, 2, 3, 4);
        Keys::from_state(state(), state())
    }

    #[test]
    fn a_levels_hash_does_not_depend_on_what_is_around_it() {
        let keys = seeded(1);
        for length in 0..150 {
            let own = String::from_iter(('a'..='z').cycle().take(length));
            for (before, after) in
                [0, 1, 15, 16, 70].into_iter().flat_map(|n| (0..20).map(move |m| (n, m)))
            {
                let text = format!("{}{own}{}", "/".repeat(before), "/".repeat(after));
                let hash = Split::default()
                    .fill(text.as_bytes(), |it| keys.level(it))
                    .hash(before, before + 1);
                assert_eq!(hash, level(&keys, &own, before), "{text}");
            }
        }
    }

    #[test]
    fn every_byte_the_length_and_the_position_count() {
        let (keys, mut hashes, mut count) = (seeded(1), HashSet::new(), 0);
        for length in 1..150 {
            let changed =
                (0..length).map(|at| format!("{}y{}", "x".repeat(at), "x".repeat(length - at - 1)));
            let plain = [1, 2, 33, 65].map(|position| level(&keys, &"x".repeat(length), position));
            hashes.extend(changed.map(|text| level(&keys, &text, 1)).chain(plain));
            count += length + plain.len();
        }
        assert_eq!(hashes.len(), count);
    }

    #[test]
    fn no_pair_of_levels_collides_more_than_chance_allows_over_all_keys() {
        const KEYS: u64 = 6400;
        let uuid = |last| format!("123e4567-e89b-12d3-a456-42661417400{last}");
        for pair in [
            ["DDATA", "DCMD"],
            ["a", "b"],
            ["", "a"],
            ["dev-0001", "dev-0002"],
            [&uuid(0), &uuid(1)],
        ] {
            let differences = Vec::from_iter(
                (0..KEYS)
                    .map(seeded)
                    .map(|keys| level(&keys, pair[0], 2) ^ level(&keys, pair[1], 2)),
            );
            // Each six bits should agree under about a hundred of the keys.
            for shift in [0, 8, 20, 26] {
                let equal = differences.iter().filter(|&&bits| bits >> shift & 63 == 0).count();
                assert!((60..140).contains(&equal), "{pair:?} agree {equal} times at bit {shift}");
            }
        }
    }
}
