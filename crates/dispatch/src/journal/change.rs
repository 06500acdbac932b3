//! One change, as it waits for the writer. It shares its message, and is encoded only later.

use std::sync::Arc;

use topicroute_topic::{SubscriptionFilterBuf, TopicNameBuf};

use super::key::{KeyBytes, Stage};
use crate::types::clock::Nanos;
use crate::types::entry::Entry;
use crate::types::envelope::Envelope;
use crate::types::heap;
use crate::types::identity::Identity;
use crate::types::keys::SessionKey;
use crate::types::options::InboxOptions;
use crate::types::subscription::SubscriptionOptions;

/// A message that is let go is named by its [address](MessageAddress).
pub(crate) enum Change<P> {
    /// The first of a session's changes is one of these.
    Session(SessionKey, Box<SessionState>),
    /// Its copies may go long after this.
    Ended(SessionKey),
    Subscription(SessionKey, SubscriptionFilterBuf, Option<SubscriptionOptions>),
    Copy(SessionKey, Stage, Entry<P>),
    Gone(SessionKey, Stage, u64, MessageAddress),
    /// By its serial number.
    Replay(SessionKey, u64, Option<Box<ReplayState>>),
    /// With its sender.
    Retained(Envelope<P>, Option<Arc<str>>),
    Unretained(MessageAddress),
    /// The embedder's record, or one that a recovery has no more use for.
    Record(KeyBytes, Option<Box<[u8]>>),
    /// Lets go of the message of such a record.
    Release(MessageAddress),
}

/// The ledger keeps it from reuse while any record names the message.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct MessageAddress(usize);

impl MessageAddress {
    pub(crate) fn of<P>(message: &Envelope<P>) -> Self {
        Self(message.original().unwrap_or(message).address())
    }
}

pub(crate) struct SessionState {
    pub(crate) identity: Identity,
    pub(crate) options: InboxOptions,
    pub(crate) expiry: Nanos,
    /// `NEVER` while it is attached.
    pub(crate) deadline: Nanos,
    pub(crate) next_receipt: u64,
}

pub(crate) struct ReplayState {
    pub(crate) place: u64,
    pub(crate) filter: SubscriptionFilterBuf,
    pub(crate) options: SubscriptionOptions,
    pub(crate) after: Option<TopicNameBuf>,
}

impl<P> Change<P> {
    /// What any change takes, here and then among a commit's writes.
    const COST: usize = heap::element::<Self>() + 64;

    pub(super) fn message(&self) -> Option<&Envelope<P>> {
        match self {
            Self::Copy(_, _, Entry { envelope, .. }) | Self::Retained(envelope, _) => {
                Some(envelope)
            }
            _ => None,
        }
    }

    /// Whether it is what a CONNECT or a SUBSCRIBE adds, which no publisher can be slowed for. A
    /// record of a few bytes is taken for a packet id, and a longer one for a will.
    pub(super) fn is_state(&self) -> bool {
        match self {
            Self::Record(_, Some(value)) => value.len() > 16,
            _ => matches!(self, Self::Session(..) | Self::Subscription(.., Some(_))),
        }
    }

    /// Its memory, besides its message.
    pub(super) fn cost(&self) -> usize {
        let more = match self {
            Self::Session(_, state) => size_of::<SessionState>() + state.identity.memory(),
            Self::Subscription(_, filter, _) => filter.as_str().len(),
            Self::Replay(.., Some(state)) => size_of::<ReplayState>() + state.filter.as_str().len(),
            Self::Record(key, value) => key.len() + value.as_ref().map_or(0, |it| it.len()),
            _ => 0,
        };
        Self::COST + more
    }
}
