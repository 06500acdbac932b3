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
