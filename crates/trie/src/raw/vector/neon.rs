use std::arch::aarch64::*;

#[inline(always)]
fn load(bytes: &[u8; 16]) -> uint8x16_t {
    // SAFETY: the build enables NEON, and the load reads just these 16 bytes.
    unsafe { vld1q_u8(bytes.as_ptr()) }
}

#[inline(always)]
pub(crate) fn separators(chunk: &[u8; 16]) -> u16 {
    const BITS: [u8; 16] = [1, 2, 4, 8, 16, 32, 64, 128, 1, 2, 4, 8, 16, 32, 64, 128];
    // SAFETY: the build enables NEON.
    unsafe {
        let bits = vandq_u8(vceqq_u8(load(chunk), vdupq_n_u8(b'/')), load(&BITS));
        // Each byte of the lower half goes beside one of the upper, so one sum gives both bytes.
        vaddvq_u16(vreinterpretq_u16_u8(vzip1q_u8(bits, vextq_u8::<8>(bits, bits))))
    }
}

#[inline(always)]
pub(crate) fn mix(chunk: &[u8; 16], keep: &[u8; 16], key: &[u8; 16]) -> u64 {
    // SAFETY: the build enables NEON.
    unsafe {
        let kept = vreinterpretq_u32_u8(vandq_u8(load(chunk), load(keep)));
        let pairs = vreinterpretq_u64_u32(vaddq_u32(kept, vreinterpretq_u32_u8(load(key))));
        vaddvq_u64(vmull_u32(vmovn_u64(pairs), vshrn_n_u64::<32>(pairs)))
    }
}

#[inline(always)]
pub(crate) fn equal_bytes(word: u64, byte: u8) -> u8 {
    // SAFETY: the build enables NEON.
    unsafe {
        let equal = vceq_u8(vcreate_u8(word), vdup_n_u8(byte));
        vaddv_u8(vand_u8(equal, vcreate_u8(0x8040_2010_0804_0201)))
    }
}
