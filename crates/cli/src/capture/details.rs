//! What a capture says of a message, besides its topic.

use std::time::Duration;

/// Only JSON lines have all of these.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Details {
    /// When it was received, from 1970 on the capture's own clock.
    pub time: Option<Duration>,
    /// In bytes.
    pub payload_size: Option<u64>,
    /// The QoS that it was received at.
    pub qos: Option<u8>,
    /// Whether it was replayed as the capture began, rather than published during it.
    pub is_retained: bool,
}
