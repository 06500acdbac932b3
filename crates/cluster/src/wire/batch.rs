//! The items that one node sends another, many to a parcel.
//!
//! | Bytes, big-endian | |
//! |---|---|
//! | 8 | The stamp, which rises with each of a node's items, across its restarts too |
//! | 4 | The size of the rest |
//! | 1 | The [`Kind`] |
//! | 2 + n | For a message: its topic |
//! | The rest | Its [frame](super::frame), or a [dialogue's line](super::dialogue) |

use bytes::{Buf, BufMut};
use serde::{Deserialize, Serialize};
use topicroute::{Limits, TopicName};

use super::frame::Head;

/// The two ways from one node to another. There is no order between them.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Lane {
    /// Core NATS, for QoS 0.
    Core,
    /// The receiver's stream, for all else.
    Stream,
}

impl Lane {
    pub(crate) const BOTH: [Self; 2] = [Self::Core, Self::Stream];
}

#[repr(u8)]
pub(crate) enum Kind {
    Message = b'm',
    Dialogue = b'd',
    /// Nothing. A node sends one to itself to learn that it has routed all before it.
    Marker = b'k',
}

/// A message between nodes. Its frame's groups are those that the receiver is to serve.
#[derive(Clone, Copy)]
pub(crate) struct Crossing<'a> {
    pub(crate) topic: &'a TopicName,
    pub(crate) head: Head<'a>,
    pub(crate) payload: &'a [u8],
}

impl<'a> Crossing<'a> {
    /// Appends it as an item's body.
    pub(crate) fn put(&self, out: &mut Vec<u8>) {
        out.put_u8(Kind::Message as u8);
        out.put_u16(self.topic.as_str().len() as u16);
        out.extend_from_slice(self.topic.as_str().as_bytes());
        self.head.put(out);
        out.extend_from_slice(self.payload);
    }

    pub(crate) fn to_vec(self) -> Vec<u8> {
        let mut body = Vec::with_capacity(128 + self.payload.len());
        self.put(&mut body);
        body
    }

    pub(crate) fn parse(body: &'a [u8]) -> Option<Self> {
        let (topic, frame) = body.split_at_checked(frame_start(body)?)?;
        let topic = TopicName::from_bytes_within(&topic[3..], Limits::PROTOCOL).ok()?;
        let (head, payload) = Head::parse(frame)?;
        Some(Self { topic, head, payload })
    }
}

/// Where the frame starts in a message's body. `None` for any other item's.
pub(crate) fn frame_start(body: &[u8]) -> Option<usize> {
    let &[kind, high, low] = body.first_chunk()?;
    (kind == Kind::Message as u8).then_some(3 + usize::from(u16::from_be_bytes([high, low])))
}

/// Appends an item whose body `write` appends, and gives where that starts.
pub(crate) fn put_item(out: &mut Vec<u8>, stamp: u64, write: impl FnOnce(&mut Vec<u8>)) -> usize {
    out.put_u64(stamp);
    out.put_u32(0);
    let start = out.len();
    write(out);
    let size = (out.len() - start) as u32;
    out[start - 4..start].copy_from_slice(&size.to_be_bytes());
    start
}

/// The stamp and the body of the first item, and the rest.
pub(crate) fn split_item(mut items: &[u8]) -> Option<(u64, &[u8], &[u8])> {
    let (stamp, size) = (items.try_get_u64().ok()?, items.try_get_u32().ok()?);
    let (body, rest) = items.split_at_checked(size as usize)?;
    Some((stamp, body, rest))
}

#[test]
fn an_item_of_the_second_format_stays_as_it_is() {
    let sample =
        b"\0\0\0\0\0\0\0\x09\0\0\0\x1bm\0\x03a/b\x01\0\0\0\0\0\0\0\0\0\x07\0\0\0\0\0\0\0\0hi";
    let (stamp, body, []) = split_item(sample).unwrap() else { panic!("there is one item") };
    let message = Crossing::parse(body).unwrap();
    assert_eq!(
        (stamp, message.topic.as_str(), message.head.node, message.payload),
        (9, "a/b", 7, &b"hi"[..])
    );
    let mut written = Vec::new();
    put_item(&mut written, stamp, |out| message.put(out));
    assert_eq!(written, sample);
    assert!((0..sample.len()).all(|size| split_item(&sample[..size]).is_none()));
    assert!((0..body.len() - 2).all(|size| Crossing::parse(&body[..size]).is_none()));
}
