//! What orders the router's work between threads. Under `--cfg topicroute_loom` it is loom's.
//!
//! Locks that are never held across one of these, and counters, need not be here.

#[cfg(not(topicroute_loom))]
pub(crate) use {
    parking_lot::{Mutex, MutexGuard},
    std::sync::atomic::{AtomicU64, fence},
};

#[cfg(topicroute_loom)]
pub(crate) use {
    loom::sync::atomic::{AtomicU64, fence},
    model::{Mutex, MutexGuard},
};

#[cfg(topicroute_loom)]
mod model {
    use std::ops::{Deref, DerefMut};
    use std::sync::atomic::Ordering::{Relaxed, Release};

    use loom::sync::atomic::AtomicBool;

    /// Like the real one, it can be looked at without being taken, and that look may be stale.
    #[derive(Default)]
    pub(crate) struct Mutex<T> {
        inner: loom::sync::Mutex<T>,
        is_locked: AtomicBool,
    }

    pub(crate) struct MutexGuard<'a, T>(loom::sync::MutexGuard<'a, T>, &'a AtomicBool);

    impl<T> Mutex<T> {
        pub(crate) fn new(value: T) -> Self {
            Self { inner: value.into(), is_locked: AtomicBool::new(false) }
        }

        pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
            let guard = self.inner.lock().expect("no model panics under a lock");
            self.is_locked.store(true, Relaxed);
            MutexGuard(guard, &self.is_locked)
        }

        pub(crate) fn is_locked(&self) -> bool {
            self.is_locked.load(Relaxed)
        }
    }

    impl<T> Drop for MutexGuard<'_, T> {
        fn drop(&mut self) {
            self.1.store(false, Release);
        }
    }

    impl<T> Deref for MutexGuard<'_, T> {
        type Target = T;

        fn deref(&self) -> &T {
            &self.0
        }
    }

    impl<T> DerefMut for MutexGuard<'_, T> {
        fn deref_mut(&mut self) -> &mut T {
            &mut self.0
        }
    }
}
