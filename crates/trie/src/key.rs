//! The text by which a node is known: its literal levels, joined by `/`.
//!
//! The node's shape says where the wildcards are. So `plant/+/line/7/#` is stored as `plant/line/7`,
//! and is compared with a name as two runs of bytes. A match never rests on a hash alone.

use smallvec::SmallVec;

use crate::hash::Keys;
use crate::split::{Level, bits};
use crate::symbols::{LONG_LEVEL, Symbol, Symbols};
use crate::sync::Guard;

/// Stands for the key's next symbol. No UTF-8 text has this byte.
const SYMBOL: u8 = 0xff;

/// Some levels of a name or filter.
#[derive(Clone, Copy)]
pub(crate) struct Selection<'a> {
    pub(crate) text: &'a [u8],
    pub(crate) levels: &'a [Level],
    /// A bit for each of `levels` that is selected.
    pub(crate) chosen: u32,
}

impl<'a> Selection<'a> {
    fn each(self) -> impl Iterator<Item = &'a [u8]> {
        bits(self.chosen.into()).map(move |position| &self.text[self.levels[position].range()])
    }

    /// Gives `accept` each run of adjacent levels, with a separator after all but the last.
    #[inline(always)]
    fn all_runs(self, mut accept: impl FnMut(&'a [u8]) -> bool) -> bool {
        let mut left = u64::from(self.chosen);
        while left != 0 {
            // Adding a run's lowest bit carries to the bit just past the run.
            let carried = left + (left & left.wrapping_neg());
            let first = self.levels[left.trailing_zeros() as usize];
            let last = self.levels[carried.trailing_zeros() as usize - 1];
            left &= carried;
            let end = usize::from(last.end) + usize::from(left != 0);
            if !accept(&self.text[first.start.into()..end]) {
                return false;
            }
        }
        true
    }
}

/// A node's key.
#[derive(Clone, Copy)]
pub(crate) struct Key<'a> {
    pub(crate) text: &'a [u8],
    pub(crate) symbols: &'a [Symbol],
}

impl<'a> Key<'a> {
    /// Whether its levels are the selected ones, which are as many as it has.
    #[inline(always)]
    pub(crate) fn is(self, selection: Selection<'_>) -> bool {
        if !self.symbols.is_empty() {
            return self.is_level_by_level(selection);
        }
        let mut rest = self.text;
        selection.all_runs(|run| rest.strip_prefix(run).map(|after| rest = after).is_some())
            && rest.is_empty()
    }

    #[inline(never)]
    fn is_level_by_level(self, selection: Selection<'_>) -> bool {
        self.levels().eq(selection.each())
    }

    fn levels(self) -> impl Iterator<Item = &'a [u8]> {
        let mut symbols = self.symbols.iter();
        self.text.split(|&byte| byte == b'/').map(move |level| match level {
            [SYMBOL] => &symbols.next().expect("each mark has a symbol").slice,
            _ => level,
        })
    }

    /// Appends `depth` levels, each with a separator: its own at `literals`, and `+` elsewhere.
    pub(crate) fn spell(self, literals: u32, depth: usize, out: &mut Vec<u8>) {
        let mut own = self.levels();
        for position in 0..depth {
            let literal = if literals >> position & 1 == 1 { own.next() } else { None };
            out.extend_from_slice(literal.unwrap_or(b"+"));
            out.push(b'/');
        }
    }
}

/// The key for a new node, with room for `N` bytes in place.
pub(crate) struct KeyBuf<const N: usize> {
    text: SmallVec<[u8; N]>,
    symbols: Box<[Symbol]>,
}

impl<const N: usize> KeyBuf<N> {
    pub(crate) fn empty() -> Self {
        Self { text: SmallVec::new(), symbols: Box::new([]) }
    }

    /// Takes a use of each long level.
    #[inline]
    pub(crate) fn new(
        selection: Selection<'_>,
        table: &Symbols,
        keys: &Keys,
        guard: &Guard,
    ) -> Self {
        let mut key = Self::empty();
        if selection.levels.iter().all(|level| level.range().len() < LONG_LEVEL) {
            selection.all_runs(|run| {
                key.text.extend_from_slice(run);
                true
            });
            return key;
        }
        let mut symbols = Vec::new();
        for level in selection.each() {
            if level.len() < LONG_LEVEL {
                key.text.extend_from_slice(level);
            } else {
                key.text.push(SYMBOL);
                symbols.push(table.intern(level, keys, guard));
            }
            key.text.push(b'/');
        }
        key.text.pop();
        Self { symbols: symbols.into(), ..key }
    }

    #[inline(always)]
    pub(crate) fn as_key(&self) -> Key<'_> {
        Key { text: &self.text, symbols: &self.symbols }
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        size_of_val(&*self.symbols) + if self.text.spilled() { self.text.capacity() } else { 0 }
    }
}
