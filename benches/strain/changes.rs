//! Patterns of change that could leave an index slow or large.

use std::time::Instant;

use topicroute_benches::engine::{Engine, Ours, filter, timed_topics};
use topicroute_benches::ratios::Ratios;
use topicroute_benches::textbook::Textbook;
use topicroute_loadgen::{Scenario, Workload};

use crate::shapes::{loaded, time_matches};

fn seconds(work: impl FnOnce()) -> f64 {
    let started = Instant::now();
    work();
    started.elapsed().as_secs_f64()
}

fn count_matches(engine: &mut impl Engine, topic: &str) -> u64 {
    let mut count = 0;
    engine.matches(topic, |_| count += 1);
    count
}

/// The only filter of its shape is added, matched and removed.
pub(crate) fn passing_shape(rounds: u16, ratios: &mut Ratios) {
    fn time(engine: &mut impl Engine) -> f64 {
        seconds(|| {
            for _ in 0..200_000 {
                engine.subscribe("debug/+/trace/+/#", 0);
                assert_eq!(count_matches(engine, "debug/a/trace/b"), 1);
                engine.unsubscribe("debug/+/trace/+/#", 0);
            }
        })
    }
    eprintln!("A shape that comes and goes");
    let site = Workload::generate(Scenario::Site, 1.0, 1);
    let filters = site.subscriptions().map(|(_, filter)| filter);
    let (mut ours, mut textbook) = (loaded::<Ours>(filters.clone()), loaded::<Textbook>(filters));
    let rounds = (0..rounds).map(|_| time(&mut textbook) / time(&mut ours)).collect();
    ratios.add("A shape that comes and goes".to_owned(), "textbook", rounds);
}

/// A million values are added, read and removed, on one filter and on a thousand.
pub(crate) fn crowd(rounds: u16, ratios: &mut Ratios) {
    const VALUES: u64 = 1_000_000;

    let time = |filters: u64| {
        let (mut ours, texts) =
            (Ours::default(), Vec::from_iter((0..filters).map(|n| format!("feed/{n}"))));
        let each = || texts.iter().cycle().zip(0..VALUES);
        let seconds = seconds(|| {
            each().for_each(|(text, value)| ours.subscribe(text, value));
            assert_eq!(
                texts.iter().map(|text| count_matches(&mut ours, text)).sum::<u64>(),
                VALUES
            );
            each().for_each(|(text, value)| ours.unsubscribe(text, value));
        });
        assert_eq!(ours.trie().stats().subscriptions, 0);
        seconds
    };
    eprintln!("A million values on one filter");
    let rounds = (0..rounds).map(|_| time(1000) / time(1)).collect();
    ratios.add("A million values on one filter".to_owned(), "on a thousand", rounds);
}

/// Matching `fleet` after ten short-lived filters a second for a week, 10,000 of them at a time.
pub(crate) fn long_churn(rounds: u16, ratios: &mut Ratios) {
    const FILTERS: usize = 10 * 7 * 24 * 3600;
    const ALIVE: usize = 10_000;

    eprintln!("A week's churn");
    let fleet = Workload::generate(Scenario::Fleet, 1.0, 1);
    let [mut fresh, mut worn] =
        [(); 2].map(|()| loaded::<Ours>(fleet.subscriptions().map(|(_, it)| it)));
    let topics = timed_topics(&fleet, Scenario::Fleet);
    // Real topics with any mix of `+`, so that they share shapes and levels with the standing filters.
    let text = |number: usize| {
        let levels = topics[number % topics.len()].split('/').enumerate();
        let levels = levels.map(|(at, level)| if number >> at & 1 == 1 { "+" } else { level });
        Vec::from_iter(levels.take(3 + number / 32 % 3)).join("/") + ["", "/#"][number / 96 % 2]
    };
    let value = |number: usize| u64::MAX - number as u64;
    for number in 0..FILTERS + ALIVE {
        if number < FILTERS {
            worn.subscribe(&text(number), value(number));
        }
        if let Some(old) = number.checked_sub(ALIVE) {
            assert!(worn.trie().remove(filter(&text(old)), &value(old)).is_some());
        }
    }
    let round = |_| {
        let (before, after) = (time_matches(&mut fresh, &topics), time_matches(&mut worn, &topics));
        assert_eq!(before.1, after.1, "a short-lived filter is still there");
        before.0 / after.0
    };
    ratios.add(
        "`fleet`, after a week's churn".to_owned(),
        "none",
        (0..rounds).map(round).collect(),
    );
    let [before, after] = [fresh, worn].map(|ours| ours.trie().stats().bytes);
    println!("`fleet` takes {before} bytes, and {after} after a week's churn.\n");
}
