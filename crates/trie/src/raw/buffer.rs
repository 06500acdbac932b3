//! A list on the stack that costs nothing to make, and can be pushed to without a branch.

use std::mem::MaybeUninit;
use std::ops::Deref;

/// Room for a [`Buffer`]. It is apart so that the buffer's length can stay in a register.
pub(crate) struct Storage<T, const N: usize>([MaybeUninit<T>; N]);

impl<T: Copy, const N: usize> Storage<T, N> {
    #[inline(always)]
    pub(crate) fn new() -> Self {
        Self([const { MaybeUninit::uninit() }; N])
    }

    /// An empty buffer.
    #[inline(always)]
    pub(crate) fn buffer(&mut self) -> Buffer<'_, T, N> {
        Buffer { items: &mut self.0, length: 0 }
    }
}

pub(crate) struct Buffer<'s, T, const N: usize> {
    items: &'s mut [MaybeUninit<T>; N],
    length: usize,
}

impl<'s, T: Copy, const N: usize> Buffer<'s, T, N> {
    /// It panics if there is no room.
    #[inline(always)]
    pub(crate) fn push(&mut self, item: T) {
        self.push_if(true, item);
    }

    /// Always writes the item, and keeps it only if `keep`, which no predictor could foresee.
    #[inline(always)]
    pub(crate) fn push_if(&mut self, keep: bool, item: T) {
        self.items[self.length].write(item);
        self.length += usize::from(keep);
    }

    /// Its items, for as long as their storage lasts.
    #[inline(always)]
    pub(crate) fn into_slice(self) -> &'s [T] {
        // SAFETY: the length only grows over an item that has just been written.
        unsafe { self.items.get_unchecked(..self.length).assume_init_ref() }
    }
}

impl<T, const N: usize> Deref for Buffer<'_, T, N> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        // SAFETY: the length only grows over an item that has just been written.
        unsafe { self.items.get_unchecked(..self.length).assume_init_ref() }
    }
}
