use std::cell::LazyCell;

use criterion::{BatchSize, BenchmarkId, Criterion, SamplingMode, Throughput};

use crate::{DEPTHS, MILLION, deep_filter, deep_trie, filter, trie_of};

pub(crate) fn bench(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("insert and remove");
    for depth in DEPTHS {
        let trie = deep_trie(depth);
        let newcomer = deep_filter(1000, depth);
        group.bench_function(BenchmarkId::new("depth", depth), |bencher| {
            bencher.iter(|| {
                assert!(trie.insert(filter(&newcomer), 0).is_none());
                assert!(trie.remove(filter(&newcomer), &0).is_some());
            });
        });
    }
    group.finish();

    let mut group = criterion.benchmark_group("a million");
    group
        .throughput(Throughput::Elements(MILLION))
        .sampling_mode(SamplingMode::Flat)
        .sample_size(10);
    let sibling: fn(u64) -> String = |number| format!("device-{number}/#");
    let same = |_| "feed/+".to_owned();
    for (label, text) in [("siblings at the root", sibling), ("subscribers on one filter", same)] {
        let filters = LazyCell::new(|| Vec::from_iter((0..MILLION).map(text)));
        group.bench_function(BenchmarkId::new(label, "insert"), |bencher| {
            bencher.iter_batched(|| &*filters, |filters| trie_of(filters), BatchSize::PerIteration);
        });
        group.bench_function(BenchmarkId::new(label, "remove"), |bencher| {
            bencher.iter_batched_ref(
                || trie_of(&filters),
                |trie| {
                    for (text, value) in filters.iter().zip(0..) {
                        assert_eq!(trie.remove(filter(text), &value), Some(value));
                    }
                },
                BatchSize::PerIteration,
            );
        });
    }
}
