//! The way out: check, choose the destinations, route here, and send.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;
use topicroute::{
    Audience, Chosen, Confirmation, Message, MessageParts, Portable, PublishError, Published, QoS,
    SubscriptionFilterBuf, TopicName,
};

use super::forward::{EVERY_GROUP, Outgoing, Sent};
use super::lane::BATCH_BYTES;
use super::retained_lock::saved;
use super::state::Node;
use super::view::{HERE, Here, Pick};
use crate::types::backpressure::LinkBackpressure;
use crate::types::error::ForwardError;
use crate::types::stats::Loss;
use crate::wire::batch::{Crossing, Lane};
use crate::wire::frame::Head;
use crate::wire::keys::{self, GroupId, LONGEST_LEVELS};

/// What became of one message.
#[derive(Debug)]
#[non_exhaustive]
pub struct Forwarded {
    /// What this node's subscribers got, and the backpressure of those that are behind. No match here
    /// says nothing of other nodes.
    pub local: Published,
    /// What to wait for before acknowledging it. At QoS 1 and 2, it is then in the stream of each node
    /// that wants it, and in this router's journal if there is one. At QoS 0, those nodes have routed it.
    ///
    /// A retained message waits for the bucket too, unless that is down: it is then written later. It
    /// fails if the bucket is full, though the running nodes have the message.
    pub confirmation: Confirmation,
    /// What to wait for before publishing again, if the way to one of those nodes is behind.
    pub backpressure: Option<LinkBackpressure>,
}

/// Memory that one thread's publishes share.
#[derive(Default)]
pub(crate) struct Scratch {
    payload: Vec<u8>,
    classed: String,
    picks: Vec<Pick>,
}

/// The groups whose copies this node is to take.
type LocalGroups = SmallVec<[(GroupId, Arc<SubscriptionFilterBuf>); 2]>;

impl<P: Portable> Node<P> {
    /// `route` is `None` for a message that no subscriber here is to get.
    pub(crate) fn publish(
        &self,
        message: Message<'_, P>,
        scratch: &mut Scratch,
        mut route: Option<impl FnMut(Message<'_, P>) -> Result<Published, PublishError>>,
    ) -> Result<Forwarded, ForwardError> {
        let here = if route.is_some() { Here::Equal } else { Here::Excluded };
        let mut route = |message: Message<'_, P>| match &mut route {
            Some(route) => route(message),
            None => self.admit_unrouted(&message),
        };
        let parts = message.parts();
        if keys::is_local(parts.topic.as_str()) || matches!(parts.audience, Audience::Chosen(_)) {
            return Ok(self.outcome(route(message)?, Sent::NOTHING));
        }
        let _under_way = self.pause.enter();
        let result = match parts.qos {
            QoS::AtMostOnce => self.publish_shared(message, here, scratch, route),
            _ => self.router.together(|| self.publish_shared(message, here, scratch, route)),
        };
        if scratch.payload.capacity() > BATCH_BYTES {
            *scratch = Scratch::default();
        }
        result.map(|(local, sent)| self.outcome(local, sent))
    }

    fn outcome(&self, local: Published, Sent { confirmation, backpressure }: Sent) -> Forwarded {
        Forwarded {
            local,
            confirmation: confirmation.and(self.router.confirmation()),
            backpressure,
        }
    }

