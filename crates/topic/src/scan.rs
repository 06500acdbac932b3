//! Finds bytes 16 at a time.

/// The most bytes that one mask describes.
pub(crate) const BLOCK: usize = 64;

const LANES: usize = 16;

/// Sets bit `i` where `block[i]` is one of `needles`. The block has at most [`BLOCK`] bytes.
#[inline(always)]
pub(crate) fn positions<const N: usize>(block: &[u8], needles: [u8; N]) -> u64 {
    let Some(last) = block.len().checked_sub(LANES) else {
        return portable(block, needles);
    };
    // Late chunks slide back to end with the block. Reading some bytes twice costs less than a
    // loop whose trip count changes from one topic to the next.
    (0..BLOCK / LANES).fold(0, |found, chunk| {
        let start = (chunk * LANES).min(last);
        let lanes = block[start..].first_chunk().expect("a chunk starts at `last` or before");
        found | vector(lanes, needles) << start
    })
}

#[inline(always)]
fn portable<const N: usize>(bytes: &[u8], needles: [u8; N]) -> u64 {
    let is_needle = |byte: u8| needles.iter().fold(false, |is, &needle| is | (needle == byte));
    bytes.iter().rev().fold(0, |found, &byte| found << 1 | u64::from(is_needle(byte)))
}

#[cfg(not(all(target_arch = "x86_64", target_feature = "sse2")))]
#[inline(always)]
fn vector<const N: usize>(lanes: &[u8; LANES], needles: [u8; N]) -> u64 {
    portable(lanes, needles)
}

#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
#[allow(unsafe_code)]
#[inline(always)]
fn vector<const N: usize>(lanes: &[u8; LANES], needles: [u8; N]) -> u64 {
    use std::arch::x86_64::*;

    // SAFETY: the build enables SSE2, and the unaligned load reads exactly the 16 bytes of `lanes`.
    unsafe {
        let lanes = _mm_loadu_si128(lanes.as_ptr().cast());
        let mut found = _mm_setzero_si128();
        for needle in needles {
            found = _mm_or_si128(found, _mm_cmpeq_epi8(lanes, _mm_set1_epi8(needle as i8)));
        }
        u64::from(_mm_movemask_epi8(found) as u16)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_twins_find_every_byte_at_every_position_of_every_length() {
        let needles = [0, b'+', b'#'];
        for length in 1..=BLOCK {
            for at in 0..length {
                for byte in 0..=u8::MAX {
                    let mut block = vec![b'x'; length];
                    block[0] = b'+';
                    block[at] = byte;
                    let expected = u64::from(at > 0) | u64::from(needles.contains(&byte)) << at;
                    assert_eq!(positions(&block, needles), expected);
                    assert_eq!(portable(&block, needles), expected);
                }
            }
        }
    }
}
