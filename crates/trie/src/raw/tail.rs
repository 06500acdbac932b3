//! The key of a leaf in the tree: the branch that it hangs from, and the filter's last two levels.

use super::block::Node;
use super::branch::{Branch, Parent};
use super::index::Index;
use super::leaf::Key;
use super::symbol::{Symbol, Text};
use crate::level::Level;
use crate::shape::Shape;
use crate::sync::Guard;

/// It is reached only through the leaf that holds it, which keeps its parent allocated.
pub(crate) struct Tail {
    parent: Parent,
    symbols: [Symbol; 2],
}

impl Key for Tail {
    fn inherit(&self) -> Self {
        Self { parent: self.parent, symbols: self.symbols.each_ref().map(Symbol::inherit) }
    }
}

impl Tail {
    /// Takes over the caller's use of `parent`.
    pub(crate) fn new(
        parent: Node<'_, Branch>,
        levels: &[Level<'_>; 2],
        texts: &Index<Text>,
        guard: &Guard,
    ) -> Self {
        let symbols = levels.each_ref().map(|level| Symbol::intern(level, texts, guard));
        Self { parent: Parent::new(parent), symbols }
    }

    #[inline(always)]
    pub(crate) fn parent(&self) -> Node<'_, Branch> {
        // SAFETY: the link is that of a leaf which is allocated while it is borrowed.
        unsafe { self.parent.get() }
    }

    #[inline(always)]
    pub(crate) fn symbols(&self) -> &[Symbol; 2] {
        &self.symbols
    }

    /// Whether it is under `parent` and has these levels, wherever `shape` has no `+`.
    #[inline(always)]
    pub(crate) fn is(
        &self,
        parent: Node<'_, Branch>,
        levels: &[Level<'_>; 2],
        shape: Shape,
    ) -> bool {
        let fits = |at: usize| shape.pluses()[at] | self.symbols[at].is(&levels[at]);
        (self.parent() == parent) & fits(0) & fits(1)
    }

    /// Gives up all that it used, once its leaf has been unlinked with no successor.
    pub(crate) fn release<'g>(
        &'g self,
        branches: &'g Index<Branch>,
        texts: &Index<Text>,
        guard: &'g Guard,
    ) {
        self.symbols.iter().for_each(|symbol| symbol.release(texts, guard));
        self.parent().release(branches, texts, guard);
    }
}
