//! The text by which a node is known: its literal levels, joined by `/`.
//!
//! The node's shape says where the wildcards are. So `plant/+/line/7/#` is stored as `plant/line/7`,
//! and is compared with a name as two runs of bytes. A match never rests on a hash alone.

use smallvec::SmallVec;

use crate::hash::Keys;
use crate::raw::Run;
use crate::selection::Selection;
use crate::shape::Shape;
use crate::symbols::{LONG_LEVEL, Symbol, Symbols};
use crate::sync::Guard;

/// Stands for the key's next symbol. No UTF-8 text has this byte.
const SYMBOL: u8 = 0xff;

/// The text of a key with no level. It is not empty, so that comparing it takes the usual branch.
pub(crate) const NO_LEVELS: &[u8] = b"++++";

/// A node's key.
#[derive(Clone, Copy)]
pub(crate) struct Key<'a> {
    pub(crate) text: &'a [u8],
    pub(crate) symbols: &'a [Symbol],
}

impl<'a> Key<'a> {
    /// Whether its levels are the selected ones, which are as many.
    #[inline(always)]
    pub(crate) fn is(self, selection: Selection<'_>) -> bool {
        if self.symbols.is_empty() {
            selection.spells(self.text)
        } else {
            self.is_with_symbols(selection)
        }
    }

    /// This goes by the bytes, since a name that was not split is all one level.
    #[inline(never)]
    fn is_with_symbols(self, selection: Selection<'_>) -> bool {
        let mut own = self.levels();
        selection.runs().all(|Run { text: mut run, .. }| {
            loop {
                match own.next().and_then(|level| run.strip_prefix(level)) {
                    Some([]) => return true,
                    Some([b'/', rest @ ..]) => run = rest,
                    _ => return false,
                }
            }
        })
    }

    fn levels(self) -> impl Iterator<Item = &'a [u8]> {
        let mut symbols = self.symbols.iter();
        self.text.split(|&byte| byte == b'/').map(move |level| match level {
            [SYMBOL] => &symbols.next().expect("each mark has a symbol").slice,
            _ => level,
        })
    }

    /// Appends the levels that it makes with `shape`, each with a separator after it.
    pub(crate) fn spell(self, shape: Shape, out: &mut Vec<u8>) {
        let mut own = self.levels();
        for position in 0..shape.depth() {
            let literal = if shape.literals() >> position & 1 == 1 { own.next() } else { None };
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

    /// For levels of which none is long.
    #[inline]
    pub(crate) fn plain(selection: Selection<'_>) -> Self {
        let mut key = Self::empty();
        for run in selection.runs() {
            key.text.extend_from_slice(run.text);
            key.text.push(b'/');
        }
        if key.text.pop().is_none() {
            key.text.extend_from_slice(NO_LEVELS);
        }
        key
    }

    /// Takes a use of each long level.
    pub(crate) fn interning(
        selection: Selection<'_>,
        table: &Symbols,
        keys: &Keys,
        guard: &Guard,
    ) -> Self {
        if selection.literals == 0 {
            return Self::plain(selection);
        }
        let mut key = Self::empty();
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
