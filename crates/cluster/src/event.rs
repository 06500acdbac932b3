use std::fmt;

/// What an operator should hear of, from [`ClusterBuilder::on_event`](crate::ClusterBuilder::on_event).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// A server has this node's interest, and messages are forwarded.
    LinkUp,
    /// The connection has been lost, and messages are buffered.
    LinkDown,
    /// The node has read the bucket of retained messages, and follows it.
    BucketUp,
    /// It cannot use the bucket, for this reason, and will try again.
    BucketDown(String),
    /// The server has reported an error, or refused a new connection. One a second is told at most.
    Error(String),
}

impl fmt::Display for Event {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::LinkUp => write!(out, "the link to NATS is up"),
            Self::LinkDown => write!(out, "the link to NATS is down"),
            Self::BucketUp => write!(out, "retained messages are kept in JetStream"),
            Self::BucketDown(cause) => {
                write!(out, "retained messages cannot be kept in JetStream: {cause}")
            }
            Self::Error(cause) => write!(out, "NATS: {cause}"),
        }
    }
}
