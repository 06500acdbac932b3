//! Inputs that brokers get wrong, and the trie's promises at their edges.

use std::collections::BTreeSet;
use std::hash::{Hash, Hasher};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use topicroute_topic::{Limits, TopicFilter, TopicName};
use topicroute_trie::{Matcher, Trie};

fn filter(text: &str) -> &TopicFilter {
    TopicFilter::new_within(text, Limits::PROTOCOL).unwrap()
}

fn name(text: &str) -> &TopicName {
    TopicName::new_within(text, Limits::PROTOCOL).unwrap()
}

/// Each filter's value is its place in the list.
fn trie_of(filters: &[&str]) -> Trie<usize> {
    let trie = Trie::new();
    filters
        .iter()
        .enumerate()
        .for_each(|(id, text)| assert_eq!(trie.insert(filter(text), id), None));
    trie
}

fn matches(matcher: &mut Matcher<usize>, topic: &str) -> Vec<usize> {
    let mut ids = Vec::new();
    matcher.for_each_match(name(topic), |id| ids.push(id));
    ids.sort();
    ids
}

#[test]
fn boundaries_of_the_standard() {
    let cases: &[(&[&str], &str, &[usize])] = &[
        (&["farm/barn/#", "farm/+/#"], "farm/barn", &[0, 1]),
        (&["farm/+/temp", "farm/+"], "farm//temp", &[0]),
        (&["farm/+/temp", "farm/+"], "farm/", &[1]),
        (&["farm/+/temp", "farm/+"], "farm", &[]),
        (&["site/pump"], "site/pump/rpm", &[]),
        (&["site/pump"], "site/pumps", &[]),
        (&["ü/+"], "ü/x", &[0]),
        (&["+/#", "#", "$SYS/#", "+/load"], "$SYS/load", &[2]),
        (&["#", "+", "+/#", "+/+", "+/+/#", "a", "a/#"], "a", &[0, 1, 2, 5, 6]),
        (&["/#", "/", "+/+", "+", "/+/#"], "/", &[0, 1, 2, 4]),
        (&["plant/+", "+/$internal"], "plant/$internal", &[0, 1]),
    ];
    for (filters, topic, expected) in cases {
        assert_eq!(
            matches(&mut trie_of(filters).matcher(), topic),
            *expected,
            "{filters:?} {topic}"
        );
    }
}

#[test]
fn the_deepest_topic_needs_no_stack() {
    let run = || {
        let deepest = "/".repeat(65_535);
        let trie = trie_of(&[&deepest, &"+/".repeat(32_767)]);
        assert_eq!(matches(&mut trie.matcher(), &deepest), [0]);
        assert_eq!(trie.remove(filter(&deepest), &0), Some(0));
        let mut left = Vec::new();
        trie.for_each(|filter, id| left.push((filter.as_str().len(), id)));
        assert_eq!(left, [(65_534, 1)]);
        trie.insert(filter(&deepest), 0);
    };
    std::thread::Builder::new().stack_size(256 << 10).spawn(run).unwrap().join().unwrap();
}

#[test]
fn a_long_level_is_stored_once_and_freed_with_its_last_use() {
    let (trie, level) = (Trie::new(), "x".repeat(40));
    let empty = trie.stats();
    let text = |id| if id % 2 == 0 { format!("{id}/{level}") } else { format!("{id}/{level}/a/b") };
    (0..100_000).for_each(|id| _ = trie.insert(filter(&text(id)), id));
    assert_eq!(trie.stats().interned_levels, 1);

    let full = trie.stats();
    assert_eq!(matches(&mut trie.matcher(), &format!("0/{}", "y".repeat(40))), []);
    assert_eq!(trie.stats(), full, "a publish interns nothing");

    (1..100_000).for_each(|id| _ = trie.remove(filter(&text(id)), &id));
    assert_eq!(trie.stats().interned_levels, 1);
    trie.remove(filter(&text(0)), &0);
    assert_eq!(trie.stats(), empty);
}

#[test]
fn a_filter_with_no_wildcard_matches_only_itself_at_every_length() {
    let texts: Vec<String> = (1..100)
        .flat_map(|length| ["x".repeat(length), "x/".repeat(length)[..length].into()])
        .skip(1)
        .collect();
    let mut matcher = trie_of(&Vec::from_iter(texts.iter().map(String::as_str))).matcher();
    texts.iter().enumerate().for_each(|(id, text)| assert_eq!(matches(&mut matcher, text), [id]));
}

#[test]
fn a_crowded_filter_shrinks_as_it_empties() {
    let trie = Trie::new();
    let empty = trie.stats();
    (0..200_000).for_each(|id| _ = trie.insert(filter("feed"), id));
    assert!(matches(&mut trie.matcher(), "feed").into_iter().eq(0..200_000));
    (10..200_000).for_each(|id| assert_eq!(trie.remove(filter("feed"), &id), Some(id)));
    assert!(matches(&mut trie.matcher(), "feed").into_iter().eq(0..10));
    assert!(trie.stats().bytes < empty.bytes + 2048);
}

