//! Topic names in an order in which a filter's matches lie in runs.
//!
//! Names sort level by level, and one that does not match says where the next run can start. A place
//! in that order is just a name, which stays meaningful whatever is added or removed.

use smallvec::SmallVec;
use topicroute_topic::{Limits, TopicFilter, TopicName};

/// Stands for `/` in a key. No name holds it and nothing sorts before it, so all that lies below a
/// level follows that level at once.
pub(super) const SEPARATOR: u8 = 0;

pub(super) type Key = SmallVec<[u8; 128]>;

pub(super) fn key(topic: &TopicName) -> Key {
    topic.as_str().bytes().map(|byte| if byte == b'/' { SEPARATOR } else { byte }).collect()
}

pub(super) fn name<'a>(key: &[u8], text: &'a mut Vec<u8>) -> &'a TopicName {
    text.clear();
    text.extend(key.iter().map(|&byte| if byte == SEPARATOR { b'/' } else { byte }));
    TopicName::from_bytes_within(text, Limits::PROTOCOL).expect("the key was made from a name")
}

pub(super) enum Verdict {
    Match,
    /// No key before this one matches.
    SkipTo(Key),
    /// No later key matches.
    NoMore,
}

pub(super) fn judge(filter: &TopicFilter, key: &[u8]) -> Verdict {
    let skip_to =
        |parts: &[&[u8]]| Verdict::SkipTo(parts.iter().copied().flatten().copied().collect());
    if key.starts_with(b"$") && filter.as_str().starts_with(['+', '#']) {
        return skip_to(&[&[b'$' + 1]]);
    }
    // Where the level ends that the latest `+` took. Only a later level there can match again.
    let mut choice = None;
    let next_choice = |choice: Option<usize>| {
        choice.map_or(Verdict::NoMore, |end| skip_to(&[&key[..end], &[SEPARATOR + 1]]))
    };
    let (mut levels, mut start) = (key.split(|&byte| byte == SEPARATOR), 0);
    for wanted in filter.levels().map(str::as_bytes) {
        let level = match (wanted, levels.next()) {
            (b"#", _) => return Verdict::Match,
            (b"+", None) => return skip_to(&[key, &[SEPARATOR]]),
            (_, None) => return skip_to(&[key, &[SEPARATOR], wanted]),
            (_, Some(level)) => level,
        };
        if wanted == b"+" {
            choice = Some(start + level.len());
        } else if level < wanted {
            return skip_to(&[&key[..start], wanted]);
        } else if level > wanted {
            return next_choice(choice);
        }
        start += level.len() + 1;
    }
    if levels.next().is_none() { Verdict::Match } else { next_choice(choice) }
}
