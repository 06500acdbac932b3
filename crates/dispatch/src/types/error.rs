//! The router's errors, each with the MQTT 5.0 reason code that a broker would answer with.

use std::fmt;

use bytes::Bytes;

use super::backpressure::{Backpressure, OverBudget};
use super::delivery::Delivery;

/// Why a session could not be opened.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum OpenError {
    /// The router has [`max_sessions`](crate::RouterBuilder::max_sessions) already (0x97).
    #[error("the router has reached its limit of {limit} sessions")]
    #[non_exhaustive]
    TooManySessions {
        /// The most sessions allowed.
        limit: usize,
    },
    /// A saved session was not restored, since its client id has a session already (0x80).
    #[error("the client id has a session already")]
    AlreadyOpen,
    /// The [memory budget](crate::RouterBuilder::memory_budget) has no room for another session, or
    /// for all of a saved one (0x97).
    #[error("the memory budget has no room for the session and its {copies} copies")]
    #[non_exhaustive]
    OverBudget {
        /// The saved copies that were not restored.
        copies: usize,
    },
    /// A saved session was not restored, since two of its copies have one receipt (0x80).
    #[error("two of the saved session's copies have the receipt {receipt}")]
    #[non_exhaustive]
    DuplicateReceipt {
        /// The receipt's number.
        receipt: u64,
    },
    /// The router has [shut down](crate::Router::shut_down) (0x88).
    #[error("the router has shut down")]
    ShutDown,
}

impl OpenError {
    /// The MQTT 5.0 reason code to answer with.
    pub fn reason_code(&self) -> u8 {
        match self {
            Self::TooManySessions { .. } | Self::OverBudget { .. } => 0x97,
            Self::AlreadyOpen | Self::DuplicateReceipt { .. } => 0x80,
            Self::ShutDown => 0x88,
        }
    }
}

/// Why a handle no longer works. Its connection should close.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SessionEnded {
    /// The same client id has been opened again (0x8E).
    #[error("the session was taken over by a newer one with the same client id")]
    TakenOver,
    /// The inbox overflowed under [`Overflow::Disconnect`](crate::Overflow::Disconnect) (0x97).
    /// The handle can still detach or end the session.
    #[error("the session's inbox overflowed")]
    Overflowed,
    /// [`Router::end`](crate::Router::end) ended the session (0x98).
    #[error("the broker ended the session")]
    ByBroker,
    /// The router has [shut down](crate::Router::shut_down) (0x8B).
    #[error("the router has shut down")]
    ShutDown,
    /// [`Router::disconnect`](crate::Router::disconnect) closed the connection. The handle can still
    /// detach or end the session.
    #[error(transparent)]
    Disconnected(DisconnectReason),
}

/// Why a broker closes a connection that has done nothing wrong by the protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DisconnectReason {
    /// Administrative action (0x98).
    #[error("an operator disconnected the client")]
    Administrative = 0x98,
    /// Not authorized (0x87).
    #[error("the client is no longer authorized")]
    NotAuthorized = 0x87,
    /// Server busy (0x89).
    #[error("the server is busy")]
    ServerBusy = 0x89,
    /// Message rate too high (0x96).
    #[error("the client sends too fast")]
    RateTooHigh = 0x96,
    /// Quota exceeded (0x97).
    #[error("the client has exceeded a quota")]
    QuotaExceeded = 0x97,
    /// Use another server (0x9C).
    #[error("the client should use another server")]
    UseAnotherServer = 0x9c,
}

impl SessionEnded {
    /// The MQTT 5.0 reason code to answer with.
    pub fn reason_code(&self) -> u8 {
        match self {
            Self::TakenOver => 0x8e,
            Self::Overflowed => 0x97,
            Self::ByBroker => 0x98,
            Self::Disconnected(reason) => *reason as u8,
            Self::ShutDown => 0x8b,
        }
    }
}

/// Why a subscription was not made.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SubscribeError {
    /// The handle no longer works.
    #[error(transparent)]
    Ended(#[from] SessionEnded),
    /// The session has [`max_subscriptions`](crate::SessionOptions::max_subscriptions) (0x97).
    #[error("the session has reached its limit of {limit} subscriptions")]
    #[non_exhaustive]
    TooManySubscriptions {
        /// The most subscriptions allowed.
        limit: usize,
    },
    /// Its filters would pass [`max_filter_bytes`](crate::SessionOptions::max_filter_bytes) (0x97).
    #[error("the session's filters would pass its limit of {limit} bytes")]
    #[non_exhaustive]
    FiltersTooLarge {
        /// The most bytes allowed.
        limit: usize,
    },
    /// The filter starts with `$share/`, and [`max_groups`](crate::RouterBuilder::max_groups) is 0
    /// (0x9E).
    #[error("this router does not support shared subscriptions")]
    SharedUnsupported,
    /// The group is new, and the router has [`max_groups`](crate::RouterBuilder::max_groups) (0x97).
    #[error("the router has reached its limit of {limit} shared groups")]
    #[non_exhaustive]
    TooManyGroups {
        /// The most groups allowed.
        limit: usize,
    },
    /// No Local was asked of a shared subscription, which is a protocol error (0x82).
    #[error("a shared subscription cannot have No Local")]
    NoLocalOnShared,
    /// The [subscribe hook](crate::RouterBuilder::authorize_subscribe) said no (0x87).
    #[error("the subscription is not authorized")]
    NotAuthorized,
    /// The [memory budget](crate::RouterBuilder::memory_budget) has no room for it (0x97).
    #[error("the memory budget has no room for another subscription")]
    OverBudget,
}

