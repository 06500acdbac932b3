//! Small numbers for live threads. No two have the same one, and a thread's is reused after it ends.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use parking_lot::Mutex;

struct Pool {
    next: usize,
    returned: BinaryHeap<Reverse<usize>>,
}

static POOL: Mutex<Pool> = Mutex::new(Pool { next: 0, returned: BinaryHeap::new() });

thread_local!(static OWN: Lease = Lease::new());

/// The sole use of a number, until this is dropped.
pub(super) struct Lease(usize);

impl Lease {
    #[cold]
    fn new() -> Self {
        let mut pool = POOL.lock();
        let number = pool.returned.pop().map_or(pool.next, |Reverse(number)| number);
        pool.next = pool.next.max(number + 1);
        Self(number)
    }
}

impl Drop for Lease {
    #[cold]
    fn drop(&mut self) {
        POOL.lock().returned.push(Reverse(self.0));
    }
}

/// This thread's number. If the thread is ending and has given its own back, as when another
/// thread-local's destructor calls the router, the number lasts as long as the lease.
#[inline]
pub(super) fn current() -> (usize, Option<Lease>) {
    OWN.try_with(|own| (own.0, None)).unwrap_or_else(|_| {
        let lease = Lease::new();
        (lease.0, Some(lease))
    })
}

#[cfg(all(test, not(topicroute_loom)))]
mod tests {
    #[test]
    fn threads_that_have_ended_leave_no_numbers_taken() {
        let number = || std::thread::spawn(|| super::current().0).join().unwrap();
        let highest = (0..1000).map(|_| number()).max();
        assert!(highest < Some(500), "{highest:?}");
    }
}
