//! A filter as writers work with it.

use topicroute_topic::TopicFilter;

use crate::hash::Keys;
use crate::shape::{MAX_DEPTH, Shape};
use crate::split::{Levels, Split};

pub(crate) struct Pattern<'a> {
    /// Every level but a final `#`. A `+` has a hash of zero.
    pub(crate) levels: Levels<'a>,
    pub(crate) ends_in_hash: bool,
    /// A bit for each of the first 32 levels that is not a wildcard.
    literals: u32,
    /// The levels before the first wildcard, if it has one.
    pub(crate) prefix: Option<usize>,
}

impl<'a> Pattern<'a> {
    #[inline]
    pub(crate) fn new(filter: &'a TopicFilter, keys: &Keys, split: &'a mut Split) -> Self {
        let text = filter.as_str().as_bytes();
        let (mut literals, mut prefix) = (0, None);
        let levels = split.fill(
            keys,
            text,
            #[inline(always)]
            |level| {
                if let b"+" | b"#" = level.bytes() {
                    prefix.get_or_insert(level.position);
                    return 0;
                }
                literals |= 1_u32.unbounded_shl(level.position as u32);
                level.hash()
            },
        );
        let ends_in_hash = text.ends_with(b"#");
        let levels = levels.take(levels.len() - usize::from(ends_in_hash));
        Self { levels, ends_in_hash, literals, prefix }
    }

    /// Its shape, unless it is too deep.
    #[inline]
    pub(crate) fn shape(&self) -> Option<Shape> {
        self.shape_from(0)
    }

    /// The shape of its levels from this depth on, unless there are too many.
    #[inline]
    pub(crate) fn shape_from(&self, depth: usize) -> Option<Shape> {
        if self.levels.len() > MAX_DEPTH {
            return Shape::of(self.levels.skip(depth), self.ends_in_hash);
        }
        Some(Shape::new(self.levels.len() - depth, self.literals >> depth, self.ends_in_hash))
    }

    /// The sum of its literal levels' hashes.
    #[inline]
    pub(crate) fn hash(&self) -> u32 {
        self.levels.hash(0, self.levels.len())
    }
}
