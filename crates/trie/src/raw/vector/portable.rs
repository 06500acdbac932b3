/// Sets bit `i` where `chunk[i]` is `/`.
#[inline(always)]
pub(crate) fn separators(chunk: &[u8; 16]) -> u16 {
    chunk.iter().rev().fold(0, |found, &byte| found << 1 | u16::from(byte == b'/'))
}

/// One step of NH, the hash in UMAC: adds the key to each 32-bit word of `chunk & keep`, multiplies
/// the words in pairs, and adds the products. Under a secret key, two inputs give the same result
/// with a chance of at most 2⁻³².
#[inline(always)]
pub(crate) fn mix(chunk: &[u8; 16], keep: &[u8; 16], key: &[u8; 16]) -> u64 {
    let keyed = |index: usize| {
        let word = |bytes: &[u8; 16]| u32::from_le_bytes(bytes.as_chunks().0[index]);
        u64::from((word(chunk) & word(keep)).wrapping_add(word(key)))
    };
    (keyed(0) * keyed(1)).wrapping_add(keyed(2) * keyed(3))
}

/// Sets bit `i` where byte `i` of `word`, counting from the lowest, is `byte`.
#[inline(always)]
pub(crate) fn equal_bytes(word: u64, byte: u8) -> u8 {
    const ONES: u64 = u64::MAX / 0xff;
    const LOW_BITS: u64 = 0x7f * ONES;

    let difference = word ^ (ONES * u64::from(byte));
    let top_bits = !(((difference & LOW_BITS) + LOW_BITS) | difference | LOW_BITS);
    // The product has all eight in its highest byte.
    (top_bits.wrapping_mul(0x0002_0408_1020_4081) >> 56) as u8
}
