//! Who is told of each message in a capture.

use topicroute::{Limits, TopicName};

use super::details::Details;

/// What a capture is read for.
pub trait Observer {
    /// The limits of a topic.
    const LIMITS: Limits;

    /// Whether a line that should hold a topic and does not is an error. Otherwise it is counted.
    const IS_STRICT: bool;

    /// Whether some filter matches `topic`. That decides between two readings of a line.
    fn is_expected(&mut self, topic: &TopicName) -> bool;

    /// Takes one message. `details` reads the rest of its line. An error ends the reading.
    fn observe(
        &mut self,
        topic: &TopicName,
        details: impl FnOnce() -> Details,
    ) -> Result<(), &'static str>;
}
