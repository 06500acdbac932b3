use std::iter::FusedIterator;

use crate::scan::{self, BLOCK};

/// The levels of a name or filter, in order, empty ones included.
#[derive(Clone, Debug)]
pub struct Levels<'a> {
    text: &'a str,
    /// Where the next level starts; past the end once the last has been given.
    start: usize,
    /// Where the block that `slashes` describes starts.
    block: usize,
    /// The block's separators that are yet to be passed, a bit for each byte.
    slashes: u64,
}

impl<'a> Levels<'a> {
    #[inline]
    pub(crate) fn new(text: &'a str) -> Self {
        Self { text, start: 0, block: 0, slashes: slashes_from(text, 0) }
    }

    #[inline(always)]
    fn next_end(&mut self) -> usize {
        while self.slashes == 0 {
            self.block += BLOCK;
            if self.block >= self.text.len() {
                return self.text.len();
            }
            self.slashes = slashes_from(self.text, self.block);
        }
        let end = self.block + self.slashes.trailing_zeros() as usize;
        self.slashes &= self.slashes - 1;
        end
    }
}

#[inline]
fn slashes_from(text: &str, start: usize) -> u64 {
    let rest = &text.as_bytes()[start..];
    scan::positions(&rest[..rest.len().min(BLOCK)], [b'/'])
}

impl<'a> Iterator for Levels<'a> {
    type Item = &'a str;

    #[inline(always)]
    fn next(&mut self) -> Option<&'a str> {
        if self.start > self.text.len() {
            return None;
        }
        let end = self.next_end();
        let level = &self.text[self.start..end];
        self.start = end + 1;
        Some(level)
    }
}

impl FusedIterator for Levels<'_> {}
