//! The results of a publish.

use topicroute_topic::SubscriptionFilter;

use super::backpressure::Backpressure;
use super::keys::SessionKey;
use super::message::QoS;
use super::subscription::SubscriptionId;

/// What became of one message. The default is that of a message that matched nothing.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Published {
    /// Plain subscriptions and groups that matched, less those that No Local or the
    /// [audience](crate::Message::audience) left out, and groups whose last member left meanwhile.
    /// With none, a PUBACK may say 0x10.
    pub matches: usize,
    /// Copies that an inbox took, or recipients that were named.
    pub reached: usize,
    /// Copies of this message that were dropped. [`RouterStats`](crate::RouterStats) has the
    /// reasons, and counts the older copies that made way.
    pub dropped: usize,
    /// What to wait for before publishing again, if a subscriber is behind.
    pub backpressure: Option<Backpressure>,
}

impl Published {
    pub(crate) fn copies(&self) -> usize {
        self.reached + self.dropped
    }

    #[inline]
    pub(crate) fn count(&mut self, is_reached: bool) {
        *if is_reached { &mut self.reached } else { &mut self.dropped } += 1;
    }
}

/// One copy that [`Router::route`](crate::Router::route) leaves to the broker to queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Recipient<'a> {
    /// Whose it is. That session may have ended since the match, so compare the whole key.
    pub session: SessionKey,
    /// The QoS to deliver at.
    pub qos: QoS,
    /// The RETAIN flag to deliver with.
    pub retain: bool,
    /// The identifier of each matching subscription that has one, in no set order.
    pub subscription_ids: &'a [SubscriptionId],
    /// The `$share/NAME/FILTER` that it comes through, unless it is a plain copy.
    pub group: Option<&'a SubscriptionFilter>,
}
