//! Each error's docs give the MQTT 5.0 reason code that a broker would answer with.

use topicroute::PublishError;

/// Why a node could not join. It never repeats a URL or a credential.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum JoinError {
    /// A setting is wrong, here or on the server, so trying again will not help.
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
    /// It is at QoS 1 or 2, and the [buffer](crate::ClusterBuilder::max_buffered_bytes) for a node that
    /// wants it is full. Nobody gets it. Wait for [`backpressure`](crate::Cluster::backpressure) and
    /// publish again, or refuse it (0x97).
    #[error("the buffer of {limit} bytes for other nodes is full")]
    #[non_exhaustive]
    BufferFull {
        /// The most bytes allowed.
        limit: usize,
    },
}

/// Why a client id could not be claimed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ClaimError {
    /// The node is out of touch with the others, or is leaving (0x88).
    #[error("this node is cut off from its cluster, or is leaving it")]
    Unavailable,
    /// This node's memory budget has no room for the session, which stays where it is (0x97).
    #[error("the memory budget has no room for the client's session")]
    OverBudget,
    /// The will could never be forwarded (0x90 or 0x95).
    #[error("its will is refused: {0}")]
    Will(ForwardError),
}
