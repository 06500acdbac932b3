//! What the budget counts, against what the allocator gives.

use bytes::Bytes;
use topicroute_dispatch::{Message, QoS, Router, Session, SessionOptions, SubscriptionOptions};
use topicroute_topic::{SubscriptionFilter, TopicName};

use crate::ALLOCATOR;

const OPTIONS: SessionOptions =
    SessionOptions::new().max_inbox_messages(1 << 20).hold_until_settled(true);

/// With a header and rounding, a block takes about 16 bytes more than was asked for.
fn real_bytes() -> usize {
    let stats = ALLOCATOR.stats();
    stats.bytes_allocated - stats.bytes_deallocated + 16 * (stats.allocations - stats.deallocations)
}

fn open(router: &Router, id: impl ToString, filters: impl IntoIterator<Item = String>) -> Session {
    let session = router.resume(&id.to_string(), OPTIONS).unwrap();
    for text in filters {
        let options = SubscriptionOptions::new().qos(QoS::AtLeastOnce);
        session.subscribe(SubscriptionFilter::new(&text).unwrap(), options).unwrap();
    }
    session
}

fn publish(router: &Router, topic: &str, size: usize, retains: bool) {
    let message = Message::new(TopicName::new(topic).unwrap(), Bytes::from(vec![0; size]));
    router.publish(message.qos(QoS::AtLeastOnce).retain(retains).sender("sender")).unwrap();
}

fn queue(router: &Router, sessions: usize, filter: &str, messages: usize) {
    (0..sessions).for_each(|n| _ = open(router, n, [filter.to_owned()]));
    (0..messages).for_each(|_| publish(router, "feed", 8, false));
}

fn deep(n: usize, level: impl Fn(usize) -> String) -> String {
    Vec::from_iter([n.to_string()].into_iter().chain((1..128).map(level))).join("/")
}

type Load = fn(&Router);

const LOADS: &[(&str, Load)] = &[
    ("small messages", |router| queue(router, 1, "feed", 100_000)),
    ("wide messages", |router| queue(router, 1000, "feed", 300)),
    ("a group's messages", |router| queue(router, 100, "$share/g/feed", 100_000)),
    ("one copy for each session", |router| queue(router, 30_000, "feed", 1)),
    ("two copies for each session", |router| queue(router, 30_000, "feed", 2)),
    ("a held copy for each session", |router| {
        queue(router, 30_000, "feed", 1);
        (0..30_000).for_each(|n| _ = open(router, n, []).try_recv());
    }),
    ("held copies", |router| {
        queue(router, 100, "feed", 1500);
        (0..100).for_each(|n| _ = open(router, n, []).try_recv_batch(&mut Vec::new(), usize::MAX));
    }),
    ("small retained messages", |router| {
        (0..100_000).for_each(|n| publish(router, &format!("dev/{n}/state"), 2, true));
    }),
    ("deep retained topics", |router| {
        (0..1000).for_each(|n| publish(router, &deep(n, |at| format!("{n}-{at}")), 2, true));
    }),
    ("sessions", |router| (0..50_000).for_each(|n| _ = open(router, n, []))),
    ("long client ids", |router| (0..200).for_each(|n| _ = open(router, format!("{n:65535}"), []))),
    ("a filter for each session", |router| {
        (0..50_000).for_each(|n| _ = open(router, n, [format!("dev/{n}/+")]));
    }),
    ("one filter for all", |router| queue(router, 50_000, "feed", 0)),
    ("many filters", |router| _ = open(router, 0, (0..100_000).map(|n| format!("dev/{n}/cmd")))),
    ("groups", |router| _ = open(router, 0, (0..20_000).map(|n| format!("$share/{n}/jobs")))),
    ("filters of 128 levels", |router| {
        open(router, 0, (0..5000).map(|n| deep(n, |_| "a".to_owned())));
    }),
    ("filters of 128 levels and many shapes", |router| {
        let level = |n: usize, at: usize| ["a", "+"][n >> (at % 13) & 1].to_owned();
        open(router, 0, (0..5000).map(|n| deep(n, |at| level(n, at))));
    }),
    ("filters of long levels", |router| {
        open(router, 0, (0..500).map(|n| deep(n, |at| format!("{n:30}{at}"))));
    }),
];

pub(crate) fn compare_each_load() {
    let ratios = LOADS.iter().map(|&(name, load)| {
        let router = Router::builder().memory_budget(1 << 30).build();
        let before = real_bytes();
        load(&router);
        (0..4).for_each(|_| router.maintain());
        (name, (real_bytes() - before) as f64 / router.stats().memory_used as f64)
    });
    let ratios = Vec::from_iter(ratios);
    assert!(ratios.iter().all(|(_, ratio)| (1.0 / 1.5..1.5).contains(ratio)), "{ratios:#.2?}");
    println!("{ratios:.2?}");
}
