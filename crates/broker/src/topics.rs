//! Which topics the broker accepts from clients.
//!
//! MQTT lets a receiver treat control characters and non-characters as malformed (section 1.5.4),
//! and Mosquitto's clients do. One retained name with a stray CR would disconnect them for ever.

use topicroute::{SubscriptionFilter, TopicName};
use topicroute_wire::{Fault, Reason};

#[derive(Clone, Copy)]
pub(crate) struct TopicRules {
    pub(crate) allows_control_characters: bool,
}

impl TopicRules {
    #[inline]
    pub(crate) fn name(self, text: &str) -> Result<&TopicName, Fault> {
        let name = TopicName::new(text).map_err(|cause| {
            Fault::new(Reason::TopicNameInvalid, format!("the topic name is not valid: {cause}"))
        })?;
        self.check("topic name", text).map(|()| name)
    }

    pub(crate) fn check_response_topic(self, text: Option<&str>) -> Result<(), Fault> {
        text.map_or(Ok(()), |text| self.check("Response Topic", text))
    }

    pub(crate) fn filter(self, text: &str) -> Option<&SubscriptionFilter> {
        SubscriptionFilter::new(text).ok().filter(|_| self.allows(text))
    }

    pub(crate) fn allows(self, text: &str) -> bool {
        self.first_refused(text).is_none()
    }

    #[inline]
    fn check(self, what: &str, text: &str) -> Result<(), Fault> {
        let Some(character) = self.first_refused(text) else { return Ok(()) };
        let detail = format!(
            "the {what} holds U+{:04X}, which needs --allow-control-characters",
            u32::from(character)
        );
        Err(Fault::new(Reason::TopicNameInvalid, detail))
    }

    #[inline]
    fn first_refused(self, text: &str) -> Option<char> {
        // With no early exit, the common case compiles to vector instructions.
        let is_plain = text.bytes().fold(true, |all, byte| all & matches!(byte, b' '..=b'~'));
        if is_plain || self.allows_control_characters {
            return None;
        }
        text.chars().find(|&c| c.is_control() || is_non_character(c))
    }
}

fn is_non_character(c: char) -> bool {
    matches!(c, '\u{fdd0}'..='\u{fdef}') || u32::from(c) & 0xfffe == 0xfffe
}
