//! What ends a connection.

use std::borrow::Cow;

use rmqtt_codec::v5::DisconnectReasonCode as Reason;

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
