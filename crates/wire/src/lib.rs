//! MQTT 5.0 and 3.1.1 as one set of packets, in 5.0's terms, and a [`client`] that speaks them.
//!
//! `rmqtt-codec` reads and writes all but the two that every QoS 1 copy takes, PUBLISH and a PUBACK
//! that says only "success", and the CONNECT that a broker reads.
//!
//! This crate's API may change with any release.

#![forbid(unsafe_code)]

pub mod client;
mod connect;
mod fault;
mod frame;
mod legacy;
mod publish;
mod qos;
mod reader;
mod strict;
pub mod tls;
mod version;
pub mod websocket;

pub use rmqtt_codec::v5::{self, DisconnectReasonCode as Reason, Packet as Control};

pub use self::connect::{Connect, Dialect, last_will};
pub use self::fault::Fault;
pub use self::frame::{Frame, LARGEST_PACKET, Packet, encode};
pub use self::publish::{Outbound, Publish};
pub use self::qos::{qos_for_codec, qos_from_codec};
pub use self::version::Version;
