//! The forms that the way from a branch to one of its children can take.

/// The levels from one branch to the next. A leaf is one or two below its branch.
pub(super) const STRIDE: usize = 2;

/// What comes after a step's levels.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Then {
    /// More levels, so the step leads to a branch.
    More,
    Hash,
    End,
}

/// How many levels a step takes, which of them are literal, and what follows. The low three bits
/// are a bit for each literal level, under a one that marks how many levels there are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Step(u8);

impl Step {
    #[inline(always)]
    pub(super) fn new(length: usize, literals: u32, then: Then) -> Self {
        Self((then as u8) << 3 | 1 << length | literals as u8)
    }

    pub(super) fn length(self) -> usize {
        (self.0 % 8).ilog2() as usize
    }

    #[inline(always)]
    pub(super) fn literals(self) -> u32 {
        const LITERALS: [u8; 8] = [0, 0, 0, 1, 0, 1, 2, 3];
        LITERALS[usize::from(self.0 % 8)].into()
    }

    pub(super) fn ends_in_hash(self) -> bool {
        self.0 >> 3 == Then::Hash as u8
    }

    /// The bit that a child with this hash has in its parent's summary. Each step has eight.
    #[inline(always)]
    pub(super) fn mark(self, hash: u32) -> Mark {
        Mark(self.0 << 3 | (hash >> 29) as u8)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Mark(u8);

impl Mark {
    /// The marks, in each word, of the steps whose first level is literal.
    pub(super) const LITERAL_FIRST: u64 = 0xff00_ff00_ff00_0000;

    /// A summary has a word for each [`Then`].
    pub(super) fn word(self) -> usize {
        usize::from(self.0 / 64)
    }

    #[inline(always)]
    pub(super) fn bit(self) -> u64 {
        1 << (self.0 % 64)
    }
}

/// A node's hash, given the sum of the hashes of all the literal levels on the way to it.
#[inline(always)]
pub(super) fn node_hash(path: u32, depth: usize, then: Then) -> u32 {
    // A `+` adds nothing to the sum, so this tells `a/+` from `a/+/+`, and both from `a/+/#`.
    path.wrapping_add((2 * depth as u32 + u32::from(then == Then::Hash)).wrapping_mul(0x9e37_79b9))
}
