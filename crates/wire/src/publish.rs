//! PUBLISH, the packet that is routed.
//!
//! The properties that a broker forwards stay as the bytes that came in, so they go out unchanged
//! and are parsed once. Neither they nor a payload are written here: the caller copies or shares them.

use std::num::NonZeroU16;

use bytes::{BufMut, BytesMut};
use topicroute::{Limits, QoS, SubscriptionId, TopicName};

use super::{Fault, Version, variable_integer};

const PAYLOAD_FORMAT: u8 = 0x01;
pub(super) const EXPIRY: u8 = 0x02;
const CONTENT_TYPE: u8 = 0x03;
pub(super) const RESPONSE_TOPIC: u8 = 0x08;
pub(super) const CORRELATION_DATA: u8 = 0x09;
const SUBSCRIPTION_ID: u8 = 0x0b;
const TOPIC_ALIAS: u8 = 0x23;
const USER_PROPERTY: u8 = 0x26;

/// A PUBLISH packet that has been read.
#[derive(Debug, Default)]
pub struct Publish<'a> {
    /// Empty where an alias stands for it.
    pub topic: &'a str,
    /// Its QoS.
    pub qos: QoS,
    /// The RETAIN flag.
    pub retain: bool,
    /// The DUP flag.
    pub is_duplicate: bool,
    /// `None` at QoS 0.
    pub packet_id: Option<NonZeroU16>,
    /// The Topic Alias, unchecked.
    pub alias: Option<u16>,
    /// In seconds.
    pub expiry: Option<u32>,
    /// Whether it has a Subscription Identifier, which only a server may send.
    pub has_subscription_ids: bool,
    /// The Response Topic, which is among the forwarded properties too.
    pub response_topic: Option<&'a str>,
    /// The Correlation Data, likewise.
    pub correlation: Option<&'a [u8]>,
    /// The other properties, as they were written.
    pub forwarded: Vec<u8>,
    /// The application message.
    pub payload: &'a [u8],
}

pub(super) struct Reader<'a>(pub(super) &'a [u8]);

impl<'a> Reader<'a> {
    pub(super) fn bytes(&mut self, count: usize) -> Result<&'a [u8], Fault> {
        self.0.split_off(..count).ok_or_else(Self::too_short)
    }

    pub(super) fn array<const N: usize>(&mut self) -> Result<[u8; N], Fault> {
        Ok(self.bytes(N)?.try_into().expect("it has that many"))
    }

    pub(super) fn binary(&mut self) -> Result<&'a [u8], Fault> {
        let length = u16::from_be_bytes(self.array()?);
        self.bytes(length.into())
    }

    fn text(&mut self) -> Result<&'a str, Fault> {
        let text = str::from_utf8(self.binary()?).ok().filter(|text| !text.contains('\0'));
        text.ok_or_else(|| Fault::malformed("a string in PUBLISH is not UTF-8, or holds U+0000"))
    }

    pub(super) fn variable(&mut self) -> Result<usize, Fault> {
        let (value, width) = variable_integer(self.0)?.ok_or_else(Self::too_short)?;
        self.bytes(width).map(|_| value)
    }

    fn too_short() -> Fault {
        Fault::malformed("PUBLISH ends in the middle of a field")
    }
}

impl<'a> Publish<'a> {
    /// The packet, and whether all its properties could be read.
    #[inline]
    pub(super) fn parse(
        flags: u8,
        body: &'a [u8],
        version: Version,
    ) -> Result<(Self, Result<(), Fault>), Fault> {
        let qos = QoS::new(flags >> 1 & 3).ok_or_else(|| Fault::malformed("PUBLISH has QoS 3"))?;
        let mut body = Reader(body);
        let (retain, is_duplicate) = (flags & 1 != 0, flags & 8 != 0);
        let mut publish =
            Self { topic: body.text()?, qos, retain, is_duplicate, ..Self::default() };
        if qos != QoS::AtMostOnce {
            let id = NonZeroU16::new(u16::from_be_bytes(body.array()?));
            publish.packet_id = Some(id.ok_or_else(|| Fault::protocol("PUBLISH has packet id 0"))?);
        } else if is_duplicate {
            return Err(Fault::malformed("PUBLISH has DUP set at QoS 0"));
        }
        let length = if version == Version::V5 { body.variable()? } else { 0 };
        let properties = publish.read_properties(Reader(body.bytes(length)?));
        Ok((Self { payload: body.0, ..publish }, properties))
    }

