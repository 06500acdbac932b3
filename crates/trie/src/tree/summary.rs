//! A branch's summary of its children, which saves most lookups for children that it does not have.
//!
//! There is a word for each [`Kind`] of child. In the first three, a child's shape chooses a byte,
//! and the hash of its literal levels a bit of that. All tails have one shape, and a whole word.

use crate::shape::Shape;

/// The levels from one branch to the next.
pub(super) const STRIDE: usize = 2;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Branch,
    /// A leaf within a stride of the branch, with or without `#`.
    WithHash,
    WithoutHash,
    /// A leaf that is further down.
    Tail,
}

pub(super) const KINDS: usize = 4;

/// A child's bit in a summary.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Mark(u8);

impl Mark {
    /// The bytes of the shapes whose first level is literal, and of those with one level or two.
    pub(super) const LITERAL_FIRST: u64 = 0xff00_ff00_ff00_0000;
    pub(super) const ONE_LEVEL: u64 = 0x0000_0000_ffff_0000;
    pub(super) const TWO_LEVELS: u64 = 0xffff_ffff_0000_0000;

    /// For a child whose literal levels' hashes add up to `sum`.
    #[inline(always)]
    pub(super) fn new(kind: Kind, shape: Shape, sum: u32) -> Self {
        let bit = match kind {
            Kind::Tail => sum >> 26,
            _ => (1 << shape.depth() | shape.literals()) << 3 | sum >> 29,
        };
        Self((kind as u8) << 6 | bit as u8)
    }

    #[inline(always)]
    pub(super) fn word(self) -> usize {
        usize::from(self.0 / 64)
    }

    #[inline(always)]
    pub(super) fn bit(self) -> u64 {
        1 << (self.0 % 64)
    }
}

/// The shape that has each byte of a word, and what it adds to a child's hash. The first is unused.
pub(super) const fn forms(ends_in_hash: bool) -> [(Shape, u32); 8] {
    let mut forms = [(Shape::new(0, 0, false), 0); 8];
    let mut byte = 1_u32;
    while byte < 8 {
        let depth = byte.ilog2() as usize;
        let shape = Shape::new(depth, byte ^ 1 << depth, ends_in_hash);
        forms[byte as usize] = (shape, path_hash(0, depth, ends_in_hash));
        byte += 1;
    }
    forms
}

/// The marks of all the children that could match two levels, given the sum of the literal ones'
/// hashes for each choice of them.
#[inline(always)]
pub(super) fn marks(sums: [u32; 4]) -> u64 {
    let mark = |(shape, _): (Shape, u32)| {
        Mark::new(Kind::Branch, shape, sums[shape.literals() as usize % 4]).bit()
    };
    let [_, all @ ..] = const { forms(false) };
    all.map(mark).into_iter().fold(0, |marks, mark| marks | mark)
}

/// A child's hash, given its parent's and the sum of its own literal levels' hashes.
///
/// It comes to the same for a filter wherever its leaf hangs.
#[inline(always)]
pub(super) fn child_hash(parent: u32, shape: Shape, sum: u32) -> u32 {
    parent.wrapping_add(path_hash(sum, shape.depth(), shape.ends_in_hash()))
}

/// The hash of a node this many levels down, given the sum of the literal ones' hashes.
#[inline(always)]
pub(super) const fn path_hash(sum: u32, depth: usize, ends_in_hash: bool) -> u32 {
    // A `+` adds nothing to the sum, so this tells `a/+` from `a/+/+`, and both from `a/+/#`.
    sum.wrapping_add((2 * depth as u32 + ends_in_hash as u32).wrapping_mul(0x9e37_79b9))
}
