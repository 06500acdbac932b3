use criterion::{BenchmarkId, Criterion, Throughput};
use topicroute::{
    Message, Router, Session, SessionOptions, SubscriptionFilter, SubscriptionOptions,
};

use crate::name;

const PAYLOAD: &str = "sixteen bytes...";

/// One publish, and its receipt by every subscriber, on one thread.
pub(crate) fn bench(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("fan-out");
    for subscribers in [1, 10, 1000, 100_000] {
        let router = Router::new();
        let mut sessions =
            Vec::from_iter((0..subscribers).map(|number| subscriber(&router, number)));
        let mut publisher = router.publisher();
        group.throughput(Throughput::Elements(subscribers));
        group.bench_function(BenchmarkId::from_parameter(subscribers), |bencher| {
            bencher.iter(|| {
                assert!(publisher.publish(Message::new(name("feed/news"), PAYLOAD)).is_ok());
                for session in &mut sessions {
                    assert!(
                        matches!(session.try_recv(), Ok(Some(copy)) if *copy.payload() == PAYLOAD)
                    );
                }
            });
        });
    }
}

fn subscriber(router: &Router<&'static str>, number: u64) -> Session<&'static str> {
    let session = router.open(&number.to_string(), SessionOptions::new()).expect("there is room");
    let filter = SubscriptionFilter::new("feed/+").expect("the filter is valid");
    session.subscribe(filter, SubscriptionOptions::new()).expect("there is room");
    session
}
