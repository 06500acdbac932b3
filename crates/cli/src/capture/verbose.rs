//! The output of `mosquitto_sub -v`: a topic, a space and a payload, of which neither is escaped.

use topicroute::TopicName;

use super::details::Details;
use super::observer::Observer;
use crate::text::quoted;

pub(super) const NO_DOUBT: &str = "mosquitto_sub -F %j leaves no doubt";

/// How many of a line's spaces are tried as the end of its topic.
const SPACES_TRIED: usize = 8;

/// What JSON, XML and an empty payload start with, and a word of a topic hardly ever.
const PAYLOAD_STARTS: [&[u8]; 8] = [b"{", b"}", b"[", b"]", b"\"", b"<", b"\t", b"(null)"];

/// Why a line may mean something else.
#[derive(Clone, Copy)]
pub(super) enum Doubt {
    Spaces,
    Binary,
}

impl Doubt {
    pub(super) fn about(self, topic: &TopicName) -> String {
        let doubt = match self {
            Self::Spaces => "may end at another space",
            Self::Binary => "may be more of a binary payload",
        };
        format!("the topic {} {doubt}", quoted(topic.as_str()))
    }
}

#[derive(Default)]
pub(super) struct Verbose {
    /// The last payload was binary, or started with a line break, so it may go on in this line.
    is_in_binary: bool,
}

impl Verbose {
    pub(super) fn read<'a, O: Observer>(
        &mut self,
        line: &'a [u8],
        observer: &mut O,
    ) -> Result<(&'a TopicName, Option<Doubt>), String> {
        let readings = readings::<O>(line);
        // A slash in a later word is more likely a level than prose, and to cut it off would hide a typo.
        let surest = readings.iter().rposition(|topic| goes_on(topic.as_str())).unwrap_or(0);
        let expected = readings[surest..]
            .iter()
            .find(|topic| readings.len() > 1 && observer.is_expected(topic));
        let was_in_binary = self.is_in_binary;
        let topic = expected.or(readings.get(surest));
        let Some(&topic) = topic.filter(|topic| !was_in_binary || topic.as_str().contains('/'))
        else {
            self.is_in_binary |= is_binary(line);
            return Err("it does not start with a topic and a space, so may be more of a payload"
                .to_owned());
        };
        let payload = &line[topic.as_str().len() + 1..];
        self.is_in_binary = payload.is_empty() || is_binary(payload);
        let doubt = (readings.len() > 1).then_some(Doubt::Spaces);
        Ok((topic, doubt.or(was_in_binary.then_some(Doubt::Binary))))
    }
}

/// Of a payload that has several lines, only the first is counted.
pub(super) fn details(line: &[u8], topic: &TopicName) -> Details {
    let payload = &line[topic.as_str().len() + 1..];
    let size = if payload == b"(null)" { 0 } else { payload.len() };
    Details { payload_size: Some(size as u64), ..Details::default() }
}

/// The topics that `line` may start with, from the shortest.
fn readings<O: Observer>(line: &[u8]) -> Vec<&TopicName> {
    let ends = (0..line.len()).filter(|&end| line[end] == b' ').take(SPACES_TRIED);
    let mut word = 0;
    let ends = ends.take_while(|end| !is_payload(&line[std::mem::replace(&mut word, end + 1)..]));
    let name = |end| TopicName::from_bytes_within(&line[..end], O::LIMITS).ok();
    ends.map_while(name).take_while(|topic| !is_binary(topic.as_str().as_bytes())).collect()
}

/// Whether the last word of a reading adds a level, or is empty because a space ends the topic.
fn goes_on(topic: &str) -> bool {
    let word = topic.rsplit(' ').next().unwrap_or(topic);
    word.is_empty() || (word.contains('/') && !word.contains("://"))
}

fn is_payload(bytes: &[u8]) -> bool {
    PAYLOAD_STARTS.iter().any(|start| bytes.starts_with(start))
}

fn is_binary(bytes: &[u8]) -> bool {
    !str::from_utf8(bytes).is_ok_and(|text| !text.contains(|c: char| c.is_control() && c != '\t'))
}

/// Whether the top lines of a capture have payloads. It is an error if they look so, and nothing
/// but their looks can tell.
pub(super) fn is_likely<O: Observer>(top: &[&[u8]], observer: &mut O) -> Result<bool, String> {
    let could_be_topic = |line: &[u8]| !is_payload(line.trim_ascii()) && !is_binary(line);
    let bare = top.iter().filter(|line| !line.trim_ascii().contains(&b' ') && could_be_topic(line));
    let spaced = top.iter().filter(|line| !readings::<O>(line.trim_ascii()).is_empty()).count();
    if spaced <= 2 * bare.count() {
        return Ok(false);
    }
    let (mut verbose, mut messages, mut marked, mut values) =
        (Verbose::default(), Vec::new(), 0, 0);
    for line in top {
        let Ok((topic, _)) = verbose.read(line, observer) else { continue };
        let payload = &line[topic.as_str().len() + 1..];
        marked += usize::from(is_payload(payload) || is_binary(payload));
        values += usize::from(is_value(payload));
        messages.push((topic, TopicName::from_bytes_within(line, O::LIMITS).ok()));
    }
    let cut = messages.iter().filter(|(topic, _)| observer.is_expected(topic)).count();
    let whole = messages.iter().filter_map(|(_, whole)| *whole);
    let whole = whole.filter(|topic| observer.is_expected(topic)).count();
    if cut == whole && marked == 0 && 2 * values > spaced {
        return Err(format!(
            "the lines may be topics with spaces, or have payloads as from mosquitto_sub -v; \
             say which with --topics-only or --mosquitto-sub. {NO_DOUBT}"
        ));
    }
    Ok(cut > whole || 2 * marked > spaced || (cut == whole && marked > 0))
}

fn is_value(payload: &[u8]) -> bool {
    let text = String::from_utf8_lossy(payload).to_lowercase();
    let words = ["on", "off", "true", "false", "online", "offline", "open", "closed"];
    text.parse::<f64>().is_ok() || words.contains(&text.as_str())
}
