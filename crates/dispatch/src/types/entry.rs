//! One session's copy of a message, in its inbox.

use std::sync::Arc;

use topicroute_topic::{SubscriptionFilter, SubscriptionFilterBuf};

use super::envelope::Envelope;
use super::heap;
use super::message::QoS;
use super::route::Route;
use super::subscription::SubscriptionId;

/// The memory of a usual copy in a queue, besides its message.
pub(crate) const COPY_COST: usize = heap::element::<[u8; 16]>();

/// A copy, as it enters an inbox or is held there.
pub(crate) struct Entry<P> {
    pub(crate) envelope: Envelope<P>,
    pub(crate) source: Option<Arc<Source>>,
    /// Its number in the queue, which is never reused, and once it is held, its receipt.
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
pub(crate) enum Source {
    Group(SubscriptionFilterBuf),
    /// Two or more identifiers.
    Overlap(Box<[SubscriptionId]>),
}

impl Source {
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
    pub(crate) fn new(envelope: &Envelope<P>, route: Route) -> Self {
        Self {
            envelope: envelope.clone(),
            source: None,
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
            self.source = Some(Arc::new(Source::Overlap(ids.into())));
        }
    }

    #[inline]
    pub(crate) fn ids(&self) -> &[SubscriptionId] {
        match self.source.as_deref() {
            Some(Source::Overlap(ids)) => ids,
            _ => self.id.as_slice(),
        }
    }

    pub(crate) fn group(&self) -> Option<&SubscriptionFilter> {
        self.source.as_deref()?.group()
    }

    #[inline]
    pub(crate) fn is_reliable(&self) -> bool {
        self.qos != QoS::AtMostOnce
    }

    /// Its memory in a queue, besides its message.
    #[inline]
    pub(crate) fn cost(&self) -> usize {
        match self.source.as_deref() {
            None => COPY_COST,
            Some(Source::Group(_)) => 2 * COPY_COST,
            Some(Source::Overlap(ids)) => {
                let source = heap::shared_allocation(size_of::<Source>());
                2 * COPY_COST + source + heap::allocation(size_of_val(&**ids))
            }
        }
    }

    /// The bytes that it counts for in an inbox.
    #[inline]
    pub(crate) fn size(&self) -> usize {
        self.envelope.size + size_of_val(self.ids())
    }
}

impl<P> Clone for Entry<P> {
    fn clone(&self) -> Self {
        Self { envelope: self.envelope.clone(), source: self.source.clone(), ..*self }
    }
}
