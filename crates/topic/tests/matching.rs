//! Match reasons as a table, and the algebra against enumeration of every small filter and name.

use topicroute_topic::MatchReason::*;
use topicroute_topic::*;

fn filter(text: &str) -> &TopicFilter {
    TopicFilter::new(text).unwrap()
}

#[test]
fn each_match_and_miss_has_its_reason() {
    for (pattern, name, is_match, reason) in [
        ("plant/a", "plant/a", true, Identical),
        ("plant/+", "plant", false, TooFewLevels),
        ("plant/+", "plant/", true, PlusTakesEmptyLevel { level: 1 }),
        ("plant/+", "plant/a/b", false, TooManyLevels),
        ("plant/#", "plant", true, HashIncludesParent),
        ("plant/+/temperature", "plant//temperature", true, PlusTakesEmptyLevel { level: 1 }),
        ("+/+/+", "/a/", true, PlusTakesEmptyLevel { level: 0 }),
        ("sensors/#", "/sensors", false, LevelDiffers { level: 0 }),
        ("sensors/temp", "sensors/Temp", false, CaseDiffers { level: 1 }),
        ("Ü", "ü", false, CaseDiffers { level: 0 }),
        ("\u{e9}", "e\u{301}", false, LevelDiffers { level: 0 }),
        ("#", "$SYS/broker/uptime", false, WildcardSkipsDollar),
        ("+/broker/uptime", "$SYS/broker/uptime", false, WildcardSkipsDollar),
        ("$SYS/#", "$SYS/broker/uptime", true, HashTakesRest),
        ("plant/+", "plant/$internal", true, PlusTakesLevel),
    ] {
        let name = TopicName::new(name).unwrap();
        assert_eq!(filter(pattern).explain(name), reason, "{pattern} {name}");
        assert_eq!(filter(pattern).matches(name), is_match, "{pattern} {name}");
    }
    assert_eq!(CaseDiffers { level: 1 }.to_string(), "level 2 differs in case");
}

#[test]
fn an_access_rule_covers_only_what_it_matches() {
    let covered =
        ["org/#", "org/+", "org/a"].map(|request| filter("org/+").covers(filter(request)));
    assert_eq!(covered, [false, true, true]);
}

/// Every valid text of up to `depth` levels.
fn enumerate<T: std::str::FromStr>(levels: &[&str], depth: usize) -> Vec<T> {
    let mut all: Vec<String> = levels.iter().map(|level| level.to_string()).collect();
    let mut row = all.clone();
    for _ in 1..depth {
        row = row.iter().flat_map(|p| levels.iter().map(move |l| format!("{p}/{l}"))).collect();
        all.extend(row.clone());
    }
    all.iter().filter_map(|text| text.parse().ok()).collect()
}

#[test]
fn the_algebra_agrees_with_enumeration() {
    // Names go a level deeper than filters, and use levels that no filter spells.
    let filters: Vec<TopicFilterBuf> = enumerate(&["a", "b", "", "$s", "+", "#"], 3);
    let names: Vec<TopicNameBuf> = enumerate(&["a", "b", "", "$s", "other", "$other"], 4);
    let set_of = |f: &TopicFilter| names.iter().map(|name| f.matches(name)).collect::<Vec<_>>();
    let sets: Vec<_> = filters.iter().map(|f| set_of(f)).collect();

    for (a, in_a) in filters.iter().zip(&sets) {
        for (b, in_b) in filters.iter().zip(&sets) {
            let in_both: Vec<_> = in_a.iter().zip(in_b).map(|(x, y)| x & y).collect();
            assert_eq!(a.covers(b), in_both == *in_b, "{a} covers {b}");
            let expected = in_both.contains(&true).then_some(in_both);
            let found = a.intersection(b).unwrap().map(|both| set_of(&both));
            assert!(found == expected, "{a} with {b}");
        }
    }
}

#[test]
fn an_intersection_knows_the_length_limit() {
    let intersect = |second: usize, tail: &str| {
        let a = format!("{}/+{tail}", "a".repeat(32_767));
        let b = format!("+/{}{tail}", "b".repeat(second));
        filter(&a).intersection(filter(&b)).map(|both| both.map(|both| both.as_str().len()))
    };
    assert_eq!(intersect(32_767, ""), Ok(Some(65_535)));
    assert_eq!(intersect(32_768, ""), Ok(None), "no valid name is that long");
    assert!(intersect(32_767, "/#").is_err(), "the parent is a name, but the filter is too long");
}
