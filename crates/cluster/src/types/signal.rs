//! Waiting for a condition that other tasks on the same thread bring about.

use event_listener::Event;

#[derive(Default)]
pub(crate) struct Signal(Event);

impl Signal {
    /// Has every waiter look at its condition again.
    pub(crate) fn raise(&self) {
        self.0.notify(usize::MAX);
    }

    pub(crate) async fn until(&self, mut condition: impl FnMut() -> bool) {
        while !condition() {
            self.0.listen().await;
        }
    }
}
