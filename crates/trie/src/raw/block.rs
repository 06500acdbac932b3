//! A head and its items in one allocation, so that reading both costs one cache miss.

use std::alloc::{self, Layout};
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::ptr::NonNull;

use super::hint::prefetch;
use crate::sync::Guard;

/// The fixed part of a node. Neither it nor its items are ever dropped, only freed.
///
/// # Safety
///
/// `item_count` must give the same number for as long as the head lives.
pub(crate) unsafe trait Head: Sized {
    type Item;

    fn item_count(&self) -> usize;

    /// The hash under which an index holds the node.
    fn hash(&self) -> u64;
}

const fn items_offset<H: Head>() -> usize {
    size_of::<H>().next_multiple_of(align_of::<H::Item>())
}

fn layout<H: Head>(head: &H) -> Layout {
    let items = Layout::array::<H::Item>(head.item_count());
    items.and_then(|items| Layout::new::<H>().extend(items)).expect("a node fits in memory").0
}

/// A node that no other thread can reach.
pub(crate) struct Block<H: Head>(NonNull<H>);

impl<H: Head> Block<H> {
    pub(super) fn new(head: H, mut item: impl FnMut(usize) -> H::Item) -> Self {
        const { assert!(size_of::<H>() > 0) };
        let (layout, count) = (layout(&head), head.item_count());
        // SAFETY: the layout is not empty, and has room for the head and for `count` items from
        // `items_offset`. A panic in `item` leaks the allocation, which nothing else has seen.
        unsafe {
            let Some(start) = NonNull::new(alloc::alloc(layout)) else {
                alloc::handle_alloc_error(layout)
            };
            start.cast::<H>().write(head);
            let items = start.add(items_offset::<H>()).cast::<H::Item>();
            (0..count).for_each(|index| items.add(index).write(item(index)));
            Self(start.cast())
        }
    }

    pub(super) fn node(&self) -> Node<'_, H> {
        Node(self.0, PhantomData)
    }

    /// Gives up ownership, for the node to be linked under the pin `'g`.
    pub(super) fn share<'g>(self, _: &'g Guard) -> Node<'g, H> {
        Node(ManuallyDrop::new(self).0, PhantomData)
    }

    /// # Safety
    ///
    /// `node` must have come from `share`, and nothing else may reach it again.
    pub(super) unsafe fn reclaim(node: Node<'_, H>) -> Self {
        Self(node.0)
    }
}

impl<H: Head> Drop for Block<H> {
    fn drop(&mut self) {
        // SAFETY: the block owns the allocation, and `item_count` gives its layout.
        unsafe { alloc::dealloc(self.0.as_ptr().cast(), layout(&*self.node())) }
    }
}

/// A node that stays allocated for `'g`. Handles are equal when they are for the same node.
pub(crate) struct Node<'g, H>(NonNull<H>, PhantomData<&'g H>);

impl<'g, H: Head> Node<'g, H> {
    /// # Safety
    ///
    /// `pointer` must be null, or from `as_ptr` of a node that stays allocated for `'g`.
    #[inline(always)]
    pub(super) unsafe fn from_ptr(pointer: *mut H) -> Option<Self> {
        NonNull::new(pointer).map(|pointer| Self(pointer, PhantomData))
    }

    #[inline(always)]
    pub(super) fn as_ptr(self) -> *mut H {
        self.0.as_ptr()
    }

    /// The head, for all of `'g` and not just for as long as this handle is borrowed.
    #[inline(always)]
    pub(crate) fn head(self) -> &'g H {
        // SAFETY: the head is initialised, and allocated for `'g`.
        unsafe { self.0.as_ref() }
    }

    pub(crate) fn address(self) -> usize {
        self.0.addr().get()
    }

    #[inline(always)]
    pub(super) fn items(self) -> &'g [H::Item] {
        // SAFETY: `Block::new` wrote this many items at this offset, and they live for `'g`.
        unsafe {
            let first = self.0.byte_add(items_offset::<H>()).cast::<H::Item>();
            std::slice::from_raw_parts(first.as_ptr(), self.item_count())
        }
    }

    pub(super) fn bytes(self) -> usize {
        layout(&*self).size()
    }

    #[inline(always)]
    pub(crate) fn prefetch(self) {
        Self::prefetch_at(self.as_ptr());
    }

    /// Starts loading a head and its first item, which the allocator has aligned to 16 bytes.
    #[inline(always)]
    pub(super) fn prefetch_at(head: *const H) {
        let start = head.cast::<u8>();
        let bytes = items_offset::<H>() + size_of::<H::Item>();
        (0..bytes.div_ceil(CACHE_LINE))
            .for_each(|line| prefetch(start.wrapping_add(line * CACHE_LINE)));
        if bytes % CACHE_LINE > 16 {
            prefetch(start.wrapping_add(bytes - 1));
        }
    }

    /// Frees the node once no thread can hold it.
    ///
    /// # Safety
    ///
    /// The node must have come from `Block::share`, be unlinked, and not be retired twice.
    pub(super) unsafe fn retire(self, guard: &Guard) {
        // SAFETY: the caller's promise, for the layout that the node was made with.
        unsafe { free_later(self.as_ptr().cast(), layout(&*self), guard) }
    }
}

impl<H> Clone for Node<'_, H> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<H> Copy for Node<'_, H> {}

impl<H> PartialEq for Node<'_, H> {
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<H: Head> Deref for Node<'_, H> {
    type Target = H;

    #[inline(always)]
    fn deref(&self) -> &H {
        self.head()
    }
}

/// # Safety
///
/// `start` must be an allocation of `layout` that only threads already pinned can still reach.
pub(super) unsafe fn free_later(start: *mut u8, layout: Layout, guard: &Guard) {
    /// Frees of this size go to the shared queue at once, where an idle thread cannot hold them.
    const LARGE: usize = 16 << 10;

    let address = start.expose_provenance();
    // SAFETY: the epoch runs this once, after each of those threads has unpinned.
    guard.defer(move || unsafe {
        alloc::dealloc(std::ptr::with_exposed_provenance_mut(address), layout);
    });
    if layout.size() >= LARGE {
        guard.flush();
    }
}

const CACHE_LINE: usize = 64;
