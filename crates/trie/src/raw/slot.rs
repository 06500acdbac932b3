//! A pointer that can be replaced while readers use it.

use std::marker::PhantomData;
use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use super::pointer::{Owns, Ref, Thin};
use crate::sync::{AtomicPtr, Guard};

pub(crate) struct Slot<P: Thin>(AtomicPtr<()>, Owns<P>);

impl<P: Thin> Slot<P> {
    pub(crate) fn new(pointer: Option<P>) -> Self {
        Self(AtomicPtr::new(leak(pointer)), PhantomData)
    }

    #[inline(always)]
    pub(crate) fn load<'g>(&'g self, _: &'g Guard) -> Option<Ref<'g, P>> {
        // SAFETY: what is linked now is dropped only after this pin, or with the slot. `Acquire`
        // pairs with the swap in `store`.
        unsafe { Ref::from_ptr(self.0.load(Acquire)) }
    }

    /// The same for the slot's only user, who needs no pin.
    pub(super) fn get(&mut self) -> Option<Ref<'_, P>> {
        // SAFETY: nothing can replace the pointer during this borrow.
        unsafe { Ref::from_ptr(self.0.load(Acquire)) }
    }

    /// Whether it holds a clone of `pointer`. This needs no pin.
    #[inline(always)]
    pub(crate) fn holds(&self, pointer: &P) -> bool {
        self.0.load(Acquire) == Ref::new(pointer).as_ptr()
    }

    /// Drops what it held once no reader can be using that.
    pub(crate) fn store(&self, pointer: Option<P>, guard: &Guard)
    where
        P: Send + 'static,
    {
        // SAFETY: the slot held a leaked pointer, and the swap gives it to this thread alone.
        unsafe {
            if let Some(old) = Ref::<P>::from_ptr(self.0.swap(leak(pointer), AcqRel)) {
                old.retire(0, guard);
            }
        }
    }
}

fn leak<P: Thin>(pointer: Option<P>) -> *mut () {
    pointer.map_or(ptr::null_mut(), |pointer| Ref::leak(pointer).as_ptr())
}

impl<P: Thin> Drop for Slot<P> {
    fn drop(&mut self) {
        // SAFETY: the slot holds a leaked pointer. Copies borrow the slot, so none is left.
        drop(self.get().map(|last| unsafe { last.into_owner() }));
    }
}
