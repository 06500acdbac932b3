//! Levels as the trie looks them up, and the hashes of the paths that they form.

use std::hash::{BuildHasher, Hasher};

use topicroute_topic::Levels;

use crate::shape::Shape;

/// The longest level that a symbol holds in place.
pub(crate) const INLINE_BYTES: usize = 16;

/// Marks the high word of a longer level. No UTF-8 text has this byte.
pub(crate) const LONG: u64 = 0xff << 56;

/// One level of a name or filter, hashed and ready to compare with a node's symbol.
#[derive(Clone, Copy)]
pub(crate) struct Level<'t> {
    /// Short text, padded with zeros, which no topic holds. For long text, `LONG` over its hash.
    pub(crate) words: [u64; 2],
    pub(crate) hash: u64,
    pub(crate) text: &'t [u8],
}

impl Level<'_> {
    pub(crate) const PLUS: Self = Self { words: [b'+' as u64, 0], hash: MIX, text: b"+" };

    #[inline(always)]
    pub(crate) fn is_long(&self) -> bool {
        self.words[1] >= LONG
    }

    pub(crate) fn is_plus(&self) -> bool {
        self.words == Self::PLUS.words
    }
}

/// One trie's hash keys. They are random, since clients choose the topics.
pub(crate) struct Keys {
    state: ahash::RandomState,
    /// Clears hash bits, so that tests can make collisions common.
    #[cfg(test)]
    mask: u64,
}

impl Keys {
    pub(crate) fn random() -> Self {
        Self {
            state: ahash::RandomState::new(),
            #[cfg(test)]
            mask: u64::MAX,
        }
    }

    #[cfg(test)]
    pub(crate) fn fixed(mask: u64) -> Self {
        Self { state: ahash::RandomState::with_seeds(1, 2, 3, 4), mask }
    }

    #[inline(always)]
    pub(crate) fn hash_text(&self, text: &[u8]) -> u64 {
        let mut hasher = self.state.build_hasher();
        hasher.write(text);
        self.masked(hasher.finish())
    }

    /// Hashes each of `levels`, which are those of `topic`.
    #[inline(always)]
    pub(crate) fn for_each_level<'t>(
        &self,
        topic: &'t str,
        levels: Levels<'t>,
        mut visit: impl FnMut(Level<'t>),
    ) {
        let mut start = 0;
        for text in levels.map(str::as_bytes) {
            visit(if text.len() <= INLINE_BYTES {
                let packed = pack(topic.as_bytes(), start, text.len());
                let hash = self.masked(self.state.hash_one(packed));
                Level { words: [packed as u64, (packed >> 64) as u64], hash, text }
            } else {
                let hash = self.hash_long_level(text);
                Level { words: [0, LONG | hash], hash, text }
            });
            start += text.len() + 1;
        }
    }

    /// Apart, so that it takes no registers from the loop over short levels.
    #[inline(never)]
    fn hash_long_level(&self, text: &[u8]) -> u64 {
        self.hash_text(text)
    }

    #[inline(always)]
    fn masked(&self, hash: u64) -> u64 {
        #[cfg(test)]
        let hash = hash & self.mask;
        hash
    }
}

/// The `length` bytes of `topic` from `start`, zero-padded.
#[inline(always)]
fn pack(topic: &[u8], start: usize, length: usize) -> u128 {
    const KEEP: [u128; INLINE_BYTES + 1] = {
        let mut masks = [u128::MAX; INLINE_BYTES + 1];
        let mut length = 0;
        while length < INLINE_BYTES {
            masks[length] = (1 << (8 * length)) - 1;
            length += 1;
        }
        masks
    };
    let window = match (topic[start..].first_chunk(), topic.last_chunk()) {
        (Some(window), _) => u128::from_le_bytes(*window),
        (None, Some(end)) => {
            let before = start + INLINE_BYTES - topic.len();
            u128::from_le_bytes(*end).wrapping_shr(8 * before as u32)
        }
        (None, None) => {
            topic[start..].iter().rev().fold(0, |rest, &byte| rest << 8 | u128::from(byte))
        }
    };
    window & KEEP[length]
}

/// An odd number whose bits have no pattern: 2⁶⁴ over the golden ratio.
const MIX: u64 = 0x9e37_79b9_7f4a_7c15;

/// The hash of a path that goes on by one level. A level's hash is random and secret already, so
/// all this must do is make their order count.
#[inline(always)]
pub(crate) fn extend(path: u64, level: u64) -> u64 {
    (path.rotate_left(29) ^ level).wrapping_mul(MIX)
}

/// The two hashes of a leaf in the tree.
#[derive(Clone, Copy)]
pub(crate) struct LeafHash {
    /// Leaves out the leaf's first level, so that all of `plant/<device>/cmd/#` share one.
    pub(crate) ending: u64,
    pub(crate) whole: u64,
}

impl LeafHash {
    /// A level counts for nothing where the shape has `+`.
    #[inline(always)]
    pub(crate) fn new(parent: u64, levels: [u64; 2], shape: Shape) -> Self {
        let hash = |at: usize| if shape.pluses()[at] { 0 } else { levels[at] };
        let ending = extend(parent, hash(1) ^ (1 + u64::from(shape.0)));
        Self { ending, whole: ending ^ hash(0) }
    }
}