impl SubscribeError {
    /// The MQTT 5.0 reason code to answer with. `Ended` and `NoLocalOnShared` call for a
    /// DISCONNECT, and the rest for a SUBACK.
    pub fn reason_code(&self) -> u8 {
        match self {
            Self::Ended(ended) => ended.reason_code(),
            Self::TooManySubscriptions { .. }
            | Self::FiltersTooLarge { .. }
            | Self::TooManyGroups { .. }
            | Self::OverBudget => 0x97,
            Self::SharedUnsupported => 0x9e,
            Self::NoLocalOnShared => 0x82,
            Self::NotAuthorized => 0x87,
        }
    }
}

/// Why a message was neither routed nor stored.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PublishError {
    /// The name starts with `$`, the [policy](crate::DollarPolicy) reserves it, and the message is
    /// not [the broker's own](crate::Message::by_broker) (0x90).
    #[error("only the broker may publish to this name, which starts with '$'")]
    ReservedTopic,
    /// The [publish hook](crate::RouterBuilder::authorize_publish) said no (0x87).
    #[error("the publish is not authorized")]
    NotAuthorized,
    /// Retaining it would pass [`max_retained_messages`](crate::RouterBuilder::max_retained_messages)
    /// or [`max_retained_bytes`](crate::RouterBuilder::max_retained_bytes), or the store's share of
    /// the [memory budget](crate::RouterBuilder::memory_budget) (0x97).
    #[error(
        "the store of retained messages is full, at {max_messages} messages or {max_bytes} bytes"
    )]
    #[non_exhaustive]
    RetainedFull {
        /// The most messages allowed.
        max_messages: usize,
        /// The most bytes allowed.
        max_bytes: usize,
    },
    /// A subscriber must not lose the message, and the memory budget has no room for it (0x97).
    /// Await its [backpressure](Self::backpressure) and publish again, as
    /// [`Router::send`](crate::Router::send) does.
    #[error(transparent)]
    OverBudget(OverBudget),
    /// The router has [shut down](crate::Router::shut_down) (0x80). A publish that overlapped the
    /// shutdown may have reached some inboxes all the same.
    #[error("the router has shut down")]
    ShutDown,
}

impl PublishError {
    /// The MQTT 5.0 reason code to answer with.
    pub fn reason_code(&self) -> u8 {
        match self {
            Self::ReservedTopic => 0x90,
            Self::NotAuthorized => 0x87,
            Self::RetainedFull { .. } | Self::OverBudget(_) => 0x97,
            Self::ShutDown => 0x80,
        }
    }

    /// What to wait for before publishing the message again, if waiting can help.
    pub fn backpressure(&self) -> Option<Backpressure> {
        match self {
            Self::OverBudget(error) => Some(error.backpressure()),
            _ => None,
        }
    }

    /// The values of the `reason` label in metrics.
    pub(crate) const REASONS: [&str; 5] =
        ["reserved_topic", "not_authorized", "retained_full", "over_budget", "shut_down"];

    /// Its place in [`Self::REASONS`].
    pub(crate) fn reason(&self) -> usize {
        match self {
            Self::ReservedTopic => 0,
            Self::NotAuthorized => 1,
            Self::RetainedFull { .. } => 2,
            Self::OverBudget(_) => 3,
            Self::ShutDown => 4,
        }
    }
}

/// Why [`Router::hand_back`](crate::Router::hand_back) moved nothing. A held copy is still held.
#[derive(thiserror::Error)]
#[error("{kind}")]
#[non_exhaustive]
pub struct HandBackError<P = Bytes> {
    /// The cause.
    pub kind: HandBackErrorKind,
    /// The copy, as it was.
    pub delivery: Delivery<P>,
}

impl<P> fmt::Debug for HandBackError<P> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("HandBackError").field("kind", &self.kind).finish_non_exhaustive()
    }
}

/// The cause of a [`HandBackError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum HandBackErrorKind {
    /// The copy is for a plain subscription.
    #[error("the copy is not a shared group's")]
    NotShared,
    /// It is a QoS 2 copy that an earlier connection may have begun to deliver.
    #[error("a QoS 2 delivery that has begun cannot move")]
    Begun,
    /// It was held, but has since been settled, dropped, moved, or given to a newer connection.
    #[error("the copy is no longer this connection's")]
    Gone,
    /// It has been handed back 16 times, so it is likely that no member can deliver it.
    #[error("the copy has been handed back too often")]
    TooOften,
    /// No other member has room for it and may receive it.
    #[error("no other member of the group can take the copy")]
    NoMember,
}