    #[inline]
    fn publish_shared(
        &self,
        message: Message<'_, P>,
        here: Here,
        Scratch { payload, classed, picks }: &mut Scratch,
        route: impl FnOnce(Message<'_, P>) -> Result<Published, PublishError>,
    ) -> Result<(Published, Sent), ForwardError> {
        // The router takes the payload, and the rest is needed after that.
        let (header, content) = message.replace_payload(());
        let (parts, message) = (header.parts(), header.clone().replace_payload(content).0);
        let only = if let Audience::Group(name) = parts.audience {
            Some(keys::id_of(name.as_str()))
        } else {
            None
        };
        let is_stored = parts.retain && only.is_none();
        let head = Head {
            is_only: only.is_some(),
            version: is_stored.then_some(0),
            ..Head::new(self.id, &parts)
        };
        let mut outgoing =
            Outgoing::new(self.encode(&message.parts(), (parts.topic, head), payload)?);
        let mut guard = is_stored.then(|| self.retained.lock_topic(self.id, &message.parts()));
        if let Some(guard) = &guard {
            outgoing.message.head.version = Some(guard.version.time);
            outgoing.lane = guard.lane;
        }

        let is_decided = self.can_decide(outgoing.lane);
        let here = match here {
            Here::Equal if !is_decided => Here::Alone,
            Here::Equal if !self.is_link_up.load(Relaxed) => Here::Preferred,
            here => here,
        };
        let wanted =
            |id: &GroupId| only.map_or(parts.audience == Audience::Everyone, |only| only == *id);
        picks.clear();
        let view = self.view.read();
        if let Some(classed) = keys::name_with_class(parts.topic, classed) {
            view.pick(classed, (only.is_none(), wanted), here, picks);
        }
        let is_unwanted = picks.is_empty() && is_decided;
        let own = picks.extract_if(.., |pick| pick.0 == HERE);
        let own = LocalGroups::from_iter(own.filter_map(|(_, id)| Some((id?, view.name(&id?)?))));
        picks.extend(view.responsive().filter(|_| is_stored).map(|node| (node, None)));
        drop(view);
        if outgoing.lane == Lane::Stream && self.may_be_full.load(Relaxed) {
            self.check_room(is_decided.then_some(&picks[..]))?;
        }

        let chosen = (!own.is_empty() || only.is_some()).then(|| {
            let groups = Chosen::groups(own.iter().map(|(_, name)| Arc::clone(name)));
            if only.is_some() { groups } else { groups.and_plain() }
        });
        let audience = match &chosen {
            Some(chosen) => Audience::Chosen(chosen),
            // Only so does the router count it as unmatched, if it is.
            None if is_unwanted => parts.audience,
            None => Audience::Plain,
        };
        let local = route(message.audience(audience))?;
        let missed = chosen.iter().flat_map(Chosen::missed).map(|name| keys::id_of(name.as_str()));
        let missed = Vec::from_iter(missed);

        let mut sent = if is_decided {
            let passed = missed.iter().filter_map(|&id| self.pass_on(id, outgoing.message));
            passed.fold(self.send(&outgoing, picks), Sent::and)
        } else {
            let served =
                Vec::from_iter(own.iter().map(|it| it.0).filter(|id| !missed.contains(id)));
            outgoing.message.head.groups = match parts.audience {
                Audience::Everyone => &served,
                Audience::Plain => &[EVERY_GROUP],
                _ => only.as_slice(),
            };
            if only.is_some() && !served.is_empty() { Sent::NOTHING } else { self.defer(&outgoing) }
        };
        if let Some(guard) = &mut guard {
            sent.confirmation = sent.confirmation.and(guard.commit());
        }
        Ok((local, sent))
    }

    /// Encodes the payload into `out`, or counts the message as too large.
    #[inline]
    pub(crate) fn encode<'a>(
        &self,
        message: &MessageParts<'_, P>,
        (topic, head): (&'a TopicName, Head<'a>),
        out: &'a mut Vec<u8>,
    ) -> Result<Crossing<'a>, ForwardError> {
        out.clear();
        message.payload.encode(out);
        let (bytes, limit) = (head.size() + out.len(), self.largest_frame());
        let error = match keys::oversize(topic) {
            Some(bytes) => ForwardError::NameTooLong { bytes, limit: LONGEST_LEVELS },
            None if bytes > limit => ForwardError::TooLarge { bytes, limit },
            None => return Ok(Crossing { topic, head, payload: out }),
        };
        self.count_loss(Loss::TooLarge, 1);
        Err(error)
    }

    /// Publishers ask before they route, so each thread may pass the limit by one message.
    #[cold]
    fn check_room(&self, picks: Option<&[Pick]>) -> Result<(), ForwardError> {
        let outbox = self.outbox.lock();
        let is_full = |node| {
            outbox.routes.get(node).is_some_and(|it| it.is_full(Lane::Stream, outbox.limits))
        };
        let is_refused = match picks {
            Some(picks) => picks.iter().any(|(node, _)| is_full(node)),
            None => outbox.undecided_bytes >= outbox.limits.buffer,
        };
        if outbox.undecided.is_empty() && !outbox.routes.keys().any(is_full) {
            self.may_be_full.store(false, Relaxed);
        }
        if is_refused {
            Err(ForwardError::BufferFull { limit: outbox.limits.buffer })
        } else {
            Ok(())
        }
    }

    /// Does all of a publish but giving it to subscribers.
    fn admit_unrouted(&self, message: &Message<'_, P>) -> Result<Published, PublishError> {
        self.router.admit(message)?;
        let parts = message.parts();
        if parts.retain && matches!(parts.audience, Audience::Everyone | Audience::Plain) {
            self.router.store_retained(&saved(&parts))?;
        }
        Ok(Published::default())
    }
}
