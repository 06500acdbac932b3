//! The hooks that are shown traffic, and are no subscribers.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::RwLock;
use topicroute_topic::TopicFilterBuf;

use super::message::MessageParts;

type Hook<P> = dyn Fn(&MessageParts<'_, P>, usize) + Send + Sync;

pub(crate) struct TapHook<P> {
    pub(crate) filter: TopicFilterBuf,
    pub(crate) hook: Box<Hook<P>>,
}

pub(crate) struct Taps<P> {
    is_any_open: AtomicBool,
    open: RwLock<Vec<Arc<TapHook<P>>>>,
}

impl<P> Taps<P> {
    pub(crate) fn new() -> Self {
        Self { is_any_open: false.into(), open: RwLock::default() }
    }

    #[inline]
    pub(crate) fn is_any_open(&self) -> bool {
        self.is_any_open.load(Relaxed)
    }

    /// Clones, so that they are called with no lock held.
    pub(crate) fn matching(
        &self,
        message: &MessageParts<'_, P>,
    ) -> smallvec::SmallVec<[Arc<TapHook<P>>; 2]> {
        self.open.read().iter().filter(|tap| tap.filter.matches(message.topic)).cloned().collect()
    }

    pub(crate) fn open(&self, tap: Arc<TapHook<P>>) {
        let mut open = self.open.write();
        open.push(tap);
        self.is_any_open.store(true, Relaxed);
    }

    /// The caller's reference keeps the hook from being dropped under the lock.
    pub(crate) fn close(&self, tap: &Arc<TapHook<P>>) {
        let mut open = self.open.write();
        open.retain(|other| !Arc::ptr_eq(other, tap));
        self.is_any_open.store(!open.is_empty(), Relaxed);
    }
}
