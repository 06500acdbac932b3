//! What a publisher waits for before it publishes again.

use std::pin::Pin;
use std::task::{Context, Poll};

use event_listener::EventListener;

/// Ready once the way to another node has caught up with this node's publishers. While all publishers
/// wait for it, it gets at most one more message from each.
#[derive(Debug)]
pub struct LinkBackpressure(pub(crate) EventListener);

impl Future for LinkBackpressure {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        Pin::new(&mut self.0).poll(context)
    }
}
