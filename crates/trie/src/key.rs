//! The text by which a node is known: its literal levels, joined by `/`.
//!
//! The node's shape says where the wildcards are. So `plant/+/line/7/#` is stored as `plant/line/7`,
//! and is compared with a name as two runs of bytes. A match never rests on a hash alone.

use smallvec::SmallVec;

use crate::hash::Keys;
use crate::shape::Shape;
use crate::split::{Levels, bits};
use crate::symbols::{LONG_LEVEL, Symbol, Symbols};
use crate::sync::Guard;

/// Stands for the key's next symbol. No UTF-8 text has this byte.
const SYMBOL: u8 = 0xff;

/// The text of a key with no level. It is not empty, so that comparing it takes the usual branch.
pub(crate) const NO_LEVELS: &[u8] = b"++++";

/// Like `==`, but for short text it makes no call, and its branches depend little on the length.
#[inline(always)]
pub(crate) fn are_equal(one: &[u8], other: &[u8]) -> bool {
    #[inline(always)]
    fn agree_at<const N: usize>(one: &[u8], other: &[u8], start: usize) -> bool {
        one[start..].first_chunk::<N>() == other[start..].first_chunk::<N>()
    }
    // The pieces overlap, so that a fixed number of them covers each range of lengths.
    match one.len() {
        length if length != other.len() => false,
        length @ 4..=16 => {
            let (last, agree_at) = (length - 4, |start| agree_at::<4>(one, other, start));
            agree_at(0) & agree_at(last.min(4)) & agree_at(last.min(8)) & agree_at(last)
        }
        length @ 17..=32 => agree_at::<16>(one, other, 0) & agree_at::<16>(one, other, length - 16),
        _ => one == other,
    }
}

/// The levels of a name or filter at which a shape is literal.
#[derive(Clone, Copy)]
pub(crate) struct Selection<'a> {
    pub(crate) levels: Levels<'a>,
    /// A bit for each that is selected.
    pub(crate) literals: u32,
}

impl<'a> Selection<'a> {
    #[inline(always)]
    pub(crate) fn hash(self) -> u32 {
        self.runs().fold(0, |sum, (first, past)| sum.wrapping_add(self.levels.hash(first, past)))
    }

    /// Whether the key, which has as many levels, has just these.
    #[inline]
    pub(crate) fn is(self, key: Key<'_>) -> bool {
        if key.symbols.is_empty() { self.spells(key.text) } else { self.spells_with_symbols(key) }
    }

    /// This goes by the bytes, since a name that was not split is all one level.
    fn spells_with_symbols(self, key: Key<'_>) -> bool {
        let mut own = key.levels();
        self.runs().all(|(first, past)| {
            let mut run = self.levels.text(first, past);
            loop {
                match own.next().and_then(|level| run.strip_prefix(level)) {
                    Some([]) => return true,
                    Some([b'/', rest @ ..]) => run = rest,
                    _ => return false,
                }
            }
        })
    }

    /// The same for the text of a key with no symbol. For any other key it is false.
    #[inline(always)]
    pub(crate) fn spells(self, mut text: &[u8]) -> bool {
        for (first, past) in self.runs() {
            let run = self.levels.text(first, past);
            if u64::from(self.literals) >> past == 0 {
                return are_equal(text, run);
            }
            match text.split_at_checked(run.len()) {
                Some((own, [b'/', rest @ ..])) if are_equal(own, run) => text = rest,
                _ => return false,
            }
        }
        true
    }

    /// Each run of adjacent levels, as its first position and the one past its last.
    #[inline(always)]
    fn runs(self) -> impl Iterator<Item = (usize, usize)> {
        let mut left = u64::from(self.literals);
        std::iter::from_fn(move || {
            if left == 0 {
                return None;
            }
            // Filling the bits below a run and adding one carries to the bit just past it.
            let (first, carried) = (left.trailing_zeros(), (left | (left - 1)) + 1);
            left &= carried;
            Some((first as usize, carried.trailing_zeros() as usize))
        })
    }

    /// The text of its levels, if they are adjacent.
    #[inline]
    pub(crate) fn only_run(self) -> Option<&'a [u8]> {
        let mut runs = self.runs();
        runs.next()
            .filter(|_| runs.next().is_none())
            .map(|(first, past)| self.levels.text(first, past))
    }

    fn each(self) -> impl Iterator<Item = &'a [u8]> {
        bits(self.literals.into()).map(move |position| self.levels.get(position))
    }
}

/// A node's key.
#[derive(Clone, Copy)]
pub(crate) struct Key<'a> {
    pub(crate) text: &'a [u8],
    pub(crate) symbols: &'a [Symbol],
}

impl<'a> Key<'a> {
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
        for (first, past) in selection.runs() {
            key.text.extend_from_slice(selection.levels.text(first, past));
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

#[cfg(all(test, not(topicroute_loom)))]
mod tests {
    use super::are_equal;

    #[test]
    fn a_comparison_reads_every_byte_at_every_length() {
        for length in 0..70 {
            let text = vec![b'x'; length];
            assert!(are_equal(&text, &text.clone()) && !are_equal(&text, &vec![b'x'; length + 1]));
            for at in 0..length {
                let mut other = text.clone();
                other[at] = b'y';
                assert!(!are_equal(&text, &other), "byte {at} of {length}");
            }
        }
    }
}
