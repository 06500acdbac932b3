use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn subjects() -> Subjects {
    Subjects { prefix: "topicroute".to_owned() }
}

fn subject(topic: &TopicName) -> String {
    let mut out = Vec::new();
    subjects().put(Lane::Message, topic, &mut out);
    String::from_utf8(out).unwrap()
}

fn interest(filter: &str) -> Option<String> {
    let filter = TopicFilter::new_within(filter, Limits::PROTOCOL).unwrap();
    with_class(filter, &mut String::new()).map(|pattern| subjects().plain(pattern))
}

/// NATS's own rule.
fn server_matches(pattern: &str, subject: &str) -> bool {
    let mut tokens = subject.split('.');
    for wanted in pattern.split('.') {
        match tokens.next() {
            Some(_) if wanted == ">" => return true,
            Some(token) if wanted == "*" || wanted == token => {}
            _ => return false,
        }
    }
    tokens.next().is_none()
}

fn levels(level: impl Strategy<Value = String>) -> impl Strategy<Value = String> {
    prop::collection::vec(level, 1..5).prop_map(|levels| levels.join("/"))
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 4000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_name_goes_to_a_subject_and_back(
        text in levels(prop_oneof!["[ .*>=_$a2E\t\r\n]{0,3}", "[^/+#\0]{0,6}"]),
    ) {
        let Ok(topic) = TopicName::new(&text) else { return Ok(()) };
        let (subject, scratch) = (subject(topic), &mut Vec::new());
        for token in subject.split('.') {
            prop_assert!(!token.is_empty() && token.bytes().all(|byte| is_plain(byte) || byte == b'='));
        }
        prop_assert_eq!(subjects().name(&subject, scratch), Some(topic));
        prop_assert_eq!(name_of_key(&key(&text), scratch), Some(topic));
    }

    #[test]
    fn the_server_matches_just_what_the_filter_does(
        name in levels("|_|\\$a|>"),
        filter in levels("|_|\\$a|>|\\+|\\+|#"),
    ) {
        if let (Ok(topic), Ok(checked)) = (TopicName::new(&name), TopicFilter::new(&filter)) {
            let is_sent = server_matches(&interest(&filter).unwrap(), &subject(topic));
            prop_assert_eq!(is_sent, checked.matches(topic));
        }
    }
}

#[test]
fn subjects_of_the_first_format_stay_as_they_are() {
    let name = |text| subject(TopicName::new(text).unwrap());
    assert_eq!(name("plant//temp.c"), "topicroute.m.t.plant.=.temp=2Ec._");
    assert_eq!(name("$x/ü *>/"), "topicroute.m.d.=24x.=C3=BC=20=2A=3E.=._");
    assert_eq!(interest("plant/+/#").unwrap(), "topicroute.m.t.plant.*.>");
    assert_eq!(interest("/+").unwrap(), "topicroute.m.t.=.*._");
}

#[test]
fn keys_that_no_node_makes_are_refused() {
    for key in ["", "=", "a=", "=4", "=61", "=2F", "=2e", "=FF", "=00", "=2B", "*", "ü", "=24SYS.a"]
    {
        assert_eq!(name_of_key(key, &mut Vec::new()), None, "{key}");
    }
}

#[test]
fn only_filters_that_no_message_can_match_are_left_out() {
    let longest = "a".repeat(LONGEST_LEVELS);
    for filter in [&*longest, &format!("{longest}/#"), "$SYSTEM", &".".repeat(1300)] {
        assert!(interest(filter).is_some());
    }
    for filter in [&*format!("{longest}/+"), "$SYS", "$SYS/#", &".".repeat(1301), &"/".repeat(1950)]
    {
        assert_eq!(interest(filter), None);
    }
}
