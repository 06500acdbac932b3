//! A list on the stack that costs nothing to make, and can be filtered without a branch.

use std::mem::MaybeUninit;
use std::ops::Deref;
use std::slice;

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

    /// What `make` gives for each source, where it also says to keep that. No predictor could foresee
    /// which it keeps, so all are written. It panics if there are over `N` sources.
    #[inline(always)]
    pub(crate) fn filter_map<'a, S>(
        &mut self,
        sources: &'a [S],
        mut make: impl FnMut(&'a S) -> (bool, T),
    ) -> &[T] {
        assert!(sources.len() <= N);
        let first = self.0.as_mut_ptr().cast::<T>();
        let mut next = first;
        for source in sources {
            let (keep, item) = make(source);
            // SAFETY: `next` has moved at most once for each earlier source, and there is room for all.
            unsafe {
                next.write(item);
                next = next.add(usize::from(keep));
            }
        }
        // SAFETY: `next` has moved only over items that had just been written.
        unsafe { slice::from_raw_parts(first, next.offset_from_unsigned(first)) }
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
        self.items[self.length].write(item);
        self.length += 1;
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
