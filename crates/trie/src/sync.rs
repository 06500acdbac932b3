//! The primitives that the trie shares between threads. Under `--cfg topicroute_loom` they are loom's.

#[cfg(not(topicroute_loom))]
pub(crate) use real::*;

#[cfg(topicroute_loom)]
pub(crate) use model::*;

#[cfg(not(topicroute_loom))]
mod real {
    pub(crate) use crossbeam_epoch::{Guard, pin};
    pub(crate) use parking_lot::{Mutex, MutexGuard, RwLock};
    pub(crate) use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64};

    /// The standard cell, with the interface that lets loom see each access.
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

    pub(crate) use loom::cell::UnsafeCell;
    pub(crate) use loom::sync::MutexGuard;
    pub(crate) use loom::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64};

    const UNPOISONED: &str = "no model panics under a lock";

    #[derive(Default)]
    pub(crate) struct Mutex<T>(loom::sync::Mutex<T>);

    impl<T> Mutex<T> {
        pub(crate) fn new(value: T) -> Self {
            Self(value.into())
        }

        pub(crate) fn into_inner(self) -> T {
            self.0.into_inner().expect(UNPOISONED)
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
        pub(crate) fn read(&self) -> loom::sync::RwLockReadGuard<'_, T> {
            self.0.read().expect(UNPOISONED)
        }

        pub(crate) fn write(&self) -> loom::sync::RwLockWriteGuard<'_, T> {
            self.0.write().expect(UNPOISONED)
        }
    }

    thread_local! {
        static RETIRED: RefCell<Vec<Box<dyn FnOnce()>>> = RefCell::default();
    }

    /// Stands in for an epoch that lasts until [`end_epoch`].
    pub(crate) struct Guard;

    pub(crate) fn pin() -> Guard {
        Guard
    }

    impl Guard {
        pub(crate) fn defer(&self, free: impl FnOnce() + 'static) {
            RETIRED.with_borrow_mut(|retired| retired.push(Box::new(free)));
        }

        pub(crate) fn flush(&self) {}
    }

    #[cfg(test)]
    pub(crate) fn end_epoch() {
        RETIRED.take().into_iter().for_each(|free| free());
    }
}
