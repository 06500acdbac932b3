//! Opening, resuming, taking over and ending.

use super::*;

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
fn the_books_balance_while_a_crowd_leaves() {
    let router = Router::new();
    let small = SessionOptions::new().max_inbox_messages(2);
    let crowd: Vec<_> = (0..50_000)
        .map(|n| open_with(&router, &n.to_string(), &["feed", "$share/g/feed"], small.clone()))
        .collect();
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

#[test]
fn a_detached_session_collects_copies_and_resumes_in_order() {
    let router = Router::builder().max_sessions(1).build();
    let first = router.resume("a", SessionOptions::new()).unwrap();
    first.subscribe(filter("feed"), PLAIN).unwrap();
    let (key, was_resumed) = (first.key(), first.is_resumed());
    send(&router, "feed", 0..2, AtMostOnce);
    let detached = first.detach().unwrap();
    send(&router, "feed", 2..4, AtMostOnce);
    assert_eq!(router.stats().detached_sessions, 1);

    let mut second = router.resume("a", SessionOptions::new()).unwrap();
    assert_eq!((was_resumed, second.is_resumed(), second.key()), (false, true, key));
    assert!(!router.end_detached(detached), "a late timer must not end a resumed session");
    assert_eq!((numbers(&mut second), router.stats().detached_sessions), (vec![0, 1, 2, 3], 0));

    let again = second.detach().unwrap();
    assert_eq!([detached, again, again].map(|d| router.end_detached(d)), [false, true, false]);
    assert!(!Router::<Number>::new().end_detached(again));
    assert!(!router.resume("a", SessionOptions::new()).unwrap().is_resumed());
}

#[test]
fn unsettled_copies_come_again_first_with_the_same_receipts() {
    let router = Router::new();
    let mut old = reliable(&router, "a", "feed", HOLDING);
    send(&router, "feed", 0..3, AtLeastOnce);
    send(&router, "feed", [3], AtMostOnce);
    send(&router, "feed", [4], ExactlyOnce);
    let receipts = [(); 4].map(|()| next(&mut old).receipt());
    assert_eq!((receipts[3], old.settle(receipts[1].unwrap())), (None, Ok(true)));

    let mut new = router.resume("a", HOLDING).unwrap();
    assert_eq!(old.settle(receipts[0].unwrap()), Err(SessionEnded::TakenOver));
    assert_eq!(old.detach(), Err(SessionEnded::TakenOver));
    let copies = [(); 3].map(|()| next(&mut new));
    let seen = copies.each_ref().map(|copy| (copy.payload().0, copy.is_redelivery()));
    assert_eq!(seen, [(0, true), (2, true), (4, false)]);
    assert_eq!([copies[0].receipt(), copies[1].receipt()], [receipts[0], receipts[2]]);
    assert_eq!(
        [1, 0, 0].map(|at| new.settle(receipts[at].unwrap())),
        [Ok(false), Ok(true), Ok(false)]
    );

    // A connection that holds nothing settles what was held by receiving it.
    let mut last = router.resume("a", SessionOptions::new()).unwrap();
    assert_eq!((numbers(&mut last), last.queued()), (vec![2, 4], Ok(0)));
    assert_eq!(router.stats().deliveries, 5);
}

#[test]
fn dropping_a_handle_ends_or_detaches_as_asked() {
    let (router, lasting) = (Router::new(), SessionOptions::new().detach_on_drop(true));
    drop([open(&router, "a", &["feed"]), open_with(&router, "b", &["feed"], lasting.clone())]);
    open_with(&router, "c", &["feed"], lasting.clone()).end();
    let session = open_with(&router, "d", &[], lasting);
    let detached = session.when_detached();
    assert!(!router.end_detached(detached));
    drop(session);
    assert!(router.end_detached(detached));
    assert!(router.export_sessions().map(|session| session.client_id).eq(["b"]));
}

#[test]
fn the_broker_can_end_any_session_and_its_slot_is_reused() {
    let router = Router::new();
    for detaches in [false, true] {
        let mut session =
            open_with(&router, "a", &["feed"], SessionOptions::new().detach_on_drop(detaches));
        assert_eq!(session.key().index(), 0);
        send(&router, "feed", [1], AtMostOnce);
        assert!(router.end("a") && !router.end("a"));
        let newer = open(&router, "a", &[]);
        assert_eq!(session.try_recv().unwrap_err(), SessionEnded::ByBroker);
        newer.detach().unwrap();
        assert!(router.end("a"));
    }
    let stats = router.stats();
    assert_eq!((stats.sessions, stats.detached_sessions, stats.subscriptions), (0, 0, 0));
    assert_eq!(stats.dropped_for(DropReason::SessionEnded), 2);
}

#[test]
fn a_copy_that_cannot_be_sent_is_counted() {
    let router = Router::new();
    let mut session = reliable(&router, "a", "feed", HOLDING);
    for qos in [AtMostOnce, AtLeastOnce] {
        send(&router, "feed", [1], qos);
        let copy = next(&mut session);
        session.discard(copy).unwrap();
    }
    assert_eq!(
        (router.stats().dropped_for(DropReason::Undeliverable), session.queued()),
        (2, Ok(0))
    );
    assert_balanced(&router);
}

#[test]
fn a_resumed_session_outlives_a_handle_that_is_dropped() {
    let router = Router::new();
    for (options, survivors) in
        [HOLDING, HOLDING.session_expiry(seconds(0)), HOLDING.detach_on_drop(false)]
            .into_iter()
            .zip([1, 0, 0])
    {
        let session = router.resume("a", options).unwrap();
        session.subscribe(filter("feed"), PLAIN).unwrap();
        send(&router, "feed", [1], AtMostOnce);
        drop(session);
        let stats = router.stats();
        assert_eq!([stats.detached_sessions, stats.subscriptions, stats.queued], [survivors; 3]);
    }
}
