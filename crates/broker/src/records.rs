//! The broker's own records in the journal: wills, and the packet ids of unfinished handshakes.
//! `docs/store.md` has their layout.

use std::num::NonZeroU16;
use std::time::{Duration, SystemTime};

use bytes::{Buf, BufMut};
use smallvec::SmallVec;
use topicroute::{Portable, QoS, Receipt, Router, TopicName};

use crate::content::Content;

const HANDSHAKES: u8 = b'h';
const INCOMING: u8 = b'i';
const OUTGOING: u8 = b'o';
const WILL: u8 = b'w';

/// Stands for no text, and for no lifetime.
const NONE: u64 = u64::MAX;

/// A record's key within its owner's.
#[derive(Clone, Copy)]
pub(crate) enum Item {
    /// The client id that the handshakes belong to.
    Client,
    Incoming(NonZeroU16),
    /// By its serial.
    Outgoing(u64),
    Will,
}

/// A record's value.
pub(crate) enum Record<'a> {
    Client(&'a str),
    Incoming(NonZeroU16),
    Outgoing { serial: u64, receipt: Receipt, awaits: u8 },
    Will(StoredWill<'a>),
}

pub(crate) struct StoredWill<'a> {
    /// `None` while its client is connected.
    pub(crate) due: Option<SystemTime>,
    pub(crate) delay: Duration,
    pub(crate) lifetime: Option<Duration>,
    pub(crate) qos: QoS,
    pub(crate) retain: bool,
    pub(crate) client_id: &'a str,
    pub(crate) principal: Option<&'a str>,
    pub(crate) topic: &'a TopicName,
    pub(crate) content: Content,
}

/// One will, or one session's handshakes. Its keys have its number, since a client id can be long.
pub(crate) struct Owner {
    pub(crate) router: Router<Content>,
    pub(crate) number: u64,
}

impl Owner {
    pub(crate) fn put(&self, record: &Record<'_>) {
        let mut value = Vec::new();
        let item = match *record {
            Record::Client(client_id) => {
                value.put_slice(client_id.as_bytes());
                Item::Client
            }
            Record::Incoming(id) => Item::Incoming(id),
            Record::Outgoing { serial, receipt, awaits } => {
                value.reserve(9);
                value.put_u64(receipt.get());
                value.put_u8(awaits);
                Item::Outgoing(serial)
            }
            Record::Will(ref will) => {
                will.encode(&mut value);
                Item::Will
            }
        };
        self.router.put_record(&self.key(item), &value);
    }

    pub(crate) fn delete(&self, item: Item) {
        self.router.delete_record(&self.key(item));
    }

    fn key(&self, item: Item) -> SmallVec<[u8; 24]> {
        let (kind, part, rest): (_, _, &[u8]) = match item {
            Item::Client => (HANDSHAKES, None, &[]),
            Item::Incoming(id) => (HANDSHAKES, Some(INCOMING), &id.get().to_be_bytes()),
            Item::Outgoing(serial) => (HANDSHAKES, Some(OUTGOING), &serial.to_be_bytes()),
            Item::Will => (WILL, None, &[]),
        };
        let key = [kind].into_iter().chain(self.number.to_be_bytes()).chain(part);
        key.chain(rest.iter().copied()).collect()
    }
}

impl<'a> Record<'a> {
    /// Gives its owner's number too.
    pub(crate) fn decode(mut key: &[u8], mut value: &'a [u8]) -> Option<(u64, Self)> {
        let (kind, owner) = (key.try_get_u8().ok()?, counter(key.try_get_u64().ok()?)?);
        let record = match (kind, key) {
            (HANDSHAKES, []) => Self::Client(str::from_utf8(value).ok()?),
            (HANDSHAKES, &[INCOMING, high, low]) if value.is_empty() => {
                Self::Incoming(NonZeroU16::new(u16::from_be_bytes([high, low]))?)
            }
            (HANDSHAKES, [OUTGOING, serial @ ..]) if value.len() == 9 => Self::Outgoing {
                serial: counter(u64::from_be_bytes(serial.try_into().ok()?))?,
                receipt: Receipt::new(value.get_u64())?,
                awaits: value.get_u8(),
            },
            (WILL, []) => Self::Will(StoredWill::decode(value)?),
            _ => return None,
        };
        Some((owner, record))
    }
}

fn counter(number: u64) -> Option<u64> {
    (1..1 << 62).contains(&number).then_some(number)
}

impl<'a> StoredWill<'a> {
    fn encode(&self, out: &mut Vec<u8>) {
        let due =
            self.due.map(|due| due.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default());
        for time in [due, Some(self.delay), self.lifetime] {
            out.put_u64(time.map_or(NONE, |time| time.as_nanos().div_ceil(1_000_000) as u64));
        }
        out.put_slice(&[self.qos as u8, self.retain.into()]);
        for text in [Some(self.client_id), self.principal, Some(self.topic.as_str())] {
            out.put_u64(text.map_or(NONE, |text| text.len() as u64));
            out.put_slice(text.unwrap_or_default().as_bytes());
        }
        self.content.encode(out);
    }

    fn decode(mut bytes: &'a [u8]) -> Option<Self> {
        let mut time = || match bytes.try_get_u64().ok()? {
            NONE => Some(None),
            milliseconds => {
                (milliseconds < 1 << 47).then_some(Some(Duration::from_millis(milliseconds)))
            }
        };
        let (due, delay, lifetime) =
            (time()?.map(|it| SystemTime::UNIX_EPOCH + it), time()??, time()?);
        let (qos, retain) = (QoS::new(bytes.try_get_u8().ok()?)?, bytes.try_get_u8().ok()? != 0);
        let mut text = || match bytes.try_get_u64().ok()? {
            NONE => Some(None),
            length => str::from_utf8(bytes.split_off(..length.try_into().ok()?)?).ok().map(Some),
        };
        let (client_id, principal, topic) = (text()??, text()?, TopicName::new(text()??).ok()?);
        let content = Content::decode(bytes)?;
        Some(Self { due, delay, lifetime, qos, retain, client_id, principal, topic, content })
    }
}
