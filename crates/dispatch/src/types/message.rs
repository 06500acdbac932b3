//! A message on its way in.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use topicroute_topic::{SubscriptionFilter, TopicName};

use super::chosen::Chosen;
use super::keys::GroupKey;

/// What a message carries: bytes, or the embedder's own type with its properties.
///
/// Routing never copies or clones a payload. All of a message's deliveries share it.
pub trait Payload: Send + Sync + 'static {
    /// The bytes that it counts for in an inbox. The router asks once.
    fn size(&self) -> usize;

    /// Whether the application's data has no bytes, whatever else the type carries. A retained
    /// message with none deletes the stored one.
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

payload_by_length!(Bytes, Vec<u8>, String, [u8], &'static str, &'static [u8]);

/// For a payload that is costly to clone, as exports and clusters do.
impl<T: Payload + ?Sized> Payload for Arc<T> {
    fn size(&self) -> usize {
        T::size(self)
    }

    fn is_empty(&self) -> bool {
        T::is_empty(self)
    }
}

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

/// Which of the matching subscriptions a message is for. A cluster sends each kind its own way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Audience<'a> {
    /// Plain subscribers, and every shared group.
    #[default]
    Everyone,
    /// Plain subscribers only.
    Plain,
    /// Only the group with this whole `$share/NAME/FILTER`. The message is never stored.
    Group(&'a SubscriptionFilter),
    /// Several groups, and perhaps the plain subscribers, in one publish.
    Chosen(&'a Chosen),
}

impl Audience<'_> {
    pub(crate) fn has_plain(self) -> bool {
        match self {
            Self::Everyone | Self::Plain => true,
            Self::Group(_) => false,
            Self::Chosen(chosen) => chosen.has_plain,
        }
    }

    /// For a group that ended between the match and its copy.
    pub(crate) fn lose(self, group: GroupKey) {
        if let Self::Chosen(chosen) = self {
            chosen.lose(group);
        }
    }
}

/// A message to publish. Its topic is copied only if it is delivered or retained.
#[derive(Clone, Debug)]
#[must_use]
pub struct Message<'a, P = Bytes> {
    pub(crate) header: Header<'a>,
    pub(crate) payload: P,
}

/// A message laid open, for a broker that sends it on to another node.
#[derive(Debug)]
#[non_exhaustive]
pub struct MessageParts<'a, P = Bytes> {
    /// The name that it is published to.
    pub topic: &'a TopicName,
    /// What it carries.
    pub payload: &'a P,
    /// The [client that published it](Message::sender), if that is known.
    pub sender: Option<&'a str>,
    /// Its [principal](Message::principal), if that is known.
    pub principal: Option<&'a str>,
    /// Whether it is [the broker's own](Message::by_broker).
    pub is_by_broker: bool,
    /// The published QoS.
    pub qos: QoS,
    /// The RETAIN flag.
    pub retain: bool,
    /// How long it has until it [expires](Message::expires_in).
    pub time_left: Option<Duration>,
    /// Who it is for.
    pub audience: Audience<'a>,
}

/// All of a message but its payload.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Header<'a> {
    pub(crate) topic: &'a TopicName,
    pub(crate) sender: Option<&'a str>,
    pub(crate) principal: Option<&'a str>,
    pub(crate) lifetime: Option<Duration>,
    pub(crate) audience: Audience<'a>,
    pub(crate) qos: QoS,
    pub(crate) retain: bool,
    pub(crate) is_brokers: bool,
}

impl Header<'_> {
    pub(crate) fn parts<'a, P>(&'a self, payload: &'a P) -> MessageParts<'a, P> {
        let Self { topic, sender, principal, audience, qos, retain, .. } = *self;
        let (time_left, is_by_broker) = (self.lifetime, self.is_brokers);
        MessageParts {
            topic,
            payload,
            sender,
            principal,
            is_by_broker,
            qos,
            retain,
            time_left,
            audience,
        }
    }

    /// Whether both messages go to the same subscriptions, and neither is stored.
    #[inline]
    pub(crate) fn is_routed_like(&self, other: &Header<'_>) -> bool {
        (self.topic, self.sender, self.audience) == (other.topic, other.sender, other.audience)
            && !self.is_stored()
            && !other.is_stored()
    }

    /// Whether publishing changes the topic's retained message.
    pub(crate) fn is_stored(&self) -> bool {
        self.retain && self.audience.has_plain()
    }
}

impl<'a, P> Message<'a, P> {
    /// A client's message for everyone, at QoS 0, that is not retained and never expires.
    pub fn new(topic: &'a TopicName, payload: P) -> Self {
        let header = Header {
            topic,
            sender: None,
            principal: None,
            lifetime: None,
            audience: Audience::Everyone,
            qos: QoS::AtMostOnce,
            retain: false,
            is_brokers: false,
        };
        Self { header, payload }
    }

    /// Names the client that published it, for No Local, hooks and
    /// [`SenderHash`](crate::Strategy::SenderHash). It needs no session, so a will has one too.
    pub fn sender(mut self, client_id: &'a str) -> Self {
        self.header.sender = Some(client_id);
        self
    }

    /// Says who the sender has proved to be, for the publish hook. It is not stored or passed on.
    pub fn principal(mut self, principal: impl Into<Option<&'a str>>) -> Self {
        self.header.principal = principal.into();
        self
    }

    /// Marks it as the broker's own, which may have a name that starts with `$`.
    pub fn by_broker(mut self) -> Self {
        self.header.is_brokers = true;
        self
    }

    /// Sets the QoS that it was published with.
    pub fn qos(mut self, qos: QoS) -> Self {
        self.header.qos = qos;
        self
    }

    /// Sets RETAIN: the message replaces the one stored for its topic, or deletes it if
    /// [empty](Payload::is_empty).
    pub fn retain(mut self, retain: bool) -> Self {
        self.header.retain = retain;
        self
    }

    /// Sets how long after the publish its copies may wait, and it may stay retained. With zero, it
    /// reaches the subscribers that are attached and receive it within a second.
    pub fn expires_in(mut self, lifetime: impl Into<Option<Duration>>) -> Self {
        self.header.lifetime = lifetime.into();
        self
    }

    /// Confines it to some of the subscriptions that match.
    pub fn audience(mut self, audience: Audience<'a>) -> Self {
        self.header.audience = audience;
        self
    }

    /// The same message with another payload, and the payload that it had.
    pub fn replace_payload<Q>(self, payload: Q) -> (Message<'a, Q>, P) {
        (Message { header: self.header, payload }, self.payload)
    }

    /// What has been set.
    pub fn parts(&self) -> MessageParts<'_, P> {
        self.header.parts(&self.payload)
    }
}
