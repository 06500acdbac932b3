//! The scenarios have the shapes that their docs give.

use std::collections::{HashMap, HashSet};

use topicroute::trie::Trie;
use topicroute::{TopicFilter, TopicName};

use super::{Scale, Scenario};
use crate::workload::Workload;

/// The scenario's workload, as far as this many topics.
fn start_of(scenario: Scenario, scale: f64, topics: usize) -> Workload {
    scenario.recipe().with_draws(topics).generate(Scale::new(scale), 1).unwrap()
}

#[test]
fn each_scenario_has_its_share_of_matches_and_misses() {
    const SAMPLE: usize = 50_000;
    // Matches for each topic, and the share of topics that reach nobody.
    for (scenario, scale, matches, misses) in [
        (Scenario::Fleet, 0.01, 1.0..1.05, 0.04..0.06),
        (Scenario::Exact, 0.01, 0.89..0.91, 0.09..0.11),
        (Scenario::Wild, 1.0, 55.0..80.0, 0.0..0.001),
        (Scenario::Cloud, 0.01, 0.999..1.001, 0.0..0.001),
        (Scenario::Transit, 1.0, 6.6..7.1, 0.0..0.005),
        (Scenario::Site, 1.0, 2.09..2.11, 0.0..0.001),
        (Scenario::Home, 0.1, 1.85..1.95, 0.0..0.001),
        (Scenario::Energy, 0.05, 0.6..0.68, 0.5..0.57),
    ] {
        let (workload, trie) = (start_of(scenario, scale, SAMPLE), Trie::new());
        for (subscriber, filter) in workload.subscriptions() {
            trie.insert(TopicFilter::new(filter).unwrap(), subscriber);
        }
        let (mut found, mut missed) = (0.0, 0.0);
        for topic in workload.topics().map(|topic| TopicName::new(topic).unwrap()) {
            let before = found;
            trie.for_each_match(topic, |_| found += 1.0 / SAMPLE as f64);
            missed += f64::from(found == before) / SAMPLE as f64;
        }
        assert!(
            matches.contains(&found) && misses.contains(&missed),
            "{scenario:?} {found} {missed}"
        );
    }
}

#[test]
fn transit_topics_have_nineteen_levels() {
    let workload = start_of(Scenario::Transit, 0.001, 1000);
    for topic in workload.topics() {
        assert!(topic.starts_with("/hfp/") && topic.split('/').count() == 19, "{topic}");
    }
}

#[test]
fn a_seed_settles_the_workload() {
    let [first, again, other] =
        [1, 1, 2].map(|seed| Workload::generate(Scenario::Hot, 0.001, seed));
    assert!(first.topics().eq(again.topics()) && first.subscriptions().eq(again.subscriptions()));
    assert!(!first.topics().eq(other.topics()));
    assert_eq!(first.topics().collect::<HashSet<_>>().len(), 500);
}

#[test]
fn zipfs_law_gives_each_rank_its_share() {
    let (workload, mut counts) = (Workload::generate(Scenario::Hot, 0.01, 1), HashMap::new());
    workload.topics().for_each(|topic| *counts.entry(topic).or_insert(0) += 1);
    let mut counts = Vec::from_iter(counts.into_values());
    counts.sort_unstable_by(|one, other| other.cmp(one));
    for rank in [2, 10, 50] {
        let ratio = f64::from(counts[0]) / f64::from(counts[rank - 1] * rank as u32);
        assert!((0.95..1.05).contains(&ratio), "{ratio} at rank {rank}");
    }
}

#[test]
fn identifiers_are_all_different() {
    for (scenario, level) in [(Scenario::Churn, 2), (Scenario::Exact, 3)] {
        let workload = start_of(scenario, 0.05, 1);
        let identifiers = workload.subscriptions().map(|(_, filter)| filter.split('/').nth(level));
        assert_eq!(HashSet::<_>::from_iter(identifiers).len(), workload.subscriptions().len());
    }
}