    fn read_properties(&mut self, mut rest: Reader<'a>) -> Result<(), Fault> {
        let mut seen = 0_u64;
        while let whole @ [id, value @ ..] = rest.0 {
            rest.0 = value;
            match *id {
                EXPIRY => self.expiry = Some(u32::from_be_bytes(rest.array()?)),
                TOPIC_ALIAS => self.alias = Some(u16::from_be_bytes(rest.array()?)),
                SUBSCRIPTION_ID => self.has_subscription_ids = rest.variable().map(|_| true)?,
                id => {
                    check_forwarded(id, &mut rest)?;
                    if id == RESPONSE_TOPIC {
                        self.response_topic = Some(Reader(value).text()?);
                    } else if id == CORRELATION_DATA {
                        self.correlation = Some(Reader(value).binary()?);
                    }
                    self.forwarded.extend_from_slice(&whole[..whole.len() - rest.0.len()]);
                }
            }
            if seen >> id & 1 != 0 && ![USER_PROPERTY, SUBSCRIPTION_ID].contains(id) {
                return Err(Fault::protocol(format!("PUBLISH has property {id:#04x} twice")));
            }
            seen |= 1 << id;
        }
        Ok(())
    }
}

/// Checks the value of a property that is forwarded.
pub(super) fn check_forwarded(id: u8, rest: &mut Reader<'_>) -> Result<(), Fault> {
    match id {
        PAYLOAD_FORMAT => match rest.array()? {
            [0 | 1] => Ok(()),
            _ => Err(Fault::protocol("the Payload Format Indicator is neither 0 nor 1")),
        },
        RESPONSE_TOPIC => match TopicName::new_within(rest.text()?, Limits::PROTOCOL) {
            Ok(_) => Ok(()),
            Err(cause) => Err(Fault::protocol(format!("the Response Topic is not valid: {cause}"))),
        },
        CONTENT_TYPE => rest.text().map(drop),
        CORRELATION_DATA => rest.binary().map(drop),
        USER_PROPERTY => rest.text().and_then(|_| rest.text()).map(drop),
        _ => Err(Fault::malformed(format!("PUBLISH cannot have property {id:#04x}"))),
    }
}

/// A PUBLISH packet to write, up to its forwarded properties and its payload.
#[derive(Clone, Copy, Debug, Default)]
pub struct Outbound<'a> {
    /// Empty where an alias stands for it.
    pub topic: &'a str,
    /// Its QoS.
    pub qos: QoS,
    /// The RETAIN flag.
    pub retain: bool,
    /// The DUP flag.
    pub is_duplicate: bool,
    /// Left out at QoS 0.
    pub packet_id: u16,
    /// The Topic Alias.
    pub alias: Option<u16>,
    /// The Message Expiry Interval, in seconds.
    pub expiry: Option<u32>,
    /// The Subscription Identifiers.
    pub subscription_ids: &'a [SubscriptionId],
    /// Left out of MQTT 3.1.1.
    pub forwarded_size: usize,
    /// The bytes of the payload.
    pub payload_size: usize,
}

impl Outbound<'_> {
    /// The bytes of the whole packet.
    pub fn size(&self, version: Version) -> usize {
        let remaining = self.remaining_length(version);
        1 + width(remaining) + remaining
    }

    /// For a packet whose [size](Self::size) is at most [`LARGEST_PACKET`](super::LARGEST_PACKET).
    pub fn write(&self, version: Version, out: &mut BytesMut) {
        out.put_u8(
            0x30 | u8::from(self.is_duplicate) << 3 | (self.qos as u8) << 1 | u8::from(self.retain),
        );
        put_variable(self.remaining_length(version), out);
        out.put_u16(self.topic.len() as u16);
        out.extend_from_slice(self.topic.as_bytes());
        if self.qos != QoS::AtMostOnce {
            out.put_u16(self.packet_id);
        }
        if version == Version::V311 {
            return;
        }
        put_variable(self.properties_length(), out);
        if let Some(alias) = self.alias {
            out.put_u8(TOPIC_ALIAS);
            out.put_u16(alias);
        }
        if let Some(expiry) = self.expiry {
            out.put_u8(EXPIRY);
            out.put_u32(expiry);
        }
        for id in self.subscription_ids {
            out.put_u8(SUBSCRIPTION_ID);
            put_variable(id.get() as usize, out);
        }
    }

    fn properties_length(&self) -> usize {
        let ids: usize = self.subscription_ids.iter().map(|id| 1 + width(id.get() as usize)).sum();
        self.alias.map_or(0, |_| 3) + self.expiry.map_or(0, |_| 5) + ids + self.forwarded_size
    }

    fn remaining_length(&self, version: Version) -> usize {
        let properties = (version == Version::V5).then(|| self.properties_length());
        let packet_id = if self.qos == QoS::AtMostOnce { 0 } else { 2 };
        2 + self.topic.len()
            + packet_id
            + properties.map_or(0, |n| width(n) + n)
            + self.payload_size
    }
}

/// The bytes of a Variable Byte Integer.
fn width(value: usize) -> usize {
    value.max(1).ilog2() as usize / 7 + 1
}

fn put_variable(mut value: usize, out: &mut BytesMut) {
    while value >= 0x80 {
        out.put_u8(value as u8 | 0x80);
        value >>= 7;
    }
    out.put_u8(value as u8);
}
