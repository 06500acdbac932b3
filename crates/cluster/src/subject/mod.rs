//! Names and filters as NATS subjects.
//!
//! ```text
//! plant//temp.c    topicroute.m.t.plant.=.temp=2Ec._
//! plant/+/#        topicroute.m.t.plant.*.>
//! ```
//!
//! After the prefix come the message's [`Lane`], and `d` for a `$` name or else `t`, which keeps
//! the `$` rule. A name ends with one more token, so `>` takes the parent of a `#` too.

use topicroute::{Limits, TopicFilter, TopicName};

/// The most bytes of escaped levels. The rest of the server's 4,096-byte control line is left for
/// the prefix, and for a queue name or a reply subject.
pub(crate) const LONGEST_LEVELS: usize = 3900;
pub(crate) const LONGEST_PREFIX: usize = 32;

const END: &str = "._";
const HEX: &[u8; 16] = b"0123456789ABCDEF";

/// Which subscriptions a message is sent to. A group's takes all three.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum Lane {
    /// Those of the nodes that may want it.
    Message = b'm',
    /// Every node's, since each stores it.
    Retained = b'r',
    /// No plain one.
    Group = b'g',
}

/// The subjects of one cluster.
pub(crate) struct Subjects {
    pub(crate) prefix: String,
}

impl Subjects {
    /// Appends a name's subject, and gives the bytes that its levels took.
    pub(crate) fn put(&self, lane: Lane, topic: &TopicName, out: &mut Vec<u8>) -> usize {
        let class = if topic.starts_with_dollar() { b'd' } else { b't' };
        out.extend_from_slice(self.prefix.as_bytes());
        out.extend_from_slice(&[b'.', lane as u8, b'.', class, b'.']);
        let start = out.len();
        put_levels(topic.as_str(), out);
        out.extend_from_slice(END.as_bytes());
        out.len() - END.len() - start
    }

    /// The name that [`put`](Self::put) made this subject from.
    pub(crate) fn name<'a>(
        &self,
        subject: &str,
        scratch: &'a mut Vec<u8>,
    ) -> Option<&'a TopicName> {
        let levels = subject.get(self.prefix.len() + ".m.t.".len()..)?.strip_suffix(END)?;
        name_of_key(levels, scratch)
    }

    /// The subject for the [`Lane::Message`] of a filter that has its [class](with_class).
    pub(crate) fn plain(&self, pattern: &TopicFilter) -> String {
        self.wildcard("m", pattern)
    }

    /// The same for every lane.
    pub(crate) fn shared(&self, pattern: &TopicFilter) -> String {
        self.wildcard("*", pattern)
    }

    pub(crate) fn all_retained(&self) -> String {
        format!("{}.r.>", self.prefix)
    }

    /// Where the server's answers to this cluster's nodes go.
    pub(crate) fn inboxes(&self) -> String {
        format!("{}.i", self.prefix)
    }

    fn wildcard(&self, lane: &str, pattern: &TopicFilter) -> String {
        let end = if pattern.as_str().ends_with('#') { "" } else { END };
        format!("{}.{lane}.{}{end}", self.prefix, key(pattern.as_str()))
    }
}

/// Whether a name or filter is under `$SYS`, which is each node's own.
pub(crate) fn is_local(text: &str) -> bool {
    text.strip_prefix("$SYS").is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// A filter below the level that stands for its class, in `scratch`. `None` if no message from
/// another node can match it: a name is never shorter than its filter, but for a final `/#`.
pub(crate) fn with_class<'a>(
    filter: &TopicFilter,
    scratch: &'a mut String,
) -> Option<&'a TopicFilter> {
    let text = filter.as_str();
    let may_be_long = 3 * text.len() > LONGEST_LEVELS;
    if is_local(text) || may_be_long && key(text.trim_end_matches("/#")).len() > LONGEST_LEVELS {
        return None;
    }
    scratch.clear();
    scratch.extend([if filter.starts_with_dollar() { "d/" } else { "t/" }, text]);
    TopicFilter::new_within(scratch, Limits::PROTOCOL).ok()
}

/// The escaped levels of a name or filter. A name's are also its key in the bucket.
pub(crate) fn key(text: &str) -> String {
    let mut out = Vec::with_capacity(text.len());
    put_levels(text, &mut out);
    String::from_utf8(out).expect("escaping gives ASCII")
}

/// The name that has this [`key`], unless it is under `$SYS`.
pub(crate) fn name_of_key<'a>(key: &str, scratch: &'a mut Vec<u8>) -> Option<&'a TopicName> {
    scratch.clear();
    scratch.extend(key.bytes().map(|byte| if byte == b'.' { b'/' } else { byte }));
    if !key.bytes().fold(true, |so_far, byte| so_far & (is_plain(byte) | (byte == b'.'))) {
        unescape(key.as_bytes(), scratch)?;
    }
    let topic = TopicName::from_bytes_within(scratch, Limits::PROTOCOL).ok()?;
    (key.len() <= LONGEST_LEVELS && !is_local(topic.as_str())).then_some(topic)
}

fn unescape(mut rest: &[u8], scratch: &mut Vec<u8>) -> Option<()> {
    let digit = |digit: &u8| HEX.iter().position(|known| known == digit).map(|value| value as u8);
    scratch.clear();
    loop {
        let plain = rest.iter().position(|&byte| !is_plain(byte)).unwrap_or(rest.len());
        scratch.extend_from_slice(rest.split_off(..plain)?);
        let starts_level = scratch.last().is_none_or(|&last| last == b'/');
        rest = match rest {
            [] => return Some(()),
            [b'.', rest @ ..] => {
                scratch.push(b'/');
                rest
            }
            [b'='] | [b'=', b'.', ..] if starts_level => &rest[1..],
            [b'=', high, low, rest @ ..] => {
                let byte = digit(high)? << 4 | digit(low)?;
                scratch.push(Some(byte).filter(|&byte| !is_plain(byte) && byte != b'/')?);
                rest
            }
            _ => return None,
        };
    }
}

/// Whether a byte stands for itself. These, `=` and `.` are allowed in a bucket's keys.
pub(crate) fn is_plain(byte: u8) -> bool {
    const PLAIN: [bool; 256] = {
        let (mut table, mut byte) = ([false; 256], 0_u8);
        while byte.is_ascii() {
            table[byte as usize] = byte.is_ascii_alphanumeric() || byte == b'-' || byte == b'_';
            byte += 1;
        }
        table
    };
    PLAIN[usize::from(byte)]
}

fn put_levels(text: &str, out: &mut Vec<u8>) {
    let mut rest = text.as_bytes();
    loop {
        let plain = rest.iter().position(|&byte| !is_plain(byte)).unwrap_or(rest.len());
        out.extend_from_slice(&rest[..plain]);
        let next = rest.get(plain).copied();
        if matches!((out.last(), next), (None | Some(b'.'), None | Some(b'/'))) {
            out.push(b'=');
        }
        match next {
            None => return,
            Some(b'/') => out.push(b'.'),
            Some(b'+') => out.push(b'*'),
            Some(b'#') => out.push(b'>'),
            Some(byte) => {
                out.extend([b'=', HEX[usize::from(byte >> 4)], HEX[usize::from(byte & 15)]])
            }
        }
        rest = &rest[plain + 1..];
    }
}

#[cfg(test)]
mod tests;
