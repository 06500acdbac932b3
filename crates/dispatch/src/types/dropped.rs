//! A copy that never reached its subscriber, as the embedder is told of it.

use std::sync::Arc;

use bytes::Bytes;
use topicroute_topic::{SubscriptionFilter, TopicName};

use super::entry::Source;
use super::envelope::Envelope;
use super::identity::Identity;
use super::keys::SessionKey;
use super::message::QoS;
use super::stats::DropReason;

/// What [`on_drop`](crate::RouterBuilder::on_drop) is shown.
#[derive(Debug)]
#[non_exhaustive]
pub struct DroppedCopy<'a, P = Bytes> {
    /// Why it was dropped.
    pub reason: DropReason,
    /// Whose it was. A group's copy that no member took was nobody's.
    pub session: Option<SessionKey>,
    /// That session's client id and principal, unless it ended before the copy reached it.
    pub identity: Option<&'a Identity>,
    /// The `$share/NAME/FILTER` that it came through, if any.
    pub group: Option<&'a SubscriptionFilter>,
    /// The name that it was published to.
    pub topic: &'a TopicName,
    /// What it carried.
    pub payload: &'a P,
    /// The published QoS.
    pub qos: QoS,
}

/// What is known of who a dropped copy was for.
#[derive(Clone, Default)]
pub(crate) struct Addressee {
    pub(crate) session: Option<SessionKey>,
    /// If it is missing, it is looked up once every lock is free.
    pub(crate) identity: Option<Identity>,
    pub(crate) source: Option<Arc<Source>>,
}

impl Addressee {
    pub(crate) fn session(session: SessionKey) -> Self {
        Self { session: Some(session), ..Self::default() }
    }

    pub(crate) fn named(session: SessionKey, identity: &Identity) -> Self {
        Self { identity: Some(identity.clone()), ..Self::session(session) }
    }

    pub(crate) fn through(self, source: &Option<Arc<Source>>) -> Self {
        Self { source: source.clone(), ..self }
    }
}

/// A drop that the hook has yet to hear of.
pub(crate) struct PendingDrop<P> {
    pub(crate) reason: DropReason,
    pub(crate) addressee: Addressee,
    pub(crate) envelope: Envelope<P>,
}
