use std::arch::x86_64::*;

#[inline(always)]
fn load(bytes: &[u8; 16]) -> __m128i {
    // SAFETY: the build enables SSE2, and the unaligned load reads just these 16 bytes.
    unsafe { _mm_loadu_si128(bytes.as_ptr().cast()) }
}

#[inline(always)]
pub(crate) fn separators(chunk: &[u8; 16]) -> u16 {
    // SAFETY: the build enables SSE2.
    unsafe { _mm_movemask_epi8(_mm_cmpeq_epi8(load(chunk), _mm_set1_epi8(b'/' as i8))) as u16 }
}

#[inline(always)]
pub(crate) fn mix(chunk: &[u8; 16], keep: &[u8; 16], key: &[u8; 16]) -> u64 {
    // SAFETY: the build enables SSE2.
    unsafe {
        let words = _mm_add_epi32(_mm_and_si128(load(chunk), load(keep)), load(key));
        let products = _mm_mul_epu32(words, _mm_shuffle_epi32::<0b11_11_01_01>(words));
        let upper = _mm_shuffle_epi32::<0b11_10_11_10>(products);
        _mm_cvtsi128_si64(_mm_add_epi64(products, upper)) as u64
    }
}

#[inline(always)]
pub(crate) fn equal_bytes(word: u64, byte: u8) -> u8 {
    // SAFETY: the build enables SSE2.
    unsafe {
        // Only the lower half counts, so only that is filled.
        let byte = _mm_cvtsi32_si128(byte.into());
        let bytes = _mm_shufflelo_epi16::<0>(_mm_unpacklo_epi8(byte, byte));
        _mm_movemask_epi8(_mm_cmpeq_epi8(_mm_cvtsi64_si128(word as i64), bytes)) as u8
    }
}