#[test]
fn every_mix_of_plus_and_a_literal_matches() {
    let trie = Trie::new();
    for mix in 0..1 << 12 {
        trie.insert(filter(&mix_of(mix, "a")), mix);
    }
    assert!(matches(&mut trie.matcher(), &["a"; 12].join("/")).into_iter().eq(0..1 << 12));
}

#[test]
fn a_callback_may_change_and_match_the_trie() {
    let trie = trie_of(&["a/b", "a/+", "#"]);
    let mut seen = Vec::new();
    trie.matcher().for_each_match(name("a/b"), |id| {
        seen.push(id);
        trie.remove(filter(["a/b", "a/+", "#"][id]), &id);
        (0..500).for_each(|other| _ = trie.insert(filter(&format!("b/{other}")), other));
        assert!(trie.has_match(name("b/7")));
        trie.reclaim();
    });
    seen.sort();
    assert_eq!(seen, [0, 1, 2]);

    trie.for_each(|filter, id| assert_eq!(trie.remove(filter, &id), Some(id)));
    assert_eq!(trie.stats().nodes, 0);
}

#[test]
fn a_panic_in_a_callback_harms_nothing() {
    let trie = trie_of(&["a/b", "a/+", "#"]);
    let mut matcher = trie.matcher();
    // The first round panics during a walk, and the second in a cache hit.
    for _ in 0..2 {
        let single = AssertUnwindSafe(|| matcher.for_each_match(name("a/b"), |_| panic!()));
        assert!(catch_unwind(single).is_err());
        let batch = || matcher.for_each_match_in_batch(&[name("a/b"), name("c")], |_, _| panic!());
        assert!(catch_unwind(AssertUnwindSafe(batch)).is_err());
        assert_eq!(matches(&mut matcher, "a/b"), [0, 1, 2]);
    }
    assert_eq!(trie.remove(filter("#"), &2), Some(2));
}

