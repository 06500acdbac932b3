//! Random operations against a list of subscriptions that is searched one by one.

use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed};
use topicroute_topic::{TopicFilterBuf, TopicNameBuf};

use super::{Sub, sub};
use crate::Trie;
use crate::level::Keys;
use crate::tree::literal;

/// Both sides of each limit on a level's length, and texts that differ only at their ends.
const LITERALS: &[&str] = &[
    "a",
    "a",
    "a",
    "b",
    "",
    "$s",
    "sixteen-bytes-ü",
    "sixteen-bytes-ö",
    "seventeen-bytes-1",
    "seventeen-bytes-2",
    "thirty-nine-bytes-and-so-in-a-literal--",
    "forty-bytes-and-so-always-in-the-tree---",
];

#[derive(Clone, Debug)]
enum Op {
    Insert(Index, u32),
    Remove(Index, u32),
    InsertMany(Index, u32),
    RemoveMany(Index, u32),
    Match(Index),
    MatchAll,
}

fn names() -> impl Strategy<Value = TopicNameBuf> {
    prop::collection::vec(select(LITERALS), 1..5)
        .prop_filter_map("empty", |levels| levels.join("/").parse().ok())
}

fn filters() -> impl Strategy<Value = TopicFilterBuf> {
    let levels = prop::collection::vec(prop_oneof![select(LITERALS), Just("+")], 0..5);
    (levels, any::<bool>()).prop_filter_map("empty", |(mut levels, hash)| {
        levels.extend(hash.then_some("#"));
        levels.join("/").parse().ok()
    })
}

fn ops() -> impl Strategy<Value = Op> {
    prop_oneof![
        8 => (any::<Index>(), 0..3_u32).prop_map(|(at, id)| Op::Insert(at, id)),
        6 => (any::<Index>(), 0..3_u32).prop_map(|(at, id)| Op::Remove(at, id)),
        1 => (any::<Index>(), 0..90_u32).prop_map(|(at, count)| Op::InsertMany(at, count)),
        1 => (any::<Index>(), 0..90_u32).prop_map(|(at, count)| Op::RemoveMany(at, count)),
        8 => any::<Index>().prop_map(Op::Match),
        1 => Just(Op::MatchAll),
    ]
}

struct Pair {
    trie: Trie<Sub>,
    model: BTreeMap<(TopicFilterBuf, u32), u32>,
    version: u32,
}

impl Pair {
    fn insert(&mut self, filter: &TopicFilterBuf, id: u32) {
        self.version += 1;
        let replaced = self.trie.insert(filter, Sub { id, version: self.version });
        let expected = self.model.insert((filter.clone(), id), self.version);
        assert_eq!(replaced.map(|old| old.version), expected);
    }

    fn remove(&mut self, filter: &TopicFilterBuf, id: u32) {
        let removed = self.trie.remove(filter, &sub(id));
        assert_eq!(removed.map(|old| old.version), self.model.remove(&(filter.clone(), id)));
    }

    /// Versions are unique, so they stand for the subscriptions.
    fn expect(&self, name: &TopicNameBuf, mut found: Vec<u32>) {
        let matching = self.model.iter().filter(|((filter, _), _)| filter.matches(name));
        let mut expected: Vec<_> = matching.map(|(_, &version)| version).collect();
        expected.sort();
        found.sort();
        assert_eq!(found, expected, "{name}");
        assert_eq!(self.trie.has_match(name), !expected.is_empty());
    }

    fn expect_contents(&self) {
        let mut listed = Vec::new();
        self.trie.for_each(|f, value| listed.push(((f.to_owned(), value.id), value.version)));
        listed.sort();
        assert_eq!(listed, Vec::from_iter(self.model.clone()));

        let filters: BTreeSet<_> = self.model.keys().map(|(filter, _)| filter).collect();
        let in_tree = filters.iter().filter(|filter| !literal::suits(filter));
        let levels = in_tree.flat_map(|filter| filter.levels());
        let long: BTreeSet<_> = levels.filter(|level| level.len() > 16).collect();
        let stats = self.trie.stats();
        assert_eq!(stats.subscriptions, self.model.len());
        assert_eq!((stats.filters, stats.interned_levels), (filters.len(), long.len()));
    }
}

proptest! {
    #![proptest_config(Config {
        cases: 300,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn the_trie_agrees_with_a_naive_matcher(
        hash_mask in select(&[u64::MAX, 1, 0][..]),
        cache_bytes in select(&[0, 2048, 1 << 20][..]),
        filters in prop::collection::vec(filters(), 1..60),
        names in prop::collection::vec(names(), 1..40),
        ops in prop::collection::vec(ops(), 1..300),
    ) {
        let trie = Trie::with_keys(Keys::fixed(hash_mask));
        let (empty, mut matcher) = (trie.stats(), trie.matcher_with_cache(cache_bytes));
        let mut pair = Pair { trie, model: BTreeMap::new(), version: 0 };
        for op in ops {
            match op {
                Op::Insert(at, id) => pair.insert(at.get(&filters), id),
                Op::Remove(at, id) => pair.remove(at.get(&filters), id),
                Op::InsertMany(at, count) => (0..count).for_each(|id| pair.insert(at.get(&filters), id)),
                Op::RemoveMany(at, count) => (0..count).for_each(|id| pair.remove(at.get(&filters), id)),
                Op::Match(at) => {
                    let (name, mut plain, mut cached) = (at.get(&names), vec![], vec![]);
                    pair.trie.for_each_match(name, |value| plain.push(value.version));
                    matcher.for_each_match(name, |value| cached.push(value.version));
                    pair.expect(name, plain);
                    pair.expect(name, cached);
                }
                Op::MatchAll => {
                    let (mut found, mut last) = (vec![vec![]; names.len()], 0);
                    matcher.for_each_match_in_batch(&names, |index, value| {
                        assert!(index >= last, "topics come in order");
                        last = index;
                        found[index].push(value.version);
                    });
                    names.iter().zip(found).for_each(|(name, found)| pair.expect(name, found));
                }
            }
        }
        pair.expect_contents();
        for (filter, id) in pair.model.clone().into_keys() {
            pair.remove(&filter, id);
        }
        prop_assert_eq!(pair.trie.stats(), empty);
    }
}
