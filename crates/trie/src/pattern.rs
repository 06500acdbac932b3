//! A filter as writers work with it.

use topicroute_topic::TopicFilter;

use crate::hash::Keys;
use crate::key::Selection;
use crate::split::{Level, Split};

pub(crate) struct Pattern<'a> {
    pub(crate) text: &'a [u8],
    /// Every level but a final `#`. A `+` has a hash of zero.
    pub(crate) levels: &'a [Level],
    pub(crate) ends_in_hash: bool,
    /// A bit for each of the first 32 levels that is not `+`.
    pub(crate) literals: u32,
    pub(crate) has_plus: bool,
    /// The sum of the levels' hashes.
    pub(crate) hash: u32,
}

impl<'a> Pattern<'a> {
    #[inline]
    pub(crate) fn new(filter: &'a TopicFilter, keys: &Keys, split: &'a mut Split) -> Self {
        let text = filter.as_str().as_bytes();
        let (mut literals, mut has_plus, mut sum) = (0, false, 0_u32);
        split.fill(keys, text, |level| {
            if let [wildcard @ (b'+' | b'#')] = level.bytes() {
                has_plus |= *wildcard == b'+';
                return 0;
            }
            let hash = level.hash();
            literals |= 1_u32.unbounded_shl(level.position as u32);
            sum = sum.wrapping_add(hash);
            hash
        });
        let (levels, ends_in_hash) = (split.levels(), text.ends_with(b"#"));
        let levels = &levels[..levels.len() - usize::from(ends_in_hash)];
        Self { text, levels, ends_in_hash, literals, has_plus, hash: sum }
    }

    pub(crate) fn has_wildcard(&self) -> bool {
        self.has_plus || self.ends_in_hash
    }

    pub(crate) fn is_plus(&self, level: Level) -> bool {
        self.text[level.range()] == *b"+"
    }

    /// Its literal levels, if it has up to 32 levels.
    #[inline]
    pub(crate) fn selection(&self) -> Selection<'a> {
        Selection { text: self.text, levels: self.levels, chosen: self.literals }
    }
}
