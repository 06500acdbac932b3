//! Sixteen lanes in plain Rust. This defines what the other two forms must do.

use std::array;

#[derive(Clone, Copy)]
pub(super) struct Vector([u8; 16]);

impl Vector {
    #[inline(always)]
    pub(super) fn load(bytes: &[u8; 16]) -> Self {
        Self(*bytes)
    }

    #[inline(always)]
    pub(super) fn splat(byte: u8) -> Self {
        Self([byte; 16])
    }

    /// All ones in each lane where the two are equal, and zero in the others.
    #[inline(always)]
    pub(super) fn equals(self, other: Self) -> Self {
        self.zip(other, |one, other| if one == other { u8::MAX } else { 0 })
    }

    #[inline(always)]
    pub(super) fn or(self, other: Self) -> Self {
        self.zip(other, |one, other| one | other)
    }

    #[inline(always)]
    pub(super) fn and_not(self, other: Self) -> Self {
        self.zip(other, |one, other| one & !other)
    }

    #[inline(always)]
    pub(super) fn wrapping_sub(self, other: Self) -> Self {
        self.zip(other, u8::wrapping_sub)
    }

    /// Sets bit `i` if lane `i` is all ones. Every lane must be that or zero.
    #[inline(always)]
    pub(super) fn mask(self) -> u16 {
        self.0.iter().rev().fold(0, |mask, &lane| mask << 1 | u16::from(lane >> 7))
    }

    /// Whether [`Self::mask`] would have a bit set.
    #[inline(always)]
    pub(super) fn any(self) -> bool {
        self.0 != [0; 16]
    }

    #[inline(always)]
    pub(super) fn sum(self) -> usize {
        self.0.iter().copied().map(usize::from).sum()
    }

    #[inline(always)]
    fn zip(self, other: Self, combine: impl Fn(u8, u8) -> u8) -> Self {
        Self(array::from_fn(|lane| combine(self.0[lane], other.0[lane])))
    }
}
