//! Watching traffic without subscribing to it.

use std::fmt;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use topicroute_topic::TopicFilter;

use super::router::Router;
use crate::ops::core::Core;
use crate::types::message::{MessageParts, Payload};
use crate::types::taps::TapHook;

/// Keeps a hook from [`Router::tap`] in place, until it is dropped.
#[must_use = "dropping it closes the tap"]
pub struct Tap<P = Bytes> {
    core: Weak<Core<P>>,
    hook: Arc<TapHook<P>>,
}

impl<P: Payload> Router<P> {
    /// Shows `hook` each message that is routed on a topic that `filter` matches, with its number of
    /// [matches](crate::Published::matches).
    ///
    /// A tap is no subscriber: a message that only taps see still counts as unmatched, and no
    /// hook is asked about it. `hook` runs on the publisher's thread with no lock held, and is not
    /// shown what it publishes itself. While any tap is open, each publish tries every tap's filter.
    pub fn tap(
        &self,
        filter: &TopicFilter,
        hook: impl Fn(&MessageParts<'_, P>, usize) + Send + Sync + 'static,
    ) -> Tap<P> {
        let hook = Arc::new(TapHook { filter: filter.to_owned(), hook: Box::new(hook) });
        self.core.hooks.taps.open(Arc::clone(&hook));
        Tap { core: Arc::downgrade(&self.core), hook }
    }
}

impl<P> Drop for Tap<P> {
    fn drop(&mut self) {
        self.core.upgrade().inspect(|core| core.hooks.taps.close(&self.hook));
    }
}

impl<P> fmt::Debug for Tap<P> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Tap").field("filter", &self.hook.filter).finish_non_exhaustive()
    }
}
