use std::hint::black_box;

use criterion::{BenchmarkId, Criterion};
use topicroute::{SubscriptionFilter, TopicName};

use crate::{DEPTHS, deep_topic, name};

pub(crate) fn bench(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("parse");
    for depth in DEPTHS {
        let topic = deep_topic(7, depth);
        let shared = format!("$share/workers/+/{}/#", deep_topic(7, depth));
        group.bench_function(BenchmarkId::new("name from bytes", depth), |bencher| {
            bencher.iter(|| assert!(TopicName::from_bytes(black_box(topic.as_bytes())).is_ok()));
        });
        group.bench_function(BenchmarkId::new("name and levels", depth), |bencher| {
            bencher.iter(|| assert_eq!(name(black_box(&topic)).levels().count(), depth));
        });
        group.bench_function(BenchmarkId::new("shared filter", depth), |bencher| {
            bencher.iter(|| assert!(SubscriptionFilter::new(black_box(&shared)).is_ok()));
        });
    }
}
