//! A message on its way in, and its copies on their way out.

use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use smallvec::SmallVec;
use topicroute_topic::{TopicName, TopicNameBuf};

use crate::SubscriptionId;

/// What a message carries: bytes, or the embedder's own type with its properties.
///
/// The router never copies or clones a payload. All of a message's deliveries share it.
pub trait Payload: Send + Sync + 'static {
    /// The bytes that it counts for in an inbox. The router asks once.
    fn size(&self) -> usize;

    /// Whether the application's data has no bytes, whatever else the type carries.
    fn is_empty(&self) -> bool;
}

macro_rules! payload_by_length {
    ($($type:ty),*) => {$(
        impl Payload for $type {
            fn size(&self) -> usize {
                self.len()
            }

            fn is_empty(&self) -> bool {
                self.size() == 0
            }
        }
    )*};
}

payload_by_length!(Bytes, Vec<u8>, String, &'static str, &'static [u8]);

/// MQTT's quality of service. The router only carries it: the handshakes are the broker's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(u8)]
pub enum QoS {
    /// QoS 0.
    #[default]
    AtMostOnce = 0,
    /// QoS 1.
    AtLeastOnce = 1,
    /// QoS 2.
    ExactlyOnce = 2,
}

impl QoS {
    /// The QoS with this number, if it is 0, 1 or 2.
    pub const fn new(number: u8) -> Option<Self> {
        match number {
            0 => Some(Self::AtMostOnce),
            1 => Some(Self::AtLeastOnce),
            2 => Some(Self::ExactlyOnce),
            _ => None,
        }
    }
}

/// A message to publish. Its topic is copied only if someone subscribes to it.
#[derive(Clone, Debug)]
pub struct Message<'a, P = Bytes> {
    pub(crate) topic: &'a TopicName,
    pub(crate) payload: P,
    pub(crate) qos: QoS,
    pub(crate) is_brokers: bool,
}

impl<'a, P> Message<'a, P> {
    /// A client's message, at QoS 0.
    pub fn new(topic: &'a TopicName, payload: P) -> Self {
        Self { topic, payload, qos: QoS::AtMostOnce, is_brokers: false }
    }

    /// Sets the QoS that it was published with.
    #[must_use]
    pub fn qos(mut self, qos: QoS) -> Self {
        self.qos = qos;
        self
    }

    /// Marks it as the broker's own, which may have a name that starts with `$`.
    #[must_use]
    pub fn by_broker(mut self) -> Self {
        self.is_brokers = true;
        self
    }
}

/// What all the copies of one message share.
pub(crate) struct Envelope<P> {
    pub(crate) topic: TopicNameBuf,
    pub(crate) payload: P,
    /// The topic's bytes and the payload's.
    pub(crate) size: usize,
    /// When the publish began, if it is one of those sampled.
    pub(crate) sampled_at: Option<Instant>,
}

/// One session's copy of a message, for all of its subscriptions that match.
pub struct Delivery<P = Bytes> {
    pub(crate) envelope: Arc<Envelope<P>>,
    pub(crate) subscription_ids: SmallVec<[SubscriptionId; 4]>,
    pub(crate) qos: QoS,
}

impl<P> Delivery<P> {
    /// The bytes that it counts for in an inbox.
    pub(crate) fn size(&self) -> usize {
        self.envelope.size.saturating_add(size_of_val(self.subscription_ids()))
    }

    /// The name that it was published to.
    pub fn topic(&self) -> &TopicName {
        &self.envelope.topic
    }

    /// The payload, which every copy shares.
    pub fn payload(&self) -> &P {
        &self.envelope.payload
    }

    /// The lower of the published QoS and the highest that a matching subscription was granted.
    pub fn qos(&self) -> QoS {
        self.qos
    }

    /// The identifier of each matching subscription that has one, in no set order.
    pub fn subscription_ids(&self) -> &[SubscriptionId] {
        &self.subscription_ids
    }
}

impl<P: fmt::Debug> fmt::Debug for Delivery<P> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Delivery")
            .field("topic", &self.topic())
            .field("payload", self.payload())
            .field("qos", &self.qos)
            .field("subscription_ids", &self.subscription_ids)
            .finish()
    }
}
