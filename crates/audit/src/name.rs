//! Topic names that the audit makes up.

use topicroute::{Limits, TopicName, TopicNameBuf};

/// The name that `text` spells, if MQTT allows it.
pub(crate) fn parse(text: &str) -> Option<TopicNameBuf> {
    TopicName::new_within(text, Limits::PROTOCOL).ok().map(Into::into)
}
