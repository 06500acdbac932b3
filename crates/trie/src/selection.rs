//! Some of the levels of a name or filter, to hash or to compare with a node's key.

use crate::bits::bits;
use crate::raw::{Levels, Run, are_equal};

/// The levels of a name or filter at which a shape is literal.
#[derive(Clone, Copy)]
pub(crate) struct Selection<'a> {
    pub(crate) levels: Levels<'a>,
    /// A bit for each that is selected.
    pub(crate) literals: u32,
}

impl<'a> Selection<'a> {
    /// Most selections are one run, so this and `spells` take the first before they start a loop.
    #[inline(always)]
    pub(crate) fn hash(self) -> u32 {
        let mut runs = self.runs();
        let Some(first) = runs.next() else { return 0 };
        runs.fold(first.hash, |sum, run| sum.wrapping_add(run.hash))
    }

    /// Whether `text` is these levels joined by `/`, given that it has as many.
    #[inline(always)]
    pub(crate) fn spells(self, mut text: &[u8]) -> bool {
        let mut runs = self.runs();
        let Some(mut run) = runs.next() else { return true };
        while !run.is_last {
            match text.split_at_checked(run.text.len()) {
                Some((own, [b'/', rest @ ..])) if are_equal(run.text, own) => text = rest,
                _ => return false,
            }
            run = runs.next().expect("it was not the last");
        }
        are_equal(run.text, text)
    }

    #[inline(always)]
    pub(crate) fn runs(self) -> impl Iterator<Item = Run<'a>> + Clone {
        self.levels.runs(self.literals)
    }

    pub(crate) fn each(self) -> impl Iterator<Item = &'a [u8]> {
        bits(self.literals.into()).map(move |position| self.levels.get(position))
    }
}
