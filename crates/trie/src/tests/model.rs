//! Random operations against a list of subscriptions that is searched one by one.

use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed};
use topicroute_topic::{TopicFilterBuf, TopicNameBuf};

use super::{Sub, sub};
use crate::Trie;
use crate::hash::Keys;
use crate::shapes::SLOTS;
use crate::symbols::LONG_LEVEL;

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
    "thirty-nine-bytes-and-so-kept-in-a-node",
    "forty-bytes-and-so-stored-apart--------1",
    "forty-bytes-and-so-stored-apart--------2",
];

#[derive(Clone, Debug)]
enum Op {
    Insert(Index, u32),
    Remove(Index, u32),
    InsertMany(Index, u32),
    RemoveMany(Index, u32),
    Match(Index),
    MatchAll,
    CollectAll,
    Reclaim,
}

/// A name that the filter matches, unless `change` picks one of its literal levels.
fn name_near(filter: &TopicFilterBuf, levels: &[&str], change: Index) -> Option<TopicNameBuf> {
    let (mut spare, changed) =
        (levels.iter().copied().cycle(), change.index(3 * filter.levels().count()));
    let own = filter.levels().enumerate().flat_map(|(at, level)| match level {
        "#" => levels[1..].to_vec(),
        _ if level == "+" || at == changed => spare.next().into_iter().collect(),
        _ => vec![level],
    });
    Vec::from_iter(own).join("/").parse().ok()
}

/// Most are short. Some share a prefix that takes them to either side of the deepest shape.
fn filters() -> impl Strategy<Value = TopicFilterBuf> {
    let levels =
        prop::collection::vec(prop_oneof![select(LITERALS), Just("a"), Just("+"), Just("+")], 0..8);
    let prefix = prop_oneof![6 => Just(0), 1 => 27..32_usize];
    (prefix, levels, any::<bool>()).prop_filter_map("empty", |(prefix, levels, hash)| {
        [vec!["a"; prefix], levels, vec!["#"; hash.into()]].concat().join("/").parse().ok()
    })
}

fn filters_and_names() -> impl Strategy<Value = (Vec<TopicFilterBuf>, Vec<TopicNameBuf>)> {
    let names = (any::<Index>(), prop::collection::vec(select(LITERALS), 1..4), any::<Index>());
    let literal_only = prop::bool::weighted(0.15);
    let all = (
        prop::collection::vec(filters(), 1..90),
        prop::collection::vec(names, 1..40),
        literal_only,
    );
    all.prop_filter_map("no name", |(mut filters, names, literal_only)| {
        if literal_only {
            filters
                .iter_mut()
                .for_each(|it| *it = it.as_str().replace(['+', '#'], "b").parse().unwrap());
        }
        let near =
            |(at, levels, change): (Index, Vec<_>, _)| name_near(at.get(&filters), &levels, change);
        let names = Vec::from_iter(names.into_iter().filter_map(near));
        (!names.is_empty()).then_some((filters, names))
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
        1 => Just(Op::CollectAll),
        1 => Just(Op::Reclaim),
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
        let levels = filters.iter().flat_map(|filter| filter.levels());
        let long: BTreeSet<_> = levels.filter(|level| level.len() >= LONG_LEVEL).collect();
        let stats = self.trie.stats();
        assert_eq!(stats.subscriptions, self.model.len());
        assert_eq!((stats.filters, stats.interned_levels), (filters.len(), long.len()));
    }
}

proptest! {
    #![proptest_config(Config {
        cases: 500,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn the_trie_agrees_with_a_naive_matcher(
        hash_mask in select(&[u32::MAX, u32::MAX, 0xe000_0001, 0][..]),
        slots in select(&[SLOTS, SLOTS, 4, 1, 0][..]),
        cache_bytes in select(&[0, 2048, 1 << 20][..]),
        (filters, names) in filters_and_names(),
        ops in prop::collection::vec(ops(), 1..300),
    ) {
        let trie = Trie::with(Keys::fixed(hash_mask), slots);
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
                Op::Reclaim => pair.trie.reclaim(),
                Op::MatchAll => {
                    let (mut found, mut last) = (vec![vec![]; names.len()], 0);
                    matcher.for_each_match_in_batch(&names, |index, value| {
                        assert!(index >= last, "topics come in order");
                        last = index;
                        found[index].push(value.version);
                    });
                    names.iter().zip(found).for_each(|(name, found)| pair.expect(name, found));
                }
                Op::CollectAll => {
                    let (mut values, mut places) = (vec![], vec![]);
                    // The second time, there are values to keep, and the cache may have the names.
                    for _ in 0..2 {
                        matcher.collect_batch(&names, &mut values, |index, place| places.push((index, place)));
                    }
                    prop_assert!(places.iter().map(|it| it.0).eq((0..names.len()).chain(0..names.len())));
                    prop_assert!(places.iter().flat_map(|it| it.1.clone()).eq(0..values.len()));
                    for (index, place) in places {
                        pair.expect(&names[index], values[place].iter().map(|value| value.version).collect());
                    }
                }
            }
        }
        pair.expect_contents();
        for (filter, id) in pair.model.clone().into_keys() {
            pair.remove(&filter, id);
        }
        prop_assert_eq!(pair.trie.stats(), empty);
        prop_assert!(pair.trie.index.admits_nothing());
    }
}
