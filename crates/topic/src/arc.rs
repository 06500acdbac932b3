//! A counted reference to a value and a topic name, in one allocation.
//!
//! It follows `std::sync::Arc`, which can neither hold text behind a one-word pointer nor count many
//! clones at once. Both counts are in one word, so a single load sees them together.

#![allow(unsafe_code)]

use std::alloc::{Layout, alloc, dealloc, handle_alloc_error};
use std::marker::PhantomData;
use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, fence};
use std::{process, slice, str};

use crate::types::TopicName;

const WEAK: u64 = 1;
const STRONG: u64 = 1 << 24;

/// The top bit of each count. Reaching one aborts, long before that count can wrap.
const TOO_MANY: u64 = 1 << 63 | STRONG >> 1;

/// The strong references together own one weak one.
const ALONE: u64 = STRONG + WEAK;

/// The name's bytes follow it.
#[repr(C)]
struct Block<T> {
    counts: AtomicU64,
    name_len: usize,
    value: T,
}

impl<T> Block<T> {
    #[inline]
    fn layout(name_len: usize) -> Layout {
        Layout::from_size_align(size_of::<Self>() + name_len, align_of::<Self>())
            .expect("a name has at most 65,535 bytes")
    }
}

/// Like an `Arc<(Option<TopicNameBuf>, T)>`, with one allocation and one word. The router keeps each
/// message in one.
pub struct TopicArc<T>(NonNull<Block<T>>, PhantomData<T>);

/// Refers to a [`TopicArc`]'s value without keeping it alive.
pub struct TopicWeak<T>(NonNull<Block<T>>);

/// Clones that have been counted together. Dropping it gives back those that were not taken.
pub struct Clones<'a, T> {
    of: &'a TopicArc<T>,
    left: u16,
}

// SAFETY: as for `Arc`, any holder's thread may read the value or drop it.
unsafe impl<T: Send + Sync> Send for TopicArc<T> {}
// SAFETY: a shared reference can be cloned into an owned one, so it needs the same.
unsafe impl<T: Send + Sync> Sync for TopicArc<T> {}
// SAFETY: a weak reference can become a strong one, so it needs the same.
unsafe impl<T: Send + Sync> Send for TopicWeak<T> {}
// SAFETY: as above.
unsafe impl<T: Send + Sync> Sync for TopicWeak<T> {}

impl<T> TopicArc<T> {
    /// Copies `name` in beside `value`.
    #[inline]
    pub fn new(name: Option<&TopicName>, value: T) -> Self {
        let name = name.map_or("", TopicName::as_str);
        let layout = Block::<T>::layout(name.len());
        // SAFETY: the layout is not empty, and has room for a block and then the name.
        unsafe {
            let block = NonNull::new(alloc(layout)).unwrap_or_else(|| handle_alloc_error(layout));
            let block = block.cast::<Block<T>>();
            block.write(Block { counts: AtomicU64::new(ALONE), name_len: name.len(), value });
            block.add(1).cast::<u8>().as_ptr().copy_from_nonoverlapping(name.as_ptr(), name.len());
            Self(block, PhantomData)
        }
    }

    /// The name that it was made with.
    #[inline]
    pub fn name(&self) -> Option<&TopicName> {
        // SAFETY: `new` copied this many bytes of a `str` there, and nothing writes to them.
        let text = unsafe {
            let start = self.0.add(1).cast::<u8>().as_ptr();
            str::from_utf8_unchecked(slice::from_raw_parts(start, (*self.0.as_ptr()).name_len))
        };
        (!text.is_empty()).then(|| TopicName::already_checked(text))
    }

    /// Where its allocation starts, which is the same for all its clones.
    #[inline]
    pub fn address(&self) -> usize {
        self.0.addr().get()
    }

    /// The value, if there is no other reference to it, strong or weak.
    #[inline]
    pub fn get_mut(&mut self) -> Option<&mut T> {
        // SAFETY: the only reference is borrowed here, and the `Acquire` follows every other's drop.
        (self.counts().load(Acquire) == ALONE).then(|| unsafe { &mut (*self.0.as_ptr()).value })
    }

    /// This many clones, for one atomic operation.
    #[inline]
    pub fn clones(&self, count: u16) -> Clones<'_, T> {
        self.count(u64::from(count) * STRONG);
        Clones { of: self, left: count }
    }

    /// A reference that does not keep the value alive.
    pub fn downgrade(&self) -> TopicWeak<T> {
        self.count(WEAK);
        TopicWeak(self.0)
    }

    #[inline]
    fn count(&self, more: u64) {
        if self.counts().fetch_add(more, Relaxed) & TOO_MANY != 0 {
            process::abort();
        }
    }

    #[inline]
    fn counts(&self) -> &AtomicU64 {
        // SAFETY: a strong reference keeps the block.
        unsafe { &(*self.0.as_ptr()).counts }
    }

    /// For the last strong reference, once it has been counted out.
    #[inline(never)]
    fn drop_value(&mut self) {
        fence(Acquire);
        // It frees the block even if the value's destructor panics.
        let _shared_weak = TopicWeak(self.0);
        // SAFETY: no strong reference is left and none can be made, so nothing reads the value again.
        unsafe { (&raw mut (*self.0.as_ptr()).value).drop_in_place() }
    }
}

