//! A name or filter, cut into hashed levels.

use crate::hash::Keys;
use crate::raw::vector::{self, LANES};
use crate::raw::{Padded, Tail};

/// The levels that fit without an allocation.
pub(crate) const INLINE_LEVELS: usize = 32;

/// The bytes that one mask of separators describes.
const BLOCK: usize = 64;

/// The place before a level, or after the last as if a separator followed it.
#[derive(Clone, Copy, Default)]
struct Edge {
    offset: u32,
    /// The sum of the hashes of the levels before it.
    sum: u32,
}

/// The levels of a text, or those from some depth on.
#[derive(Clone, Copy)]
pub(crate) struct Levels<'a> {
    text: &'a [u8],
    /// One more than there are levels.
    edges: &'a [Edge],
}

impl<'a> Levels<'a> {
    #[inline(always)]
    pub(crate) fn len(self) -> usize {
        self.edges.len() - 1
    }

    #[inline(always)]
    pub(crate) fn skip(self, count: usize) -> Self {
        Self { edges: &self.edges[count..], ..self }
    }

    #[inline(always)]
    pub(crate) fn take(self, count: usize) -> Self {
        Self { edges: &self.edges[..=count], ..self }
    }

    #[inline(always)]
    pub(crate) fn starts_with_dollar(self) -> bool {
        self.text.starts_with(b"$")
    }

    /// The text of the whole name or filter.
    #[inline(always)]
    pub(crate) fn whole(self) -> &'a [u8] {
        self.text
    }

    /// The text of one level.
    #[inline(always)]
    pub(crate) fn get(self, position: usize) -> &'a [u8] {
        self.text(position, position + 1)
    }

    /// The text of the levels from `first` to just before `past`.
    #[inline(always)]
    pub(crate) fn text(self, first: usize, past: usize) -> &'a [u8] {
        &self.text[self.edges[first].offset as usize..self.edges[past].offset as usize - 1]
    }

    /// The sum of the hashes of the levels from `first` to just before `past`.
    #[inline(always)]
    pub(crate) fn hash(self, first: usize, past: usize) -> u32 {
        self.edges[past].sum.wrapping_sub(self.edges[first].sum)
    }
}

/// A level that [`Split::fill`] has found, and hashes only if asked.
pub(crate) struct Found<'a> {
    keys: &'a Keys,
    text: Padded<'a>,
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
    pub(crate) fn len(&self) -> usize {
        self.end - self.start
    }

    #[inline(always)]
    pub(crate) fn bytes(&self) -> &[u8] {
        &self.text.bytes()[self.start..self.end]
    }
}

/// Room for one text's levels.
pub(crate) struct Split {
    inline: [Edge; INLINE_LEVELS + 1],
    /// All the edges, if there are too many for the array.
    spilled: Vec<Edge>,
    depth: usize,
}

impl Default for Split {
    #[inline]
    fn default() -> Self {
        Self { inline: [Edge::default(); _], spilled: Vec::new(), depth: 0 }
    }
}

impl Split {
    /// Splits `text`, and gives each level the hash that `hash` returns for it.
    #[inline(always)]
    pub(crate) fn fill<'a>(
        &'a mut self,
        keys: &Keys,
        text: &'a [u8],
        mut hash: impl FnMut(Found<'_>) -> u32,
    ) -> Levels<'a> {
        let tail = &mut Tail::default();
        let padded = Padded::new(text, tail);
        let (mut depth, mut start, mut sum) = (0, 0, 0_u32);
        let fits = all_level_ends(
            padded,
            #[inline(always)]
            |end| {
                let Some(edge) = self.inline.get_mut(depth + 1) else { return false };
                sum = sum.wrapping_add(hash(Found {
                    keys,
                    text: padded,
                    start,
                    end,
                    position: depth,
                }));
                (depth, start) = (depth + 1, end + 1);
                *edge = Edge { offset: start as u32, sum };
                true
            },
        );
        if fits {
            self.depth = depth;
        } else {
            self.spill(text);
            add_up(&mut self.spilled, keys, padded, &mut hash);
        }
        self.levels(text)
    }

    /// Takes all of `text` as one level, with no hash, and says how many levels it really has.
    #[inline(always)]
    pub(crate) fn fill_whole(&mut self, text: &[u8]) -> usize {
        (self.inline[1].offset, self.depth) = (text.len() as u32 + 1, 1);
        let mut depth = 1;
        all_blocks(Padded::new(text, &mut Tail::default()), |_, separators| {
            depth += separators.count_ones() as usize;
            true
        });
        depth
    }

    #[cold]
    fn spill(&mut self, text: &[u8]) {
        self.spilled.clear();
        self.spilled.push(Edge::default());
        all_level_ends(Padded::new(text, &mut Tail::default()), |end| {
            self.spilled.push(Edge { offset: end as u32 + 1, sum: 0 });
            true
        });
        self.depth = self.spilled.len() - 1;
    }

    /// The levels of the text that it was last filled from.
    #[inline(always)]
    pub(crate) fn levels<'a>(&'a self, text: &'a [u8]) -> Levels<'a> {
        Levels { text, edges: self.inline.get(..=self.depth).unwrap_or(&self.spilled) }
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

#[inline(always)]
fn add_up(
    edges: &mut [Edge],
    keys: &Keys,
    text: Padded<'_>,
    hash: &mut impl FnMut(Found<'_>) -> u32,
) {
    let (mut start, mut sum) = (0, 0_u32);
    for (position, edge) in edges[1..].iter_mut().enumerate() {
        let next = edge.offset as usize;
        sum = sum.wrapping_add(hash(Found { keys, text, start, end: next - 1, position }));
        (edge.sum, start) = (sum, next);
    }
}

/// Gives `accept` the offset at which each level ends, for as long as it returns true.
#[inline(always)]
fn all_level_ends(text: Padded<'_>, mut accept: impl FnMut(usize) -> bool) -> bool {
    let length = text.bytes().len();
    all_blocks(
        text,
        #[inline(always)]
        |block, separators| {
            let mut ends = separators | 1_u64.unbounded_shl((length - block) as u32);
            while ends != 0 {
                if !accept(block + ends.trailing_zeros() as usize) {
                    return false;
                }
                ends &= ends - 1;
            }
            true
        },
    )
}

/// Gives `accept` each block's offset and its separators, for as long as it returns true.
#[inline(always)]
fn all_blocks(text: Padded<'_>, mut accept: impl FnMut(usize, u64) -> bool) -> bool {
    let (length, mut block) = (text.bytes().len(), 0);
    let mut found = if length < LANES {
        vector::separators(text.chunk(0)).into()
    } else {
        separators(text.bytes())
    };
    while accept(block, found) {
        block += BLOCK;
        if block > length {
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
    assert!(bytes.len() >= LANES);
    let (last, mut found) = (bytes.len() - LANES, 0);
    // Late chunks slide back to end with the text, which saves a branch for each.
    for index in 0..BLOCK / LANES {
        let start = last.min(index * LANES);
        let chunk = bytes[start..].first_chunk().expect("it starts at `last` or before");
        found |= u64::from(vector::separators(chunk)) << start;
    }
    found
}

/// The positions of the set bits, lowest first.
#[inline(always)]
pub(crate) fn bits(mut set: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        if set == 0 {
            return None;
        }
        let lowest = set.trailing_zeros() as usize;
        set &= set - 1;
        Some(lowest)
    })
}
