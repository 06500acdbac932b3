//! The scenarios have the shapes that their docs give.

use std::collections::HashSet;

use topicroute::trie::Trie;
use topicroute::{TopicFilter, TopicName};
use topicroute_loadgen::{Scenario, Workload};

#[test]
fn each_scenario_has_its_share_of_matches_and_misses() {
    const SAMPLE: usize = 50_000;
    // Matches for each topic, and the share of topics that reach nobody.
    for (scenario, scale, matches, misses) in [
        (Scenario::Fleet, 0.01, 1.0..1.05, 0.04..0.06),
        (Scenario::Exact, 0.01, 0.89..0.91, 0.09..0.11),
        (Scenario::Wild, 1.0, 55.0..80.0, 0.0..0.001),
    ] {
        let (workload, trie) = (Workload::generate(scenario, scale, 1), Trie::new());
        for (subscriber, filter) in workload.subscriptions() {
            trie.insert(TopicFilter::new(filter).unwrap(), subscriber);
        }
        let (mut found, mut missed) = (0.0, 0.0);
        for topic in workload.topics().take(SAMPLE).map(|topic| TopicName::new(topic).unwrap()) {
            trie.for_each_match(topic, |_| found += 1.0 / SAMPLE as f64);
            missed += f64::from(!trie.has_match(topic)) / SAMPLE as f64;
        }
        assert!(
            matches.contains(&found) && misses.contains(&missed),
            "{scenario:?} {found} {missed}"
        );
    }
}

#[test]
fn a_seed_settles_the_workload() {
    let [first, again, other] = [1, 1, 2].map(|seed| Workload::generate(Scenario::Hot, 1.0, seed));
    assert!(first.topics().eq(again.topics()) && first.subscriptions().eq(again.subscriptions()));
    assert!(!first.topics().eq(other.topics()));
    assert_eq!(first.topics().collect::<HashSet<_>>().len(), 500);
}

#[test]
fn each_scenario_has_the_subscribers_that_it_says() {
    for &scenario in Scenario::ALL.iter().filter(|&&scenario| scenario != Scenario::Hot) {
        let workload = Workload::generate(scenario, 0.011, 1);
        let subscribers =
            HashSet::<_>::from_iter(workload.subscriptions().map(|(number, _)| number));
        assert_eq!(subscribers.len(), scenario.subscribers(0.011), "{scenario:?}");
    }
}
