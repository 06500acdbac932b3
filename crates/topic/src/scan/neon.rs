//! Sixteen lanes in a NEON register. `portable.rs` says what each method does.

#![allow(unsafe_code)]

use std::arch::aarch64::*;

#[derive(Clone, Copy)]
pub(super) struct Vector(uint8x16_t);

impl Vector {
    #[inline(always)]
    pub(super) fn load(bytes: &[u8; 16]) -> Self {
        // SAFETY: the build enables NEON, and the load reads exactly these 16 bytes, at any alignment.
        Self(unsafe { vld1q_u8(bytes.as_ptr()) })
    }

    #[inline(always)]
    pub(super) fn splat(byte: u8) -> Self {
        // SAFETY: the build enables NEON.
        Self(unsafe { vdupq_n_u8(byte) })
    }

    #[inline(always)]
    pub(super) fn equals(self, other: Self) -> Self {
        // SAFETY: the build enables NEON.
        Self(unsafe { vceqq_u8(self.0, other.0) })
    }

    #[inline(always)]
    pub(super) fn or(self, other: Self) -> Self {
        // SAFETY: the build enables NEON.
        Self(unsafe { vorrq_u8(self.0, other.0) })
    }

    #[inline(always)]
    pub(super) fn and_not(self, other: Self) -> Self {
        // SAFETY: the build enables NEON.
        Self(unsafe { vbicq_u8(self.0, other.0) })
    }

    #[inline(always)]
    pub(super) fn wrapping_sub(self, other: Self) -> Self {
        // SAFETY: the build enables NEON.
        Self(unsafe { vsubq_u8(self.0, other.0) })
    }

    #[inline(always)]
    pub(super) fn mask(self) -> u16 {
        // NEON has no instruction for this. Each lane keeps its own bit, the two halves are
        // interleaved into 16-bit lanes, and those are added up.
        let weights = Self::load(&[1, 2, 4, 8, 16, 32, 64, 128, 1, 2, 4, 8, 16, 32, 64, 128]);
        // SAFETY: the build enables NEON.
        unsafe {
            let bits = vandq_u8(self.0, weights.0);
            vaddvq_u16(vreinterpretq_u16_u8(vzip1q_u8(bits, vextq_u8::<8>(bits, bits))))
        }
    }

    #[inline(always)]
    pub(super) fn any(self) -> bool {
        // SAFETY: the build enables NEON.
        unsafe { vmaxvq_u32(vreinterpretq_u32_u8(self.0)) != 0 }
    }

    #[inline(always)]
    pub(super) fn sum(self) -> usize {
        // SAFETY: the build enables NEON.
        usize::from(unsafe { vaddlvq_u8(self.0) })
    }
}