/// Its `Hash` panics while its flag is set.
#[derive(Clone, Copy)]
struct Fragile(usize, &'static AtomicBool);

impl PartialEq for Fragile {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl Eq for Fragile {}

impl Hash for Fragile {
    fn hash<H: Hasher>(&self, state: &mut H) {
        assert!(!self.1.load(Relaxed), "this value's hash panics");
        self.0.hash(state);
    }
}

#[test]
fn a_panic_in_a_values_hash_changes_nothing() {
    static PANICS: AtomicBool = AtomicBool::new(false);
    static NEVER: AtomicBool = AtomicBool::new(false);
    // The 33rd value is the first to be hashed. The fragile one is new, or is rehashed in a copy.
    for (text, fragile) in [("a/+", 32), ("a/+", 0), ("a/+", 70), (&*["+"; 40].join("/"), 32)] {
        let (trie, topic) = (Trie::new(), text.replace('+', "b"));
        let (mut matcher, mut expected, mut panics) = (trie.matcher(), BTreeSet::new(), 0);
        let value = |id| Fragile(id, if id == fragile { &PANICS } else { &NEVER });
        for (id, adds) in (0..140).map(|id| (id, true)).chain((0..140).rev().map(|id| (id, false)))
        {
            let change = || match adds {
                true => trie.insert(filter(text), value(id)).is_none(),
                false => trie.remove(filter(text), &value(id)).is_some(),
            };
            PANICS.store(true, Relaxed);
            let first_try = catch_unwind(AssertUnwindSafe(change));
            PANICS.store(false, Relaxed);
            if first_try.is_err() {
                panics += 1;
                let (mut cached, mut plain) = (BTreeSet::new(), BTreeSet::new());
                matcher.for_each_match(name(&topic), |found| _ = cached.insert(found.0));
                trie.for_each_match(name(&topic), |found| _ = plain.insert(found.0));
                assert_eq!((&cached, &plain), (&expected, &expected));
                assert_eq!(trie.stats().subscriptions, expected.len());
            }
            assert!(first_try.unwrap_or_else(|_| change()));
            _ = if adds { expected.insert(id) } else { expected.remove(&id) };
            matcher.for_each_match(name(&topic), |_| ());
        }
        assert!(panics >= 2);
        assert_eq!(trie.stats().nodes, 0);
    }
}

/// The filter with `+` at each of twelve levels where `mix` has a bit, and `word` at the others.
fn mix_of(mix: usize, word: &str) -> String {
    Vec::from_iter((0..12).map(|bit| if mix >> bit & 1 == 1 { "+" } else { word })).join("/")
}

#[test]
fn a_filter_stays_one_filter_when_its_shape_gets_a_table() {
    let trie = Trie::new();
    let (empty, late) = (trie.stats(), mix_of(4000, "b"));
    (1..100).for_each(|mix| _ = trie.insert(filter(&mix_of(mix, "a")), 0));
    trie.insert(filter(&late), 1);
    (1..100).for_each(|mix| _ = trie.remove(filter(&mix_of(mix, "a")), &0));

    assert_eq!(trie.insert(filter(&late), 1), Some(1));
    assert_eq!(trie.insert(filter(&late), 2), None);
    assert_eq!(trie.insert(filter(&mix_of(4000, "c")), 3), None);
    assert_eq!(trie.stats().filters, 2);
    assert_eq!(matches(&mut trie.matcher(), &mix_of(0, "b")), [1, 2]);
    for (word, id) in [("b", 1), ("c", 3), ("b", 2)] {
        assert_eq!(trie.remove(filter(&mix_of(4000, word)), &id), Some(id));
    }
    assert_eq!(trie.stats(), empty);
}

#[test]
fn a_dollar_name_is_hidden_from_a_leading_wildcard_among_thousands_of_shapes() {
    let trie = Trie::new();
    (0..1 << 12).for_each(|mix| _ = trie.insert(filter(&mix_of(mix, "$a")), mix));
    assert!(matches(&mut trie.matcher(), &mix_of(0, "$a")).into_iter().eq((0..1 << 12).step_by(2)));
}

#[test]
fn short_lived_filters_leave_the_trie_as_it_was() {
    let trie = trie_of(&["plant/1/cmd/#", "plant/+/status"]);
    let before = trie.stats();
    let text = |n: usize| format!("{}/{n}{}", mix_of(n % 4096, "plant"), ["", "/#"][n / 4096 % 2]);
    for n in 0..60_000 {
        trie.insert(filter(&format!("plant/{n}/event-{n}/#")), 9);
        trie.insert(filter(&text(n)), 9);
        if let Some(old) = n.checked_sub(5000) {
            assert!(trie.remove(filter(&format!("plant/{old}/event-{old}/#")), &9).is_some());
            assert!(trie.remove(filter(&text(old)), &9).is_some());
        }
    }
    trie.for_each(|filter, id| _ = trie.remove(filter, &id.max(9)));
    assert_eq!(trie.stats(), before);
}

#[test]
fn a_warm_cache_follows_each_change() {
    let trie = trie_of(&[]);
    let mut matcher = trie.matcher();
    let deep = "1/2/3/4/5/6/7/8/9";
    for (text, topic) in [
        ("feed/+", "feed/ab"),
        ("#", "feed/ab"),
        ("feed/ab/#", "feed/ab"),
        ("feed/ab", "feed/ab"),
        ("1/2/3/4/5/6/7/8/+", deep),
    ] {
        (0..10).for_each(|_| assert_eq!(matches(&mut matcher, topic), []));
        trie.insert(filter(text), 7);
        assert_eq!(matches(&mut matcher, topic), [7]);
        trie.remove(filter(text), &7);
        assert_eq!(matches(&mut matcher, topic), []);
    }
    assert!(matcher.cache_stats().hits >= 45);
}

#[test]
fn changes_to_other_devices_leave_the_cache_warm() {
    let trie = trie_of(&["plant/mine/cmd/#"]);
    let mut matcher = trie.matcher();
    for other in 0..1000 {
        trie.insert(filter(&format!("plant/{other}/cmd/#")), 1);
        assert_eq!(matches(&mut matcher, "plant/mine/cmd/ping"), [0]);
    }
    assert!(matcher.cache_stats().hits > 950);
}

#[test]
fn the_cache_steps_aside_and_comes_back() {
    let mut matcher = trie_of(&["#"]).matcher();
    (0..200_000).for_each(|n| assert_eq!(matches(&mut matcher, &n.to_string()), [0]));
    assert!(matcher.cache_stats().bypassed > 190_000);
    (0..200_000).for_each(|n| assert_eq!(matches(&mut matcher, &(n % 100).to_string()), [0]));
    assert!(matcher.cache_stats().hits > 160_000);
}

#[test]
fn an_arrangement_is_kept_while_its_topic_is_cached_and_unchanged() {
    let trie = trie_of(&["a/#", "a/b", "+/b"]);
    let (mut matcher, mut calls) = (trie.matcher(), 0);
    let mut arranged = || {
        let (ids, note) = matcher.arranged_matches(name("a/b"), |ids| {
            calls += 1;
            ids.sort_by(|one, other| other.cmp(one));
            ids.len() > 3
        });
        (ids.to_vec(), note)
    };
    (0..10).for_each(|_| assert_eq!(arranged(), (vec![2, 1, 0], false)));
    trie.insert(filter("#"), 3);
    (0..10).for_each(|_| assert_eq!(arranged(), (vec![3, 2, 1, 0], true)));
    assert!(calls <= 6, "{calls}");
}
