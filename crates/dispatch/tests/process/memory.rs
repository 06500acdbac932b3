//! What sessions leave behind, by the allocator's own count.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use topicroute_dispatch::{QoS, Router, SessionOptions, SubscriptionOptions};
use topicroute_topic::SubscriptionFilter;

use crate::{ALLOCATOR, message};

const RELIABLE: SubscriptionOptions = SubscriptionOptions::new().qos(QoS::AtLeastOnce);
const HOLDING: SessionOptions = SessionOptions::new().hold_until_settled(true);

/// Its clock is a second later each time that it is read, so that idle inboxes soon free their memory.
fn hasty_router() -> Router {
    let (start, seconds) = (Instant::now(), AtomicU64::new(0));
    let clock = move || start + Duration::from_secs(seconds.fetch_add(1, Relaxed));
    Router::builder().clock(clock).build()
}

/// The bytes in use once the router has done its upkeep.
fn settled_bytes(router: &Router) -> isize {
    (0..100).for_each(|_| router.maintain());
    bytes_in_use()
}

fn bytes_in_use() -> isize {
    let stats = ALLOCATOR.stats();
    stats.bytes_allocated as isize - stats.bytes_deallocated as isize
}

fn filter(text: &str) -> &SubscriptionFilter {
    SubscriptionFilter::new(text).unwrap()
}

pub(crate) fn weigh_one_session() {
    let before = bytes_in_use();
    let router = Router::builder().metrics_label("tenant", "acme").build();
    let mut session = router.open("pump", SessionOptions::new().principal("acme")).unwrap();
    for text in ["plant/+/cmd", "$share/g/jobs/#"] {
        session.subscribe(filter(text), SubscriptionOptions::new()).unwrap();
    }
    router.publish(message("plant/1/cmd", "on").retain(true)).unwrap();
    assert!(session.try_recv().unwrap().is_some());
    let used = settled_bytes(&router) - before;
    assert!(used <= 64 << 10, "{used} bytes");
}

pub(crate) fn end_sessions() {
    let router = hasty_router();
    let visit = |n: usize, retires_group: bool| {
        let session = router.open(&n.to_string(), HOLDING).unwrap();
        let (topic, group) = (format!("inbox/{n}/reply"), format!("$share/{n}/inbox/{n}/reply"));
        router.publish(message(&topic, "stored").retain(true)).unwrap();
        for text in [&topic, &group] {
            session.subscribe(filter(text), RELIABLE).unwrap();
        }
        assert_eq!(router.publish(message(&topic, "").retain(true)).unwrap().reached, 2);
        drop(session);
        assert!(!retires_group || router.retire_group(filter(&group)));
    };
    // The groups that are not retired fill a bounded table. Its two hash maps may each double once
    // more to clear their tombstones, at a moment that depends on their random keys.
    for (retires_group, allowance) in [(true, 4096), (false, 128 << 10)] {
        (100_000..110_000).for_each(|n| visit(n, retires_group));
        let (trie, bytes) = (router.stats().trie, settled_bytes(&router));
        (110_000..160_000).for_each(|n| visit(n, retires_group));
        assert_eq!(router.stats().trie, trie);
        let growth = settled_bytes(&router) - bytes;
        assert!(growth < allowance, "{growth} bytes");
    }
}

pub(crate) fn drain_inboxes() {
    let router = hasty_router();
    let mut sessions =
        Vec::from_iter((0..1000).map(|n| router.open(&n.to_string(), HOLDING).unwrap()));
    sessions.iter().for_each(|session| _ = session.subscribe(filter("feed"), RELIABLE));
    let idle = settled_bytes(&router);
    (0..100).for_each(|_| _ = router.publish(message("feed", "x").qos(QoS::AtLeastOnce)));
    assert!(settled_bytes(&router) - idle > 1_000_000);
    for session in &mut sessions {
        while let Some(copy) = session.try_recv().unwrap() {
            session.settle(copy.receipt().unwrap()).unwrap();
        }
    }
    let growth = settled_bytes(&router) - idle;
    assert!(growth < 4096, "{growth} bytes");
}
