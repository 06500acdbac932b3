//! A filter as writers work with it.

use std::ops::Range;

use topicroute_topic::TopicFilter;

use crate::hash::Keys;
use crate::raw::{Levels, Split};
use crate::shape::{MAX_DEPTH, Shape};
use crate::symbols::LONG_LEVEL;

pub(crate) struct Pattern<'a> {
    /// Every level but a final `#`. A `+` has a hash of zero.
    pub(crate) levels: Levels<'a>,
    pub(crate) ends_in_hash: bool,
    /// A bit for each level that is a wildcard. The last bit stands for all deeper levels too.
    wildcards: u64,
    /// Whether any level is long enough to be interned.
    pub(crate) has_long_level: bool,
}

impl<'a> Pattern<'a> {
    #[inline]
    pub(crate) fn new(filter: &'a TopicFilter, keys: &Keys, split: &'a mut Split) -> Self {
        let text = filter.as_str().as_bytes();
        let (mut wildcards, mut has_long_level) = (0, false);
        let levels = split.fill(
            text,
            #[inline(always)]
            |level| {
                if matches!(level.text, b"+" | b"#") {
                    wildcards |= 1 << level.position.min(63);
                    return 0;
                }
                if level.text.len() >= LONG_LEVEL {
                    std::hint::cold_path();
                    has_long_level = true;
                }
                keys.level(level)
            },
        );
        let ends_in_hash = text.ends_with(b"#");
        let levels = levels.take(levels.len() - usize::from(ends_in_hash));
        Self { levels, ends_in_hash, wildcards, has_long_level }
    }

    /// How many levels come before its first wildcard, up to 63, if it has one.
    #[inline]
    pub(crate) fn prefix(&self) -> Option<usize> {
        (self.wildcards != 0).then(|| self.wildcards.trailing_zeros() as usize)
    }

    /// Its shape, unless it is too deep.
    #[inline(always)]
    pub(crate) fn shape(&self) -> Option<Shape> {
        self.shape_of(0..self.levels.len())
    }

    /// The shape of these levels, unless they are too many. It has the `#` if it has the last.
    #[inline(always)]
    pub(crate) fn shape_of(&self, Range { start, end }: Range<usize>) -> Option<Shape> {
        let depth = end - start;
        if depth > MAX_DEPTH {
            return None;
        }
        let literals = if end < u64::BITS as usize {
            (!self.wildcards >> start & ((1 << depth) - 1)) as u32
        } else {
            (0..depth).map(|at| u32::from(self.levels.get(start + at) != b"+") << at).sum()
        };
        Some(Shape::new(depth, literals, self.ends_in_hash && end == self.levels.len()))
    }

    /// The sum of its literal levels' hashes.
    #[inline]
    pub(crate) fn hash(&self) -> u32 {
        self.levels.hash(0, self.levels.len())
    }
}
