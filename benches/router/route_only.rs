//! The route-only publish beside the trie's own match, one topic a call.

use anyhow::{Result, ensure};
use topicroute::{Message, Router};
use topicroute_benches::Inputs;
use topicroute_benches::engine::{Digest, Engine, Ours, name, time_passes, timed_topics};
use topicroute_loadgen::Scenario;

use crate::Results;
use crate::systems::{open, subscribe};

pub(crate) fn measure(inputs: &Inputs, results: &mut Results) -> Result<()> {
    for scenario in [Scenario::Fleet, Scenario::Wild] {
        eprintln!("Route only, {}", scenario.name());
        let workload = inputs.workload(scenario)?;
        let (mut trie, router, mut sessions) = (Ours::default(), Router::new(), Vec::new());
        workload
            .subscriptions()
            .for_each(|(subscriber, filter)| trie.subscribe(filter, subscriber as u64));
        for (subscriber, filter) in workload.subscriptions() {
            if subscriber == sessions.len() {
                sessions.push(open(&router, subscriber));
                ensure!(
                    sessions[subscriber].key().index() == subscriber,
                    "the check needs equal numbers"
                );
            }
            subscribe(&sessions[subscriber], filter);
        }

        let (topics, mut publisher) = (timed_topics(&workload, scenario), router.publisher());
        let expected = merged_matches(&mut trie, &topics);
        let mut rounds = Vec::new();
        for _ in 0..inputs.rounds {
            let (routing, recipients) = time_passes(topics.len(), |digest| {
                for (index, topic) in topics.iter().enumerate() {
                    let routed = publisher.route(
                        Message::new(name(topic), "sixteen bytes..."),
                        |recipient, _| {
                            digest.add(index, recipient.session.index() as u64);
                        },
                    );
                    assert!(routed.is_ok());
                }
            });
            let (matching, _) = time_passes(topics.len(), |digest| {
                trie.matches_each(&topics, |index, subscriber| digest.add(index, subscriber));
            });
            ensure!(recipients == expected, "the router and the trie disagree");
            rounds.push([routing, matching]);
        }
        results.add(&format!("`{}`, route only", scenario.name()), "ns", "the trie", &rounds);
    }
    Ok(())
}

fn merged_matches(trie: &mut Ours, topics: &[&str]) -> Digest {
    let (mut digest, mut found) = (Digest::default(), Vec::new());
    for (index, topic) in topics.iter().enumerate() {
        trie.matches(topic, |subscriber| found.push(subscriber));
        found.sort_unstable();
        found.dedup();
        found.drain(..).for_each(|subscriber| digest.add(index, subscriber));
    }
    digest
}
