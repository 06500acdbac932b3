//! The records' keys. They sort so that a record comes after all that it needs.

use smallvec::SmallVec;
use topicroute_topic::SubscriptionFilter;

use super::codec::{Reader, filter, put_number};

pub(crate) type KeyBytes = SmallVec<[u8; 24]>;

#[derive(Clone, Copy)]
pub(crate) enum Key<'a> {
    Header,
    Message(u64),
    /// By its message's number.
    Retained(u64),
    /// By the session's number.
    Session(u64, Part<'a>),
    Embedder(&'a [u8]),
}

#[derive(Clone, Copy)]
pub(crate) enum Part<'a> {
    Itself,
    Subscription(&'a SubscriptionFilter),
    /// By its place in the queue, or its receipt.
    Copy(Stage, u64),
    Replay(u64),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stage {
    Held,
    Waiting,
}

impl<'a> Key<'a> {
    pub(crate) fn encode(self) -> KeyBytes {
        let (numbers, rest): (&[u64], &[u8]) = match self {
            Self::Header => (&[0], &[]),
            Self::Message(number) => (&[1, number], &[]),
            Self::Retained(number) => (&[2, number], &[]),
            Self::Session(session, part) => match part {
                Part::Itself => (&[3, session, 0], &[]),
                Part::Subscription(filter) => (&[3, session, 1], filter.as_str().as_bytes()),
                Part::Copy(Stage::Held, receipt) => (&[3, session, 2, receipt], &[]),
                Part::Copy(Stage::Waiting, place) => (&[3, session, 3, place], &[]),
                Part::Replay(serial) => (&[3, session, 4, serial], &[]),
            },
            Self::Embedder(key) => (&[4], key),
        };
        let mut out = KeyBytes::new();
        numbers.iter().for_each(|&number| put_number(&mut out, number));
        out.extend_from_slice(rest);
        out
    }

    pub(crate) fn decode(bytes: &'a [u8]) -> Option<Self> {
        let mut reader = Reader(bytes);
        let key = match reader.number()? {
            0 => Self::Header,
            1 => Self::Message(reader.counter()?),
            2 => Self::Retained(reader.counter()?),
            3 => Self::Session(reader.counter()?, Part::decode(&mut reader)?),
            4 => return Some(Self::Embedder(reader.0)),
            _ => return None,
        };
        reader.end(key)
    }
}

impl<'a> Part<'a> {
    fn decode(reader: &mut Reader<'a>) -> Option<Self> {
        Some(match reader.number()? {
            0 => Self::Itself,
            1 => {
                let text = str::from_utf8(std::mem::take(&mut reader.0)).ok()?;
                Self::Subscription(filter(text)?)
            }
            2 => Self::Copy(Stage::Held, reader.counter()?),
            3 => Self::Copy(Stage::Waiting, reader.counter()?),
            4 => Self::Replay(reader.counter()?),
            _ => return None,
        })
    }
}
