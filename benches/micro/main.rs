//! Criterion benchmarks of each step on its own. Each checks its result.

#![forbid(unsafe_code)]

mod fan_out;
mod matching;
mod parsing;
mod updates;

use criterion::Criterion;
use topicroute::trie::Trie;
use topicroute::{TopicFilter, TopicName};

const DEPTHS: [usize; 5] = [2, 4, 8, 16, 32];
const MILLION: u64 = 1_000_000;

fn filter(text: &str) -> &TopicFilter {
    TopicFilter::new(text).expect("the benchmark's filters are valid")
}

fn name(text: &str) -> &TopicName {
    TopicName::new(text).expect("the benchmark's names are valid")
}

/// A topic of this depth that parts from its neighbours at the second level.
fn deep_topic(number: u64, depth: usize) -> String {
    (2..depth).fold(format!("site/unit-{number}"), |topic, level| format!("{topic}/level-{level}"))
}

/// A filter for that topic alone.  Without the `#`, it would be looked up whole, with no level hashed.
fn deep_filter(number: u64, depth: usize) -> String {
    deep_topic(number, depth) + "/#"
}

/// A thousand filters of this depth.
fn deep_trie(depth: usize) -> Trie<u64> {
    trie_of(&Vec::from_iter((0..1000).map(|number| deep_filter(number, depth))))
}

/// Each filter's value is its place in the list.
fn trie_of(filters: &[String]) -> Trie<u64> {
    let trie = Trie::new();
    filters
        .iter()
        .zip(0..)
        .for_each(|(text, value)| assert!(trie.insert(filter(text), value).is_none()));
    trie
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    parsing::bench(&mut criterion);
    matching::bench(&mut criterion);
    updates::bench(&mut criterion);
    fan_out::bench(&mut criterion);
    criterion.final_summary();
}
