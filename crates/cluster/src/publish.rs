//! The way out: check, route here, and buffer for the link.

use std::fmt;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use bytes::Bytes;
use topicroute::{Audience, Message, MessageParts, PublishError, Published, Publisher, TopicName};

use crate::cluster::Node;
use crate::confirmation::promise;
use crate::frame::Head;
use crate::groups::{self, GroupId};
use crate::outbox::{BATCH_BYTES, Item};
use crate::retained::saved;
use crate::subject::{self, LONGEST_LEVELS, Lane};
use crate::{Cluster, Confirmation, ForwardError, LinkBackpressure, Loss, Portable};

/// What became of one message.
#[derive(Debug)]
#[non_exhaustive]
pub struct Forwarded {
    /// What this node's plain subscribers got, and the backpressure of those that are behind. No
    /// match here says nothing of other nodes.
    pub local: Published,
    /// What to wait for before acknowledging it. For a retained message that includes the write to
    /// the bucket, unless the bucket is down: it is then written later.
    pub confirmation: Confirmation,
    /// What to wait for before publishing again, if the link is behind.
    pub backpressure: Option<LinkBackpressure>,
}

/// One worker's way to publish, faster than [`Cluster::publish`] because it keeps scratch space
/// and a [`Publisher`]. Keep one for each thread.
pub struct ClusterPublisher<P = Bytes> {
    cluster: Cluster<P>,
    publisher: Publisher<P>,
    scratch: Vec<u8>,
}

impl<P: Portable> ClusterPublisher<P> {
    pub(crate) fn new(cluster: Cluster<P>) -> Self {
        Self { publisher: cluster.node.router.publisher(), cluster, scratch: Vec::new() }
    }

    /// As [`Cluster::publish`].
    pub fn publish(&mut self, message: Message<'_, P>) -> Result<Forwarded, ForwardError> {
        let Self { cluster, publisher, scratch } = self;
        let result = cluster.node.publish(message, scratch, |message| publisher.publish(message));
        if scratch.capacity() > BATCH_BYTES {
            *scratch = Vec::new();
        }
        result
    }
}

impl<P> fmt::Debug for ClusterPublisher<P> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("ClusterPublisher")
            .field("publisher", &self.publisher)
            .finish_non_exhaustive()
    }
}

