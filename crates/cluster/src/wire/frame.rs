//! A message between nodes, less its topic, which is also its record in the bucket.
//!
//! | Bytes, big-endian | |
//! |---|---|
//! | 1 | The format: 1 |
//! | 1 | The QoS in two bits, and above it the flags below |
//! | 1 | Hops |
//! | 8, 8 | Node and stamp |
//! | 8 | With `EXPIRES`: milliseconds to live, from the stamp |
//! | 8 | With `STORED`: the time of its version |
//! | 4 + n | With `SENDER`: a client id |
//! | 4 + n | With `GROUPS`: group ids of 16 bytes each |
//! | The rest | The payload |

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::{Buf, BufMut};
use topicroute::{Audience, Message, MessageParts, QoS, TopicName};

use super::keys::GroupId;

const FORMAT: u8 = 1;

const RETAIN: u8 = 1 << 2;
const EXPIRES: u8 = 1 << 3;
const STORED: u8 = 1 << 4;
const SENDER: u8 = 1 << 5;
const GROUPS: u8 = 1 << 6;
const ONLY: u8 = 1 << 7;

/// The most that a head with no groups takes, less its sender's id.
pub(crate) const LARGEST_HEAD: usize = LIFETIME_AT + 20;

const STAMP_AT: usize = 11;
const LIFETIME_AT: usize = 19;

/// All of a frame but its payload.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Head<'a> {
    /// Who sent it, or in the bucket, whose version it is.
    pub(crate) node: u64,
    /// When it was sent, if it expires.
    pub(crate) stamp: u64,
    /// How many nodes have had it for a group, and found their last member gone.
    pub(crate) hops: u8,
    pub(crate) qos: QoS,
    pub(crate) retain: bool,
    pub(crate) lifetime: Option<Duration>,
    /// For a message that changes the retained one.
    pub(crate) version: Option<u64>,
    pub(crate) sender: Option<&'a str>,
    /// The groups that its receiver is to serve.
    pub(crate) groups: &'a [GroupId],
    /// Whether it is for no plain subscriber.
    pub(crate) is_only: bool,
}

impl<'a> Head<'a> {
    /// With no version, and for no group.
    pub(crate) fn new<P>(node: u64, message: &MessageParts<'a, P>) -> Self {
        let MessageParts { qos, retain, time_left: lifetime, sender, .. } = *message;
        Self { node, qos, retain, lifetime, sender, ..Self::default() }
    }

    /// With the time since its stamp, less `slack`, taken off its lifetime.
    #[inline]
    pub(crate) fn aged(self, now: impl FnOnce() -> u64, slack: Duration) -> Self {
        let age = || Duration::from_nanos(now().saturating_sub(self.stamp)).saturating_sub(slack);
        Self { lifetime: self.lifetime.map(|lifetime| lifetime.saturating_sub(age())), ..self }
    }

