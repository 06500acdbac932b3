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
    pub(crate) const PLUS_WORDS: [u64; 2] = [b'+' as u64, 0];

    #[inline(always)]
    pub(crate) fn is_long(&self) -> bool {
        self.words[1] >= LONG
    }

    pub(crate) fn is_plus(&self) -> bool {
        self.words == Self::PLUS_WORDS
    }
}

/// One trie's hash keys. They are random, since clients choose the topics.
pub(crate) struct Keys {
    state: ahash::RandomState,
    plus_hash: u64,
    /// Clears hash bits, so that tests can make collisions common.
    #[cfg(test)]
    mask: u64,
}

impl Keys {
    pub(crate) fn random() -> Self {
        let state = ahash::RandomState::new();
        Self {
            plus_hash: state.hash_one(b'+'),
            state,
            #[cfg(test)]
            mask: u64::MAX,
        }
    }

    #[cfg(test)]
    pub(crate) fn fixed(mask: u64) -> Self {
        Self { state: ahash::RandomState::with_seeds(1, 2, 3, 4), plus_hash: 0, mask }
    }

    #[inline(always)]
    pub(crate) fn plus(&self) -> Level<'static> {
        Level { words: Level::PLUS_WORDS, hash: self.plus_hash, text: b"+" }
    }

    #[inline(always)]
    pub(crate) fn hash_text(&self, text: &[u8]) -> u64 {
        let mut hasher = self.state.build_hasher();
        hasher.write(text);
        self.masked(hasher.finish())
    }

    /// Hashes each of `levels`, which are those of `topic`.
    #[inline(always)]
    pub(crate) fn levels<'t>(
        &self,
        topic: &'t str,
        levels: Levels<'t>,
    ) -> impl Iterator<Item = Level<'t>> {
        let mut start = 0;
        levels.map(move |level| {
            let text = level.as_bytes();
            let level = if text.len() <= INLINE_BYTES {
                let packed = pack(topic.as_bytes(), start, text.len());
                let hash = self.masked(self.state.hash_one(packed));
                Level { words: [packed as u64, (packed >> 64) as u64], hash, text }
            } else {
                let hash = self.hash_text(text);
                Level { words: [0, LONG | hash], hash, text }
            };
            start += text.len() + 1;
            level
        })
    }

    #[inline(always)]
    fn masked(&self, hash: u64) -> u64 {
        #[cfg(test)]
        let hash = hash & self.mask;
        hash
    }
}

/// The `length` bytes of `topic` from `start`, zero-padded, without a branch on their number.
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
    let Some(last) = topic.len().checked_sub(INLINE_BYTES) else {
        let bytes = topic[start..start + length].iter().rev();
        return bytes.fold(0, |packed, &byte| packed << 8 | u128::from(byte));
    };
    let from = start.min(last);
    let window = topic[from..].first_chunk().expect("the window starts at `last` or before");
    u128::from_le_bytes(*window).wrapping_shr(8 * (start - from) as u32) & KEEP[length]
}

/// The hash of a path that goes on by one level.
#[inline(always)]
pub(crate) fn extend(path: u64, level: u64) -> u64 {
    let product = u128::from(path ^ level) * 0x9e37_79b9_7f4a_7c15;
    product as u64 ^ (product >> 64) as u64
}

/// The two hashes of a leaf.
#[derive(Clone, Copy)]
pub(crate) struct LeafHash {
    /// Leaves out the leaf's first level, so that all of `plant/<device>/cmd/#` share one.
    pub(crate) ending: u64,
    pub(crate) whole: u64,
}

impl LeafHash {
    #[inline(always)]
    pub(crate) fn new(parent: u64, [first, second]: [&Level<'_>; 2], shape: Shape) -> Self {
        let ending = extend(parent.wrapping_add(1 + shape.number()), second.hash);
        Self { ending, whole: extend(ending, first.hash) }
    }
}
