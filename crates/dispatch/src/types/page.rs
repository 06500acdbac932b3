//! Listing a large table a page at a time.

use std::collections::BTreeMap;
use std::fmt;
use std::num::ParseIntError;
use std::str::FromStr;

/// Part of a list.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Page<T> {
    /// No more than were asked for.
    pub items: Vec<T>,
    /// Where the next page starts, if there is more.
    pub next: Option<PageToken>,
}

/// A place in one list of one router. It goes to text and back, for a URL.
///
/// An item that stays in its place throughout is on exactly one page, whatever else changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PageToken(u128);

impl PageToken {
    pub(crate) fn new(major: u64, minor: u64) -> Self {
        Self(u128::from(major) << 64 | u128::from(minor))
    }

    pub(crate) fn major(self) -> u64 {
        (self.0 >> 64) as u64
    }
}

impl fmt::Display for PageToken {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:x}", self.0)
    }
}

impl FromStr for PageToken {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, ParseIntError> {
        u128::from_str_radix(text, 16).map(Self)
    }
}

/// Keeps the first items from a token on, of those that it is offered in any order.
pub(crate) struct PageBuilder<T> {
    from: PageToken,
    limit: usize,
    /// One more than the limit, which is where the next page starts.
    items: BTreeMap<PageToken, T>,
    /// The last of those, once there are that many.
    end: Option<PageToken>,
}

impl<T> PageBuilder<T> {
    pub(crate) fn new(from: Option<PageToken>, limit: usize) -> Self {
        Self { from: from.unwrap_or(PageToken(0)), limit, items: BTreeMap::new(), end: None }
    }

    /// The least slot on the page, in a list whose tokens start with their slots.
    pub(crate) fn first_slot(&self) -> u32 {
        self.from.major().try_into().unwrap_or(u32::MAX)
    }

    /// Whether only an earlier item could still get in.
    pub(crate) fn is_full(&self) -> bool {
        self.end.is_some()
    }

    /// Calls `describe` only for an item that is on the page so far.
    #[inline]
    pub(crate) fn offer(&mut self, token: PageToken, describe: impl FnOnce() -> T) {
        if token < self.from || self.end.is_some_and(|end| end <= token) {
            return;
        }
        self.items.insert(token, describe());
        if self.items.len() - 1 > self.limit {
            self.items.pop_last();
        }
        self.end = self.items.keys().next_back().copied().filter(|_| self.items.len() > self.limit);
    }

    pub(crate) fn finish(self) -> Page<T> {
        Page { items: self.items.into_values().take(self.limit).collect(), next: self.end }
    }
}
