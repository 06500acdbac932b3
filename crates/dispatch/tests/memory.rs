//! What sessions leave behind, by the allocator's own count. It is one test, as the count is global.

use std::alloc::System;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};
use topicroute_dispatch::{Message, QoS, Router, SessionOptions, SubscriptionOptions};
use topicroute_topic::{SubscriptionFilter, TopicName};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

/// A clock that is a second later each time that it is read, so that idle inboxes soon free their memory.
fn hasty_clock() -> impl Fn() -> Instant + Send + Sync + 'static {
    let (start, seconds) = (Instant::now(), AtomicU64::new(0));
    move || start + Duration::from_secs(seconds.fetch_add(1, Relaxed))
}

/// The bytes in use once the router has done its upkeep.
fn settled_bytes(router: &Router<&'static str>) -> isize {
    (0..100).for_each(|_| router.maintain());
    bytes_in_use()
}

fn bytes_in_use() -> isize {
    let stats = ALLOCATOR.stats();
    stats.bytes_allocated as isize - stats.bytes_deallocated as isize
}

fn a_router_with_one_session_is_small() {
    let before = bytes_in_use();
    let router = Router::builder().metrics_label("tenant", "acme").build();
    let mut session = router.open("pump", SessionOptions::new().principal("acme")).unwrap();
    for text in ["plant/+/cmd", "$share/g/jobs/#"] {
        session
            .subscribe(SubscriptionFilter::new(text).unwrap(), SubscriptionOptions::new())
            .unwrap();
    }
    let message = Message::new(TopicName::new("plant/1/cmd").unwrap(), "on").retain(true);
    router.publish(message).unwrap();
    assert!(session.try_recv().unwrap().is_some());
    let used = settled_bytes(&router) - before;
    println!("a router with one session: {used} bytes");
    assert!(used <= 64 << 10);
}

#[test]
fn ended_sessions_and_drained_inboxes_give_their_memory_back() {
    a_router_with_one_session_is_small();
    let router = Router::builder().clock(hasty_clock()).build();
    let options = SubscriptionOptions::new().qos(QoS::AtLeastOnce);
    let holding = SessionOptions::new().hold_until_settled(true);
    let visit = |n: usize| {
        let (session, topic) =
            (router.open(&n.to_string(), holding.clone()).unwrap(), format!("inbox/{n}/reply"));
        let message = |payload| Message::new(TopicName::new(&topic).unwrap(), payload).retain(true);
        router.publish(message("stored")).unwrap();
        for text in [&topic, &format!("$share/{n}/{topic}")] {
            session.subscribe(SubscriptionFilter::new(text).unwrap(), options).unwrap();
        }
        assert_eq!(router.publish(message("")).unwrap().reached, 2);
    };
    // Enough to fill the table of groups that have lost their members.
    (100_000..110_000).for_each(visit);
    let (trie, bytes) = (router.stats().trie, settled_bytes(&router));
    (110_000..210_000).for_each(visit);
    assert_eq!(router.stats().trie, trie);
    assert!(settled_bytes(&router) - bytes < 4096);

    let mut sessions =
        Vec::from_iter((0..1000).map(|n| router.open(&n.to_string(), holding.clone()).unwrap()));
    sessions.iter().for_each(|session| {
        _ = session.subscribe(SubscriptionFilter::new("feed").unwrap(), options)
    });
    let idle = settled_bytes(&router);
    (0..100).for_each(|_| {
        _ = router.publish(Message::new(TopicName::new("feed").unwrap(), "x").qos(QoS::AtLeastOnce))
    });
    assert!(settled_bytes(&router) - idle > 1_000_000);
    for session in &mut sessions {
        while let Some(copy) = session.try_recv().unwrap() {
            session.settle(copy.receipt().unwrap()).unwrap();
        }
    }
    assert!(settled_bytes(&router) - idle < 4096);
}
