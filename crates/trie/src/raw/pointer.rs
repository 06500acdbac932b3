//! Owning pointers that fit in an atomic, and a reader's borrowed copy of one.

use std::marker::PhantomData;
use std::mem::{self, ManuallyDrop};
use std::ops::Deref;
use std::ptr::{self, NonNull};

use triomphe::{Arc, ThinArc};

use super::hint::prefetch;
use crate::sync::Guard;

/// An owning pointer of one word.
///
/// # Safety
///
/// The type must be a transparent wrapper of one non-null pointer, which no shared method changes.
pub(crate) unsafe trait Thin: Sized {}

// SAFETY: it is transparent over a `NonNull` to its counted allocation.
unsafe impl<T> Thin for Arc<T> {}
// SAFETY: as above.
unsafe impl<H, T> Thin for ThinArc<H, T> {}

/// Marks a type that owns a `P` behind an untyped atomic. It is invariant, as a cell is, since a
/// shared reference can store one.
pub(super) type Owns<P> = PhantomData<(P, fn(P) -> P)>;

/// What a [`Table`](super::Table) holds.
pub(crate) trait Node: Thin {
    /// How much of a usual node a match reads, up to 128.
    const READ_BYTES: usize = 88;

    /// The hash under which the table holds it. If it changes, the table may panic.
    fn hash(&self) -> u32;

    /// The memory that it owns.
    fn bytes(&self) -> usize;
}

/// A copy of a pointer whose owner is not dropped during `'g`.
#[repr(transparent)]
pub(crate) struct Ref<'g, P>(NonNull<()>, PhantomData<&'g P>);

impl<'g, P: Thin> Ref<'g, P> {
    /// A copy of a pointer that is owned in the usual way.
    #[inline(always)]
    pub(crate) fn new(owner: &'g P) -> Self {
        const { assert!(size_of::<P>() == size_of::<NonNull<()>>()) };
        // SAFETY: a `Thin` type is one non-null pointer.
        Self(unsafe { mem::transmute_copy(owner) }, PhantomData)
    }

    /// Leaks `owner`, for a table or slot to link. [`Ref::into_owner`] takes it back.
    pub(super) fn leak(owner: P) -> Self {
        Self(Ref::new(&*ManuallyDrop::new(owner)).0, PhantomData)
    }

    /// # Safety
    ///
    /// `pointer` must be null, or from `as_ptr` of a `P` whose owner is not dropped during `'g`.
    #[inline(always)]
    pub(super) unsafe fn from_ptr(pointer: *mut ()) -> Option<Self> {
        NonNull::new(pointer).map(|pointer| Self(pointer, PhantomData))
    }

    #[inline(always)]
    pub(super) fn as_ptr(self) -> *mut () {
        self.0.as_ptr()
    }

    /// # Safety
    ///
    /// It must have come from `leak`, and be taken back only once. The owner must not be dropped
    /// while a copy can still be used.
    pub(super) unsafe fn into_owner(self) -> P {
        // SAFETY: these are the bits of the owner that `leak` forgot.
        unsafe { mem::transmute_copy(&self.0) }
    }

    /// Drops the owner once no thread can hold a copy.
    ///
    /// # Safety
    ///
    /// It must have come from `leak`, have just been unlinked, and not be retired again.
    pub(super) unsafe fn retire(self, bytes: usize, guard: &Guard)
    where
        P: Send + 'static,
    {
        // SAFETY: only threads that are pinned now can have a copy, and the guard waits for them.
        guard.drop_later(unsafe { self.into_owner() }, bytes);
    }
}

impl<'g, T> Ref<'g, Arc<T>> {
    /// What it points to, for all of `'g` and not just while this copy is borrowed.
    #[inline(always)]
    pub(crate) fn get(self) -> &'g T {
        // SAFETY: it is in the counted allocation, which the owner keeps.
        unsafe { &*Arc::as_ptr(&self) }
    }
}

impl<'g, T> Ref<'g, ThinArc<(), T>> {
    /// Its items, for all of `'g` and not just while this copy is borrowed.
    #[inline(always)]
    pub(super) fn items(self) -> &'g [T] {
        // SAFETY: they are in the counted allocation, which the owner keeps.
        unsafe { &*ptr::from_ref(&self.slice) }
    }
}

/// Starts loading what a match reads of a node, which lies in at most three cache lines.
#[inline(always)]
pub(super) fn prefetch_node<P: Node>(node: *const ()) {
    for offset in [0, P::READ_BYTES / 2, P::READ_BYTES - 1] {
        prefetch(node.wrapping_byte_add(offset));
    }
}

impl<P> Clone for Ref<'_, P> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<P> Copy for Ref<'_, P> {}

/// Copies are equal when they are of the same pointer.
impl<P> PartialEq for Ref<'_, P> {
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<P: Thin> Deref for Ref<'_, P> {
    type Target = P;

    #[inline(always)]
    fn deref(&self) -> &P {
        // SAFETY: these are the bits of a live `P`, which a shared reference cannot change or drop.
        unsafe { &*ptr::from_ref(&self.0).cast() }
    }
}
