//! What orders the router's work between threads. Under `--cfg topicroute_loom` it is loom's.
//!
//! Locks that are never held across one of these, and counters, need not be here.

#[cfg(not(topicroute_loom))]
pub(crate) use {
    parking_lot::{Condvar, Mutex, MutexGuard, RwLock},
    std::sync::atomic::{AtomicBool, fence},
    topicroute_trie::{SpinGuard, SpinMutex},
};

#[cfg(topicroute_loom)]
pub(crate) use {
    loom::sync::atomic::{AtomicBool, fence},
    model::{Condvar, Mutex, Mutex as SpinMutex, MutexGuard, MutexGuard as SpinGuard, RwLock},
};

/// Loom's locks, with the interface of parking_lot's.
#[cfg(topicroute_loom)]
mod model {
    use std::ops::{Deref, DerefMut};
    use std::time::Duration;

    use loom::sync::{RwLockReadGuard, RwLockWriteGuard};

    const UNPOISONED: &str = "no model panics under a lock";

    #[derive(Default)]
    pub(crate) struct Mutex<T>(loom::sync::Mutex<T>);

    /// It is empty only during a wait.
    pub(crate) struct MutexGuard<'a, T>(Option<loom::sync::MutexGuard<'a, T>>);

    impl<T> Mutex<T> {
        pub(crate) fn new(value: T) -> Self {
            Self(value.into())
        }

        pub(crate) fn into_inner(self) -> T {
            self.0.into_inner().expect(UNPOISONED)
        }

        pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
            MutexGuard(Some(self.0.lock().expect(UNPOISONED)))
        }
    }

    impl<T> Deref for MutexGuard<'_, T> {
        type Target = T;

        fn deref(&self) -> &T {
            self.0.as_ref().expect("it is locked")
        }
    }

    impl<T> DerefMut for MutexGuard<'_, T> {
        fn deref_mut(&mut self) -> &mut T {
            self.0.as_mut().expect("it is locked")
        }
    }

    #[derive(Default)]
    pub(crate) struct RwLock<T>(loom::sync::RwLock<T>);

    impl<T> RwLock<T> {
        pub(crate) fn read(&self) -> RwLockReadGuard<'_, T> {
            self.0.read().expect(UNPOISONED)
        }

        pub(crate) fn write(&self) -> RwLockWriteGuard<'_, T> {
            self.0.write().expect(UNPOISONED)
        }
    }

    #[derive(Default)]
    pub(crate) struct Condvar(loom::sync::Condvar);

    impl Condvar {
        pub(crate) fn wait_while<T>(
            &self,
            guard: &mut MutexGuard<'_, T>,
            mut condition: impl FnMut(&mut T) -> bool,
        ) {
            while condition(guard) {
                guard.0 = guard.0.take().map(|inner| self.0.wait(inner).expect(UNPOISONED));
            }
        }

        /// In a model no time passes.
        pub(crate) fn wait_while_for<T>(
            &self,
            guard: &mut MutexGuard<'_, T>,
            condition: impl FnMut(&mut T) -> bool,
            _timeout: Duration,
        ) {
            self.wait_while(guard, condition);
        }

        pub(crate) fn notify_all(&self) {
            self.0.notify_all();
        }
    }
}
