//! Limits, overflow, backpressure, the budget, expiry and waiting.

use super::*;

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
    router.publish(message("feed", 1)).unwrap();
    assert_eq!(session.recv().await.unwrap().payload(), &Number(1));

    // With no credit, a waiting copy does not end the wait either.
    router.publish(message("feed", 2)).unwrap();
    for credit in [0, 1] {
        let waiting =
            tokio::spawn(async move { session.recv_batch(&mut Vec::new(), credit).await });
        tokio::task::yield_now().await;
        session = open(&router, "a", &[]);
        assert_eq!(waiting.await.unwrap(), Err(SessionEnded::TakenOver));
    }
}

#[test]
fn drop_oldest_gives_up_qos_0_first_and_keeps_the_order() {
    let router = Router::new();
    let mut session = reliable(&router, "a", "feed", inbox_of(100, Overflow::DropOldest));
    (0..150).for_each(|n| send(&router, "feed", [n], QoS::new(n as u8 % 2).unwrap()));
    assert!(numbers(&mut session).into_iter().eq((0..150).filter(|n| n % 2 == 1 || *n >= 100)));

    send(&router, "feed", 0..110, AtLeastOnce);
    assert_eq!(router.publish(message("feed", 999)).unwrap().dropped, 1);
    assert!(numbers(&mut session).into_iter().eq(10..110));
    assert_eq!(router.stats().dropped_for(DropReason::InboxFull), 61);
}

#[test]
fn keep_latest_drops_nothing_until_full_and_then_what_is_superseded() {
    let router = Router::new();
    let mut session = reliable(&router, "a", "+", inbox_of(3, Overflow::KeepLatest));
    send(&router, "busy", 0..3, AtMostOnce);
    assert_eq!(numbers(&mut session), [0, 1, 2]);
    send(&router, "rare", [7], AtMostOnce);
    send(&router, "busy", 10..100, AtMostOnce);
    assert_eq!(numbers(&mut session), [7, 98, 99]);
    ["a", "b", "c", "d"]
        .iter()
        .zip(0..)
        .for_each(|(topic, n)| send(&router, topic, [n], AtMostOnce));
    assert_eq!(numbers(&mut session), [1, 2, 3]);
    let dropped =
        [DropReason::Superseded, DropReason::InboxFull].map(|r| router.stats().dropped_for(r));
    assert_eq!(dropped, [88, 1]);
}

#[test]
fn disconnect_fails_the_handle_and_keeps_the_queue_for_a_resume() {
    let (router, options) = (Router::new(), inbox_of(2, Overflow::Disconnect));
    let mut session = reliable(&router, "a", "feed", options.clone());
    send(&router, "feed", 0..5, AtMostOnce);
    assert_eq!(session.try_recv().unwrap_err(), SessionEnded::Overflowed);
    session.detach().unwrap();
    send(&router, "feed", [5], AtMostOnce);
    assert_eq!(numbers(&mut router.resume("a", options).unwrap()), [0, 1]);
    assert_eq!((router.stats().overflow_disconnects, router.stats().dropped()), (1, 4));
}

#[test]
fn backpressure_runs_from_the_soft_limit_to_the_hard_and_ends_at_half() {
    let router = Router::new();
    let mut session = reliable(&router, "a", "feed", inbox_of(8, Overflow::Backpressure));
    let mut results = Vec::from_iter((0..9).map(|n| router.publish(message("feed", n)).unwrap()));
    let seen = results.iter().map(|result| (result.backpressure.is_some(), result.dropped));
    assert!(seen.eq((0..9).map(|n| (n >= 4, usize::from(n == 8)))));

    let mut pressure = results[4].backpressure.take().unwrap();
    for left in (2..8).rev() {
        assert!(!pressure.blocking_wait(Duration::ZERO));
        next(&mut session);
        assert_eq!(session.queued(), Ok(left));
    }
    assert!(pressure.blocking_wait(Duration::ZERO) && pressure.blocking_wait(Duration::ZERO));
}

#[test]
fn a_session_that_goes_away_exerts_no_backpressure() {
    let router = Router::new();
    for detaches in [false, true] {
        let options =
            inbox_of(4, Overflow::Backpressure).soft_limit_percent(0).detach_on_drop(detaches);
        let session = reliable(&router, "a", "feed", options);
        let mut pressure = router.publish(message("feed", 0)).unwrap().backpressure.unwrap();
        drop(session);
        assert!(pressure.blocking_wait(Duration::ZERO));
        assert!((0..9).all(|n| router.publish(message("feed", n)).unwrap().backpressure.is_none()));
    }
}

#[test]
fn a_takeover_ends_backpressure_only_if_its_options_leave_room() {
    let same = inbox_of(4, Overflow::Backpressure);
    let (larger, lossy) = (inbox_of(12, Overflow::Backpressure), inbox_of(4, Overflow::DropNewest));
    for text in ["feed", "$share/g/feed"] {
        for (options, leaves_room) in [(&same, false), (&larger, true), (&lossy, true)] {
            let router = Router::new();
            let _older = reliable(&router, "a", text, same.clone());
            let mut pressures = (0..3).map(|n| router.publish(message("feed", n)).unwrap());
            let mut pressure = pressures.find_map(|published| published.backpressure).unwrap();

            let mut newer = router.resume("a", options.clone()).unwrap();
            newer.subscribe(filter(text), PLAIN).unwrap();
            assert_eq!(pressure.blocking_wait(Duration::ZERO), leaves_room, "{text} {options:?}");
            assert_eq!(numbers(&mut newer), [0, 1, 2]);
            assert!(pressure.blocking_wait(Duration::ZERO));
        }
    }
}

