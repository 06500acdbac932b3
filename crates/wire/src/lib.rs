//! MQTT 5.0 and 3.1.1 as one set of packets, in 5.0's terms, and a [`client`] that speaks them.
//!
//! `rmqtt-codec` reads and writes all but the two that every QoS 1 copy takes: PUBLISH, which has its
//! own module, and a PUBACK that says only "success".
//!
//! This crate's API may change with any release.

#![forbid(unsafe_code)]

pub mod client;
mod legacy;
mod publish;
mod websocket;
mod will;

use std::borrow::Cow;
use std::num::NonZeroU16;

use bytes::BytesMut;
use rmqtt_codec::error::DecodeError;
use rmqtt_codec::v3;
pub use rmqtt_codec::v5::{self, DisconnectReasonCode as Reason, Packet as Control};
use tokio_util::codec::{Decoder, Encoder};
use topicroute::QoS;

pub use self::publish::{Outbound, Publish};
pub use self::will::{last_will, will_properties};

/// The largest packet that MQTT can express.
pub const LARGEST_PACKET: usize = 268_435_460;

/// The first byte of a PUBACK.
const PUBACK: u8 = 0x40;

/// A version of the protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    /// MQTT 3.1.1.
    V311,
    /// MQTT 5.0.
    V5,
}

impl Version {
    /// "3.1.1" or "5.0".
    pub fn name(self) -> &'static str {
        if self == Self::V5 { "5.0" } else { "3.1.1" }
    }
}

/// Why a connection has to close.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{detail}")]
pub struct Fault {
    /// The reason code for DISCONNECT or CONNACK.
    pub reason: Reason,
    /// The cause in words.
    pub detail: Cow<'static, str>,
}

impl Fault {
    /// A fault with any reason code.
    pub fn new(reason: Reason, detail: impl Into<Cow<'static, str>>) -> Self {
        Self { reason, detail: detail.into() }
    }

    /// A Malformed Packet (0x81).
    pub fn malformed(detail: impl Into<Cow<'static, str>>) -> Self {
        Self::new(Reason::MalformedPacket, detail)
    }

    /// A Protocol Error (0x82).
    pub fn protocol(detail: impl Into<Cow<'static, str>>) -> Self {
        Self::new(Reason::ProtocolError, detail)
    }
}

/// A packet that has been read.
#[derive(Debug)]
pub enum Packet<'a> {
    /// PUBLISH.
    Publish(Publish<'a>),
    /// Any other.
    Control(Control),
}

/// The bytes of one packet.
#[derive(Clone, Copy, Debug)]
pub struct Frame<'a> {
    whole: &'a [u8],
    body: &'a [u8],
}

impl<'a> Frame<'a> {
    /// The packet at the start of `input`, once all of it is there. One of over `limit` bytes is
    /// refused as soon as its header is.
    pub fn first(input: &'a [u8], limit: usize) -> Result<Option<Self>, Fault> {
        let Some((header, size)) = Self::measure(input, limit)? else { return Ok(None) };
        Ok(input.get(..size).map(|whole| Self { whole, body: &whole[header..] }))
    }

    /// The sizes of the fixed header and of the whole packet at the start of `input`, once the
    /// header is there.
    #[inline]
    pub fn measure(input: &[u8], limit: usize) -> Result<Option<(usize, usize)>, Fault> {
        let Some((length, width)) = variable_integer(input.get(1..).unwrap_or_default())? else {
            return Ok(None);
        };
        let size = 1 + width + length;
        if size > limit {
            let detail = format!("a packet of {size} bytes is over the limit of {limit}");
            return Err(Fault::new(Reason::PacketTooLarge, detail));
        }
        Ok(Some((1 + width, size)))
    }

    /// The MQTT Control Packet type: 1 for CONNECT, up to 15 for AUTH.
    pub fn packet_type(&self) -> u8 {
        self.whole[0] >> 4
    }

    /// Its bytes, the fixed header included.
    pub fn size(&self) -> usize {
        self.whole.len()
    }

