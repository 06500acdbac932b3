//! Sixteen lanes in an SSE2 register. `portable.rs` says what each method does.

#![allow(unsafe_code)]

use std::arch::x86_64::*;

#[derive(Clone, Copy)]
pub(super) struct Vector(__m128i);

impl Vector {
    #[inline(always)]
    pub(super) fn load(bytes: &[u8; 16]) -> Self {
        // SAFETY: the build enables SSE2, and the load reads exactly these 16 bytes, at any alignment.
        Self(unsafe { _mm_loadu_si128(bytes.as_ptr().cast()) })
    }

    #[inline(always)]
    pub(super) fn splat(byte: u8) -> Self {
        // SAFETY: the build enables SSE2.
        Self(unsafe { _mm_set1_epi8(byte as i8) })
    }

    #[inline(always)]
    pub(super) fn equals(self, other: Self) -> Self {
        // SAFETY: the build enables SSE2.
        Self(unsafe { _mm_cmpeq_epi8(self.0, other.0) })
    }

    #[inline(always)]
    pub(super) fn or(self, other: Self) -> Self {
        // SAFETY: the build enables SSE2.
        Self(unsafe { _mm_or_si128(self.0, other.0) })
    }

    #[inline(always)]
    pub(super) fn and_not(self, other: Self) -> Self {
        // SAFETY: the build enables SSE2.
        Self(unsafe { _mm_andnot_si128(other.0, self.0) })
    }

    #[inline(always)]
    pub(super) fn wrapping_sub(self, other: Self) -> Self {
        // SAFETY: the build enables SSE2.
        Self(unsafe { _mm_sub_epi8(self.0, other.0) })
    }

    #[inline(always)]
    pub(super) fn mask(self) -> u16 {
        // SAFETY: the build enables SSE2.
        unsafe { _mm_movemask_epi8(self.0) as u16 }
    }

    #[inline(always)]
    pub(super) fn any(self) -> bool {
        self.mask() != 0
    }

    #[inline(always)]
    pub(super) fn sum(self) -> usize {
        // SAFETY: the build enables SSE2.
        unsafe {
            let halves = _mm_sad_epu8(self.0, _mm_setzero_si128());
            (_mm_extract_epi16::<0>(halves) + _mm_extract_epi16::<4>(halves)) as usize
        }
    }
}
