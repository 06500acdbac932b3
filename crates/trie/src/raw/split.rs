//! Cutting a name or filter into hashed levels.

use std::mem::MaybeUninit;

use super::levels::{Edge, Levels};
use super::padded::{Padded, Tail};
use super::separators::{all_level_ends, count_levels};
use super::vector::Chunk;

/// The levels that fit without an allocation.
const INLINE_LEVELS: usize = 32;

/// A level that [`Split::fill`] has found.
#[derive(Clone, Copy)]
pub(crate) struct Level<'a> {
    pub(crate) text: &'a [u8],
    /// Its first bytes, and then whatever follows them.
    pub(crate) chunk: &'a Chunk,
    pub(crate) position: usize,
}

/// Room for one text's levels.
pub(crate) struct Split {
    inline: [MaybeUninit<Edge>; INLINE_LEVELS + 1],
    /// For all the edges, if there are too many for the array.
    spilled: Box<[MaybeUninit<Edge>]>,
}

impl Default for Split {
    #[inline]
    fn default() -> Self {
        Self { inline: [const { MaybeUninit::uninit() }; _], spilled: Box::new([]) }
    }
}

impl Split {
    /// Splits `text`, and gives each level the hash that `hash` returns for it. In a text of
    /// over 32 levels, `hash` is asked twice for the first of them.
    #[inline(always)]
    pub(crate) fn fill<'a>(
        &'a mut self,
        text: &'a [u8],
        mut hash: impl FnMut(Level<'_>) -> u32,
    ) -> Levels<'a> {
        if let Some(levels) = fill_edges(&mut self.inline, text, &mut hash) {
            return levels;
        }
        std::hint::cold_path();
        let edges = count_levels(text) + 1;
        if self.spilled.len() < edges {
            self.spilled = Box::new_uninit_slice(edges);
        }
        fill_edges(&mut self.spilled, text, &mut hash).expect("the levels have been counted")
    }

    /// Takes all of `text` as one level, with no hash.
    #[inline(always)]
    pub(crate) fn fill_whole<'a>(&'a mut self, text: &'a [u8]) -> Levels<'a> {
        let edges = [Edge::default(), Edge { offset: last_offset(text), sum: 0 }];
        // SAFETY: the offsets are zero, and one past the length.
        unsafe { Levels::new(text, self.inline[..2].write_copy_of_slice(&edges)) }
    }

    /// Frees what an unusually deep name needed.
    #[inline(always)]
    pub(crate) fn trim(&mut self) {
        /// Twice the default limit on levels.
        const KEPT_LEVELS: usize = 256;

        if self.spilled.len() > KEPT_LEVELS {
            self.spilled = Box::new([]);
        }
    }
}

#[inline(always)]
fn last_offset(text: &[u8]) -> u32 {
    u32::try_from(text.len() + 1).expect("a topic has at most 65,535 bytes")
}

/// The text's levels, unless there are too many for these edges.
#[inline(always)]
fn fill_edges<'a>(
    edges: &'a mut [MaybeUninit<Edge>],
    text: &'a [u8],
    hash: &mut impl FnMut(Level<'_>) -> u32,
) -> Option<Levels<'a>> {
    last_offset(text);
    let (first, rest) = edges.split_first_mut()?;
    first.write(Edge::default());
    let tail = &mut Tail::default();
    let padded = Padded::new(text, tail);
    let (mut position, mut start, mut sum) = (0, 0, 0_u32);
    let fits = all_level_ends(
        padded,
        #[inline(always)]
        |end| {
            let Some(edge) = rest.get_mut(position) else { return false };
            // SAFETY: each level's end is after the last one's, and at most the text's length.
            let (text, chunk) = unsafe { (text.get_unchecked(start..end), padded.chunk(start)) };
            sum = sum.wrapping_add(hash(Level { text, chunk, position }));
            (position, start) = (position + 1, end + 1);
            edge.write(Edge { offset: start as u32, sum });
            true
        },
    );
    // SAFETY: these edges have just been written. Each offset but the first is one past the end of
    // a level, and none was cut short, since the last fits in 32 bits.
    fits.then(|| unsafe { Levels::new(text, edges.get_unchecked(..=position).assume_init_ref()) })
}
