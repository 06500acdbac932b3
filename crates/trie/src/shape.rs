//! What is left of a filter, or of some of its levels, without the text.

use crate::bits::bits;

/// The most levels in a shape, not counting a final `#`.
pub(crate) const MAX_DEPTH: usize = if cfg!(topicroute_loom) { 4 } else { 32 };

/// How many levels there are, which are `+`, and whether `#` follows: `a/+/c/#` and `x/+/z/#` have
/// one shape. It is one word so that it takes one comparison.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Shape(u64);

impl Shape {
    const DEPTH_SHIFT: u32 = 32;
    const ENDS_IN_HASH: u64 = 1 << 40;

    #[inline(always)]
    pub(crate) const fn new(depth: usize, literals: u32, ends_in_hash: bool) -> Self {
        let hash = if ends_in_hash { Self::ENDS_IN_HASH } else { 0 };
        Self(literals as u64 | (depth as u64) << Self::DEPTH_SHIFT | hash)
    }

    /// A bit for each level that is not `+`.
    #[inline(always)]
    pub(crate) fn literals(self) -> u32 {
        self.0 as u32
    }

    /// Its levels, not counting a final `#`.
    #[inline(always)]
    pub(crate) fn depth(self) -> usize {
        usize::from((self.0 >> Self::DEPTH_SHIFT) as u8)
    }

    #[inline(always)]
    pub(crate) fn ends_in_hash(self) -> bool {
        self.0 & Self::ENDS_IN_HASH != 0
    }

    #[inline(always)]
    pub(crate) fn has_wildcard(self) -> bool {
        self.ends_in_hash() || self.literals().count_ones() as usize != self.depth()
    }

    /// Whether it can match this many levels of a name.
    #[inline(always)]
    pub(crate) fn fits(self, depth: usize) -> bool {
        (depth == self.depth()) | (self.ends_in_hash() & (depth > self.depth()))
    }

    /// Where its literal levels are.
    #[inline(always)]
    pub(crate) fn positions(self) -> impl Iterator<Item = usize> {
        bits(self.literals().into())
    }
}
