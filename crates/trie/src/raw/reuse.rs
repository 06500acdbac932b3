//! Keeps the capacity of buffers whose contents borrow from a single call.

use smallvec::{Array, SmallVec};

/// A buffer that one unusually wide walk has grown past this is freed, not kept.
const KEPT_BYTES: usize = 128 << 10;

#[inline(always)]
pub(crate) fn recycle<A: Array>(buffer: &mut SmallVec<A>) {
    buffer.clear();
    if buffer.capacity() > KEPT_BYTES / size_of::<A::Item>() {
        buffer.shrink_to_fit();
    }
}

/// Buffers of borrowed things. `For<'a>` must be `Self` with `'a` in place of `'static`.
pub(crate) trait Borrowing: 'static {
    type For<'a>;

    /// Removes everything that borrows, without reading it.
    fn empty(&mut self);
}

pub(crate) struct Reusable<B>(B);

// SAFETY: what the buffers hold between calls is never used; the next call empties them first.
unsafe impl<B: Borrowing> Send for Reusable<B> {}
// SAFETY: a shared reference gives no access to the buffers.
unsafe impl<B: Borrowing> Sync for Reusable<B> {}

impl<B: Borrowing> Reusable<B> {
    #[inline(always)]
    pub(crate) fn new(buffers: B) -> Self {
        Self(buffers)
    }

    /// The buffers, empty, for contents that live for `'a`.
    #[inline(always)]
    pub(crate) fn lend<'a>(&'a mut self) -> &'a mut B::For<'a> {
        const { assert!(size_of::<B>() == size_of::<B::For<'a>>()) };
        self.0.empty();
        // SAFETY: lifetimes do not change a type's layout, and empty buffers suit any lifetime.
        unsafe { &mut *std::ptr::from_mut(&mut self.0).cast() }
    }
}
