//! The router through its public API.

mod aliases;
mod backpressure;
mod budget;
mod callbacks;
mod expiry;
mod groups;
mod histories;
mod inboxes;
mod incidents;
mod inspection;
mod journal;
mod layers;
mod limits;
mod model;
mod nodes;
mod operators;
mod persistence;
mod policy;
mod promise;
mod publishing;
mod retained;
mod rights;
mod sessions;
mod stress;
mod workers;

use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Wake, Waker};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use topicroute_dispatch::QoS::{AtLeastOnce, AtMostOnce, ExactlyOnce};
use topicroute_dispatch::*;
use topicroute_topic::{Limits, SubscriptionFilter, TopicFilter, TopicName};

/// A payload of 96 bytes, unless it is `EMPTY` or at least `LARGE`, which makes it that many.
/// From `CLAIM` up, it has as many as it is above that.
#[derive(Clone, Debug, PartialEq)]
struct Number(u64);

const EMPTY: u64 = u64::MAX;
const LARGE: u64 = 1 << 20;
const CLAIM: u64 = 1 << 62;

impl Payload for Number {
    fn size(&self) -> usize {
        match self.0 {
            EMPTY => 0,
            CLAIM.. => (self.0 - CLAIM) as usize,
            LARGE.. => self.0 as usize,
            _ => 96,
        }
    }

    fn is_empty(&self) -> bool {
        self.size() == 0
    }
}

const PLAIN: SubscriptionOptions = SubscriptionOptions::new();

fn filter(text: &str) -> &SubscriptionFilter {
    SubscriptionFilter::new(text).unwrap()
}

fn message(topic: &str, number: u64) -> Message<'_, Number> {
    Message::new(TopicName::new(topic).unwrap(), Number(number))
}

fn open(router: &Router<Number>, id: &str, filters: &[&str]) -> Session<Number> {
    open_with(router, id, filters, SessionOptions::new())
}

fn open_with(
    router: &Router<Number>,
    id: &str,
    filters: &[&str],
    options: SessionOptions,
) -> Session<Number> {
    let session = router.open(id, options).unwrap();
    for text in filters {
        assert_eq!(session.subscribe(filter(text), PLAIN), Ok(Subscribed::New));
    }
    session
}

fn numbers(session: &mut Session<Number>) -> Vec<u64> {
    std::iter::from_fn(|| session.try_recv().unwrap()).map(|copy| copy.payload().0).collect()
}

fn only_copy(session: &mut Session<Number>) -> (QoS, Vec<u32>) {
    let copy = session.try_recv().unwrap().unwrap();
    assert!(session.try_recv().unwrap().is_none());
    let mut ids: Vec<_> = copy.subscription_ids().iter().map(|id| id.get()).collect();
    ids.sort();
    (copy.qos(), ids)
}

const HOLDING: SessionOptions = SessionOptions::new().hold_until_settled(true);

/// Long enough that only a missed wake-up or a deadlock runs it out.
const PATIENCE: Duration = Duration::from_secs(120);

fn name(text: &str) -> &TopicName {
    TopicName::new(text).unwrap()
}

fn inbox_of(messages: usize, overflow: Overflow) -> SessionOptions {
    SessionOptions::new().max_inbox_messages(messages).overflow(overflow)
}

/// Opens a session with one subscription at QoS 2.
fn reliable(
    router: &Router<Number>,
    id: &str,
    text: &str,
    options: SessionOptions,
) -> Session<Number> {
    let session = router.open(id, options).unwrap();
    session.subscribe(filter(text), PLAIN.qos(ExactlyOnce)).unwrap();
    session
}

fn send(router: &Router<Number>, topic: &str, numbers: impl IntoIterator<Item = u64>, qos: QoS) {
    numbers.into_iter().for_each(|n| _ = router.publish(message(topic, n).qos(qos)).unwrap());
}

fn retain(router: &Router<Number>, topic: &str, number: u64) {
    router.publish(message(topic, number).retain(true)).unwrap();
}

fn next(session: &mut Session<Number>) -> Delivery<Number> {
    session.try_recv().unwrap().expect("a copy is waiting")
}

/// Checks the router's counts against what its inboxes really have.
fn assert_balanced(router: &Router<Number>) {
    let queued: usize = router.export_sessions().map(|session| session.copies.len()).sum();
    let stats = router.stats();
    assert_eq!(stats.copies, stats.deliveries + stats.dropped() + queued as u64, "{stats:?}");
    assert_eq!((stats.queued, stats.queued_bytes == 0), (queued, queued == 0));
}

fn waker(on_wake: impl Fn() + Send + Sync + 'static) -> Waker {
    struct Task<F>(F);
    impl<F: Fn()> Wake for Task<F> {
        fn wake(self: Arc<Self>) {
            (self.0)();
        }
    }
    Arc::new(Task(on_wake)).into()
}

fn poll_once<T>(future: impl Future<Output = T>, waker: &Waker) -> Poll<T> {
    pin!(future).poll(&mut Context::from_waker(waker))
}

#[derive(Clone)]
struct TestClock(Instant, Arc<AtomicU64>);

impl TestClock {
    fn new() -> Self {
        Self(Instant::now(), Arc::default())
    }

    fn advance(&self, seconds: u64) {
        self.advance_by(Duration::from_secs(seconds));
    }

    fn advance_by(&self, time: Duration) {
        self.1.fetch_add(time.as_millis() as u64, Relaxed);
    }

    fn builder(&self) -> RouterBuilder<Number> {
        Router::builder().clock(self.clone())
    }
}

impl Clock for TestClock {
    fn now(&self) -> Instant {
        self.0 + Duration::from_millis(self.1.load(Relaxed))
    }

    fn wall(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + seconds(1_800_000_000) + (self.now() - self.0)
    }
}

fn seconds(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}
