//! The lines of `mosquitto_sub -F %j` or `-F %J`.

use std::fmt;

use serde::Deserializer as _;
use serde::de::{IgnoredAny, MapAccess, Visitor};

pub(super) fn is_message(line: &[u8]) -> bool {
    topic(line, &mut String::new()).is_ok()
}

/// Nothing after the topic is read, since a payload may be cut short or be no text at all.
pub(super) fn topic(line: &[u8], topic: &mut String) -> Result<(), String> {
    let mut found = None;
    let outcome = serde_json::Deserializer::from_slice(line).deserialize_map(UpToTopic(&mut found));
    *topic = found.ok_or_else(|| match outcome {
        Ok(()) => "the JSON has no \"topic\"".to_owned(),
        Err(cause) => format!("not a message in JSON (at byte {})", cause.column()),
    })?;
    Ok(())
}

struct UpToTopic<'a>(&'a mut Option<String>);

impl<'de> Visitor<'de> for UpToTopic<'_> {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(key) = map.next_key::<String>()? {
            if key == "topic" {
                *self.0 = Some(map.next_value()?);
                break;
            }
            map.next_value::<IgnoredAny>()?;
        }
        Ok(())
    }
}
