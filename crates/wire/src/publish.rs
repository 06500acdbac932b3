//! PUBLISH, the packet that is routed.
//!
//! The properties that a broker forwards stay as the bytes that came in, so they go out unchanged
//! and are parsed once. Neither they nor a payload are written here: the caller copies or shares them.

use std::num::NonZeroU16;

use bytes::{BufMut, BytesMut};
use topicroute::{QoS, SubscriptionId};

use super::fault::Fault;
use super::reader::{
    CONTENT_TYPE, CORRELATION_DATA, EXPIRY, PAYLOAD_FORMAT, Property, RESPONSE_TOPIC, Reader,
    SUBSCRIPTION_ID, TOPIC_ALIAS,
};
use super::version::Version;

const PROPERTIES: &[u8] = &[
    PAYLOAD_FORMAT,
    EXPIRY,
    CONTENT_TYPE,
    RESPONSE_TOPIC,
    CORRELATION_DATA,
    SUBSCRIPTION_ID,
    TOPIC_ALIAS,
];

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
            publish.packet_id = Some(body.packet_id()?);
        } else if is_duplicate {
            return Err(Fault::malformed("PUBLISH has DUP set at QoS 0"));
        }
        let properties =
            body.properties(version)?.for_each_property(PROPERTIES, |it| publish.add(it));
        Ok((Self { payload: body.0, ..publish }, properties))
    }

    pub(super) fn add(&mut self, property: Property<'a>) {
        match property.id {
            EXPIRY => return self.expiry = Some(property.number),
            TOPIC_ALIAS => return self.alias = Some(property.number as u16),
            SUBSCRIPTION_ID => return self.has_subscription_ids = true,
            RESPONSE_TOPIC => self.response_topic = Some(property.text),
            CORRELATION_DATA => self.correlation = Some(property.binary),
            _ => {}
        }
        self.forwarded.extend_from_slice(property.whole);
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
