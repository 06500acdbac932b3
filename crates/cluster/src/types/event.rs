use std::fmt;

/// What an operator should hear of, from [`ClusterBuilder::on_event`](crate::ClusterBuilder::on_event).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// The node is in touch with JetStream, and messages are forwarded.
    LinkUp,
    /// It has lost touch, and messages are buffered.
    LinkDown,
    /// The node has read the bucket of retained messages, and follows it.
    BucketUp,
    /// It cannot use the bucket, for this reason, and will try again.
    BucketDown(String),
    /// The server has reported an error, or refused a new connection. One a second is told at most.
    Error(String),
    /// The node with this name has joined, or is heard from again.
    NodeUp(String),
    /// It has been silent for its [failure timeout](crate::ClusterBuilder::failure_timeout).
    NodeDown(String),
    /// It has left, or has been silent for the whole [retention](crate::ClusterBuilder::retention).
    NodeLeft(String),
    /// At least this many messages for this node passed the retention, or were lost by JetStream.
    Gap(u64),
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
            Self::NodeUp(name) => write!(out, "the node {name} is up"),
            Self::NodeDown(name) => write!(out, "the node {name} is down"),
            Self::NodeLeft(name) => write!(out, "the node {name} has left"),
            Self::Gap(count) => {
                write!(out, "NATS no longer has {count} or more messages for this node")
            }
        }
    }
}
