//! Limits, overflow and waiting.

use super::*;

#[test]
fn a_slow_consumer_loses_only_its_own_copies() {
    let router = Router::new();
    let small = SessionOptions::new().max_inbox_messages(10);
    let mut slow = open_with(&router, "slow", &["feed"], small.clone());
    let mut quick = open_with(&router, "quick", &["feed"], small);
    for n in 0..100 {
        assert!(router.publish(message("feed", n)).unwrap().backpressure.is_none());
        assert_eq!(numbers(&mut quick), [n]);
    }
    assert!(numbers(&mut slow).into_iter().eq(90..100));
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
            assert!(numbers(&mut session).into_iter().eq(5 - fitting..5));
        }
    }
}

#[test]
fn subscription_ids_count_towards_an_inboxs_bytes() {
    let router = Router::new();
    let mut session = open_with(&router, "a", &[], SessionOptions::new().max_inbox_bytes(207));
    session.subscribe(filter("feed"), PLAIN.id(SubscriptionId::new(1))).unwrap();
    (0..2).for_each(|n| _ = router.publish(message("feed", n)));
    assert_eq!(numbers(&mut session), [1]);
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

#[test]
fn keep_latest_knows_the_copies_that_came_under_another_policy() {
    let router = Router::new();
    let _older = reliable(&router, "a", "+", inbox_of(40, Overflow::DropOldest));
    send(&router, "temp", 0..5, AtMostOnce);
    send(&router, "alarm", [999], AtMostOnce);
    send(&router, "temp", 5..44, AtMostOnce);
    let mut session = router.resume("a", inbox_of(40, Overflow::KeepLatest)).unwrap();
    send(&router, "temp", [44], AtMostOnce);
    assert!(numbers(&mut session).into_iter().eq([999].into_iter().chain(6..45)));
}

#[test]
fn an_absent_session_loses_its_oldest_copies_and_learns_how_many() {
    let (sender, told) = mpsc::channel();
    let tell =
        move |who: &Identity, missed| sender.send((who.client_id().to_owned(), missed)).unwrap();
    let router = Router::builder().on_missed(tell).build();
    let options = SessionOptions::new().max_inbox_messages(10);
    reliable(&router, "a", "feed", options.clone()).detach().unwrap();
    send(&router, "feed", 0..25, AtLeastOnce);
    (0..3).for_each(|_| router.maintain());
    assert!(told.try_iter().eq([("a".to_owned(), 15)]));

    let mut session = router.resume("a", options).unwrap();
    assert!(numbers(&mut session).into_iter().eq(15..25));
    (0..3).for_each(|_| router.maintain());
    assert_eq!([session.take_missed(), session.take_missed()], [Ok(15), Ok(0)]);
}
