//! A list on the stack that costs nothing to make, and can be pushed to without a branch.

use std::mem::MaybeUninit;
use std::ops::{Deref, DerefMut};

pub(crate) struct Buffer<T: Copy, const N: usize> {
    length: usize,
    items: [MaybeUninit<T>; N],
}

impl<T: Copy, const N: usize> Buffer<T, N> {
    #[inline(always)]
    pub(crate) fn new() -> Self {
        Self { length: 0, items: [const { MaybeUninit::uninit() }; N] }
    }

    /// How many more items fit. A push panics when none does.
    #[inline(always)]
    pub(crate) fn room(&self) -> usize {
        N - self.length
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, item: T) {
        self.push_if(true, item);
    }

    /// Always writes the item, and keeps it only if `keep`, which no predictor could foresee.
    #[inline(always)]
    pub(crate) fn push_if(&mut self, keep: bool, item: T) {
        let length = self.length;
        self.items[length].write(item);
        self.length = length + usize::from(keep);
    }

    #[inline(always)]
    pub(crate) fn truncate(&mut self, length: usize) {
        self.length = self.length.min(length);
    }
}

impl<T: Copy, const N: usize> Deref for Buffer<T, N> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        // SAFETY: the length only grows over an item that has just been written.
        unsafe { self.items.get_unchecked(..self.length).assume_init_ref() }
    }
}

impl<T: Copy, const N: usize> DerefMut for Buffer<T, N> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as above.
        unsafe { self.items.get_unchecked_mut(..self.length).assume_init_mut() }
    }
}
