//! Appends to a `SmallVec` with its length in a register, and with no branch on whether to.

use std::marker::PhantomData;

use smallvec::{Array, SmallVec};

pub(crate) struct Appender<'v, A: Array<Item: Copy>> {
    /// Not a reference: moving one would invalidate the pointers below, into its inline storage.
    vector: *mut SmallVec<A>,
    borrows: PhantomData<&'v mut SmallVec<A>>,
    /// The first item that `take` has not given.
    front: *mut A::Item,
    /// The vector's spare room. All before `next` is written, though its length may not yet say so.
    next: *mut A::Item,
    end: *mut A::Item,
}

impl<'v, A: Array<Item: Copy>> Appender<'v, A> {
    #[inline(always)]
    pub(crate) fn new(vector: &'v mut SmallVec<A>) -> Self {
        const { assert!(size_of::<A::Item>() > 0) };
        let vector = std::ptr::from_mut(vector);
        // SAFETY: the pointer has just been made from an exclusive borrow.
        let (next, end) = spare_room(unsafe { &mut *vector });
        Self { vector, borrows: PhantomData, front: next, next, end }
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, item: A::Item) {
        self.push_if(true, item);
    }

    /// Gives the pushed items in turn, which makes this a queue. They stay in the vector.
    #[inline(always)]
    pub(crate) fn take(&mut self) -> Option<A::Item> {
        if self.front == self.next {
            return None;
        }
        // SAFETY: `front` is before `next`, and so at an item that has been written.
        unsafe {
            let item = self.front.read();
            self.front = self.front.add(1);
            Some(item)
        }
    }

    /// Always writes the item, and keeps it only if `keep`, which no predictor could foresee.
    #[inline(always)]
    pub(crate) fn push_if(&mut self, keep: bool, item: A::Item) {
        if self.next == self.end {
            let waiting = self.next.addr() - self.front.addr();
            // SAFETY: the vector is still borrowed, and with no room left, all of it is written.
            (self.next, self.end) = unsafe { grow(&mut *self.vector) };
            self.front = self.next.wrapping_byte_sub(waiting);
        }
        // SAFETY: `next` is before `end`, and so within the vector's capacity.
        unsafe {
            self.next.write(item);
            self.next = self.next.add(usize::from(keep));
        }
    }
}

impl<A: Array<Item: Copy>> Drop for Appender<'_, A> {
    #[inline(always)]
    fn drop(&mut self) {
        let spare = (self.end.addr() - self.next.addr()) / size_of::<A::Item>();
        // SAFETY: the vector is still borrowed, and all before `next` is written.
        unsafe { (*self.vector).set_len((*self.vector).capacity() - spare) }
    }
}

#[inline(always)]
fn spare_room<A: Array>(vector: &mut SmallVec<A>) -> (*mut A::Item, *mut A::Item) {
    let (length, capacity, start) = (vector.len(), vector.capacity(), vector.as_mut_ptr());
    (start.wrapping_add(length), start.wrapping_add(capacity))
}

/// # Safety
///
/// The vector's whole capacity must be written.
#[cold]
#[inline(never)]
unsafe fn grow<A: Array>(vector: &mut SmallVec<A>) -> (*mut A::Item, *mut A::Item) {
    // SAFETY: the caller's promise.
    unsafe { vector.set_len(vector.capacity()) };
    vector.reserve(1);
    spare_room(vector)
}
