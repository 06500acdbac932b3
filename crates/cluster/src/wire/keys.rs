//! Topics as keys in the bucket, filters as patterns, and the ids of groups and clients.
//!
//! ```text
//! plant//temp.c    has the key        plant.=.temp=2Ec
//! plant/+/#        has the pattern    t/plant/+/#
//! ```
//!
//! A pattern starts with `d` for a `$` filter and `t` for any other, so that widening it can reach
//! `$` names too.

use ring::digest::{SHA256, digest};
use topicroute::{Limits, TopicFilter, TopicName};

/// The most bytes of escaped levels. The rest of the server's 4,096-byte control line is left for
/// the prefix and a reply subject.
pub(crate) const LONGEST_LEVELS: usize = 3900;

const HEX: &[u8; 16] = b"0123456789ABCDEF";

/// The start of the SHA-256 of a whole `$share/NAME/FILTER`, which may be too long to send.
pub(crate) type GroupId = [u8; 16];

/// For a group's name, or a client id.
pub(crate) fn id_of(text: &str) -> GroupId {
    *digest(&SHA256, text.as_bytes()).as_ref().first_chunk().expect("it has 32 bytes")
}

/// The size of a name's key, if that is over the limit.
#[inline]
pub(crate) fn oversize(topic: &TopicName) -> Option<usize> {
    let may_be_long = 3 * topic.as_str().len() > LONGEST_LEVELS;
    may_be_long.then(|| key(topic.as_str()).len()).filter(|&size| size > LONGEST_LEVELS)
}

/// A name below the level that stands for its class, in `scratch`, for patterns to match.
#[inline]
pub(crate) fn name_with_class<'a>(
    topic: &TopicName,
    scratch: &'a mut String,
) -> Option<&'a TopicName> {
    scratch.clear();
    scratch.extend([if topic.starts_with_dollar() { "d/" } else { "t/" }, topic.as_str()]);
    TopicName::new_within(scratch, Limits::PROTOCOL).ok()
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
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn levels(level: impl Strategy<Value = String>) -> impl Strategy<Value = String> {
        prop::collection::vec(level, 1..5).prop_map(|levels| levels.join("/"))
    }

    fn has_pattern(filter: &str) -> bool {
        let filter = TopicFilter::new_within(filter, Limits::PROTOCOL).unwrap();
        with_class(filter, &mut String::new()).is_some()
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 4000,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn every_name_goes_to_a_key_and_back(
            text in levels(prop_oneof!["[ .*>=_$a2E\t\r\n]{0,3}", "[^/+#\0]{0,6}"]),
        ) {
            let Ok(topic) = TopicName::new(&text) else { return Ok(()) };
            let (key, scratch) = (key(&text), &mut Vec::new());
            for token in key.split('.') {
                prop_assert!(!token.is_empty() && token.bytes().all(|byte| is_plain(byte) || byte == b'='));
            }
            prop_assert_eq!(name_of_key(&key, scratch), Some(topic));
        }

        #[test]
        fn a_pattern_matches_just_what_its_filter_does(
            name in levels("|_|\\$a|>"),
            filter in levels("|_|\\$a|>|\\+|\\+|#"),
        ) {
            if let (Ok(topic), Ok(filter)) = (TopicName::new(&name), TopicFilter::new(&filter)) {
                let (one, other) = (&mut String::new(), &mut String::new());
                let is_sent = with_class(filter, one).unwrap().matches(name_with_class(topic, other).unwrap());
                prop_assert_eq!(is_sent, filter.matches(topic));
            }
        }
    }

    #[test]
    fn keys_and_ids_of_the_first_format_stay_as_they_are() {
        assert_eq!(key("plant//temp.c"), "plant.=.temp=2Ec");
        assert_eq!(key("$x/ü *>/"), "=24x.=C3=BC=20=2A=3E.=");
        assert_eq!(u128::from_be_bytes(id_of("$share/g/jobs")), 0x56eecef1a6effe381752abceb89e8e0e);
    }

    #[test]
    fn keys_that_no_node_makes_are_refused() {
        for key in
            ["", "=", "a=", "=4", "=61", "=2F", "=2e", "=FF", "=00", "=2B", "*", "ü", "=24SYS.a"]
        {
            assert_eq!(name_of_key(key, &mut Vec::new()), None, "{key}");
        }
    }

    #[test]
    fn only_filters_that_no_message_can_match_are_left_out() {
        let longest = "a".repeat(LONGEST_LEVELS);
        assert!(
            [&*longest, &format!("{longest}/#"), "$SYSTEM", &".".repeat(1300)]
                .into_iter()
                .all(has_pattern)
        );
        let unmatchable =
            [&*format!("{longest}/+"), "$SYS", "$SYS/#", &".".repeat(1301), &"/".repeat(1950)];
        assert!(!unmatchable.into_iter().any(has_pattern));
    }
}
