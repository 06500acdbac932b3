//! What each node says of itself in the directory, a stream that all nodes read in one order.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Each is also a heartbeat.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Record {
    /// Counts up from its node's epoch, so it rises across restarts too.
    pub(crate) number: u64,
    /// The node's latest, so that its next run can start above it.
    pub(crate) stamp: u64,
    /// How long it must be silent to be taken for dead.
    pub(crate) failure_timeout: Duration,
    pub(crate) membership: Membership,
    /// Whether its changes replace all the earlier ones.
    pub(crate) is_snapshot: bool,
    /// Whether each node is to answer with [`Seen`](super::parcel::Note::Seen).
    pub(crate) wants_seen: bool,
    /// The same for [`Synced`](super::parcel::Note::Synced).
    pub(crate) wants_synced: bool,
    pub(crate) changes: Vec<Change>,
    pub(crate) notices: Vec<Notice>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Membership {
    #[default]
    Member,
    /// It takes no session, and no group's copy that another node can.
    Leaving,
    Left,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Change {
    /// A pattern, and whether the node wants what it matches.
    Pattern(String, bool),
    /// A `$share/NAME/FILTER`, and what members it has there, if any.
    Group(String, Option<Attendance>),
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Attendance {
    Attached,
    Absent,
}

/// For a node that seems dead. If it comes back, it reads this before it serves anybody.
#[derive(Serialize, Deserialize)]
pub(crate) struct Notice {
    pub(crate) node: String,
    pub(crate) epoch: u64,
    pub(crate) about: About,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum About {
    /// The client id of the claim with this token has gone to another node.
    TakenOver(u64),
    /// That claim's will is being published.
    Mourned(u64),
    /// A session has moved without waiting for its messages, so it must confirm none that it had begun.
    Skipped,
    /// It has been silent for the whole retention since the record with this number, and is no member any more.
    Removed(u64),
}
