//! A name or filter, cut into hashed levels.

use crate::hash::Keys;
use crate::raw::{Padded, Tail};
use crate::separators::{all_level_ends, count_levels};

/// The levels that fit without an allocation.
const INLINE_LEVELS: usize = 32;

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
    /// Splits `text`, and gives each level the hash that `hash` returns for it. In a text of
    /// over 32 levels, `hash` is asked twice for the first of them.
    #[inline(always)]
    pub(crate) fn fill<'a>(
        &'a mut self,
        keys: &Keys,
        text: &'a [u8],
        mut hash: impl FnMut(Found<'_>) -> u32,
    ) -> Levels<'a> {
        let tail = &mut Tail::default();
        let padded = Padded::new(text, tail);
        match fill_edges(&mut self.inline, keys, padded, &mut hash) {
            Some(depth) => self.depth = depth,
            None => {
                std::hint::cold_path();
                self.depth = count_levels(text);
                self.spilled.resize(self.depth + 1, Edge::default());
                fill_edges(&mut self.spilled, keys, padded, &mut hash);
            }
        }
        self.levels(text)
    }

    /// Takes all of `text` as one level, with no hash, and says how many levels it really has.
    #[inline(always)]
    pub(crate) fn fill_whole(&mut self, text: &[u8]) -> usize {
        (self.inline[1].offset, self.depth) = (text.len() as u32 + 1, 1);
        count_levels(text)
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

/// Fills the edges after the first. It gives the number of levels, unless there are too many.
#[inline(always)]
fn fill_edges(
    edges: &mut [Edge],
    keys: &Keys,
    text: Padded<'_>,
    hash: &mut impl FnMut(Found<'_>) -> u32,
) -> Option<usize> {
    let (mut position, mut start, mut sum) = (0, 0, 0_u32);
    let fits = all_level_ends(
        text,
        #[inline(always)]
        |end| {
            let Some(edge) = edges.get_mut(position + 1) else { return false };
            sum = sum.wrapping_add(hash(Found { keys, text, start, end, position }));
            (position, start) = (position + 1, end + 1);
            *edge = Edge { offset: start as u32, sum };
            true
        },
    );
    fits.then_some(position)
}