    /// The version that a CONNECT packet asks for, if it is one of ours.
    pub fn version(&self) -> Option<Version> {
        match self.body {
            [0, 4, b'M', b'Q', b'T', b'T', 4, ..] => Some(Version::V311),
            [0, 4, b'M', b'Q', b'T', b'T', 5, ..] => Some(Version::V5),
            _ => None,
        }
    }

    /// Parses and checks the packet.
    #[inline]
    pub fn decode(&self, version: Version) -> Result<Packet<'a>, Fault> {
        if let [PUBACK, 2, high, low] | [PUBACK, 4, high, low, 0, 0] = *self.whole
            && (self.body.len() == 2 || version == Version::V5)
            && let Some(packet_id) = NonZeroU16::new(u16::from_be_bytes([high, low]))
        {
            let ack = v5::PublishAck { packet_id, ..Default::default() };
            Ok(Packet::Control(Control::PublishAck(ack)))
        } else if self.whole[0] >> 4 == 3 {
            let (publish, properties) = Publish::parse(self.whole[0], self.body, version)?;
            properties.map(|()| Packet::Publish(publish))
        } else {
            self.decode_with_codec(version)
        }
    }

    /// As a client reads a packet. A broker passes on whatever properties another client wrote, so
    /// a PUBLISH is taken with those that come before the first bad one.
    #[inline]
    pub fn decode_as_client(&self, version: Version) -> Result<Packet<'a>, Fault> {
        if self.packet_type() != 3 {
            return self.decode(version);
        }
        Publish::parse(self.whole[0], self.body, version)
            .map(|(publish, _)| Packet::Publish(publish))
    }

    fn decode_with_codec(&self, version: Version) -> Result<Packet<'a>, Fault> {
        self.check_what_the_codec_does_not(version)?;
        let bytes = &mut BytesMut::with_capacity(self.size() + 5);
        bytes.extend_from_slice(self.whole);
        // The codec has 3.1.1's rule for 5.0 too. An assigned id has no session, so both starts are one.
        if version == Version::V5 && self.has_empty_client_id() {
            bytes[self.size() - self.body.len() + 7] |= 0x02;
        }
        // The codec refuses a will's expiry of 0. `will_expiry` gives the true value.
        if let Some(at) = self.will_expiry_offset() {
            bytes[at + 3] |= u8::from(self.will_expiry() == Some(0));
        }
        let packet = match version {
            Version::V5 => {
                v5::Codec::default().decode(bytes).map(|done| done.map(|(packet, _)| packet))
            }
            Version::V311 => v3::Codec::default()
                .decode(bytes)
                .map(|done| done.map(|(packet, _)| legacy::upgrade(packet))),
        };
        match packet {
            Ok(packet) => Ok(Packet::Control(packet.expect("the frame is whole"))),
            Err(DecodeError::InvalidClientId) => {
                Err(Fault::new(Reason::NotAuthorized, "an empty client id needs a clean start"))
            }
            Err(DecodeError::InvalidTopicFilter) => {
                Err(Fault::protocol("a topic filter is missing"))
            }
            Err(cause) => {
                Err(Fault::malformed(format!("packet type {}: {cause}", self.whole[0] >> 4)))
            }
        }
    }

    /// The Message Expiry Interval of a CONNECT packet's will, in seconds. The decoded packet
    /// cannot hold 0, so read it here.
    pub fn will_expiry(&self) -> Option<u32> {
        self.whole[self.will_expiry_offset()?..].first_chunk().copied().map(u32::from_be_bytes)
    }

    fn will_expiry_offset(&self) -> Option<usize> {
        let is_connect = self.whole[0] == 0x10 && self.version() == Some(Version::V5);
        let offset = is_connect.then(|| will::expiry_offset(self.body))??;
        Some(self.size() - self.body.len() + offset)
    }

    /// For MQTT 5.0.
    fn has_empty_client_id(&self) -> bool {
        let (0x10, Some(rest)) = (self.whole[0], self.body.get(10..)) else { return false };
        let Ok(Some((properties, width))) = variable_integer(rest) else { return false };
        matches!(rest.get(width + properties..), Some([0, 0, ..]))
    }

    fn check_what_the_codec_does_not(&self, version: Version) -> Result<(), Fault> {
        let is_legacy = version == Version::V311;
        match (self.whole[0] >> 4, self.body) {
            (12, [_, ..]) => Err(Fault::malformed("PINGREQ has a body")),
            (14, [_, ..]) if is_legacy => Err(Fault::malformed("DISCONNECT has a body")),
            (1, [_, _, _, _, _, _, _, flags, ..]) if flags & 0x04 == 0 && flags & 0x38 != 0 => {
                Err(Fault::malformed("the will's flags are set without a will"))
            }
            (1, [_, _, _, _, _, _, _, flags, ..]) if is_legacy && flags & 0xc0 == 0x40 => {
                Err(Fault::malformed("there is a password and no user name"))
            }
            (8, [_, _, filters @ ..]) if is_legacy => legacy::check_subscribe_options(filters),
            _ => Ok(()),
        }
    }
}

