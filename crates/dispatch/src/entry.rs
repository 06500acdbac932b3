//! One session's copy of a message, in its inbox.

use std::sync::Arc;

use topicroute_topic::{SubscriptionFilter, SubscriptionFilterBuf};

use crate::envelope::Envelope;
use crate::route::Route;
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
