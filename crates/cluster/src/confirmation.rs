//! What a publisher may wait for.

use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};

use event_listener::{Event, EventListener};

use crate::LinkLost;

#[derive(Debug, Default)]
struct Round {
    outcome: OnceLock<Result<(), LinkLost>>,
    ended: Event,
}

/// The answering side of any number of [`Confirmation`]s. Dropping it fails them.
#[derive(Default)]
pub(crate) struct Promise(Arc<Round>);

impl Promise {
    pub(crate) fn confirmation(&self) -> Confirmation {
        Confirmation { rounds: [Some(Arc::clone(&self.0)), None], listener: None }
    }

    pub(crate) fn is_awaited(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    pub(crate) fn keep(self) {
        _ = self.0.outcome.set(Ok(()));
    }
}

impl Drop for Promise {
    fn drop(&mut self) {
        _ = self.0.outcome.set(Err(LinkLost));
        self.0.ended.notify(usize::MAX);
    }
}

/// Ready once a round trip has shown that the connected NATS server has a publish, or this node's
/// subscriptions. Many share one round trip. Dropping it cancels nothing.
#[derive(Debug)]
pub struct Confirmation {
    /// The link's, and then the bucket's, which only delays.
    rounds: [Option<Arc<Round>>; 2],
    listener: Option<EventListener>,
}

impl Confirmation {
    pub(crate) const READY: Self = Self { rounds: [None, None], listener: None };

    pub(crate) fn failed() -> Self {
        Promise::default().confirmation()
    }

    /// Also waits for `promise` to end, either way.
    pub(crate) fn and_after(mut self, promise: Option<&Promise>) -> Self {
        self.rounds[1] = promise.map(|promise| Arc::clone(&promise.0));
        self
    }
}

impl Future for Confirmation {
    type Output = Result<(), LinkLost>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { rounds, listener } = self.get_mut();
        loop {
            if let Some(listener) = listener {
                ready!(Pin::new(listener).poll(context));
            }
            let Some(open) = rounds.iter().flatten().find(|round| round.outcome.get().is_none())
            else {
                *listener = None;
                let outcome = rounds[0].as_ref().and_then(|round| round.outcome.get());
                return Poll::Ready(outcome.copied().unwrap_or(Ok(())));
            };
            *listener = Some(open.ended.listen()).filter(|_| open.outcome.get().is_none());
        }
    }
}

/// Ready once the link has caught up with this node's publishers, or has gone down. While all
/// publishers wait for it, a link that is up gets at most one more message from each.
#[derive(Debug)]
pub struct LinkBackpressure(pub(crate) EventListener);

impl Future for LinkBackpressure {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        Pin::new(&mut self.0).poll(context)
    }
}
