//! A name or filter, cut into hashed levels.

use std::ops::Range;

use crate::hash::Keys;
use crate::raw::Padded;
use crate::raw::vector::{self, LANES};

/// The levels that fit without an allocation.
const INLINE_LEVELS: usize = 32;

/// The bytes that one mask of separators describes.
const BLOCK: usize = 64;

/// Where a level is in its text, which has at most 65,535 bytes.
#[derive(Clone, Copy, Default)]
pub(crate) struct Level {
    pub(crate) start: u16,
    pub(crate) end: u16,
    pub(crate) hash: u32,
}

impl Level {
    #[inline(always)]
    pub(crate) fn range(self) -> Range<usize> {
        self.start.into()..self.end.into()
    }
}

/// A level that [`Split::fill`] has found, and hashes only if asked.
pub(crate) struct Found<'a> {
    keys: &'a Keys,
    text: &'a Padded<'a>,
    start: usize,
    end: usize,
    pub(crate) position: usize,
}

impl Found<'_> {
    #[inline(always)]
    pub(crate) fn hash(&self) -> u32 {
        self.keys.level(self.text, self.start, self.end, self.position)
    }

    #[inline(always)]
    pub(crate) fn bytes(&self) -> &[u8] {
        &self.text.bytes()[self.start..self.end]
    }
}

/// Room for one text's levels.
#[derive(Default)]
pub(crate) struct Split {
    inline: [Level; INLINE_LEVELS],
    /// All the levels, if there are too many for the array.
    spilled: Vec<Level>,
    depth: usize,
}

impl Split {
    /// Splits `text`, and gives each level the hash that `hash` returns for it.
    #[inline(always)]
    pub(crate) fn fill(
        &mut self,
        keys: &Keys,
        text: &[u8],
        mut hash: impl FnMut(Found<'_>) -> u32,
    ) {
        let text = &Padded::new(text);
        let (mut position, mut start, mut block) = (0, 0, 0);
        while block <= text.bytes().len() {
            let mut ends = level_ends(text, block);
            while ends != 0 {
                let end = block + ends.trailing_zeros() as usize;
                let hash = hash(Found { keys, text, start, end, position });
                let level = Level { start: start as u16, end: end as u16, hash };
                match self.inline.get_mut(position) {
                    Some(free) => *free = level,
                    None => self.spill(position, level),
                }
                (position, start, ends) = (position + 1, end + 1, ends & (ends - 1));
            }
            block += BLOCK;
        }
        self.depth = position;
    }

    #[cold]
    #[inline(never)]
    fn spill(&mut self, position: usize, level: Level) {
        if position == INLINE_LEVELS {
            self.spilled.clear();
            self.spilled.extend_from_slice(&self.inline);
        }
        self.spilled.push(level);
    }

    #[inline(always)]
    pub(crate) fn levels(&self) -> &[Level] {
        self.inline.get(..self.depth).unwrap_or(&self.spilled)
    }

    /// Frees what an unusually deep name needed.
    #[inline(always)]
    pub(crate) fn trim(&mut self) {
        /// Twice the default limit on levels.
        const KEPT_LEVELS: usize = 256;

        if self.spilled.capacity() > KEPT_LEVELS {
            *self = Self::default();
        }
    }
}

/// Sets bit `i` if a level ends at `block + i`, at a separator or with the text.
#[inline(always)]
fn level_ends(text: &Padded<'_>, block: usize) -> u64 {
    let bytes = text.bytes();
    let separators = match bytes.len().checked_sub(LANES) {
        None => u64::from(vector::separators(text.chunk(0))),
        // Late chunks slide back to end with the text, which saves a branch for each.
        Some(last) => {
            let (first, mut found) = (block.min(last), 0);
            for index in 0..BLOCK / LANES {
                let start = last.min(first + index * LANES);
                let chunk = bytes[start..].first_chunk().expect("it starts at `last` or before");
                found |= u64::from(vector::separators(chunk)) << (start - first);
            }
            found >> (block - first)
        }
    };
    separators | 1_u64.unbounded_shl((bytes.len() - block) as u32)
}

/// The positions of the set bits, lowest first.
#[inline(always)]
pub(crate) fn bits(mut set: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (set != 0).then(|| set.trailing_zeros() as usize);
        set &= set.wrapping_sub(1);
        lowest
    })
}
