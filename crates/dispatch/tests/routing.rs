//! The router through its public API.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::thread;
use std::time::{Duration, Instant};

use metrics_exporter_prometheus::{Matcher, PrometheusBuilder};
use topicroute_dispatch::metrics::HISTOGRAM_BUCKETS;
use topicroute_dispatch::*;
use topicroute_topic::{SubscriptionFilter, TopicName};

#[derive(Debug, PartialEq)]
struct Number(u64);

impl Payload for Number {
    fn size(&self) -> usize {
        96
    }

    fn is_empty(&self) -> bool {
        false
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

#[test]
fn subscribers_share_one_payload() {
    let router = Router::new();
    let mut sessions = [open(&router, "a", &["farm/barn/#"]), open(&router, "b", &["farm/+/#"])];
    let published = router.publish(message("farm/barn", 1)).unwrap();
    assert_eq!((published.matches, published.reached, published.dropped), (2, 2, 0));
    let [a, b] = sessions.each_mut().map(|session| session.try_recv().unwrap().unwrap());
    assert_eq!(a.topic().as_str(), "farm/barn");
    assert!(std::ptr::eq(a.payload(), b.payload()));
}

#[test]
fn overlapping_subscriptions_merge_in_either_order() {
    let low = ("lab/+", PLAIN.id(SubscriptionId::new(4)));
    let high = ("lab/door", PLAIN.qos(QoS::ExactlyOnce).id(SubscriptionId::new(9)));
    for order in [[low, high], [high, low]] {
        let router = Router::new();
        let (mut session, _between) =
            (open(&router, "a", &[]), open(&router, "b", &["lab/+", "lab/door"]));
        order.iter().for_each(|(text, options)| _ = session.subscribe(filter(text), *options));
        for qos in [QoS::ExactlyOnce, QoS::AtLeastOnce] {
            let published = router.publish(message("lab/door", 0).qos(qos)).unwrap();
            assert_eq!((published.matches, published.reached), (4, 2));
            assert_eq!(only_copy(&mut session), (qos, vec![4, 9]));
        }
        router.publish(message("lab/window", 0).qos(QoS::ExactlyOnce)).unwrap();
        assert_eq!(only_copy(&mut session), (QoS::AtMostOnce, vec![4]));
    }
}

#[test]
fn subscribing_again_replaces_the_options_even_at_the_quota() {
    let router = Router::new();
    let mut session = open_with(&router, "a", &["lab"], SessionOptions::new().max_subscriptions(1));
    let mut publisher = router.publisher();
    for id in [Some(4), Some(268_435_455), None] {
        let options = PLAIN.id(id.map(|id| SubscriptionId::new(id).unwrap()));
        assert_eq!(session.subscribe(filter("lab"), options), Ok(Subscribed::Replaced));
        publisher.publish(message("lab", 0)).unwrap();
        assert_eq!(only_copy(&mut session), (QoS::AtMostOnce, Vec::from_iter(id)));
    }
    let refused = session.subscribe(filter("other"), PLAIN);
    assert!(matches!(refused, Err(SubscribeError::TooManySubscriptions { limit: 1, .. })));
    assert_eq!([0, 268_435_456].map(SubscriptionId::new), [None, None]);
}

#[test]
fn a_warm_publisher_follows_subscribe_and_unsubscribe() {
    let router = Router::new();
    let (mut session, mut publisher) = (open(&router, "a", &[]), router.publisher());
    (0..100).for_each(|_| _ = publisher.publish(message("feed/ab", 0)));
    session.subscribe(filter("feed/+"), PLAIN).unwrap();
    publisher.publish(message("feed/ab", 1)).unwrap();
    assert_eq!(session.unsubscribe(filter("feed/#")), Ok(Unsubscribed::Absent));
    assert_eq!(session.unsubscribe(filter("$share/g/feed/+")), Ok(Unsubscribed::Absent));
    assert_eq!(session.unsubscribe(filter("feed/+")), Ok(Unsubscribed::Removed));
    publisher.publish(message("feed/ab", 2)).unwrap();
    assert_eq!(numbers(&mut session), [1]);
    assert_eq!(router.stats().unmatched, 101);
}

#[test]
fn dollar_names_are_the_brokers_and_groups_are_refused() {
    let router = Router::new();
    let (mut all, mut system) = (open(&router, "a", &["+/#"]), open(&router, "c", &["$SYS/#"]));
    assert_eq!(router.publish(message("$SYS/load", 1)).unwrap_err(), PublishError::ReservedTopic);
    router.publish(message("$SYS/load", 2).by_broker()).unwrap();
    assert_eq!((numbers(&mut all), numbers(&mut system)), (vec![], vec![2]));
    assert_eq!((router.stats().refused, router.stats().publishes), (1, 1));
    assert_eq!(all.subscribe(filter("$share/g/#"), PLAIN), Err(SubscribeError::SharedUnsupported));
}

#[test]
fn a_batch_reports_each_message_in_order() {
    let router = Router::new();
    let mut session = open(&router, "a", &["even/#", "even/+", "$x"]);
    let topics = ["even/a", "odd", "$x"];
    let mut outcomes = Vec::new();
    let messages = (0..100).map(|n| message(topics[n % 3], n as u64));
    router.publisher().publish_batch(messages, |index, result| {
        outcomes.push((index, result.ok().map(|published| published.matches)));
    });
    assert!(outcomes.into_iter().eq((0..100).map(|n| (n, [Some(2), Some(0), None][n % 3]))));
    assert!(numbers(&mut session).into_iter().eq((0..100).step_by(3)));
    let stats = router.stats();
    assert_eq!((stats.publishes, stats.refused, stats.unmatched), (67, 33, 33));
}

#[test]
fn a_slow_consumer_loses_only_its_own_copies() {
    let router = Router::new();
    let small = SessionOptions::new().max_inbox_messages(10);
    let mut slow = open_with(&router, "slow", &["feed"], small.clone());
    let mut quick = open_with(&router, "quick", &["feed"], small);
    for n in 0..100 {
        assert_eq!(router.publish(message("feed", n)).unwrap().dropped, usize::from(n >= 10));
        assert_eq!(numbers(&mut quick), [n]);
    }
    assert!(numbers(&mut slow).into_iter().eq(0..10));
    assert_eq!(router.stats().dropped_for(DropReason::InboxFull), 90);
}

#[test]
fn an_inbox_is_bounded_in_bytes_but_takes_one_message_of_any_size() {
    // Each message counts for 100 bytes, its topic included.
    for (bytes, fitting) in [(300, 3), (299, 2), (1, 1)] {
        let router = Router::new();
        let mut session =
            open_with(&router, "a", &["feed"], SessionOptions::new().max_inbox_bytes(bytes));
        for _ in 0..2 {
            (0..5).for_each(|n| _ = router.publish(message("feed", n)));
            assert!(numbers(&mut session).into_iter().eq(0..fitting));
        }
    }
}

#[test]
fn subscription_ids_count_towards_an_inboxs_bytes() {
    let router = Router::new();
    let mut session = open_with(&router, "a", &[], SessionOptions::new().max_inbox_bytes(207));
    session.subscribe(filter("feed"), PLAIN.id(SubscriptionId::new(1))).unwrap();
    (0..2).for_each(|n| _ = router.publish(message("feed", n)));
    assert_eq!(numbers(&mut session), [0]);
}

#[test]
fn racing_takeovers_leave_one_session_and_fence_each_older_one() {
    let router = Router::<Number>::new();
    let take_over = || {
        let mut previous = router.open("a", SessionOptions::new()).unwrap();
        for _ in 0..20_000 {
            let next = router.open("a", SessionOptions::new()).unwrap();
            assert!(previous.subscribe(filter("feed"), PLAIN).is_err());
            previous = next;
        }
        previous
    };
    let mut last =
        thread::scope(|scope| [(); 3].map(|()| scope.spawn(take_over)).map(|t| t.join().unwrap()));
    assert_eq!(last.iter_mut().filter_map(|session| session.try_recv().ok()).count(), 1);
    assert_eq!(router.stats().sessions, 1);
}

#[test]
fn a_takeover_fences_the_old_handle_and_needs_no_spare_session() {
    let router = Router::builder().max_sessions(1).build();
    let mut old = open(&router, "a", &["feed"]);
    router.publish(message("feed", 1)).unwrap();
    let refused = router.open("b", SessionOptions::new());
    assert!(matches!(refused, Err(OpenError::TooManySessions { limit: 1, .. })));

    let mut new = open(&router, "a", &["other"]);
    assert_eq!(old.try_recv().unwrap_err(), SessionEnded::TakenOver);
    assert_eq!(old.subscribe(filter("x"), PLAIN), Err(SessionEnded::TakenOver.into()));
    assert_eq!(old.unsubscribe(filter("other")), Err(SessionEnded::TakenOver));
    drop(old);
    ["feed", "other"].iter().zip(2..).for_each(|(topic, n)| _ = router.publish(message(topic, n)));
    assert_eq!(numbers(&mut new), [3]);
    let stats = router.stats();
    assert_eq!((stats.sessions, stats.dropped_for(DropReason::SessionEnded)), (1, 1));
}

#[test]
fn a_new_session_never_gets_what_was_matched_for_an_ended_one() {
    let router = Router::new();
    let (mut old, mut new) = (Some(open(&router, "old", &["feed"])), None);
    // Both messages are matched before the first one's outcome hands the slot on.
    router.publisher().publish_batch([message("other", 0), message("feed", 1)], |_, _| {
        if old.take().map(drop).is_some() {
            new = Some(open(&router, "new", &[]));
        }
    });
    assert_eq!(numbers(&mut new.unwrap()), []);
    assert_eq!(router.stats().dropped_for(DropReason::SessionEnded), 1);
}

#[test]
fn ended_sessions_leave_nothing_behind() {
    let router = Router::new();
    let empty = router.stats();
    for n in 0..100_000 {
        open(&router, &n.to_string(), &[&format!("inbox/{n}/reply")]);
    }
    assert_eq!(router.stats(), empty);
}

#[test]
fn the_books_balance_while_a_crowd_leaves() {
    let router = Router::new();
    let small = SessionOptions::new().max_inbox_messages(2);
    let crowd: Vec<_> =
        (0..50_000).map(|n| open_with(&router, &n.to_string(), &["feed"], small.clone())).collect();
    let (mut stayer, gone) = (open(&router, "stayer", &["feed"]), AtomicBool::new(false));
    let mut publisher = router.publisher();
    thread::scope(|scope| {
        scope.spawn(|| (drop(crowd), gone.store(true, Relaxed)));
        for n in (0..).take_while(|&n| n == 0 || !gone.load(Relaxed)) {
            publisher.publish(message("feed", n)).unwrap();
            assert_eq!(numbers(&mut stayer), [n]);
        }
    });
    let stats = router.stats();
    assert_eq!((stats.subscriptions, stats.copies), (1, stats.deliveries + stats.dropped()));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn waiting_consumers_get_each_publishers_messages_in_order() {
    const EACH: u64 = 20_000;
    let router = Router::new();
    let consumers = [1, 7].map(|limit| {
        let mut session = open(&router, &limit.to_string(), &["feed/+", "feed/#"]);
        tokio::spawn(async move {
            let (mut next, mut batch) = ([0, 0], Vec::new());
            while next != [EACH, EACH] {
                assert!(
                    (1..=limit).contains(&session.recv_batch(&mut batch, limit).await.unwrap())
                );
                for copy in batch.drain(..) {
                    let next = &mut next[usize::from(copy.topic().as_str() == "feed/b")];
                    assert_eq!(copy.payload().0, *next);
                    *next += 1;
                }
            }
        })
    });
    for topic in ["feed/a", "feed/b"] {
        let mut publisher = router.publisher();
        thread::spawn(move || (0..EACH).for_each(|n| _ = publisher.publish(message(topic, n))));
    }
    for consumer in consumers {
        let finished = tokio::time::timeout(Duration::from_secs(120), consumer).await;
        finished.expect("a wake-up was missed").unwrap();
    }
}

#[tokio::test]
async fn a_cancelled_wait_loses_nothing_and_a_takeover_ends_a_wait() {
    let router = Router::new();
    let mut session = open(&router, "a", &["feed"]);
    assert!(tokio::time::timeout(Duration::ZERO, session.recv()).await.is_err());
    assert_eq!(session.recv_batch(&mut Vec::new(), 0).await, Ok(0));
    router.publish(message("feed", 1)).unwrap();
    assert_eq!(session.recv().await.unwrap().payload(), &Number(1));

    let waiting = tokio::spawn(async move { session.recv().await });
    tokio::task::yield_now().await;
    let _new = open(&router, "a", &[]);
    assert_eq!(waiting.await.unwrap().unwrap_err(), SessionEnded::TakenOver);
}

#[test]
fn metrics_follow_the_stats_and_the_clock() {
    let with_buckets = |builder: PrometheusBuilder, &(name, buckets): &(&str, &[f64])| {
        builder.set_buckets_for_metric(Matcher::Full(name.to_owned()), buckets).unwrap()
    };
    let recorder =
        HISTOGRAM_BUCKETS.iter().fold(PrometheusBuilder::new(), with_buckets).build_recorder();
    let value = |name: &str| {
        let page = recorder.handle().render();
        let line = page.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
        line.unwrap_or_else(|| panic!("no {name} in {page}")).parse::<f64>().unwrap()
    };
    // A clock that moves a second each time it is read.
    let (start, reads) = (Instant::now(), AtomicU32::new(0));
    let clock = move || start + Duration::from_secs(1) * reads.fetch_add(1, Relaxed);

    let router = Router::builder().clock(clock).build();
    let mut session = open(&router, "a", &["feed", "+"]);
    // With no recorder yet, which must not leave the gauges short.
    router.maintain();

    ::metrics::with_local_recorder(&recorder, || {
        let _full = open_with(&router, "b", &["feed"], SessionOptions::new().max_inbox_messages(0));
        for n in 0..6400 {
            router.publish(message("feed", n)).unwrap();
            numbers(&mut session);
        }
        router.maintain();
        let samples = value("topicroute_fanout_size_count");
        assert!((98.0..=102.0).contains(&samples));
        assert_eq!(value("topicroute_fanout_size_bucket{le=\"2\"}"), samples);
        assert_eq!(value("topicroute_fanout_size_sum"), 2.0 * samples);
        assert_eq!(value("topicroute_match_duration_seconds_sum"), samples);
        assert_eq!(value("topicroute_delivery_latency_seconds_sum"), 2.0 * samples);

        router.publish(message("a/b", 0)).unwrap();
        router.maintain();
        for (name, expected) in [
            ("topicroute_publishes_total", 6401.0),
            ("topicroute_unmatched_publishes_total", 1.0),
            ("topicroute_matches_total", 19_200.0),
            ("topicroute_deliveries_total", 6400.0),
            ("topicroute_dropped_total{reason=\"inbox_full\"}", 6400.0),
            ("topicroute_subscriptions", 3.0),
        ] {
            assert_eq!(value(name), expected, "{name}");
        }
        drop((session, router));
    });
    assert_eq!(value("topicroute_subscriptions"), 0.0, "a dropped router leaves the gauges");
}
