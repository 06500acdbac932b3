//! A node's own records in its router's journal.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::batch::Lane;
use super::dialogue::Holder;
use super::parcel::{decode, encode};

/// Its last byte is the format.
const PREFIX: &[u8] = b"\0cluster1";

/// Whether a [record](topicroute::Recovered::records) with this key is a node's, and not its broker's.
pub fn is_cluster_record(key: &[u8]) -> bool {
    key.starts_with(&PREFIX[..PREFIX.len() - 1])
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Key {
    /// The node's name.
    Name,
    /// A [`Cursor`].
    Cursor,
    /// The [`Origin`] with this name.
    Origin(String),
    /// The body of the item with this stamp, for this node, which its stream may not have.
    Unsent(u64, String),
    /// The same for a message that has yet to be given its destinations.
    Unrouted(u64),
    /// The [`Arrival`] of the claim with this token.
    Arrival(u64),
    /// A message that was [`Stashed`] for it, by its number.
    Stashed(u64, u64),
    /// Its [`Handover`](super::dialogue::Handover).
    Handover(u64),
}

impl Key {
    pub(crate) fn encode(&self) -> Vec<u8> {
        [PREFIX, &encode(self)].concat()
    }

    pub(crate) fn decode(key: &[u8]) -> Option<Self> {
        decode(key.strip_prefix(PREFIX)?)
    }
}

/// How far a stream has been read.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Cursor {
    /// Tells the stream from an earlier one of the same name.
    pub(crate) stream: String,
    pub(crate) sequence: u64,
}

/// What has been routed of one node's items, in one lane.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Origin {
    pub(crate) stamp: u64,
    pub(crate) epoch: u64,
    /// How many messages it has sent in that epoch.
    pub(crate) messages: u64,
}

/// A session that is on its way here.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Arrival {
    pub(crate) client_id: String,
    pub(crate) from: Holder,
    pub(crate) filters: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Stashed {
    pub(crate) origin: String,
    pub(crate) lane: Lane,
    pub(crate) stamp: u64,
    pub(crate) body: Bytes,
}

#[test]
fn keys_of_the_first_format_stay_as_they_are() {
    for (key, sample) in [
        (Key::Name, &b"\0"[..]),
        (Key::Cursor, b"\x01"),
        (Key::Origin("a".into()), b"\x02\x01a"),
        (Key::Unsent(7, "a".into()), b"\x03\x07\x01a"),
        (Key::Unrouted(7), b"\x04\x07"),
        (Key::Arrival(7), b"\x05\x07"),
        (Key::Stashed(7, 8), b"\x06\x07\x08"),
        (Key::Handover(7), b"\x07\x07"),
    ] {
        let sample = [b"\0cluster1", sample].concat();
        assert!(
            key.encode() == sample
                && Key::decode(&sample) == Some(key)
                && is_cluster_record(&sample)
        );
    }
    assert_eq!(encode(&Origin { stamp: 1, epoch: 2, messages: 3 }), [1, 2, 3]);
    assert_eq!(encode(&Cursor { stream: "s".into(), sequence: 4 }), b"\x01s\x04");
}
