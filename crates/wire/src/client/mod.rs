//! The MQTT client of the load generator and the audit.
//!
//! It keeps its connection alive and completes the QoS handshakes. Everything else is the caller's:
//! it sends whatever topics and filters it is given, never reconnects, and has no time limits.

mod address;
mod args;
mod connection;
mod connector;
mod socket;

pub use self::address::BrokerAddress;
pub use self::args::{ConnectArgs, Login};
pub use self::connection::{Client, Closed, Event, Message, SessionState};
pub use self::connector::Connector;