/// Appends `packet`, less what `version` cannot say.
pub fn encode(packet: Control, version: Version, out: &mut BytesMut) -> Result<(), Fault> {
    if let Control::PublishAck(ack) = &packet
        && *ack == (v5::PublishAck { packet_id: ack.packet_id, ..Default::default() })
    {
        let [high, low] = ack.packet_id.get().to_be_bytes();
        out.extend_from_slice(&[PUBACK, 2, high, low]);
        return Ok(());
    }
    let written = match version {
        Version::V5 => v5::Codec::default().encode(packet, out),
        Version::V311 => legacy::downgrade(packet)
            .map_or(Ok(()), |packet| v3::Codec::default().encode(packet, out)),
    };
    written.map_err(|cause| Fault::new(Reason::ImplementationSpecificError, cause.to_string()))
}

/// The router's type for the codec's QoS.
pub fn qos_from_codec(qos: v5::QoS) -> QoS {
    QoS::new(qos.value()).expect("both have the same three")
}

/// The codec's type for the router's QoS.
pub fn qos_for_codec(qos: QoS) -> v5::QoS {
    v5::QoS::try_from(qos as u8).expect("both have the same three")
}

/// A Variable Byte Integer and its width, once all of it is there.
fn variable_integer(bytes: &[u8]) -> Result<Option<(usize, usize)>, Fault> {
    let mut value = 0;
    for (index, byte) in bytes.iter().take(4).enumerate() {
        value |= usize::from(byte & 0x7f) << (7 * index);
        if byte & 0x80 == 0 {
            return Ok(Some((value, index + 1)));
        }
    }
    if bytes.len() < 4 { Ok(None) } else { Err(Fault::malformed("a length has over four bytes")) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_puback_is_read_as_the_codec_reads_it_and_written_back() {
        let bodies: [&[u8]; 6] =
            [&[1, 2], &[0, 0], &[1, 2, 0], &[1, 2, 0, 0], &[1, 2, 0x10, 0], &[0, 0, 0, 0]];
        for (body, version) in
            bodies.into_iter().flat_map(|body| [(body, Version::V311), (body, Version::V5)])
        {
            let bytes = [&[PUBACK, body.len() as u8], body].concat();
            let frame = Frame::first(&bytes, 10).unwrap().unwrap();
            let read = frame.decode(version);
            assert_eq!(format!("{read:?}"), format!("{:?}", frame.decode_with_codec(version)));
            if let Ok(Packet::Control(ack)) = read {
                let (expected, mut written) =
                    (format!("{:?}", Packet::Control(ack.clone())), BytesMut::new());
                encode(ack, version, &mut written).unwrap();
                let again = Frame::first(&written, 10).unwrap().unwrap().decode_with_codec(version);
                assert_eq!(format!("{:?}", again.unwrap()), expected);
            }
        }
    }
}