    /// For this node's plain subscribers.
    pub(crate) fn message<P>(&self, topic: &'a TopicName, payload: P) -> Message<'a, P> {
        let message = Message::new(topic, payload).by_broker().audience(Audience::Plain);
        let message = message.qos(self.qos).retain(self.retain).expires_in(self.lifetime);
        match self.sender {
            Some(sender) => message.sender(sender),
            None => message,
        }
    }

    /// With no groups.
    #[inline]
    pub(crate) fn size(&self) -> usize {
        let numbers = usize::from(self.lifetime.is_some()) + usize::from(self.version.is_some());
        LIFETIME_AT + 8 * numbers + self.sender.map_or(0, |sender| 4 + sender.len())
    }

    pub(crate) fn put(&self, out: &mut Vec<u8>) {
        let flag = |is_set: bool, flag: u8| if is_set { flag } else { 0 };
        let flags = self.qos as u8
            | flag(self.retain, RETAIN)
            | flag(self.lifetime.is_some(), EXPIRES)
            | flag(self.version.is_some(), STORED)
            | flag(self.sender.is_some(), SENDER)
            | flag(!self.groups.is_empty(), GROUPS)
            | flag(self.is_only, ONLY);
        out.extend_from_slice(&[FORMAT, flags, self.hops]);
        out.put_u64(self.node);
        out.put_u64(self.stamp);
        for number in self.lifetime.map(milliseconds).into_iter().chain(self.version) {
            out.put_u64(number);
        }
        let groups = Some(self.groups.as_flattened()).filter(|groups| !groups.is_empty());
        for field in self.sender.map(str::as_bytes).into_iter().chain(groups) {
            // One that overflows this is far past any server's limit, and is never sent.
            out.put_u32(field.len() as u32);
            out.extend_from_slice(field);
        }
    }

    /// Gives the payload too.
    pub(crate) fn parse(frame: &'a [u8]) -> Option<(Self, &'a [u8])> {
        let (&[FORMAT, flags, hops], mut rest) = frame.split_first_chunk()? else { return None };
        let has = |flag: u8| flags & flag != 0;
        let mut number = || rest.try_get_u64().ok();
        let (node, stamp) = (number()?, number()?);
        let lifetime = if has(EXPIRES) { Some(Duration::from_millis(number()?)) } else { None };
        let version = if has(STORED) { Some(number()?) } else { None };
        let mut field = || rest.try_get_u32().ok().and_then(|size| rest.split_off(..size as usize));
        let sender = if has(SENDER) { Some(str::from_utf8(field()?).ok()?) } else { None };
        let (groups, []) = (if has(GROUPS) { field()? } else { &[] }).as_chunks() else {
            return None;
        };
        let (qos, retain, is_only) = (QoS::new(flags & 3)?, has(RETAIN), has(ONLY));
        let head =
            Self { node, stamp, hops, qos, retain, lifetime, version, sender, groups, is_only };
        (retain || version.is_none()).then_some((head, rest))
    }
}

/// Readies a frame that has waited for this long to be sent.
pub(crate) fn set_off(frame: &mut [u8], stamp: u64, waited: Duration) {
    frame[STAMP_AT..LIFETIME_AT].copy_from_slice(&stamp.to_be_bytes());
    if frame[1] & EXPIRES != 0 {
        let left = (&frame[LIFETIME_AT..]).get_u64().saturating_sub(milliseconds(waited));
        (&mut frame[LIFETIME_AT..]).put_u64(left);
    }
}

/// The time as stamps and versions have it: nanoseconds since 1970.
pub(crate) fn now() -> u64 {
    nanoseconds(SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default())
}

pub(crate) fn nanoseconds(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}

fn milliseconds(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    const FULL: &[u8] = b"\x01\xfe\x03\0\0\0\0\0\0\0\x07\0\0\0\0\0\0\0\x08\0\0\0\0\0\0\xea\x60\
        \0\0\0\0\0\0\0\x09\0\0\0\x03ann\0\0\0\x10gggggggggggggggg";
    const BARE: &[u8] = b"\x01\0\0\0\0\0\0\0\0\0\x07\0\0\0\0\0\0\0\x08";

    #[test]
    fn frames_of_the_first_format_are_read_and_written() {
        let bare = Head { node: 7, stamp: 8, ..Head::default() };
        let full = Head {
            hops: 3,
            qos: QoS::ExactlyOnce,
            retain: true,
            lifetime: Some(Duration::from_secs(60)),
            version: Some(9),
            sender: Some("ann"),
            groups: &[[b'g'; 16]],
            is_only: true,
            ..bare
        };
        for (head, sample) in [(bare, BARE), (full, FULL)] {
            let mut written = Vec::new();
            head.put(&mut written);
            assert_eq!(written, sample);
            written.extend(b"81.5");
            assert_eq!(Head::parse(&written), Some((head, &b"81.5"[..])));
        }
    }

    #[test]
    fn a_cut_frame_or_another_format_is_refused() {
        assert!((0..FULL.len()).all(|length| Head::parse(&FULL[..length]).is_none()));
        for (position, byte) in [(0, 2), (1, 0xff), (1, 0xfa), (39, 0xff), (45, 15)] {
            let mut frame = FULL.to_vec();
            frame[position] = byte;
            assert_eq!(Head::parse(&frame), None, "{byte} at {position}");
        }
    }

    #[test]
    fn time_on_the_way_uses_up_a_lifetime_beyond_the_slack() {
        let seconds = Duration::from_secs;
        let (stamp, lifetime) = (nanoseconds(seconds(100)), Some(seconds(60)));
        for (now, left) in [(0, 60), (105, 60), (115, 50), (700, 0)] {
            let head = Head { stamp, lifetime, ..Head::default() };
            let aged = head.aged(|| nanoseconds(seconds(now)), seconds(5));
            assert_eq!(aged.lifetime, Some(seconds(left)));
        }
    }

    #[test]
    fn waiting_uses_up_a_lifetime() {
        let mut frame = FULL.to_vec();
        for left in [20, 0] {
            set_off(&mut frame, 99, Duration::from_secs(40));
            assert_eq!(Head::parse(&frame).unwrap().0.lifetime, Some(Duration::from_secs(left)));
        }
        assert_eq!(Head::parse(&frame).unwrap().0.stamp, 99);
    }
}
