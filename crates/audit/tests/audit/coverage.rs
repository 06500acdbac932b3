use fastrand::Rng;
use topicroute::{Limits, TopicFilter, TopicFilterBuf, TopicNameBuf};
use topicroute_audit::{Contract, Coverage, CoverageError, FindingKind};

/// `x` is also the first level that the search would invent.
const SPELLED: [&str; 4] = ["a", "x", "", "$s"];

fn filter(text: &str) -> &TopicFilter {
    TopicFilter::new_within(text, Limits::PROTOCOL).unwrap()
}

fn random_filter(rng: &mut Rng) -> TopicFilterBuf {
    loop {
        let level = |_| if rng.bool() { "+" } else { rng.choice(SPELLED).unwrap() };
        let mut levels: Vec<_> = (0..3).map(level).collect();
        levels.truncate(rng.usize(..=3));
        levels.extend((rng.u8(..3) == 0).then_some("#"));
        if let Ok(filter) = levels.join("/").parse() {
            return filter;
        }
    }
}

/// Every name up to a level deeper than any filter, of the spelled levels and two that none spells.
fn all_names() -> Vec<TopicNameBuf> {
    let levels = || SPELLED.into_iter().chain(["other", "$other"]);
    let (mut all, mut deepest): (Vec<String>, Vec<String>) =
        (vec![], levels().map(Into::into).collect());
    for _ in 0..4 {
        all.extend(deepest.clone());
        deepest = deepest
            .iter()
            .flat_map(|name| levels().map(move |level| format!("{name}/{level}")))
            .collect();
    }
    all.iter().filter_map(|name| name.parse().ok()).collect()
}

#[test]
fn gaps_and_leaks_agree_with_enumeration() {
    let (names, mut rng) = (all_names(), Rng::with_seed(1));
    let (mut gaps, mut leaks, mut by_unions) = (0, 0, 0);
    for _ in 0..6000 {
        let filters: Vec<_> = (0..rng.usize(..12)).map(|_| random_filter(&mut rng)).collect();
        let (coverage, family) = (Coverage::new(&filters), random_filter(&mut rng));
        let is_covered = |name: &TopicNameBuf| filters.iter().any(|filter| filter.matches(name));
        let members = || names.iter().filter(|name| family.matches(name));
        let (gap, leak) = (coverage.gap(&family).unwrap(), coverage.leak(&family).unwrap());

        assert_eq!(gap.is_none(), members().all(is_covered), "{filters:?} {family}");
        assert_eq!(leak.is_some(), members().any(is_covered), "{filters:?} {family}");
        assert!(gap.iter().all(|name| family.matches(name) && !is_covered(name)));
        assert!(leak.iter().all(|name| family.matches(name) && is_covered(name)));
        by_unions += usize::from(gap.is_none() && !filters.iter().any(|one| one.covers(&family)));
        gaps += usize::from(gap.is_some());
        leaks += usize::from(leak.is_some());
    }
    assert!(gaps > 1000 && leaks > 1000 && by_unions > 10, "{gaps} {leaks} {by_unions}");
}

#[test]
fn the_redundant_filters_can_all_go_and_then_no_other() {
    let (names, mut rng) = (all_names(), Rng::with_seed(2));
    for _ in 0..200 {
        let filters: Vec<_> = (0..8).map(|_| random_filter(&mut rng)).collect();
        let text = format!("version = 1\nfilters = {filters:#?}");
        let notes = Contract::parse("random", &text).unwrap().check().unwrap().notes;
        let is_noted = |index: usize| {
            notes.iter().any(|note| note.kind == FindingKind::Redundant && note.line == index + 3)
        };
        let kept: Vec<_> =
            (0..8).filter(|&index| !is_noted(index)).map(|index| &filters[index]).collect();
        let copies = |name| kept.iter().filter(|filter| filter.matches(name)).count();
        for name in &names {
            assert_eq!(
                copies(name) > 0,
                filters.iter().any(|one| one.matches(name)),
                "{text} {name}"
            );
        }
        for filter in &kept {
            assert!(names.iter().any(|name| filter.matches(name) && copies(name) == 1), "{text}");
        }
    }
}

#[test]
fn the_edges_have_these_witnesses() {
    for (filters, family, witness) in [
        (&["a", "a/+/#"][..], "a/#", None),
        (&["+/#"], "#", None),
        (&["+", "+/+/#"], "#", None),
        (&["/+/#"], "/#", None),
        (&["/+"], "/#", Some("/x/x")),
        (&["#"], "$SYS/#", Some("$SYS")),
        (&["a/+"], "a/#", Some("a")),
        (&["a", "a/+", "a/+/+/+/#"], "a/#", Some("a/x/x")),
        (&["a/x", "a/y", "a/"], "a/+", Some("a/z")),
        (&[], "#", Some("x")),
    ] {
        let gap = Coverage::new(filters.iter().map(|text| filter(text))).gap(filter(family));
        assert_eq!(gap.unwrap().map(String::from).as_deref(), witness, "{filters:?} {family}");
    }
    assert_eq!(Coverage::new([filter("+")]).leak(filter("/#")), Ok(None));
}

#[test]
fn the_longest_and_deepest_filters_get_the_answer_or_a_refusal() {
    let stem = "a".repeat(65_533);
    let [parent, child, all] = ["", "/+", "/#"].map(|end| format!("{stem}{end}"));
    let gap = |filters: &[&String]| {
        Coverage::new(filters.iter().map(|text| filter(text))).gap(filter(&all))
    };
    assert_eq!(gap(&[&parent]).unwrap().unwrap().as_str().len(), 65_535);
    assert_eq!(gap(&[&all]), Ok(None));
    assert_eq!(gap(&[&parent, &child]), Err(CoverageError::TooLong));

    let (slashes, pluses) = ("/".repeat(65_535), "+/".repeat(32_767) + "#");
    assert_eq!(Coverage::new([filter(&pluses)]).gap(filter(&slashes)), Ok(None));
    assert!(Coverage::new([filter(&slashes)]).gap(filter(&pluses)).unwrap().is_some());
}

#[test]
fn types_cross_threads() {
    use topicroute_audit::*;
    fn shared<T: Send + Sync>() {}
    shared::<(Boundary, CheckReport, Finding, FindingKind, Contract, ContractError, Coverage)>();
    shared::<(CoverageError, Slip, LevelCardinality, Traffic, TrafficReport, Unmatched)>();
}
