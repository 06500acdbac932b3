//! One session's copy of a message: in its inbox, and on its way out.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use topicroute_topic::{SubscriptionFilter, SubscriptionFilterBuf, TopicName};

use crate::envelope::Envelope;
use crate::route::{Connection, Route};
use crate::{QoS, SubscriptionId};

/// A copy, as it enters an inbox or is held there.
pub(crate) struct Entry<P> {
    pub(crate) envelope: Arc<Envelope<P>>,
    pub(crate) via: Option<Arc<Via>>,
    /// Its order in the inbox, and once it is held, its receipt.
    pub(crate) place: u64,
    pub(crate) id: Option<SubscriptionId>,
    pub(crate) qos: QoS,
    pub(crate) retain: bool,
    /// Whether its wait goes into the histograms.
    pub(crate) is_timed: bool,
    /// How often it has been handed back.
    pub(crate) moves: u8,
}

/// What only some copies have to say about their subscriptions.
pub(crate) enum Via {
    Group(SubscriptionFilterBuf),
    /// Two or more identifiers.
    Overlap(Box<[SubscriptionId]>),
}

impl Via {
    pub(crate) fn group(&self) -> Option<&SubscriptionFilter> {
        match self {
            Self::Group(name) => Some(name),
            Self::Overlap(_) => None,
        }
    }
}

impl<P> Entry<P> {
    /// The live copy for one subscription.
    #[inline(always)]
    pub(crate) fn new(envelope: &Arc<Envelope<P>>, route: Route) -> Self {
        Self {
            envelope: Arc::clone(envelope),
            via: None,
            place: 0,
            id: route.id(),
            qos: envelope.qos.min(route.qos()),
            retain: envelope.retain && route.keeps_retain(),
            is_timed: false,
            moves: 0,
        }
    }

    pub(crate) fn set_ids(&mut self, ids: &[SubscriptionId]) {
        self.id = ids.first().copied();
        if ids.len() > 1 {
            self.via = Some(Arc::new(Via::Overlap(ids.into())));
        }
    }

    #[inline]
    pub(crate) fn ids(&self) -> &[SubscriptionId] {
        match self.via.as_deref() {
            Some(Via::Overlap(ids)) => ids,
            _ => self.id.as_slice(),
        }
    }

    pub(crate) fn group(&self) -> Option<&SubscriptionFilter> {
        self.via.as_deref()?.group()
    }

    /// The bytes that it counts for in an inbox.
    #[inline]
    pub(crate) fn size(&self) -> usize {
        self.envelope.size + size_of_val(self.ids())
    }
}

impl<P> Clone for Entry<P> {
    fn clone(&self) -> Self {
        Self { envelope: Arc::clone(&self.envelope), via: self.via.clone(), ..*self }
    }
}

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

impl<P> Delivery<P> {
    /// The name that it was published to.
    pub fn topic(&self) -> &TopicName {
        &self.entry.envelope.topic
    }

    /// The payload, which every copy shares.
    pub fn payload(&self) -> &P {
        &self.entry.envelope.payload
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
