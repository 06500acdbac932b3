//! The will in a CONNECT packet.

use bytes::{Bytes, BytesMut};
use rmqtt_codec::types;
use topicroute::QoS;

use super::publish::{EXPIRY, Reader, check_forwarded};
use super::{Fault, Frame, LARGEST_PACKET, Packet, Version, qos_for_codec, v5};

const WILL_FLAG: u8 = 0x04;
const WILL_DELAY: u8 = 0x18;

/// A will with no properties.
pub fn last_will(topic: &str, payload: &[u8], qos: QoS, retain: bool) -> v5::LastWill {
    v5::LastWill {
        qos: qos_for_codec(qos),
        retain,
        topic: topic.into(),
        message: Bytes::copy_from_slice(payload),
        will_delay_interval_sec: None,
        correlation_data: None,
        message_expiry_interval: None,
        content_type: None,
        user_properties: Vec::new(),
        is_utf8_payload: None,
        response_topic: None,
    }
}

/// The properties of a will that are forwarded, checked and written as a PUBLISH would have them.
pub fn will_properties(will: &v5::LastWill) -> Result<Vec<u8>, Fault> {
    let properties = v5::PublishProperties {
        correlation_data: will.correlation_data.clone(),
        content_type: will.content_type.clone(),
        user_properties: will.user_properties.clone(),
        is_utf8_payload: will.is_utf8_payload == Some(true),
        response_topic: will.response_topic.clone(),
        ..Default::default()
    };
    let publish = types::Publish {
        dup: false,
        retain: false,
        qos: v5::QoS::AtMostOnce,
        topic: Default::default(),
        packet_id: None,
        payload: Default::default(),
        properties: Some(properties),
    };
    let mut bytes = BytesMut::new();
    super::encode(publish.into(), Version::V5, &mut bytes)?;
    match Frame::first(&bytes, LARGEST_PACKET)?
        .map(|frame| frame.decode(Version::V5))
        .transpose()?
    {
        Some(Packet::Publish(publish)) => Ok(publish.forwarded),
        _ => unreachable!("a whole PUBLISH was written"),
    }
}

/// Where the four bytes of the will's Message Expiry Interval are, in the body of an MQTT 5.0
/// CONNECT. `None` if it has none, or is malformed before them.
pub(super) fn expiry_offset(body: &[u8]) -> Option<usize> {
    let mut rest = Reader(body);
    let [.., flags, _, _] = rest.array::<10>().ok()?;
    if flags & WILL_FLAG == 0 {
        return None;
    }
    rest.variable().and_then(|connect_properties| rest.bytes(connect_properties)).ok()?;
    let _client_id = rest.binary().ok()?;
    let mut properties = Reader(rest.variable().and_then(|length| rest.bytes(length)).ok()?);
    loop {
        let [id] = properties.array().ok()?;
        let offset = body.len() - rest.0.len() - properties.0.len();
        match id {
            EXPIRY => return properties.bytes(4).ok().map(|_| offset),
            WILL_DELAY => _ = properties.bytes(4).ok()?,
            id => check_forwarded(id, &mut properties).ok()?,
        }
    }
}
