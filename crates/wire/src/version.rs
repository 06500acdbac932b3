//! The two versions.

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
