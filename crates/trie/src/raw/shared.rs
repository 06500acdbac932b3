//! Nodes that stay linked for as long as other nodes use them: branches and long levels.
//!
//! Only writers count uses. A count reaches zero only under the node's stripe lock, which also
//! unlinks the node, so a node found under that lock can always be retained.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use super::block::{Head, Node};
use super::index::{Index, Locked};
use crate::sync::{AtomicU32, Guard};

pub(crate) struct Uses(AtomicU32);

impl Uses {
    pub(super) fn one() -> Self {
        Self(AtomicU32::new(1))
    }

    /// Adds a use, unless the last has gone and the node with it.
    pub(super) fn retain(&self) -> bool {
        let add = |uses: u32| (uses > 0).then(|| uses.checked_add(1).expect("four billion uses"));
        self.0.fetch_update(AcqRel, Acquire, add).is_ok()
    }

    /// A use is counted before its user is linked, so a reader may rely on this as on a summary.
    #[inline(always)]
    pub(super) fn is_shared(&self) -> bool {
        self.0.load(Relaxed) > 1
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
