use crate::pattern::Pattern;
use crate::split::bits;

/// The most levels before any `#` in a shape that has a table.
pub(super) const MAX_DEPTH: usize = if cfg!(topicroute_loom) { 3 } else { 32 };

/// What is left of a filter without its text: `a/+/c/#` and `x/+/z/#` have one shape.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Shape {
    /// A bit for each level that is not a wildcard.
    pub(super) literals: u32,
    depth: u8,
    pub(super) ends_in_hash: bool,
}

impl Shape {
    /// The pattern's shape, unless it is too deep.
    #[inline]
    pub(super) fn of(pattern: &Pattern<'_>) -> Option<Self> {
        let (literals, depth) = (pattern.literals, pattern.levels.len());
        (depth <= MAX_DEPTH).then_some(Self {
            literals,
            depth: depth as u8,
            ends_in_hash: pattern.ends_in_hash,
        })
    }

    /// Its levels, not counting a final `#`.
    #[inline(always)]
    pub(super) fn depth(self) -> usize {
        self.depth.into()
    }

    /// Where its literal levels are.
    #[inline(always)]
    pub(super) fn positions(self) -> impl Iterator<Item = usize> {
        bits(self.literals.into())
    }
}
