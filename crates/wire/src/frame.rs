//! Whole packets, from bytes and to bytes.

use std::num::NonZeroU16;

use bytes::BytesMut;
use rmqtt_codec::v3;
use rmqtt_codec::v5::{self, DisconnectReasonCode as Reason, Packet as Control};
use tokio_util::codec::{Decoder, Encoder};

use crate::connect::{Connect, Dialect};
use crate::fault::Fault;
use crate::publish::Publish;
use crate::reader::{Reader, variable_integer};
use crate::version::Version;
use crate::{legacy, strict};

/// The largest packet that MQTT can express.
pub const LARGEST_PACKET: usize = 268_435_460;

/// The first byte of a PUBACK.
const PUBACK: u8 = 0x40;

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

    /// For a CONNECT packet: its dialect if that is one of ours, and then the rest of it.
    pub fn connect(&self) -> Option<(Dialect, Result<Connect<'a>, Fault>)> {
        let (dialect, rest) = Dialect::read(self.body).filter(|_| self.whole[0] == 0x10)?;
        Some((dialect, Connect::parse(rest, dialect.version)))
    }

    /// Parses and checks a client's packet.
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
            strict::check(self.packet_type(), Reader(self.body), version)?;
            self.decode_with_codec(version)
        }
    }

    /// As a client reads a packet. A broker passes on whatever properties another client wrote, so
    /// a PUBLISH is taken with those that come before the first bad one.
    #[inline]
    pub fn decode_as_client(&self, version: Version) -> Result<Packet<'a>, Fault> {
        match self.packet_type() {
            3 => Publish::parse(self.whole[0], self.body, version)
                .map(|(publish, _)| Packet::Publish(publish)),
            4 => self.decode(version),
            _ => self.decode_with_codec(version),
        }
    }

    /// As [`decode`](Self::decode), but a PUBREL, SUBSCRIBE or UNSUBSCRIBE may have DUP set.
    pub fn decode_mqtt_31(&self) -> Result<Packet<'a>, Fault> {
        let [first @ (0x6a | 0x8a | 0xaa), rest @ ..] = self.whole else {
            return self.decode(Version::V311);
        };
        strict::check(self.packet_type(), Reader(self.body), Version::V311)?;
        decode_control(&[&[first & !0x08], rest].concat(), Version::V311).map(Packet::Control)
    }

    fn decode_with_codec(&self, version: Version) -> Result<Packet<'a>, Fault> {
        decode_control(self.whole, version).map(Packet::Control)
    }
}

/// For one whole packet.
fn decode_control(whole: &[u8], version: Version) -> Result<Control, Fault> {
    let bytes = &mut BytesMut::with_capacity(whole.len() + 5);
    bytes.extend_from_slice(whole);
    let packet = match version {
        Version::V5 => {
            v5::Codec::default().decode(bytes).map(|done| done.map(|(packet, _)| packet))
        }
        Version::V311 => v3::Codec::default()
            .decode(bytes)
            .map(|done| done.map(|(packet, _)| legacy::upgrade(packet))),
    };
    let malformed = |cause| Fault::malformed(format!("packet type {}: {cause}", whole[0] >> 4));
    packet.map(|packet| packet.expect("the frame is whole")).map_err(malformed)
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
            let by_codec = frame.decode_with_codec(version);
            assert_eq!(format!("{:?}", read.as_ref().ok()), format!("{:?}", by_codec.ok()));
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
