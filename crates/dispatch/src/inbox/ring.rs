//! A deque that keeps a lone item in place.
//!
//! Most subscribers never have two copies waiting. They need no allocation, and no cache line but
//! their inbox's own.

use std::collections::VecDeque;
use std::mem;

use super::deque::push_in_place;

pub(super) enum Ring<T> {
    Inline(Option<T>),
    Heap(VecDeque<T>),
}

impl<T> Ring<T> {
    pub(super) const EMPTY: Self = Self::Inline(None);

    #[inline(always)]
    pub(super) fn len(&self) -> usize {
        match self {
            Self::Inline(item) => usize::from(item.is_some()),
            Self::Heap(items) => items.len(),
        }
    }

    /// The items in order. The first slice is empty only if both are.
    #[inline(always)]
    pub(super) fn as_slices(&self) -> (&[T], &[T]) {
        match self {
            Self::Inline(item) => (item.as_slice(), &[]),
            Self::Heap(items) => items.as_slices(),
        }
    }

    pub(super) fn iter(&self) -> impl DoubleEndedIterator<Item = &T> {
        let (first, second) = self.as_slices();
        first.iter().chain(second)
    }

    /// Where on the heap the next item goes, unless the ring wraps or moves.
    #[inline(always)]
    pub(super) fn tail_address(&self) -> usize {
        let Self::Heap(items) = self else { return 0 };
        items.back().map_or(0, |last| std::ptr::from_ref(last).wrapping_add(1).addr())
    }

    #[inline(always)]
    pub(super) fn push(&mut self, build: impl FnOnce() -> T) {
        match self {
            Self::Heap(items) => push_in_place(items, build),
            Self::Inline(item @ None) => *item = Some(build()),
            Self::Inline(Some(_)) => self.spill(build()),
        }
    }

    #[cold]
    fn spill(&mut self, second: T) {
        if let Self::Inline(first) = mem::replace(self, Self::EMPTY) {
            let mut items = VecDeque::with_capacity(4);
            items.extend(first.into_iter().chain([second]));
            *self = Self::Heap(items);
        }
    }

    #[inline(always)]
    pub(super) fn pop_front(&mut self) -> Option<T> {
        match self {
            Self::Inline(item) => item.take(),
            Self::Heap(items) => items.pop_front(),
        }
    }

    /// Gives back room for more than `kept` items if it is mostly unused, and says whether it did.
    #[inline(always)]
    pub(super) fn trim(&mut self, kept: usize) -> bool {
        let Self::Heap(items) = self else { return false };
        if items.is_empty() {
            // The next item then goes to the start of the buffer, which is the likeliest to be cached.
            items.clear();
        }
        let is_roomy = items.capacity() > kept.max(items.len() * 8);
        if is_roomy {
            items.shrink_to(items.len() * 2);
        }
        is_roomy
    }
}
