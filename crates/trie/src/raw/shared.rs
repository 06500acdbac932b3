//! Nodes that stay linked for as long as other nodes use them: branches and long levels.
//!
//! Only writers count uses. A count reaches zero only under the node's stripe lock, which also
//! unlinks the node, so a node found under that lock can always be retained.

use std::sync::atomic::Ordering::{AcqRel, Acquire};

use super::block::{Head, Node};
use super::index::{Index, Locked};
use crate::sync::{AtomicUsize, Guard};

pub(crate) struct Uses(AtomicUsize);

impl Uses {
    pub(super) fn one() -> Self {
        Self(AtomicUsize::new(1))
    }

    /// Adds a use, unless the last has gone and the node with it.
    pub(super) fn retain(&self) -> bool {
        self.0.fetch_update(AcqRel, Acquire, |uses| (uses > 0).then_some(uses + 1)).is_ok()
    }
}

impl<H: Head> Index<H> {
    /// Gives up a use of `node`. After the last one the caller gets its stripe, locked, and must
    /// unlink it.
    pub(super) fn release<'g>(
        &'g self,
        node: Node<'g, H>,
        uses: &Uses,
        guard: &'g Guard,
    ) -> Option<Locked<'g, H, ()>> {
        if uses.0.fetch_update(AcqRel, Acquire, |uses| (uses > 1).then(|| uses - 1)).is_ok() {
            return None;
        }
        let stripe = self.lock(node.hash(), guard);
        (uses.0.fetch_sub(1, AcqRel) == 1).then_some(stripe)
    }
}
