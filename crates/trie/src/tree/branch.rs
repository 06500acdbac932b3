//! Inner nodes: one for each prefix, of an even number of levels, that leads to a filter.
//!
//! A branch has no table of its own. Its children are in the tree's tables under the hash of their
//! path, and point back to it. It keeps an exact summary of them, which saves most lookups.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use smallvec::{SmallVec, smallvec};
use triomphe::{Arc, UniqueArc};

use super::summary::{KINDS, Kind, Mark, child_hash};
use crate::key::KeyBuf;
use crate::raw::{Node, Ref};
use crate::shape::Shape;
use crate::sync::{AtomicU64, SpinMutex};

/// What readers need comes first.
#[repr(C)]
pub(super) struct Branch {
    /// The marks of its children. One is set before its child is linked, and cleared after the
    /// child's removal is counted, which a writer who finds it clear relies on.
    summary: [AtomicU64; KINDS],
    pub(super) parent: Option<Arc<Branch>>,
    pub(super) shape: Shape,
    /// The shape of what was left of the filter that made it. All that goes on with that shape ends
    /// here, so a filter that is alone takes one branch for up to 34 levels. This never changes, so
    /// neither does where a filter belongs.
    pub(super) tail: Shape,
    hash: u32,
    pub(super) key: KeyBuf<32>,
    /// How many children have each mark, counting those that writers are on their way to add.
    /// Below the root it is empty only once the branch is pruned.
    children: SpinMutex<SmallVec<[(Mark, u32); 2]>>,
}

pub(super) type BranchRef<'g> = Ref<'g, Arc<Branch>>;

impl Node for Arc<Branch> {
    const READ_BYTES: usize = 128;

    #[inline(always)]
    fn hash(&self) -> u32 {
        self.hash
    }

    fn bytes(&self) -> usize {
        size_of::<usize>() + size_of::<Branch>() + self.key.heap_bytes()
    }
}

impl Branch {
    /// No filter has this shape.
    pub(super) const NO_TAIL: Shape = Shape::new(0, 0, false);

    pub(super) fn root() -> Arc<Self> {
        Arc::new(Self {
            summary: Default::default(),
            parent: None,
            shape: Shape::new(0, 0, false),
            tail: Self::NO_TAIL,
            hash: 0,
            key: KeyBuf::empty(),
            children: SpinMutex::default(),
        })
    }

    /// With its first `child` counted.
    pub(super) fn new(
        parent: &Arc<Self>,
        hash: u32,
        shape: Shape,
        key: KeyBuf<32>,
        tail: Shape,
        child: Mark,
    ) -> Arc<Self> {
        let word = |index| AtomicU64::new(if child.word() == index { child.bit() } else { 0 });
        let (summary, children) =
            (std::array::from_fn(word), SpinMutex::new(smallvec![(child, 1)]));
        Arc::new(Self {
            summary,
            parent: Some(Arc::clone(parent)),
            shape,
            tail,
            hash,
            key,
            children,
        })
    }

    #[inline(always)]
    pub(super) fn summary(&self, kind: Kind) -> u64 {
        self.summary[kind as usize].load(Acquire)
    }

    #[inline(always)]
    pub(super) fn hangs_from(&self, parent: BranchRef<'_>, shape: Shape) -> bool {
        self.parent.as_ref().map(Ref::new) == Some(parent) && self.shape == shape
    }

    /// Its bit in its parent's summary.
    pub(super) fn mark(&self, parent: &Self) -> Mark {
        let sum = self.hash.wrapping_sub(child_hash(parent.hash, self.shape, 0));
        Mark::new(Kind::Branch, self.shape, sum)
    }

    /// Counts a child that is about to be added, unless the branch has been pruned.
    pub(super) fn add_child(&self, mark: Mark) -> bool {
        let mut children = self.children.lock();
        if children.is_empty() && self.parent.is_some() {
            return false;
        }
        match children.iter_mut().find(|(other, _)| *other == mark) {
            Some((_, count)) => *count = count.checked_add(1).expect("four billion children"),
            None => {
                children.push((mark, 1));
                self.flip(mark);
            }
        }
        true
    }

    /// Takes a child off the count. After the last, `prune` runs before any writer can add another.
    pub(super) fn remove_child(&self, mark: Mark, prune: impl FnOnce()) {
        let mut children = self.children.lock();
        let index = children.iter().position(|(other, _)| *other == mark);
        let index = index.expect("each child is counted");
        children[index].1 -= 1;
        if children[index].1 == 0 {
            children.swap_remove(index);
            self.flip(mark);
            if 4 * children.len() < children.capacity() {
                children.shrink_to_fit();
            }
        }
        if children.is_empty() && self.parent.is_some() {
            prune();
        }
    }

    /// For the holder of the lock on the counts.
    fn flip(&self, mark: Mark) {
        let word = &self.summary[mark.word()];
        word.store(word.load(Relaxed) ^ mark.bit(), Release);
    }
}

impl Drop for Branch {
    /// A chain may be 32,767 branches long, so this does not recurse.
    fn drop(&mut self) {
        let mut above = self.parent.take();
        while let Some(last) = above.and_then(Arc::into_unique) {
            above = UniqueArc::into_inner(last).parent.take();
        }
    }
}
