//! The primitives that the trie shares between threads. Under `--cfg topicroute_loom` they are loom's.

#[cfg(not(topicroute_loom))]
pub(crate) use real::*;

#[cfg(topicroute_loom)]
pub(crate) use model::*;

#[cfg(not(topicroute_loom))]
mod real {
    use std::sync::LazyLock;
    use std::sync::atomic::AtomicUsize;
    use std::sync::atomic::Ordering::Relaxed;
    pub(crate) use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64, fence};

    use crossbeam_epoch::{Collector, LocalHandle};
    pub(crate) use parking_lot::{Mutex, RwLock, RwLockReadGuard, RwLockWriteGuard};

    pub(crate) use crate::raw::spin::{SpinGuard, SpinMutex};

    /// Not crossbeam's default one, where another crate's long pin would hold our memory.
    static COLLECTOR: LazyLock<Collector> = LazyLock::new(Collector::new);
    static THREADS: AtomicUsize = AtomicUsize::new(0);

    thread_local! {
        static HANDLE: LocalHandle = COLLECTOR.register();
        static NUMBER: usize = THREADS.fetch_add(1, Relaxed);
    }

    /// Threads are numbered as they first ask.
    #[inline]
    pub(crate) fn thread_number() -> usize {
        NUMBER.with(|&number| number)
    }

    /// Keeps alive whatever was linked when the thread was pinned, or has been since.
    pub(crate) struct Guard(crossbeam_epoch::Guard);

    #[inline]
    pub(crate) fn pin() -> Guard {
        // The handle may be gone if another thread-local's destructor calls the trie.
        Guard(HANDLE.try_with(LocalHandle::pin).unwrap_or_else(|_| COLLECTOR.register().pin()))
    }

    impl Guard {
        /// Drops `garbage`, of about `bytes`, after every thread that is pinned now has unpinned.
        #[inline]
        pub(crate) fn drop_later(&self, garbage: impl Send + 'static, bytes: usize) {
            /// This much goes to the shared queue at once, where an idle thread cannot hold it.
            const LARGE: usize = 16 << 10;

            self.0.defer(move || drop(garbage));
            if bytes >= LARGE {
                self.flush();
            }
        }

        pub(crate) fn flush(&self) {
            self.0.flush();
        }
    }

    /// The standard cell, with the interface that lets loom see each access.
    #[repr(transparent)]
    pub(crate) struct UnsafeCell<T>(std::cell::UnsafeCell<T>);

    impl<T> UnsafeCell<T> {
        pub(crate) fn new(value: T) -> Self {
            Self(value.into())
        }

        #[inline(always)]
        pub(crate) fn with<R>(&self, read: impl FnOnce(*const T) -> R) -> R {
            read(self.0.get())
        }

        pub(crate) fn with_mut<R>(&self, write: impl FnOnce(*mut T) -> R) -> R {
            write(self.0.get())
        }
    }
}

#[cfg(topicroute_loom)]
mod model {
    use std::cell::RefCell;
    use std::sync::atomic::AtomicUsize;
    use std::sync::atomic::Ordering::Relaxed;

    pub(crate) use loom::cell::UnsafeCell;
    use loom::sync::MutexGuard;
    pub(crate) use loom::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64, fence};
    pub(crate) use loom::sync::{RwLockReadGuard, RwLockWriteGuard};

    pub(crate) type SpinMutex<T> = Mutex<T>;
    pub(crate) type SpinGuard<'a, T> = MutexGuard<'a, T>;

    const UNPOISONED: &str = "no model panics under a lock";

    #[derive(Default)]
    pub(crate) struct Mutex<T>(loom::sync::Mutex<T>);

    impl<T> Mutex<T> {
        pub(crate) fn new(value: T) -> Self {
            Self(value.into())
        }

        pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
            self.0.lock().expect(UNPOISONED)
        }

        pub(crate) fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
            Some(self.lock())
        }
    }

    #[derive(Default)]
    pub(crate) struct RwLock<T>(loom::sync::RwLock<T>);

    impl<T> RwLock<T> {
        pub(crate) fn new(value: T) -> Self {
            Self(loom::sync::RwLock::new(value))
        }

        pub(crate) fn read(&self) -> RwLockReadGuard<'_, T> {
            self.0.read().expect(UNPOISONED)
        }

        pub(crate) fn write(&self) -> RwLockWriteGuard<'_, T> {
            self.0.write().expect(UNPOISONED)
        }
    }

    thread_local! {
        static RETIRED: RefCell<Vec<Box<dyn Send>>> = RefCell::default();
    }

    loom::lazy_static! {
        static ref THREADS: AtomicUsize = AtomicUsize::new(0);
    }

    loom::thread_local! {
        static NUMBER: usize = THREADS.fetch_add(1, Relaxed);
    }

    pub(crate) fn thread_number() -> usize {
        NUMBER.with(|&number| number)
    }

    /// Stands in for an epoch that lasts until [`end_epoch`].
    pub(crate) struct Guard;

    pub(crate) fn pin() -> Guard {
        Guard
    }

    impl Guard {
        pub(crate) fn drop_later(&self, garbage: impl Send + 'static, _bytes: usize) {
            RETIRED.with_borrow_mut(|retired| retired.push(Box::new(garbage)));
        }

        pub(crate) fn flush(&self) {}
    }

    #[cfg(test)]
    pub(crate) fn end_epoch() {
        drop(RETIRED.take());
    }
}
