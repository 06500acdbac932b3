//! Matching among thousands of shapes, beside the textbook trie.

use fastrand::Rng;
use topicroute_benches::engine::{Digest, Engine, Ours, time_passes};
use topicroute_benches::ratios::Ratios;
use topicroute_benches::textbook::Textbook;
use topicroute_loadgen::{Scenario, Workload};

const TOPICS: usize = 50_000;

/// Random levels, each `+` with this chance and otherwise one of this many words.
fn levels(random: &mut Rng, depth: usize, plus: f64, words: u32) -> String {
    let mut level = |at| match random.f64() < plus {
        true => "+".to_owned(),
        false => format!("level{at}-{}", random.u32(..words)),
    };
    Vec::from_iter((0..depth).map(&mut level)).join("/")
}

/// Topics that each match one of the filters at least.
fn topics_for(filters: &[String], random: &mut Rng, words: u32) -> Vec<String> {
    let topic = |_| {
        let filter = &filters[random.usize(..filters.len())];
        let filled = filter.split('/').enumerate().map(|(at, level)| match level {
            "+" | "#" => format!("level{at}-{}", random.u32(..words)),
            _ => level.to_owned(),
        });
        Vec::from_iter(filled).join("/")
    };
    (0..TOPICS).map(topic).collect()
}

pub(crate) fn loaded<E: Engine>(filters: impl Iterator<Item = impl AsRef<str>>) -> E {
    let mut engine = E::default();
    filters.zip(0..).for_each(|(filter, subscriber)| engine.subscribe(filter.as_ref(), subscriber));
    engine
}

/// Nanoseconds a topic, and what was found.
pub(crate) fn time_matches(engine: &mut impl Engine, topics: &[&str]) -> (f64, Digest) {
    time_passes(topics.len(), |digest| engine.matches_each(topics, |at, who| digest.add(at, who)))
}

fn compare(label: &str, filters: &[String], topics: &[String], rounds: u16, ratios: &mut Ratios) {
    eprintln!("{label}");
    let (mut ours, mut textbook) =
        (loaded::<Ours>(filters.iter()), loaded::<Textbook>(filters.iter()));
    let topics = Vec::from_iter(topics.iter().map(String::as_str));
    let round = |_| {
        let (ours, theirs) =
            (time_matches(&mut ours, &topics), time_matches(&mut textbook, &topics));
        assert!(
            ours.1 == theirs.1 && ours.1.matches > 0,
            "the trie and the textbook trie disagree"
        );
        theirs.0 / ours.0
    };
    ratios.add(label.to_owned(), "textbook", (0..rounds).map(round).collect());
}

pub(crate) fn measure(rounds: u16, ratios: &mut Ratios) {
    let random = &mut Rng::with_seed(1);
    let mut measure = |label: &str, filters: Vec<String>, words: u32, random: &mut Rng| {
        compare(label, &filters, &topics_for(&filters, random, words), rounds, ratios);
    };
    let ending = |random: &mut Rng| if random.f64() < 0.3 { "/#" } else { "" };

    let filters = (0..200_000).map(|_| levels(random, 12, 0.5, 16)).collect();
    measure("200,000 filters in all 4,096 shapes of 12 levels", filters, 16, random);

    let mut filter = |_| {
        let depth = random.usize(4..=16);
        levels(random, depth, 0.3, 50) + ending(random)
    };
    let filters = (0..200_000).map(&mut filter).collect();
    measure("200,000 random filters of 4 to 16 levels", filters, 50, random);

    let mut filter = |device| {
        let depth = random.usize(2..=10);
        format!("devices/{device}/{}{}", levels(random, depth, 0.4, 10), ending(random))
    };
    let filters = (0..500_000).map(&mut filter).collect();
    measure("500,000 devices with a random filter each", filters, 10, random);

    // These come first, and so take every table that they can.
    let mut filter = |_| {
        let depth = random.usize(1..=12);
        format!("other/{}{}", levels(random, depth, 0.5, 10), ending(random))
    };
    let fleet = Workload::generate(Scenario::Fleet, 1.0, 1);
    let filters =
        (0..10_000).map(&mut filter).chain(fleet.subscriptions().map(|(_, it)| it.to_owned()));
    let topics = Vec::from_iter(fleet.topics().take(10 * TOPICS).map(str::to_owned));
    compare(
        "`fleet`, after 10,000 random filters",
        &Vec::from_iter(filters),
        &topics,
        rounds,
        ratios,
    );
}
