//! Waiting on a thread, for callers with no runtime.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// Runs `future` on this thread, and gives `None` if `timeout` passes first. That is the system's
/// time and not the router's, since it is the system that puts the thread to sleep.
pub(crate) fn block_on<T>(future: impl Future<Output = T>, timeout: Duration) -> Option<T> {
    run(future, timeout, Duration::MAX)
}

/// The same for a wait on backpressure, which finds a stall only when it is polled.
pub(crate) fn block_on_polling<T>(future: impl Future<Output = T>, timeout: Duration) -> Option<T> {
    run(future, timeout, Duration::from_millis(50))
}

fn run<T>(
    future: impl Future<Output = T>,
    timeout: Duration,
    longest_sleep: Duration,
) -> Option<T> {
    thread_local!(static WAKER: Waker = Arc::new(Unpark(thread::current())).into());
    let (mut future, mut started) = (pin!(future), None);
    WAKER.with(|waker| {
        loop {
            if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(waker)) {
                return Some(output);
            }
            let waited = started.get_or_insert_with(Instant::now).elapsed();
            thread::park_timeout(timeout.checked_sub(waited)?.min(longest_sleep));
        }
    })
}
