//! Finding where a text's levels end, 64 bytes at a time.

use super::padded::{Padded, Tail};
use super::pieces::four_pieces;
use super::vector::{self, LANES};

/// The bytes that one mask of separators describes.
const BLOCK: usize = 64;

#[inline(always)]
pub(crate) fn count_levels(text: &[u8]) -> usize {
    let mut count = 1;
    all_blocks(Padded::new(text, &mut Tail::default()), |_, separators| {
        count += separators.count_ones() as usize;
        true
    });
    count
}

/// Gives `accept` the offset at which each level ends, in order, for as long as it returns true.
#[inline(always)]
pub(super) fn all_level_ends(text: Padded<'_>, mut accept: impl FnMut(usize) -> bool) -> bool {
    let all_but_last = all_blocks(
        text,
        #[inline(always)]
        |block, mut separators| {
            while separators != 0 {
                if !accept(block + separators.trailing_zeros() as usize) {
                    return false;
                }
                separators &= separators - 1;
            }
            true
        },
    );
    all_but_last && accept(text.bytes().len())
}

/// Gives `accept` each block's offset and its separators, for as long as it returns true.
#[inline(always)]
fn all_blocks(text: Padded<'_>, mut accept: impl FnMut(usize, u64) -> bool) -> bool {
    let (length, mut block) = (text.bytes().len(), 0);
    let mut found = if length < LANES {
        vector::separators(text.first_chunk()).into()
    } else {
        separators(text.bytes())
    };
    while accept(block, found) {
        block += BLOCK;
        if block >= length {
            return true;
        }
        // The last block may have to start early, to have a whole chunk.
        let start = block.min(length - LANES);
        found = separators(&text.bytes()[start..]) >> (block - start);
    }
    false
}

/// Sets bit `i` where `bytes[i]` is a separator, for the first block of a chunk or more.
#[inline(always)]
fn separators(bytes: &[u8]) -> u64 {
    let mut found = 0;
    for (start, chunk) in four_pieces(&bytes[..bytes.len().min(BLOCK)]) {
        found |= u64::from(vector::separators(chunk)) << start;
    }
    found
}
