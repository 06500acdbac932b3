//! What two nodes say to each other about a client id, and the records of claims and wills.

use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::session::PackedSession;

#[derive(Serialize, Deserialize)]
pub(crate) enum Line {
    Request(Request),
    /// To the claim with this token.
    Reply(u64, Reply),
    /// A node that is leaving asks the receiver to take the session with this client id.
    Offer(String),
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Request {
    pub(crate) client_id: String,
    /// The token of the receiver's claim, and of the sender's.
    pub(crate) yours: u64,
    pub(crate) mine: u64,
    pub(crate) wish: Wish,
    /// Whether the sender is collecting the session's messages, so that it can come.
    pub(crate) is_ready: bool,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Wish {
    /// That the session ends.
    Clean,
    /// That it comes, if it is this principal's.
    Resume(Option<String>),
    /// That it comes, with no client.
    Adopt,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Reply {
    /// Nothing is left there.
    Released(Found),
    /// The session's filters, and about how much memory it takes.
    Filters {
        filters: Vec<String>,
        bytes: u64,
        found: Found,
    },
    Session(Box<Handover>),
}

/// What a node had for a client id.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Found {
    #[default]
    Nothing,
    /// A session, or a claim whose connection had closed.
    Remains,
    Connection,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Handover {
    pub(crate) session: PackedSession,
    /// The broker's own.
    pub(crate) state: Bytes,
    /// For each node, the stamps in each lane up to which the session has been given its messages.
    pub(crate) positions: Vec<(String, [u64; 2])>,
}

/// One claim to a client id. The id's record lists the latest first, and one for each node at most.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Holder {
    pub(crate) node: String,
    pub(crate) epoch: u64,
    pub(crate) token: u64,
    pub(crate) has_will: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct WillRecord {
    /// The epoch of the node that is publishing it, and a number for the attempt.
    pub(crate) taker: Option<(u64, u64)>,
    pub(crate) delay: Duration,
    pub(crate) principal: Option<String>,
    pub(crate) is_by_broker: bool,
    /// The body of its [item](super::batch).
    pub(crate) message: Bytes,
}
