//! One session's copy of a message, on its way out.

use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::time::{Duration, Instant};

use bytes::Bytes;
use topicroute_topic::{SubscriptionFilter, TopicName};

use super::entry::Entry;
use super::keys::Connection;
use super::message::QoS;
use super::subscription::SubscriptionId;

/// Names a held copy to [`Session::settle`](crate::Session::settle).
///
/// It is the same on every connection of the session, and after an export and a restore, so a
/// broker can keep its packet id under it. A session's receipts rise in the order of delivery.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Receipt(pub(crate) u64);

impl Receipt {
    /// The receipt with this number, for a broker that reads its own records back. A router gives
    /// out numbers below 2⁶³ only.
    pub fn new(number: u64) -> Option<Self> {
        (number < 1 << 63).then_some(Self(number))
    }

    /// Its number.
    pub fn get(self) -> u64 {
        self.0
    }
}

/// One session's copy of a message, for all of its plain subscriptions that match, or for a group.
pub struct Delivery<P = Bytes> {
    pub(crate) entry: Entry<P>,
    pub(crate) receiver: Connection,
    pub(crate) is_held: bool,
    pub(crate) is_redelivery: bool,
}

// Its payload is never pinned, and never changed.
impl<P> Unpin for Delivery<P> {}
impl<P: RefUnwindSafe> UnwindSafe for Delivery<P> {}

impl<P> Delivery<P> {
    /// The name that it was published to.
    pub fn topic(&self) -> &TopicName {
        self.entry.envelope.topic()
    }

    /// The payload, which every copy shares.
    pub fn payload(&self) -> &P {
        self.entry.envelope.payload()
    }

    /// The lower of the published QoS and the highest that a matching subscription was granted.
    pub fn qos(&self) -> QoS {
        self.entry.qos
    }

    /// The RETAIN flag: set on a replay, and on a live copy only under Retain As Published.
    pub fn retain(&self) -> bool {
        self.entry.retain
    }

    /// The identifier of each matching subscription that has one, in no set order.
    pub fn subscription_ids(&self) -> &[SubscriptionId] {
        self.entry.ids()
    }

    /// The `$share/NAME/FILTER` that it came through, unless it is a plain copy.
    pub fn group(&self) -> Option<&SubscriptionFilter> {
        self.entry.group()
    }

    /// What is left of its lifetime at `now` by the router's clock, if it expires.
    pub fn time_left(&self, now: Instant) -> Option<Duration> {
        self.entry.envelope.time_left(now)
    }

    /// What settles it, if the inbox [holds](crate::SessionOptions::hold_until_settled) it.
    pub fn receipt(&self) -> Option<Receipt> {
        self.is_held.then_some(Receipt(self.entry.place))
    }

    /// Whether an earlier connection of this session received it, and did not settle it.
    pub fn is_redelivery(&self) -> bool {
        self.is_redelivery
    }
}

impl<P: fmt::Debug> fmt::Debug for Delivery<P> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Delivery")
            .field("topic", &self.topic())
            .field("payload", self.payload())
            .field("qos", &self.qos())
            .field("retain", &self.retain())
            .field("subscription_ids", &self.subscription_ids())
            .field("group", &self.group())
            .field("receipt", &self.receipt())
            .finish_non_exhaustive()
    }
}
