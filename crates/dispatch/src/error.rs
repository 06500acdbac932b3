//! Each error's docs give the MQTT 5.0 reason code that a broker would answer with.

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
}

/// Why a handle no longer works. Its connection should close.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SessionEnded {
    /// The same client id has been opened again (0x8E).
    #[error("the session was taken over by a newer one with the same client id")]
    TakenOver,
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
    /// The filter starts with `$share/`, and this router has no shared groups (0x9E).
    #[error("this router does not support shared subscriptions")]
    SharedUnsupported,
}

/// Why a message was not routed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PublishError {
    /// The name starts with `$`, and the message is not
    /// [the broker's own](crate::Message::by_broker) (0x90).
    #[error("only the broker may publish to a name that starts with '$'")]
    ReservedTopic,
}
