//! The one value to await before acknowledging, whatever is behind it.

use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use smallvec::{SmallVec, smallvec};

use super::blocking::block_on;
use super::signal::{Signal, Wait};

/// Ready once it is safe to acknowledge: a [journal](crate::Router::confirmation) has the change, or
/// a cluster has the message. Await it on any runtime, or [block](Self::blocking_wait) on it.
/// Dropping it cancels nothing.
pub struct Confirmation {
    pending: SmallVec<[Part; 1]>,
    outcome: Result<(), Unconfirmed>,
}

struct Part {
    wait: Wait,
    /// Unless it only delays.
    verdict: Option<Arc<Verdict>>,
}

struct Verdict {
    /// Set before the signal fires, whose lock orders it.
    is_kept: AtomicBool,
    otherwise: Unconfirmed,
}

/// A change may or may not be safe, so it must not get a good acknowledgement (0x80).
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{cause}")]
pub struct Unconfirmed {
    cause: &'static str,
}

impl Confirmation {
    /// One with nothing to wait for.
    pub const READY: Self = Self { pending: SmallVec::new_const(), outcome: Ok(()) };

    /// Waits for both, and fails if either does.
    #[must_use]
    pub fn and(mut self, other: Self) -> Self {
        self.pending.extend(other.pending);
        self.outcome = self.outcome.and(other.outcome);
        self
    }

    /// Also waits for `other` to end, either way.
    #[must_use]
    pub fn after(mut self, other: Self) -> Self {
        self.pending.extend(other.pending.into_iter().map(|part| Part { verdict: None, ..part }));
        self
    }

    /// Blocks this thread, and gives `None` if `timeout` passes first. Zero only looks.
    pub fn blocking_wait(&mut self, timeout: Duration) -> Option<Result<(), Unconfirmed>> {
        block_on(self, timeout)
    }
}

impl Future for Confirmation {
    type Output = Result<(), Unconfirmed>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { pending, outcome } = self.get_mut();
        while let Some(Part { wait, verdict }) = pending.last_mut() {
            ready!(wait.poll(context.waker()));
            if let Some(broken) = verdict.as_ref().filter(|it| !it.is_kept.load(Relaxed)) {
                *outcome = Err(broken.otherwise);
            }
            pending.pop();
        }
        Poll::Ready(*outcome)
    }
}

/// The answering side of any number of [`Confirmation`]s, for whatever else makes a message safe,
/// such as replication. Dropping it fails them.
pub struct Promise {
    ended: Arc<Signal>,
    verdict: Arc<Verdict>,
}

impl Promise {
    /// `cause` is the message of its confirmations' error, if it is dropped.
    pub fn new(cause: &'static str) -> Self {
        let verdict = Verdict { is_kept: false.into(), otherwise: Unconfirmed { cause } };
        Self { ended: Arc::default(), verdict: verdict.into() }
    }

    /// One that ends when this is kept or dropped.
    pub fn confirmation(&self) -> Confirmation {
        let (wait, verdict) = (Wait::new(Arc::clone(&self.ended)), Arc::clone(&self.verdict));
        Confirmation { pending: smallvec![Part { wait, verdict: Some(verdict) }], outcome: Ok(()) }
    }

    /// Whether any of its confirmations still exists.
    pub fn is_awaited(&self) -> bool {
        Arc::strong_count(&self.ended) > 1
    }

    /// Makes its confirmations succeed.
    pub fn keep(self) {
        self.verdict.is_kept.store(true, Relaxed);
    }
}

impl Drop for Promise {
    fn drop(&mut self) {
        self.ended.fire().for_each(Waker::wake);
    }
}

impl fmt::Debug for Confirmation {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Confirmation").field("waits", &self.pending.len()).finish()
    }
}

impl fmt::Debug for Promise {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Promise").field("is_awaited", &self.is_awaited()).finish()
    }
}

// A panic never leaves a signal half changed.
impl UnwindSafe for Confirmation {}
impl RefUnwindSafe for Confirmation {}
