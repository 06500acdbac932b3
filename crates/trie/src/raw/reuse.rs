//! Keeps the capacity of buffers whose contents borrow from a single call.

/// A family of buffer types that differ only in the lifetime of what they hold.
pub(crate) trait Borrowing {
    type Buffers<'a>
    where
        Self: 'a;

    /// Removes everything that borrows, without reading it.
    fn clear(buffers: &mut Self::Buffers<'_>);
}

pub(crate) struct Reusable<B: Borrowing + 'static>(B::Buffers<'static>);

// SAFETY: what the buffers hold between calls is never used; the next call clears them first.
unsafe impl<B: Borrowing> Send for Reusable<B> {}
// SAFETY: a shared reference gives no access to the buffers.
unsafe impl<B: Borrowing> Sync for Reusable<B> {}

impl<B: Borrowing> Reusable<B> {
    pub(crate) fn new(buffers: B::Buffers<'static>) -> Self {
        Self(buffers)
    }

    /// The buffers, empty, for contents that live for `'a`.
    #[inline(always)]
    pub(crate) fn lend<'a>(&mut self) -> &mut B::Buffers<'a> {
        B::clear(&mut self.0);
        // SAFETY: lifetimes do not change a type's layout, and empty buffers suit any lifetime.
        unsafe { &mut *std::ptr::from_mut(&mut self.0).cast::<B::Buffers<'a>>() }
    }
}
