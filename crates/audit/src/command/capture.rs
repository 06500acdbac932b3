//! Streams a capture of topics. One bad line does not cost the rest: it is counted and passed over.

use std::path::Path;

use anyhow::{Result, bail};
use serde::Serialize;
use topicroute::{Limits, TopicName};
use topicroute_cli::list::{self, InputWarnings, Lines};
use topicroute_cli::note;

use crate::Traffic;
use crate::wording::counted;

/// How many of a line's spaces are tried as the end of its topic.
const SPACES_TRIED: usize = 8;

/// What JSON and XML have at the start of a line, and topics hardly ever.
const PAYLOAD_MARKS: &[u8] = b"{}[]\"< \t";

#[derive(Default, Serialize)]
pub(super) struct Oddities {
    /// Lines that gave no topic.
    pub(super) skipped_lines: u64,
    /// Lines of `mosquitto_sub -v` whose topic was taken to go on past a space.
    topics_with_spaces: u64,
}

pub(super) fn read(path: &Path, has_payloads: bool, traffic: &mut Traffic) -> Result<Oddities> {
    let (mut lines, mut warnings) = (Lines::open(path, "Matching")?, InputWarnings::default());
    let (mut oddities, mut first_skipped, mut has_topics) = (Oddities::default(), None, false);
    while lines.advance()? {
        let topic = match has_payloads {
            true => before_payload(lines.line(), traffic).map_err(String::from),
            false => list::topic(&lines, Limits::PROTOCOL, &mut warnings),
        };
        match topic {
            Ok(topic) => {
                traffic.observe(topic);
                has_topics = true;
                oddities.topics_with_spaces +=
                    u64::from(has_payloads && topic.as_str().contains(' '));
            }
            Err(cause) => {
                oddities.skipped_lines += 1;
                first_skipped.get_or_insert_with(|| lines.error(cause));
            }
        }
    }
    if !has_topics {
        bail!(first_skipped.unwrap_or_else(|| lines.place.error("there is no topic")));
    }
    drop(lines);

    warnings.print();
    if let Some(first) = first_skipped {
        note!("warning: skipped {}, the first at {first}", counted(oddities.skipped_lines, "line"));
    }
    if oddities.topics_with_spaces > 0 {
        note!(
            "warning: on {} the topic was read past a space, since it then matches a filter; \
             mosquitto_sub -F %t leaves no doubt",
            counted(oddities.topics_with_spaces, "line"),
        );
    }
    Ok(oddities)
}

/// `mosquitto_sub -v` writes a topic, a space and a payload, and escapes neither. So the topic is
/// taken to end at the first space that makes it match a filter, or else at the very first.
fn before_payload<'a>(
    line: &'a [u8],
    traffic: &mut Traffic,
) -> Result<&'a TopicName, &'static str> {
    const NO_TOPIC: &str =
        "it does not start with a topic and a space, so may be more of a payload";
    let starts_payload = |at: usize| line.get(at).is_none_or(|byte| PAYLOAD_MARKS.contains(byte));
    let name = |end| TopicName::from_bytes_within(&line[..end], Limits::PROTOCOL).ok();
    let mut ends = (0..line.len()).filter(|&end| line[end] == b' ').take(SPACES_TRIED);

    let shortest = ends.next().filter(|_| !starts_payload(0)).and_then(name).ok_or(NO_TOPIC)?;
    let mut start = shortest.as_str().len() + 1;
    if starts_payload(start) || traffic.matches(shortest) {
        return Ok(shortest);
    }
    let ends = ends.take_while(|end| !starts_payload(std::mem::replace(&mut start, end + 1)));
    Ok(ends.map_while(name).find(|longer| traffic.matches(longer)).unwrap_or(shortest))
}
