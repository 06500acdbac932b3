//! Interned levels. A node holds 16 bytes for each: the text, or the way to its one copy.

use std::ptr;

use super::block::{Block, Head, Node};
use super::index::Index;
use super::shared::Uses;
use crate::level::{LONG, Level};
use crate::sync::Guard;

/// The head of a long level's bytes.
pub(crate) struct Text {
    hash: u64,
    uses: Uses,
    length: usize,
}

// SAFETY: `length` never changes.
unsafe impl Head for Text {
    type Item = u8;

    #[inline(always)]
    fn item_count(&self) -> usize {
        self.length
    }

    fn hash(&self) -> u64 {
        self.hash
    }
}

/// A [`Level`]'s words, with the address of the [`Text`] in the first when the level is long.
///
/// A symbol is reached only through the node that holds it, which keeps the text allocated.
pub(crate) struct Symbol([u64; 2]);

impl Symbol {
    pub(super) const PLUS: Self = Self(Level::PLUS.words);

    /// Takes one use of the level's text, which [`Symbol::release`] gives up.
    pub(super) fn intern(level: &Level<'_>, texts: &Index<Text>, guard: &Guard) -> Self {
        if !level.is_long() {
            return Self(level.words);
        }
        let mut stripe = texts.lock(level.hash, guard);
        let found =
            stripe.find(level.hash, |text| text.items() == level.text && text.uses.retain());
        let text = found.unwrap_or_else(|| {
            let head = Text { hash: level.hash, uses: Uses::one(), length: level.text.len() };
            stripe.insert(Block::new(head, |index| level.text[index]))
        });
        Self([text.as_ptr().expose_provenance() as u64, level.words[1]])
    }

    /// For a node that has just been unlinked for good.
    pub(super) fn release(&self, texts: &Index<Text>, guard: &Guard) {
        if let Some(text) = self.text()
            && let Some(mut stripe) = texts.release(text, &text.uses, guard)
        {
            stripe.remove(text);
        }
    }

    /// For a node that takes the place of this symbol's, and its use of the text.
    pub(super) fn inherit(&self) -> Self {
        Self(self.0)
    }

    #[inline(always)]
    fn text(&self) -> Option<Node<'_, Text>> {
        if self.0[1] < LONG {
            return None;
        }
        // SAFETY: `intern` stored this address. The text is retired after the node that holds the
        // symbol, so a pin that keeps that node keeps the text.
        unsafe { Node::from_ptr(ptr::with_exposed_provenance_mut(self.0[0] as usize)) }
    }

    /// Compares the text itself, never just its hash.
    #[inline(always)]
    pub(crate) fn is(&self, level: &Level<'_>) -> bool {
        match self.text() {
            None => (self.0[0] == level.words[0]) & (self.0[1] == level.words[1]),
            Some(text) => self.0[1] == level.words[1] && text.items() == level.text,
        }
    }

    pub(crate) fn append_to(&self, out: &mut Vec<u8>) {
        match self.text() {
            Some(text) => out.extend_from_slice(text.items()),
            None => {
                let bytes = self.0.into_iter().flat_map(u64::to_le_bytes);
                out.extend(bytes.take_while(|&byte| byte != 0));
            }
        }
    }
}
