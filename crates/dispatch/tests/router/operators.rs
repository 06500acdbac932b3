//! Who would get a topic, what reached nobody, and the feed of interest.

use super::*;

use std::collections::BTreeSet;

#[test]
fn subscribers_lists_each_matching_subscription_and_changes_nothing() {
    let router = Router::new();
    let _a = open(&router, "a", &["lab/+", "lab/door", "office/#", "$share/g/#"]);
    open(&router, "b", &["$share/g/#", "$share/g/office"]).detach().unwrap();
    let before = router.stats();
    let found = router.subscribers(name("lab/door"));
    let found =
        found.iter().map(|found| (&*found.client_id, found.filter.as_str(), found.is_attached));
    assert!(found.eq([
        ("a", "$share/g/#", true),
        ("a", "lab/+", true),
        ("a", "lab/door", true),
        ("b", "$share/g/#", false)
    ]));
    assert_eq!((router.subscribers(name("$SYS/x")), router.stats()), (vec![], before));
}

#[test]
fn the_sample_of_unmatched_topics_is_recent_and_bounded() {
    let router = Router::new();
    let _session = open(&router, "a", &["plant/#"]);
    (0..1000).for_each(|n| send(&router, &format!("old/{n}"), [0], AtMostOnce));
    let long = "é".repeat(20_000);
    for topic in ["plnat/a", "plant/a", "plnat/a", &format!("x{long}")] {
        send(&router, topic, [0], AtMostOnce);
    }
    let sample = router.unmatched_topics();
    assert_eq!((sample.len(), sample[0].topic.as_str(), sample[0].publishes), (32, "plnat/a", 2));
    assert_eq!(sample.iter().map(|seen| seen.topic.as_str().len()).max(), Some(511));
    assert!(sample.iter().all(|seen| !["plant/a", "old/969"].contains(&seen.topic.as_str())));
}

#[test]
fn the_feed_gives_first_and_last_subscribers_after_its_snapshot() {
    let router = Router::new();
    let (a, b) = (open(&router, "a", &["x", "$share/g/x"]), open(&router, "b", &["x"]));
    let (mut snapshot, mut feed) = router.watch_interest(3);
    snapshot.sort();
    assert_eq!(snapshot, ["$share/g/x", "x"].map(|text| filter(text).to_owned()));

    for text in ["y", "y", "$share/g/x"] {
        b.subscribe(filter(text), PLAIN).unwrap();
    }
    a.end();
    for text in ["y", "x"] {
        b.unsubscribe(filter(text)).unwrap();
    }
    let owned = |text| filter(text).to_owned();
    for event in
        [Interest::First(owned("y")), Interest::Last(owned("y")), Interest::Last(owned("x"))]
    {
        assert_eq!(feed.blocking_recv(PATIENCE), Ok(Some(event)));
    }
    b.detach().unwrap();
    assert_eq!(feed.try_recv(), Ok(None));
    drop(router);
    assert_eq!(feed.try_recv(), Err(FeedEnded::RouterDropped));
}

#[test]
fn a_feed_that_overflows_says_so_and_spares_the_others() {
    let router = Router::new();
    let [(_, mut small), (_, mut large)] = [1, 9].map(|capacity| router.watch_interest(capacity));
    let _session = open(&router, "a", &["x", "y", "z"]);
    assert!(matches!(
        [(); 2].map(|()| small.try_recv()),
        [Ok(Some(_)), Err(FeedEnded::Overflowed)]
    ));
    assert_eq!(std::iter::from_fn(|| large.try_recv().unwrap()).count(), 3);
}

#[test]
fn a_snapshot_taken_under_churn_and_its_events_add_up() {
    let router = Router::new();
    let churn = |seed: u64, done: &AtomicBool| {
        let (mut random, mut sessions) = (fastrand::Rng::with_seed(seed), Vec::new());
        while !done.load(Relaxed) {
            let text = format!("{}f/{}", ["", "$share/g/"][random.usize(..2)], random.u8(..));
            sessions.push(open(&router, &format!("{seed}/{}", random.u8(..)), &[&text]));
            if sessions.len() > 100 {
                sessions.swap_remove(random.usize(..100));
            }
        }
        sessions
    };
    for round in 0..30 {
        let done = &AtomicBool::new(false);
        let (_sessions, (snapshot, mut feed)) = thread::scope(|scope| {
            let churner = scope.spawn(move || churn(round, done));
            while router.stats().sessions < 50 {}
            let watch = router.watch_interest(usize::MAX);
            done.store(true, Relaxed);
            (churner.join().unwrap(), watch)
        });
        let mut known = BTreeSet::from_iter(snapshot);
        while let Some(event) = feed.try_recv().unwrap() {
            match event {
                Interest::First(filter) => assert!(known.insert(filter)),
                Interest::Last(filter) => assert!(known.remove(&filter)),
                _ => unreachable!(),
            }
        }
        let actual = router.export_sessions().flat_map(|session| session.subscriptions);
        assert_eq!(known, actual.map(|(filter, _)| filter).collect());
    }
}
