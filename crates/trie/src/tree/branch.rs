//! Inner nodes: one for each prefix, of an even number of levels, that leads to a filter.
//!
//! A branch has no table of its own. Its children are in the tree's tables under the hash of their
//! path, and point back to it. It keeps an exact summary of them, which saves most lookups.

use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;
use triomphe::{Arc, UniqueArc};

use super::step::{Mark, Step, Then};
use crate::key::{KeyBuf, Selection};
use crate::raw::{Node, Ref};
use crate::sync::{AtomicU64, Mutex};

/// What readers need comes first.
#[repr(C)]
pub(super) struct Branch {
    /// The marks of its children. It is `Relaxed`: a mark is set before its child is linked, so
    /// whatever orders a match after that insert orders it after this too.
    summary: [AtomicU64; 3],
    pub(super) parent: Option<Arc<Branch>>,
    hash: u32,
    pub(super) step: Step,
    pub(super) key: KeyBuf<32>,
    /// How many children have each mark, counting those that writers are on their way to add.
    /// Below the root it is empty only once the branch is pruned.
    children: Mutex<SmallVec<[(Mark, u32); 2]>>,
}

pub(super) type BranchRef<'g> = Ref<'g, Arc<Branch>>;

impl Node for Arc<Branch> {
    fn hash(&self) -> u32 {
        self.hash
    }

    fn bytes(&self) -> usize {
        size_of::<usize>() + size_of::<Branch>() + self.key.heap_bytes()
    }
}

impl Branch {
    pub(super) fn root() -> Arc<Self> {
        Self::new(None, 0, Step::new(0, 0, Then::More), KeyBuf::empty(), None)
    }

    /// With one child counted, if it is not the root.
    pub(super) fn new(
        parent: Option<Arc<Self>>,
        hash: u32,
        step: Step,
        key: KeyBuf<32>,
        child: Option<Mark>,
    ) -> Arc<Self> {
        let word = |index| child.filter(|mark| mark.word() == index).map_or(0, Mark::bit);
        let summary = std::array::from_fn(|index| AtomicU64::new(word(index)));
        let children = Mutex::new(child.map(|mark| (mark, 1)).into_iter().collect());
        Arc::new(Self { summary, parent, hash, step, key, children })
    }

    #[inline(always)]
    pub(super) fn summary(&self, then: Then) -> u64 {
        self.summary[then as usize].load(Relaxed)
    }

    #[inline(always)]
    pub(super) fn is(&self, parent: BranchRef<'_>, step: Step, levels: Selection<'_>) -> bool {
        self.parent.as_ref().is_some_and(|own| Arc::ptr_eq(own, &parent)) & (self.step == step)
            && self.key.as_key().is(levels)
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
        word.store(word.load(Relaxed) ^ mark.bit(), Relaxed);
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
