//! Hashes that are the same on every machine and in every release, so that a seed is too.

/// SplitMix64's finaliser. No two inputs give the same result.
#[inline]
pub(crate) fn mix(mut bits: u64) -> u64 {
    bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}

#[inline]
pub(crate) fn mix_text(text: &str) -> u64 {
    let (words, rest) = text.as_bytes().as_chunks();
    let rest = rest.iter().fold(1, |word, &byte| word << 8 | u64::from(byte));
    words.iter().fold(mix(rest), |hash, &word| mix(hash ^ u64::from_le_bytes(word)))
}
