use std::num::NonZeroU32;

use crate::QoS;

/// The limits of one session.
#[derive(Clone, Debug)]
pub struct SessionOptions {
    pub(crate) inbox_messages: usize,
    pub(crate) inbox_bytes: usize,
    pub(crate) subscriptions: usize,
}

impl SessionOptions {
    /// An inbox of 65,536 messages and 64 MiB, and 1,048,576 subscriptions. None of it is reserved.
    pub const fn new() -> Self {
        Self { inbox_messages: 1 << 16, inbox_bytes: 64 << 20, subscriptions: 1 << 20 }
    }

    /// Sets the most copies that may wait. One more is dropped, and counted.
    #[must_use]
    pub const fn max_inbox_messages(mut self, messages: usize) -> Self {
        self.inbox_messages = messages;
        self
    }

    /// Sets the most bytes of topics, payloads and subscription identifiers that may wait. An empty
    /// inbox takes one message of any size, so that none is too large ever to be delivered.
    #[must_use]
    pub const fn max_inbox_bytes(mut self, bytes: usize) -> Self {
        self.inbox_bytes = bytes;
        self
    }

    /// Sets the most subscriptions. Replacing one is allowed at the limit.
    #[must_use]
    pub const fn max_subscriptions(mut self, subscriptions: usize) -> Self {
        self.subscriptions = subscriptions;
        self
    }
}

impl Default for SessionOptions {
    fn default() -> Self {
        Self::new()
    }
}

/// The options of one subscription.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SubscriptionOptions {
    pub(crate) qos: QoS,
    pub(crate) id: Option<SubscriptionId>,
}

impl SubscriptionOptions {
    /// QoS 0, and no identifier.
    pub const fn new() -> Self {
        Self { qos: QoS::AtMostOnce, id: None }
    }

    /// Sets the granted QoS, the highest at which this subscription's copies are delivered.
    #[must_use]
    pub const fn qos(mut self, qos: QoS) -> Self {
        self.qos = qos;
        self
    }

    /// Sets the identifier that this subscription's copies carry, or clears it.
    #[must_use]
    pub fn id(mut self, id: impl Into<Option<SubscriptionId>>) -> Self {
        self.id = id.into();
        self
    }
}

/// MQTT 5.0's Subscription Identifier, from 1 to 268,435,455.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SubscriptionId(NonZeroU32);

impl SubscriptionId {
    pub(crate) const BITS: u32 = 28;

    /// The identifier with this number, if it is in range.
    pub fn new(number: u32) -> Option<Self> {
        NonZeroU32::new(number).filter(|_| number < 1 << Self::BITS).map(Self)
    }

    /// Its number.
    pub fn get(self) -> u32 {
        self.0.get()
    }
}
