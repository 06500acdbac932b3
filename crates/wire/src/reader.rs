//! The fields and properties that packets are made of, each checked as it is read.

use std::num::NonZeroU16;

use topicroute::{Limits, TopicName};

use super::fault::Fault;
use super::version::Version;

pub(super) const PAYLOAD_FORMAT: u8 = 0x01;
pub(super) const EXPIRY: u8 = 0x02;
pub(super) const CONTENT_TYPE: u8 = 0x03;
pub(super) const RESPONSE_TOPIC: u8 = 0x08;
pub(super) const CORRELATION_DATA: u8 = 0x09;
pub(super) const SUBSCRIPTION_ID: u8 = 0x0b;
pub(super) const SESSION_EXPIRY: u8 = 0x11;
pub(super) const AUTHENTICATION_METHOD: u8 = 0x15;
pub(super) const AUTHENTICATION_DATA: u8 = 0x16;
pub(super) const REQUEST_PROBLEM_INFORMATION: u8 = 0x17;
pub(super) const WILL_DELAY: u8 = 0x18;
pub(super) const REQUEST_RESPONSE_INFORMATION: u8 = 0x19;
pub(super) const SERVER_REFERENCE: u8 = 0x1c;
pub(super) const REASON_STRING: u8 = 0x1f;
pub(super) const RECEIVE_MAXIMUM: u8 = 0x21;
pub(super) const TOPIC_ALIAS_MAXIMUM: u8 = 0x22;
pub(super) const TOPIC_ALIAS: u8 = 0x23;
const USER_PROPERTY: u8 = 0x26;
pub(super) const MAXIMUM_PACKET_SIZE: u8 = 0x27;

pub(super) struct Reader<'a>(pub(super) &'a [u8]);

/// One property, with its value in the field that suits its type.
#[derive(Default)]
pub(super) struct Property<'a> {
    pub(super) id: u8,
    pub(super) number: u32,
    pub(super) text: &'a str,
    pub(super) binary: &'a [u8],
    /// As it was written, its id included.
    pub(super) whole: &'a [u8],
}

impl<'a> Reader<'a> {
    pub(super) fn bytes(&mut self, count: usize) -> Result<&'a [u8], Fault> {
        self.0.split_off(..count).ok_or_else(too_short)
    }

    pub(super) fn array<const N: usize>(&mut self) -> Result<[u8; N], Fault> {
        Ok(self.bytes(N)?.try_into().expect("it has that many"))
    }

    pub(super) fn binary(&mut self) -> Result<&'a [u8], Fault> {
        let length = u16::from_be_bytes(self.array()?);
        self.bytes(length.into())
    }

    pub(super) fn text(&mut self) -> Result<&'a str, Fault> {
        let text = str::from_utf8(self.binary()?).ok().filter(|text| !text.contains('\0'));
        text.ok_or_else(|| Fault::malformed("a string is not UTF-8, or holds U+0000"))
    }

    pub(super) fn packet_id(&mut self) -> Result<NonZeroU16, Fault> {
        let id = NonZeroU16::new(u16::from_be_bytes(self.array()?));
        id.ok_or_else(|| Fault::protocol("the packet id is 0"))
    }

    fn variable(&mut self) -> Result<usize, Fault> {
        let (value, width) = variable_integer(self.0)?.ok_or_else(too_short)?;
        self.bytes(width).map(|_| value)
    }

    pub(super) fn end(&self) -> Result<(), Fault> {
        match self.0 {
            [] => Ok(()),
            _ => Err(Fault::malformed("bytes follow the packet's last field")),
        }
    }

    /// The bytes of the properties, of which MQTT 3.1.1 has none.
    #[inline]
    pub(super) fn properties(&mut self, version: Version) -> Result<Self, Fault> {
        let length = if version == Version::V5 { self.variable()? } else { 0 };
        self.bytes(length).map(Self)
    }

    /// Shows `take` each property. User properties are always allowed.
    #[inline]
    pub(super) fn for_each_property(
        mut self,
        allowed: &[u8],
        mut take: impl FnMut(Property<'a>),
    ) -> Result<(), Fault> {
        let mut seen = 0_u64;
        while let Some(&id) = self.0.first() {
            if id != USER_PROPERTY && !allowed.contains(&id) {
                return Err(Fault::malformed(format!("the packet cannot have property {id:#04x}")));
            }
            let property = self.property()?;
            // Only a server's PUBLISH has several identifiers, and only PUBLISH may have an alias.
            let may_repeat =
                id == USER_PROPERTY || id == SUBSCRIPTION_ID && allowed.contains(&TOPIC_ALIAS);
            if seen >> id & 1 != 0 && !may_repeat {
                return Err(Fault::protocol(format!("the packet has property {id:#04x} twice")));
            }
            seen |= 1 << id;
            take(property);
        }
        Ok(())
    }

    fn property(&mut self) -> Result<Property<'a>, Fault> {
        let (start, [id]) = (self.0, self.array()?);
        let mut property = Property { id, ..Property::default() };
        let Property { number, text, binary, .. } = &mut property;
        match id {
            PAYLOAD_FORMAT | REQUEST_PROBLEM_INFORMATION | REQUEST_RESPONSE_INFORMATION => {
                if let flag @ 2.. = u8::from_be_bytes(self.array()?) {
                    return Err(Fault::protocol(format!("property {id:#04x} cannot be {flag}")));
                }
            }
            RECEIVE_MAXIMUM | TOPIC_ALIAS_MAXIMUM | TOPIC_ALIAS => {
                *number = u16::from_be_bytes(self.array()?).into();
            }
            EXPIRY | SESSION_EXPIRY | WILL_DELAY | MAXIMUM_PACKET_SIZE => {
                *number = u32::from_be_bytes(self.array()?);
            }
            SUBSCRIPTION_ID => *number = self.variable()? as u32,
            CORRELATION_DATA | AUTHENTICATION_DATA => *binary = self.binary()?,
            USER_PROPERTY => _ = self.text().and_then(|_| self.text())?,
            _ => *text = self.text()?,
        }
        if matches!(id, RECEIVE_MAXIMUM | MAXIMUM_PACKET_SIZE | SUBSCRIPTION_ID) && *number == 0 {
            return Err(Fault::protocol(format!("property {id:#04x} cannot be 0")));
        } else if id == RESPONSE_TOPIC
            && let Err(cause) = TopicName::new_within(text, Limits::PROTOCOL)
        {
            return Err(Fault::protocol(format!("the Response Topic is not valid: {cause}")));
        }
        Ok(Property { whole: &start[..start.len() - self.0.len()], ..property })
    }
}

fn too_short() -> Fault {
    Fault::malformed("the packet ends in the middle of a field")
}

/// A Variable Byte Integer and its width, once all of it is there.
#[inline]
pub(super) fn variable_integer(bytes: &[u8]) -> Result<Option<(usize, usize)>, Fault> {
    let mut value = 0;
    for (index, &byte) in bytes.iter().take(4).enumerate() {
        value |= usize::from(byte & 0x7f) << (7 * index);
        if byte == 0 && index > 0 {
            return Err(Fault::malformed("a length has more bytes than it needs"));
        } else if byte & 0x80 == 0 {
            return Ok(Some((value, index + 1)));
        }
    }
    if bytes.len() < 4 { Ok(None) } else { Err(Fault::malformed("a length has over four bytes")) }
}
