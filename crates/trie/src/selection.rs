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
    #[inline(always)]
    pub(crate) fn hash(self) -> u32 {
        self.runs().fold(0, |sum, run| sum.wrapping_add(run.hash))
    }

    /// Whether `text` is these levels joined by `/`, given that it has as many.
    #[inline(always)]
    pub(crate) fn spells(self, mut text: &[u8]) -> bool {
        for run in self.runs() {
            if run.is_last {
                return are_equal(run.text, text);
            }
            match text.split_at_checked(run.text.len()) {
                Some((own, [b'/', rest @ ..])) if are_equal(run.text, own) => text = rest,
                _ => return false,
            }
        }
        true
    }

    #[inline(always)]
    pub(crate) fn runs(self) -> impl Iterator<Item = Run<'a>> + Clone {
        self.levels.runs(self.literals)
    }

    pub(crate) fn each(self) -> impl Iterator<Item = &'a [u8]> {
        bits(self.literals.into()).map(move |position| self.levels.get(position))
    }
}