impl<T> Deref for TopicArc<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: a strong reference keeps the value.
        unsafe { &(*self.0.as_ptr()).value }
    }
}

impl<T> Clone for TopicArc<T> {
    #[inline]
    fn clone(&self) -> Self {
        self.count(STRONG);
        Self(self.0, PhantomData)
    }
}

impl<T> Drop for TopicArc<T> {
    #[inline]
    fn drop(&mut self) {
        if self.counts().fetch_sub(STRONG, Release) < 2 * STRONG {
            self.drop_value();
        }
    }
}

impl<T> TopicWeak<T> {
    /// A strong reference, unless the value has been dropped.
    pub fn upgrade(&self) -> Option<TopicArc<T>> {
        let one_more = |counts: u64| (counts >= STRONG).then_some(counts + STRONG);
        if self.counts().fetch_update(Acquire, Relaxed, one_more).ok()? & TOO_MANY != 0 {
            process::abort();
        }
        Some(TopicArc(self.0, PhantomData))
    }

    /// Whether the last strong reference has gone.
    pub fn is_dropped(&self) -> bool {
        self.counts().load(Relaxed) < STRONG
    }

    #[inline]
    fn counts(&self) -> &AtomicU64 {
        // SAFETY: a weak reference keeps the block, and this borrows no part of the value.
        unsafe { &(*self.0.as_ptr()).counts }
    }
}

impl<T> Drop for TopicWeak<T> {
    #[inline]
    fn drop(&mut self) {
        // The only reference of any kind needs no locked instruction.
        if self.counts().load(Relaxed) == WEAK || self.counts().fetch_sub(WEAK, Release) == WEAK {
            fence(Acquire);
            // SAFETY: it was the last reference, the value has been dropped, and `new` had this layout.
            unsafe {
                dealloc(self.0.as_ptr().cast(), Block::<T>::layout((*self.0.as_ptr()).name_len));
            }
        }
    }
}

impl<T> Iterator for Clones<'_, T> {
    type Item = TopicArc<T>;

    #[inline]
    fn next(&mut self) -> Option<TopicArc<T>> {
        self.left = self.left.checked_sub(1)?;
        Some(TopicArc(self.of.0, PhantomData))
    }
}

impl<T> Drop for Clones<'_, T> {
    #[inline]
    fn drop(&mut self) {
        if self.left > 0 {
            // The reference that it borrows remains, so these are not the last.
            self.of.counts().fetch_sub(u64::from(self.left) * STRONG, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::thread;

    use super::*;

    #[test]
    fn a_name_of_any_length_is_kept_beside_a_value_of_any_alignment() {
        #[derive(Debug, PartialEq)]
        #[repr(align(128))]
        struct Aligned(u8);

        for text in ["a".to_owned(), "é/".repeat(20), "x".repeat(65_535)] {
            let name = Some(TopicName::new(&text).unwrap());
            let (aligned, empty) = (TopicArc::new(name, Aligned(7)), TopicArc::new(name, ()));
            assert_eq!((aligned.name(), &*aligned, empty.name()), (name, &Aligned(7), name));
            assert!(std::ptr::from_ref::<Aligned>(&aligned).is_aligned());
        }
        assert_eq!(TopicArc::new(None, 1).name(), None);
    }

    #[test]
    fn the_value_lasts_until_its_last_clone_however_many_were_taken() {
        for taken in 0..=4 {
            let witness = Arc::new(());
            let mut first = TopicArc::new(None, Arc::clone(&witness));
            let clones = Vec::from_iter(first.clones(3).take(taken));
            assert_eq!((clones.len(), first.get_mut().is_some()), (taken.min(3), taken == 0));
            drop(first);
            assert_eq!(Arc::strong_count(&witness), 1 + taken.min(1));
            drop(clones);
            assert_eq!(Arc::strong_count(&witness), 1);
        }
    }

    #[test]
    fn a_weak_reference_bars_a_change_and_does_not_keep_the_value() {
        let mut strong = TopicArc::new(None, String::from("value"));
        let weak = strong.downgrade();
        assert!(strong.get_mut().is_none() && !weak.is_dropped());
        assert_eq!(weak.upgrade().unwrap().as_str(), "value");
        drop(strong);
        assert!(weak.is_dropped() && weak.upgrade().is_none());
    }

    #[test]
    fn racing_drops_and_upgrades_drop_each_value_once() {
        let witness = Arc::new(());
        let values = Vec::from_iter((0..20_000).map(|_| TopicArc::new(None, Arc::clone(&witness))));
        let (twins, weak) =
            (values.clone(), Vec::from_iter(values.iter().map(TopicArc::downgrade)));
        thread::scope(|scope| {
            scope.spawn(|| drop(twins));
            scope.spawn(|| weak.into_iter().for_each(|weak| drop(weak.upgrade())));
            drop(values);
        });
        assert_eq!(Arc::strong_count(&witness), 1);
    }
}
