//! Each error's docs give the MQTT 5.0 reason code that a broker would answer with.

use topicroute::PublishError;

/// Why a node could not join. It never repeats a URL or a credential.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum JoinError {
    /// A setting is wrong, so trying again will not help.
    #[error("{0}")]
    Setting(String),
    /// No server could be reached, or it refused this node.
    #[error("cannot connect to NATS: {0}")]
    Connect(String),
}

/// Why a message does not go to other nodes.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ForwardError {
    /// This node's router refused it, and nobody gets it. If the cause has
    /// [backpressure](PublishError::backpressure), wait for that and publish again.
    #[error(transparent)]
    Refused(#[from] PublishError),
    /// Its name does not fit in a NATS subject. Nobody gets it, here or elsewhere (0x90).
    #[error("the name takes {bytes} bytes as a NATS subject, and the limit is {limit}")]
    #[non_exhaustive]
    NameTooLong {
        /// Its size once escaped.
        bytes: usize,
        /// The most allowed.
        limit: usize,
    },
    /// It is over the server's `max_payload`. Nobody gets it, here or elsewhere (0x97).
    #[error("the message takes {bytes} bytes, and the NATS server's limit is {limit}")]
    #[non_exhaustive]
    TooLarge {
        /// Its size once encoded.
        bytes: usize,
        /// The most allowed.
        limit: usize,
    },
    /// The [buffer](crate::ClusterBuilder::max_buffered_bytes) is full. The message has been routed
    /// on this node, groups included, and if it is retained the others will learn of it (0x97).
    #[error("the buffer of {limit} bytes for other nodes is full")]
    #[non_exhaustive]
    BufferFull {
        /// The most bytes allowed.
        limit: usize,
    },
}
