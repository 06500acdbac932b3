//! Parsing, matching and filter algebra.

use topicroute::{SubscriptionFilter, TopicFilter, TopicName};

use crate::reference;

/// Takes the input's first few lines as names and as filters.
pub fn check(input: &[u8]) {
    let (mut names, mut filters) = (Vec::new(), Vec::new());
    for bytes in input.split(|&byte| byte == b'\n').take(6) {
        let (name, filter) = (TopicName::from_bytes(bytes), TopicFilter::from_bytes(bytes));
        let faults = [name.err(), filter.err(), SubscriptionFilter::from_bytes(bytes).err()];
        let rules = [reference::is_name, reference::is_filter, reference::is_subscription];
        for (fault, is_valid) in faults.into_iter().zip(rules) {
            assert_eq!(fault.is_none(), str::from_utf8(bytes).is_ok_and(is_valid), "{bytes:?}");
            assert!(fault.is_none_or(|fault| fault.offset() <= bytes.len()));
        }
        names.extend(name);
        filters.extend(filter);
    }
    for &filter in &filters {
        assert!(filter.levels().eq(filter.as_str().split('/')));
        for &name in &names {
            assert_eq!(
                filter.matches(name),
                reference::matches(filter.as_str(), name.as_str()),
                "{filter:?} {name:?}"
            );
        }
        filters.iter().for_each(|other| check_algebra(filter, other, &names));
    }
}

fn check_algebra(one: &TopicFilter, other: &TopicFilter, names: &[&TopicName]) {
    let Ok(both) = one.intersection(other) else { return };
    let covers = one.covers(other);
    assert_eq!(covers, both.as_deref().is_some_and(|both| both.covers(other)), "{one:?} {other:?}");
    for name in names {
        let is_in_both = both.as_deref().is_some_and(|both| both.matches(name));
        assert_eq!(
            is_in_both,
            one.matches(name) && other.matches(name),
            "{one:?} {other:?} {name:?}"
        );
        assert!(!covers || is_in_both == other.matches(name), "{one:?} {other:?} {name:?}");
    }
}
