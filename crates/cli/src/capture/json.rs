//! The lines of `mosquitto_sub -F %j` or `-F %J`.

use std::fmt;
use std::time::{Duration, UNIX_EPOCH};

use serde::Deserializer as _;
use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde_json::Value;

use super::details::Details;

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

/// What comes before anything that cannot be read. The payload comes last.
pub(super) fn details(line: &[u8]) -> Details {
    let mut details = Details::default();
    _ = serde_json::Deserializer::from_slice(line).deserialize_map(&mut details);
    details
}

impl<'de> Visitor<'de> for &mut Details {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some((key, value)) = map.next_entry::<String, Value>()? {
            match (&*key, value) {
                ("tst", value) => self.time = time(&value),
                ("qos", value) => {
                    self.qos =
                        number(&value).filter(|qos| (0.0..=2.0).contains(qos)).map(|qos| qos as u8)
                }
                ("retain", value) => {
                    self.is_retained = number(&value) == Some(1.0) || value == true
                }
                ("payloadlen", value) => self.payload_size = number(&value).map(|size| size as u64),
                ("payload", Value::String(text)) => {
                    _ = self.payload_size.get_or_insert(text.len() as u64)
                }
                _ => {}
            }
        }
        Ok(())
    }
}

fn number(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.parse().ok())
}

/// Mosquitto 1 writes whole seconds. Mosquitto 2 writes a local time, whose offset is left out here.
fn time(value: &Value) -> Option<Duration> {
    const WHOLE_SECONDS: usize = "2026-01-31T12:00:00".len();
    if let Some(seconds) = number(value) {
        return Duration::try_from_secs_f64(seconds).ok();
    }
    let text = value.as_str()?;
    let offset =
        text.get(WHOLE_SECONDS..)?.trim_start_matches(|c: char| c == '.' || c.is_ascii_digit());
    humantime::parse_rfc3339_weak(text.strip_suffix(offset)?).ok()?.duration_since(UNIX_EPOCH).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn details_are_read_up_to_a_payload_that_is_no_text() {
        for (time, seconds) in [("60", 60.0), ("\"1970-01-01T00:01:00.250000Z+0100\"", 60.25)] {
            let start = format!(
                r#"{{"tst":{time},"topic":"a","qos":1,"retain":1,"payloadlen":2,"payload":""#
            );
            let time = Some(Duration::from_secs_f64(seconds));
            assert_eq!(
                details(&[start.as_bytes(), b"\xff\x01"].concat()),
                Details { time, payload_size: Some(2), qos: Some(1), is_retained: true }
            );
        }
    }
}
