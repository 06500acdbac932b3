//! Some of the levels of a name or filter, to hash or to compare with a node's key.

use crate::bits::bits;
use crate::split::Levels;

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

    /// Whether `text` is these levels joined by `/`, given that it has as many.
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
    pub(crate) fn runs(self) -> impl Iterator<Item = (usize, usize)> {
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

    pub(crate) fn each(self) -> impl Iterator<Item = &'a [u8]> {
        bits(self.literals.into()).map(move |position| self.levels.get(position))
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
