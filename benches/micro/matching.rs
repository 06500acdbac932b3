use std::cell::LazyCell;

use criterion::{Bencher, BenchmarkId, Criterion, Throughput};
use topicroute::trie::{Matcher, Trie};

use crate::{DEPTHS, MILLION, deep_topic, deep_trie, filter, name, trie_of};

/// Coprime with the sizes here, so that it visits every topic, far from the order of insertion.
const STRIDE: usize = 7919;

pub(crate) fn bench(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("match");
    for depth in DEPTHS {
        let topics = Vec::from_iter((0..1000).map(|number| deep_topic(number, depth)));
        let trie = deep_trie(depth);
        group.bench_function(BenchmarkId::new("depth, walked", depth), |bencher| {
            match_each(bencher, trie.matcher_with_cache(0), &topics);
        });
        group.bench_function(BenchmarkId::new("depth, cached", depth), |bencher| {
            match_each(bencher, trie.matcher(), &topics);
        });
    }

    let siblings = LazyCell::new(|| {
        let topics = Vec::from_iter((0..MILLION).map(|number| format!("device-{number}")));
        let filters = Vec::from_iter(topics.iter().map(|topic| format!("{topic}/#")));
        (trie_of(&filters), topics)
    });
    group.bench_function("a million siblings at the root", |bencher| {
        match_each(bencher, siblings.0.matcher(), &siblings.1);
    });

    let crowd = LazyCell::new(|| {
        let trie = Trie::new();
        (0..MILLION).for_each(|subscriber| _ = trie.insert(filter("feed/+"), subscriber));
        trie
    });
    group.throughput(Throughput::Elements(MILLION));
    group.bench_function("a million subscribers on one filter", |bencher| {
        let mut matcher = crowd.matcher();
        bencher.iter(|| {
            let mut sum = 0;
            matcher.for_each_match(name("feed/news"), |subscriber| sum += subscriber);
            assert_eq!(sum, MILLION * (MILLION - 1) / 2);
        });
    });
}

/// Each topic must match one subscription: the one whose value is its place in the list.
fn match_each(bencher: &mut Bencher<'_>, mut matcher: Matcher<u64>, topics: &[String]) {
    let mut place = 0;
    bencher.iter(|| {
        place = (place + STRIDE) % topics.len();
        let mut sum = 0;
        matcher.for_each_match(name(&topics[place]), |value| sum += value + 1);
        assert_eq!(sum, place as u64 + 1);
    });
}
