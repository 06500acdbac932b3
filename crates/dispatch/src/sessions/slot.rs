//! An inbox in its place, and how a publisher asks for its cache lines ahead of its lock.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use topicroute_trie::prefetch_to_write;

use crate::inbox::Inbox;
use crate::types::sync::SpinMutex;

#[repr(C, align(64))]
pub(crate) struct Slot<P> {
    /// The likely address of the inbox's next copy, which can be read without its lock.
    tail: AtomicUsize,
    pub(crate) inbox: SpinMutex<Inbox<P>>,
}

impl<P> Slot<P> {
    pub(super) fn vacant(number: u32) -> Self {
        Self { tail: AtomicUsize::new(0), inbox: SpinMutex::new(Inbox::vacant(number)) }
    }

    /// Asks for the fields that every copy touches.
    #[inline]
    pub(crate) fn prefetch(&self) {
        let start = std::ptr::from_ref(self).addr();
        [0, 64, 128].into_iter().for_each(|offset| prefetch_to_write(start + offset));
    }

    /// For a slot whose own lines have had time to arrive.
    #[inline]
    pub(crate) fn prefetch_tail(&self) {
        prefetch_to_write(self.tail.load(Relaxed));
    }

    #[inline]
    pub(crate) fn note_tail(&self, inbox: &Inbox<P>) {
        self.tail.store(inbox.tail_address(), Relaxed);
    }
}
