//! The trie's operations, against a set that is searched one by one.
//!
//! Under `--cfg fuzzing` the trie has tiny tables, few slots for shapes and hashes that collide.

use std::collections::BTreeSet;

use topicroute::trie::Trie;
use topicroute::{TopicFilter, TopicName};

use crate::reference;

/// Both sides of each length at which the trie stores a level another way, and then the wildcards.
const LEVELS: [&str; 10] = [
    "a",
    "b",
    "",
    "$s",
    "sixteen-bytes-ü",
    "seventeen-bytes-1",
    "thirty-nine-bytes-and-so-kept-in-a-node",
    "forty-bytes-and-so-stored-apart--------1",
    "+",
    "#",
];

/// Reads the input as operations: a byte for the kind, one for the values, and one for each level.
pub fn check(input: &[u8]) {
    let (trie, mut model) = (Trie::<u8>::new(), BTreeSet::<(String, u8)>::new());
    let (empty, mut matcher) = (trie.stats(), trie.matcher_with_cache(2048));
    let (mut bytes, mut names) = (input.iter().copied(), Vec::new());
    while let (Some(kind), Some(value)) = (bytes.next(), bytes.next()) {
        let levels = bytes.by_ref().take(1 + usize::from(kind >> 3) % 9);
        let text =
            Vec::from_iter(levels.map(|level| LEVELS[usize::from(level) % LEVELS.len()])).join("/");
        let values = if kind & 4 == 0 { value % 4..value % 4 + 1 } else { 0..value % 80 };
        match (kind & 3, TopicFilter::new(&text)) {
            (0 | 1, Ok(filter)) => values.for_each(|value| {
                assert_eq!(
                    trie.insert(filter, value).is_none(),
                    model.insert((text.clone(), value))
                );
            }),
            (2, Ok(filter)) => values.for_each(|value| {
                assert_eq!(
                    trie.remove(filter, &value).is_some(),
                    model.remove(&(text.clone(), value))
                );
            }),
            _ => {
                if value % 16 == 0 {
                    trie.reclaim();
                }
                // The earlier names come again, to find any that the cache has stale.
                names.extend(
                    TopicName::new(&text.replace(['+', '#'], "c")).map(TopicName::to_owned),
                );
                names.drain(..names.len().saturating_sub(4));
                let mut found = vec![[const { Vec::new() }; 3]; names.len()];
                matcher.for_each_match_in_batch(&names, |index, value| found[index][0].push(value));
                for (name, mut found) in names.iter().zip(found) {
                    matcher.for_each_match(name, |value| found[1].push(value));
                    trie.for_each_match(name, |value| found[2].push(value));
                    let matching = model
                        .iter()
                        .filter(|(filter, _)| reference::matches(filter, name.as_str()));
                    let wanted = sorted(matching.map(|&(_, value)| value).collect());
                    assert!(found.map(sorted).iter().all(|found| *found == wanted), "{name:?}");
                }
            }
        }
    }
    let mut listed = Vec::new();
    trie.for_each(|filter, value| listed.push((filter.as_str().to_owned(), value)));
    assert!(sorted(listed).iter().eq(&model));
    for (filter, value) in &model {
        trie.remove(TopicFilter::new(filter).expect("it went in"), value);
    }
    assert_eq!(trie.stats(), empty);
}

fn sorted<T: Ord>(mut items: Vec<T>) -> Vec<T> {
    items.sort();
    items
}
