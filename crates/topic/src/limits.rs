/// What a broker accepts, within what the protocol allows.
///
/// ```
/// use topicroute_topic::{Limits, TopicName};
///
/// let strict = Limits::new().max_levels(3).max_bytes(256).allow_control_characters(false);
/// assert!(TopicName::new_within("a/b/c", strict).is_ok());
/// assert!(TopicName::new_within("a/b/c/d", strict).is_err());
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    pub(crate) bytes: usize,
    pub(crate) levels: usize,
    pub(crate) control_characters: bool,
}

impl Limits {
    /// All that MQTT allows: 65,535 bytes, and so 65,536 levels.
    pub const PROTOCOL: Self = Self { bytes: 65_535, levels: 65_536, control_characters: true };

    /// The defaults: 65,535 bytes, 128 levels, and control characters accepted.
    pub const fn new() -> Self {
        Self::PROTOCOL.max_levels(128)
    }

    /// Sets the most bytes, a `$share` wrapper included. The protocol's 65,535 always applies.
    #[must_use]
    pub const fn max_bytes(mut self, bytes: usize) -> Self {
        self.bytes = if bytes < Self::PROTOCOL.bytes { bytes } else { Self::PROTOCOL.bytes };
        self
    }

    /// Sets the most levels. `#` counts as one, and a `$share` wrapper as none.
    #[must_use]
    pub const fn max_levels(mut self, levels: usize) -> Self {
        self.levels = levels;
        self
    }

    /// Sets whether U+0001 to U+001F and U+007F to U+009F are accepted. U+0000 never is.
    #[must_use]
    pub const fn allow_control_characters(mut self, allow: bool) -> Self {
        self.control_characters = allow;
        self
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self::new()
    }
}