#[test]
fn a_publisher_that_heeds_backpressure_loses_nothing_of_any_size() {
    let router = Router::new();
    let options = inbox_of(2, Overflow::Backpressure).max_inbox_bytes(1000);
    let mut session = reliable(&router, "a", "feed", options);
    let sent = Vec::from_iter((0..3000).map(|n| if n % 7 == 0 { LARGE + n } else { n }));
    thread::scope(|scope| {
        scope.spawn(|| {
            let (mut publisher, mut rest) =
                (router.publisher(), sent.iter().map(|&n| message("feed", n)).collect());
            let check = |_, result: Result<Published, _>| assert_eq!(result.unwrap().reached, 1);
            while let Some(mut pressure) = publisher.publish_until_backpressure(&mut rest, check) {
                assert!(pressure.blocking_wait(PATIENCE));
            }
        });
        for &n in &sent {
            assert_eq!(session.blocking_recv(PATIENCE).unwrap().unwrap().payload().0, n);
        }
    });
    assert_eq!(session.blocking_recv_batch(&mut Vec::new(), 5, Duration::from_millis(1)), Ok(0));
}

#[test]
fn the_largest_inboxes_shed_first_each_by_its_own_policy() {
    let router = Router::builder().memory_budget(100_000).build();
    let mut small = open(&router, "small", &["small"]);
    let mut first = open(&router, "first", &["big"]);
    let mut last =
        open_with(&router, "last", &["big"], SessionOptions::new().overflow(Overflow::DropOldest));
    send(&router, "small", 0..50, AtMostOnce);
    for n in 0..5000 {
        send(&router, "big", [n], AtMostOnce);
        assert!(router.stats().queued_bytes <= 100_000 + 512);
    }
    assert_balanced(&router);
    assert_eq!(router.stats().dropped(), router.stats().dropped_for(DropReason::MemoryBudget));
    assert!(numbers(&mut small).into_iter().eq(0..50));
    let (first, last) = (numbers(&mut first), numbers(&mut last));
    assert!(first[..200].iter().copied().eq(0..200) && first.is_sorted(), "{first:?}");
    assert!(last.len() > 200 && last.iter().copied().eq(5000 - last.len() as u64..5000));
}

#[test]
fn a_large_message_counts_once_against_the_budget_and_held_copies_count_too() {
    let router = Router::builder().memory_budget(3 << 20).build();
    let mut crowd =
        Vec::from_iter((0..1000).map(|n| reliable(&router, &n.to_string(), "firmware", HOLDING)));
    send(&router, "firmware", [LARGE, LARGE], AtLeastOnce);
    crowd.iter_mut().for_each(|session| assert_eq!(numbers(session).len(), 2));
    assert_eq!((router.stats().dropped(), router.stats().queued_bytes >> 20), (0, 2));

    let mut modest = open(&router, "modest", &["other"]);
    send(&router, "other", [LARGE], AtMostOnce);
    assert!(router.stats().queued_bytes <= 3 << 20);
    assert_eq!((numbers(&mut modest), router.stats().dropped()), (vec![LARGE], 1000));
    assert_balanced(&router);
}

#[test]
fn expired_copies_are_dropped_and_the_rest_say_what_is_left() {
    let clock = TestClock::new();
    let router = clock.builder().build();
    let mut session = reliable(&router, "a", "feed", HOLDING);
    for lifetime in [10, 4, 5, u64::MAX] {
        router.publish(message("feed", 0).qos(AtLeastOnce).expires_in(seconds(lifetime))).unwrap();
    }
    clock.advance(4);
    let left = [(); 3].map(|()| next(&mut session).time_left(clock.now()));
    assert_eq!(left, [Some(seconds(6)), Some(seconds(1)), None]);

    // Delivery of these has begun, so they no longer expire [MQTT-3.3.2-5].
    clock.advance(100);
    router.maintain();
    assert_eq!(numbers(&mut router.resume("a", HOLDING).unwrap()).len(), 3);
    assert_eq!(router.stats().dropped_for(DropReason::Expired), 1);
}

#[test]
fn expired_copies_make_way_and_upkeep_finds_them_unread() {
    let clock = TestClock::new();
    let router = clock.builder().build();
    let mut session = reliable(&router, "a", "feed", inbox_of(3, Overflow::DropNewest));
    for (n, lifetime) in [(0, Some(1)), (1, None), (2, Some(5))] {
        router.publish(message("feed", n).expires_in(lifetime.map(seconds))).unwrap();
    }
    clock.advance(1);
    assert_eq!(router.publish(message("feed", 3)).unwrap().reached, 1);
    for (wait, queued) in [(3, 3), (1, 2)] {
        clock.advance(wait);
        router.maintain();
        assert_eq!(session.queued(), Ok(queued));
    }
    assert_eq!(numbers(&mut session), [1, 3]);
}

#[test]
fn a_copy_that_could_never_fit_evicts_nothing() {
    let router = Router::new();
    let mut session = reliable(
        &router,
        "a",
        "feed",
        HOLDING.max_inbox_bytes(1000).overflow(Overflow::DropOldest),
    );
    send(&router, "feed", 0..4, AtLeastOnce);
    next(&mut session);
    send(&router, "feed", [LARGE], AtLeastOnce);
    assert_eq!(numbers(&mut session), [1, 2, 3]);
}
