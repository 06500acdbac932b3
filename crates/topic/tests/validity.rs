//! What is a name or a filter, and what each refusal says.

use std::collections::HashSet;

use topicroute_topic::TopicErrorKind::*;
use topicroute_topic::*;

fn fault<T: std::fmt::Debug>(result: Result<T, TopicError>) -> (TopicErrorKind, usize) {
    let error = result.unwrap_err();
    (error.kind(), error.offset())
}

#[test]
fn names_are_kept_exactly_as_given() {
    for text in ["a", "/", "//", " a ", "\u{feff}a", "$SYS/x", "ü/é", "a\tb\r\n", "$share/g"] {
        assert_eq!(TopicName::new(text).unwrap().as_str(), text);
        assert_eq!(TopicName::from_bytes(text.as_bytes()).unwrap().to_owned().to_string(), text);
    }
}

#[test]
fn a_fault_in_a_name_is_found_at_any_offset() {
    for length in 1..200 {
        for offset in 0..length {
            for (bad, kind) in [("+", WildcardInName), ("#", WildcardInName), ("\0", Nul)] {
                let mut text = "x".repeat(length);
                text.replace_range(offset..=offset, bad);
                assert_eq!(fault(TopicName::new(&text)), (kind, offset));
            }
        }
    }
}

#[test]
fn filters_name_their_fault() {
    for (text, kind, offset) in [
        ("", Empty, 0),
        ("plant+", WildcardNotAlone, 5),
        ("plant/+suffix", WildcardNotAlone, 6),
        ("sensors/te+p", WildcardNotAlone, 10),
        ("plant/a#", WildcardNotAlone, 7),
        ("+/++", WildcardNotAlone, 2),
        ("ü+", WildcardNotAlone, 2),
        ("plant/#/x", HashNotLast, 6),
        ("#/", HashNotLast, 0),
        ("a/\0", Nul, 2),
    ] {
        assert_eq!(fault(TopicFilter::new(text)), (kind, offset), "{text}");
        assert_eq!(fault(SubscriptionFilter::new(text)), (kind, offset), "{text}");
    }
}

#[test]
fn bytes_must_be_well_formed() {
    let (surrogate, overlong, cut_short) = (b"a/\xed\xa0\x80", b"a/\xc0\x80", b"a/\xe2\x82");
    for bytes in [&surrogate[..], overlong, cut_short] {
        assert_eq!(fault(TopicName::from_bytes(bytes)), (InvalidUtf8, 2));
        assert_eq!(fault(TopicFilter::from_bytes(bytes)), (InvalidUtf8, 2));
    }
}

#[test]
fn the_share_wrapper_is_checked() {
    for (text, kind, offset) in [
        ("$share/", ShareNameEmpty, 7),
        ("$share//jobs", ShareNameEmpty, 7),
        ("$share/g", ShareFilterMissing, 8),
        ("$share/g/", ShareFilterMissing, 9),
        ("$share/+/a", WildcardInShareName, 7),
        ("$share/g+/jobs", WildcardInShareName, 8),
        ("$share/#", WildcardInShareName, 7),
        ("$share/g/a/#/b", HashNotLast, 11),
    ] {
        assert_eq!(fault(SubscriptionFilter::new(text)), (kind, offset), "{text}");
    }
}

#[test]
fn the_share_wrapper_is_stripped_once_and_is_case_sensitive() {
    for (text, share_name, filter) in [
        ("$share/g/jobs/#", Some("g"), "jobs/#"),
        ("$share/g//", Some("g"), "/"),
        ("$share/g/$share/h/a", Some("g"), "$share/h/a"),
        ("$share", None, "$share"),
        ("$sharex/a", None, "$sharex/a"),
        ("$SHARE/g/a", None, "$SHARE/g/a"),
    ] {
        let parsed = SubscriptionFilter::new(text).unwrap();
        assert_eq!((parsed.share_name(), parsed.filter().as_str()), (share_name, filter));
    }
}

#[test]
fn length_is_counted_in_bytes() {
    assert_eq!(fault(TopicName::new("")), (Empty, 0));
    assert!(TopicName::new(&format!("{0}/{0}/{0}x", "a".repeat(99))).is_ok());
    assert!(TopicName::new(&"a".repeat(65_535)).is_ok());
    let raised = Limits::new().max_bytes(usize::MAX);
    assert!(matches!(
        fault(TopicName::new_within(&"a".repeat(65_536), raised)),
        (TooLong { length: 65_536, limit: 65_535, .. }, 65_535)
    ));
    assert_eq!(
        TopicName::new(&"€".repeat(30_000)).unwrap_err().to_string(),
        "it has 90000 bytes, and the limit is 65535 (at byte 65535)"
    );
    let lowered = Limits::new().max_bytes(3);
    assert!(TopicName::new_within("abc", lowered).is_ok());
    assert!(matches!(fault(TopicName::new_within("abcd", lowered)), (TooLong { .. }, 3)));
}

#[test]
fn depth_has_a_ceiling_that_can_be_moved() {
    assert!(TopicName::new(&"/".repeat(127)).is_ok());
    assert!(matches!(fault(TopicName::new(&"/".repeat(128))), (TooDeep { limit: 128, .. }, 128)));
    let deepest = "/".repeat(65_535);
    assert_eq!(TopicName::new_within(&deepest, Limits::PROTOCOL).unwrap().levels().count(), 65_536);

    let two = Limits::new().max_levels(2);
    assert!(matches!(fault(TopicName::new_within("//", two)), (TooDeep { .. }, 2)));
    assert!(matches!(fault(TopicFilter::new_within("aa/+/#", two)), (TooDeep { .. }, 5)));
    assert!(SubscriptionFilter::new_within("$share/g/a/#", two).is_ok());
}

#[test]
fn control_characters_can_be_refused() {
    let strict = Limits::new().allow_control_characters(false);
    for text in ["a/\u{1}", "a/\u{1f}", "a/\u{7f}", "a/\u{9f}"] {
        assert!(TopicName::new(text).is_ok());
        assert_eq!(fault(TopicName::new_within(text, strict)), (ControlCharacter, 2));
        assert_eq!(fault(TopicFilter::new_within(text, strict)), (ControlCharacter, 2));
    }
    assert!(TopicName::new_within("a/ \u{a0}", strict).is_ok());
}

#[test]
fn levels_agree_with_split_across_block_boundaries() {
    for first in 0..140 {
        for second in 0..140 {
            let text = format!("{}/{}/ü/", "a".repeat(first), "b".repeat(second));
            assert!(TopicName::new(&text).unwrap().levels().eq(text.split('/')), "{text}");
        }
    }
}

#[test]
fn owned_keys_are_found_by_borrowed_ones() {
    let names: HashSet<TopicNameBuf> = ["a/b".parse().unwrap()].into();
    assert!(names.contains(TopicName::new("a/b").unwrap()));
    assert!(!names.contains(TopicName::new("a/b/").unwrap()));
}
