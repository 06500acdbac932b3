//! What a publisher may wait for.

use std::pin::Pin;
use std::task::{Context, Poll};

use event_listener::EventListener;
use topicroute::Promise;

/// One that the link has to keep. Many confirmations share one round trip.
pub(crate) fn promise() -> Promise {
    Promise::new("the link to NATS was lost before the server answered")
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