impl<P: Portable> Node<P> {
    pub(crate) fn publish(
        &self,
        message: Message<'_, P>,
        scratch: &mut Vec<u8>,
        mut route: impl FnMut(Message<'_, P>) -> Result<Published, PublishError>,
    ) -> Result<Forwarded, ForwardError> {
        let parts = message.parts();
        if subject::is_local(parts.topic.as_str()) {
            let local = route(message)?;
            return Ok(Forwarded {
                local,
                confirmation: self.router.confirmation(),
                backpressure: None,
            });
        }
        let (lane, only) = match parts.audience {
            Audience::Group(group) => (Lane::Group, Some(groups::id_of(group))),
            _ if parts.retain => (Lane::Retained, None),
            _ => (Lane::Message, None),
        };
        let mut head = Head::new(self.id, &parts);
        (head.groups, head.is_only) = (only.as_slice(), parts.audience != Audience::Everyone);
        let mut guard = (lane == Lane::Retained).then(|| self.retained.lock_topic(self.id, &parts));
        head.version = guard.as_ref().map(|guard| guard.version.time);

        let is_full = self.outbox.is_full();
        let is_cut_off = is_full || !self.outbox.is_up();
        let mut here = if is_cut_off { self.groups.matching(parts.topic) } else { Vec::new() };
        here.retain(|(id, _)| head.is_for(id));
        let (local, item) = if here.is_empty() {
            let item = self.encode(lane, parts.topic, &head, parts.payload, scratch)?;
            (self.route_plain(message, lane, &mut route)?, item)
        } else {
            // The frame names the groups that are served here, so that no other node serves them.
            let mut encode = |served: &[GroupId]| {
                let groups = if head.is_only { &head.groups[served.len()..] } else { served };
                self.encode(lane, parts.topic, &Head { groups, ..head }, parts.payload, scratch)
            };
            encode(&Vec::from_iter(here.iter().map(|(id, _)| *id)))?;
            let mut local = self.route_plain(message.clone(), lane, &mut route)?;
            here.retain(|(_, name)| {
                let copy = message.clone().by_broker().audience(Audience::Group(name));
                route(copy).is_ok_and(|published| {
                    local.backpressure = published.backpressure.or(local.backpressure.take());
                    published.reached > 0
                })
            });
            (local, encode(&Vec::from_iter(here.iter().map(|(id, _)| *id)))?)
        };

        let stored = guard.as_mut().map_or(Confirmation::READY, |guard| guard.commit());
        if is_full {
            self.count_loss(Loss::BufferFull, 1);
            return Err(ForwardError::BufferFull { limit: self.outbox.limit });
        }
        let confirmation = self.buffer(scratch, item).after(stored).and(self.router.confirmation());
        Ok(Forwarded { local, confirmation, backpressure: self.outbox.backpressure() })
    }

    /// A message for one group has no plain subscribers, but the router must still admit it.
    fn route_plain(
        &self,
        message: Message<'_, P>,
        lane: Lane,
        route: impl FnOnce(Message<'_, P>) -> Result<Published, PublishError>,
    ) -> Result<Published, PublishError> {
        match lane {
            Lane::Group => self.router.admit(&message).map(|()| Published::default()),
            _ => route(message.audience(Audience::Plain)),
        }
    }

    /// Does all of a publish but routing it to this node's subscribers.
    pub(crate) fn forward(&self, message: Message<'_, P>) -> Result<Forwarded, ForwardError> {
        self.publish(message, &mut Vec::new(), |message| {
            self.router.admit(&message)?;
            let parts = message.parts();
            if parts.retain && !matches!(parts.audience, Audience::Group(_)) {
                self.router.store_retained(&saved(&parts))?;
            }
            Ok(Published::default())
        })
    }

    fn buffer(&self, bytes: &[u8], item: Item) -> Confirmation {
        self.outbox.push(bytes, item).unwrap_or_else(|| {
            self.count_loss(Loss::LinkLost, 1);
            promise().confirmation()
        })
    }

    /// Sends a copy to the other nodes of a group that has no member left here.
    pub(crate) fn pass_on(&self, group: GroupId, topic: &TopicName, head: Head<'_>, payload: &P) {
        if self.outbox.is_full() {
            return self.count_loss(Loss::BufferFull, 1);
        }
        let head = Head { node: self.id, version: None, groups: &[group], is_only: true, ..head };
        let mut bytes = Vec::new();
        if let Ok(item) = self.encode(Lane::Group, topic, &head, payload, &mut bytes) {
            self.stats.lock().passed_on += 1;
            self.buffer(&bytes, item);
        }
    }

    /// For the router's hook on a copy that no member here can take. Says whether it is now the
    /// cluster's to deliver, or to count as lost.
    pub(crate) fn pass_on_unserved(&self, copy: &MessageParts<'_, P>) -> bool {
        let Audience::Group(group) = copy.audience else { return false };
        let is_shared = !subject::is_local(copy.topic.as_str());
        if is_shared {
            self.pass_on(groups::id_of(group), copy.topic, Head::new(self.id, copy), copy.payload);
        }
        is_shared
    }

    /// Fills `out` with a subject and a frame, or counts the message as too large.
    fn encode(
        &self,
        lane: Lane,
        topic: &TopicName,
        head: &Head<'_>,
        payload: &P,
        out: &mut Vec<u8>,
    ) -> Result<Item, ForwardError> {
        out.clear();
        let levels = self.subjects.put(lane, topic, out);
        let subject_bytes = out.len();
        head.put(out);
        payload.encode(out);
        let (frame_bytes, limit) = (out.len() - subject_bytes, self.max_payload.load(Relaxed));
        let error = if levels > LONGEST_LEVELS {
            ForwardError::NameTooLong { bytes: levels, limit: LONGEST_LEVELS }
        } else if frame_bytes > limit {
            ForwardError::TooLarge { bytes: frame_bytes, limit }
        } else {
            let since = head.lifetime.map(|_| Instant::now());
            return Ok(Item { subject_bytes, frame_bytes, since });
        };
        self.count_loss(Loss::TooLarge, 1);
        Err(error)
    }
}
