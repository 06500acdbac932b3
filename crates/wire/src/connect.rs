//! CONNECT as a broker reads it, in each dialect that clients speak.

use std::num::{NonZeroU16, NonZeroU32};

use bytes::Bytes;
use rmqtt_codec::v5;
use topicroute::QoS;

use super::fault::Fault;
use super::publish::Publish;
use super::qos::qos_for_codec;
use super::reader::{self as property, Reader};
use super::version::Version;

const CLEAN_START: u8 = 0x02;
const WILL: u8 = 0x04;
const WILL_QOS_AND_RETAIN: u8 = 0x38;
const PASSWORD: u8 = 0x40;
const USER_NAME: u8 = 0x80;

/// Mosquitto adds this to the protocol level of a bridge.
const BRIDGE: u8 = 0x80;

/// What a CONNECT packet asks to speak.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dialect {
    /// MQTT 3.1 is spoken as 3.1.1.
    pub version: Version,
    /// Whether it is MQTT 3.1, which has no Session Present and may set DUP on more packets.
    pub is_mqtt_31: bool,
    /// Whether it is a bridge, which wants No Local and Retain As Published.
    pub is_bridge: bool,
}

impl Dialect {
    /// Also gives the rest of the body.
    pub(super) fn read(body: &[u8]) -> Option<(Self, Reader<'_>)> {
        let mut body = Reader(body);
        let (name, [level]) = (body.binary().ok()?, body.array().ok()?);
        let version = match (name, level & !BRIDGE) {
            (b"MQIsdp", 3) | (b"MQTT", 4) => Version::V311,
            (b"MQTT", 5) if level == 5 => Version::V5,
            _ => return None,
        };
        Some((Self { version, is_mqtt_31: name == b"MQIsdp", is_bridge: level >= BRIDGE }, body))
    }
}

/// A CONNECT packet that has been read, in MQTT 5.0's terms. It has no `Debug`, for its password.
#[derive(Default)]
pub struct Connect<'a> {
    /// It may be empty.
    pub client_id: &'a str,
    /// The User Name.
    pub user_name: Option<&'a str>,
    /// The Password.
    pub password: Option<&'a [u8]>,
    /// Whether it asks for enhanced authentication.
    pub has_authentication_method: bool,
    /// Clean Start, or Clean Session.
    pub clean_start: bool,
    /// In seconds.
    pub keep_alive: u16,
    /// In seconds. Without Clean Session, MQTT 3.1.1 asks for the longest.
    pub session_expiry: u32,
    /// The Receive Maximum.
    pub receive_maximum: Option<NonZeroU16>,
    /// The Maximum Packet Size.
    pub largest_packet: Option<NonZeroU32>,
    /// The Topic Alias Maximum.
    pub alias_maximum: u16,
    /// The will, as the PUBLISH that it would be.
    pub will: Option<Publish<'a>>,
    /// In seconds.
    pub will_delay: u32,
}

impl<'a> Connect<'a> {
    /// For what follows the protocol level.
    pub(super) fn parse(mut body: Reader<'a>, version: Version) -> Result<Self, Fault> {
        let [flags, high, low] = body.array()?;
        if flags & 1 != 0 {
            return Err(Fault::malformed("CONNECT's reserved flag is set"));
        } else if flags & WILL == 0 && flags & WILL_QOS_AND_RETAIN != 0 {
            return Err(Fault::malformed("the will's flags are set without a will"));
        } else if version == Version::V311 && flags & (USER_NAME | PASSWORD) == PASSWORD {
            return Err(Fault::malformed("there is a password and no user name"));
        }
        let clean_start = flags & CLEAN_START != 0;
        let mut connect = Self {
            clean_start,
            keep_alive: u16::from_be_bytes([high, low]),
            session_expiry: if version == Version::V311 && !clean_start { u32::MAX } else { 0 },
            ..Self::default()
        };
        connect.read_properties(body.properties(version)?)?;
        connect.client_id = body.text()?;
        if flags & WILL != 0 {
            connect.read_will(flags, &mut body, version)?;
        }
        connect.user_name = (flags & USER_NAME != 0).then(|| body.text()).transpose()?;
        connect.password = (flags & PASSWORD != 0).then(|| body.binary()).transpose()?;
        body.end().map(|()| connect)
    }

    fn read_properties(&mut self, properties: Reader<'a>) -> Result<(), Fault> {
        const ALLOWED: &[u8] = &[
            property::SESSION_EXPIRY,
            property::AUTHENTICATION_METHOD,
            property::AUTHENTICATION_DATA,
            property::REQUEST_PROBLEM_INFORMATION,
            property::REQUEST_RESPONSE_INFORMATION,
            property::RECEIVE_MAXIMUM,
            property::TOPIC_ALIAS_MAXIMUM,
            property::MAXIMUM_PACKET_SIZE,
        ];
        let mut has_data = false;
        properties.for_each_property(ALLOWED, |it| match it.id {
            property::SESSION_EXPIRY => self.session_expiry = it.number,
            property::AUTHENTICATION_METHOD => self.has_authentication_method = true,
            property::AUTHENTICATION_DATA => has_data = true,
            property::RECEIVE_MAXIMUM => self.receive_maximum = NonZeroU16::new(it.number as u16),
            property::TOPIC_ALIAS_MAXIMUM => self.alias_maximum = it.number as u16,
            property::MAXIMUM_PACKET_SIZE => self.largest_packet = NonZeroU32::new(it.number),
            _ => {}
        })?;
        if has_data && !self.has_authentication_method {
            return Err(Fault::protocol("there is Authentication Data and no method"));
        }
        Ok(())
    }

    fn read_will(
        &mut self,
        flags: u8,
        body: &mut Reader<'a>,
        version: Version,
    ) -> Result<(), Fault> {
        const ALLOWED: &[u8] = &[
            property::PAYLOAD_FORMAT,
            property::EXPIRY,
            property::CONTENT_TYPE,
            property::RESPONSE_TOPIC,
            property::CORRELATION_DATA,
            property::WILL_DELAY,
        ];
        let qos = QoS::new(flags >> 3 & 3).ok_or_else(|| Fault::malformed("the will has QoS 3"))?;
        let mut will = Publish { qos, retain: flags & 0x20 != 0, ..Publish::default() };
        body.properties(version)?.for_each_property(ALLOWED, |it| match it.id {
            property::WILL_DELAY => self.will_delay = it.number,
            _ => will.add(it),
        })?;
        self.will = Some(Publish { topic: body.text()?, payload: body.binary()?, ..will });
        Ok(())
    }
}

/// A will with no properties, for a client to send.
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
