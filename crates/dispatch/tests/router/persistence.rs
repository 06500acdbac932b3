//! Export and restore.

use super::*;

fn restore(
    router: &Router<Number>,
    sessions: impl IntoIterator<Item = SavedSession<Number>>,
) -> Vec<Result<Detached, OpenError>> {
    let mut results = Vec::new();
    let options = HOLDING.max_inbox_messages(2).max_subscriptions(1);
    router.restore_sessions(
        sessions.into_iter().map(|saved| (saved, options.clone())),
        |_, result| results.push(result),
    );
    results
}

#[test]
fn a_restored_router_exports_and_delivers_as_the_original_would() {
    let clock = TestClock::new();
    let (old, new) = (clock.builder().build(), clock.builder().max_groups(0).build());
    for n in 0..5 {
        let message = Message::new(name(["r/0", "r/1", "r/2", "r/3", "$r"][n]), Number(n as u64));
        old.publish(
            message.retain(true).qos(AtLeastOnce).sender("s").by_broker().expires_in(seconds(99)),
        )
        .unwrap();
    }
    let mut session = reliable(&old, "a", "r/+", HOLDING);
    for (text, id) in [("live/+", 1), ("live/#", 2), ("$share/g/live/x", 3)] {
        session
            .subscribe(filter(text), PLAIN.qos(AtLeastOnce).id(SubscriptionId::new(id)))
            .unwrap();
    }
    old.publish(message("live/x", 10).qos(ExactlyOnce).expires_in(seconds(30))).unwrap();
    session.subscribe(filter("r/3"), PLAIN).unwrap();
    send(&old, "live/y", [11], AtMostOnce);
    for () in [(); 2] {
        next(&mut session);
    }
    clock.advance(10);

    old.export_retained().for_each(|message| new.store_retained(&message).unwrap());
    assert!(restore(&new, old.export_sessions())[0].is_ok());
    assert!(new.export_retained().eq(old.export_retained()) && new.stats().retained == 5);
    assert_eq!(new.export_session("a").unwrap(), old.export_session("a").unwrap());
    assert_eq!((new.stats().detached_sessions, new.export_session("b")), (1, None));

    let [from_old, from_new] = [&old, &new].map(|router| {
        let mut session = router.resume("a", HOLDING).unwrap();
        send(router, "live/x", [12], AtMostOnce);
        let copies = Vec::from_iter(std::iter::from_fn(|| session.try_recv().unwrap()));
        assert!(copies.iter().map(|copy| copy.payload().0).eq([0, 1, 2, 3, 10, 10, 3, 11, 12, 12]));
        assert_balanced(router);
        Vec::from_iter(copies.iter().map(|copy| {
            format!("{copy:?} {} {:?}", copy.is_redelivery(), copy.time_left(clock.now()))
        }))
    });
    assert_eq!(from_old, from_new);
}

#[test]
fn a_session_that_cannot_be_restored_does_not_stop_the_rest() {
    let router = Router::builder().max_sessions(2).build();
    let live = open(&router, "a", &["feed"]);
    let results = restore(&router, ["a", "b", "c"].map(SavedSession::new));
    assert!(matches!(
        results[..],
        [Err(OpenError::AlreadyOpen), Ok(_), Err(OpenError::TooManySessions { .. })]
    ));
    assert!(live.queued().is_ok() && router.end_detached(results[1].clone().unwrap()));
}

#[test]
fn odd_records_lose_no_copy() {
    let (router, mut saved) = (Router::new(), SavedSession::new("a"));
    for (n, receipt) in [(0, Some(9)), (1, Some(12)), (2, None), (3, Some(2))] {
        let mut copy = SavedCopy::new(Arc::new(SavedMessage::new(name("t").to_owned(), Number(n))));
        (copy.qos, copy.receipt) = (AtLeastOnce, receipt.and_then(Receipt::new));
        saved.copies.push(copy);
    }
    saved.subscriptions = vec![(filter("$share/g/t").to_owned(), PLAIN.no_local(true)); 2];
    saved.replays =
        ["absent", "$share/g/t"].map(|text| SavedReplay::new(filter(text).to_owned())).into();
    retain(&router, "t", 7);
    restore(&router, [saved]);
    assert_eq!(numbers(&mut router.resume("a", HOLDING).unwrap()), [3, 0, 1, 2]);
    assert_balanced(&router);
}

#[test]
fn receipts_are_kept_in_any_order_and_refused_if_one_comes_twice() {
    let saved = |receipts: [u64; 2]| {
        let mut saved = SavedSession::new("a");
        saved.copies.extend(receipts.map(|receipt| {
            let message = SavedMessage::new(name("t").to_owned(), Number(receipt));
            let mut copy = SavedCopy::new(Arc::new(message));
            (copy.qos, copy.receipt) = (AtLeastOnce, Receipt::new(receipt));
            copy
        }));
        saved
    };
    let router = Router::new();
    let results = restore(&router, [saved([7, 7]), saved([7, 3])]);
    assert!(matches!(results[..], [Err(OpenError::DuplicateReceipt { receipt: 7, .. }), Ok(_)]));
    let mut session = router.resume("a", HOLDING).unwrap();
    for receipt in [3, 7] {
        let copy = next(&mut session);
        assert_eq!(
            (copy.payload().0, copy.receipt(), copy.is_redelivery()),
            (receipt, Receipt::new(receipt), true)
        );
    }
}

#[test]
fn sessions_restored_one_by_one_share_their_messages_or_count_what_does_not_fit() {
    let with_budget = |bytes| Router::builder().memory_budget(bytes).build();
    let old = with_budget(250 << 20);
    let roomy = SessionOptions::new().max_inbox_bytes(usize::MAX);
    (0..100).for_each(|n| _ = reliable(&old, &n.to_string(), "feed", roomy.clone()).detach());
    send(&old, "feed", [LARGE; 200], AtLeastOnce);
    for (budget, restored) in [(250 << 20, 20_000), (100 << 20, 0)] {
        let new = with_budget(budget);
        let results = old.export_sessions().flat_map(|saved| restore(&new, [saved]));
        let refused = results
            .filter(|it| matches!(it, Err(OpenError::OverBudget { copies: 200, .. })))
            .count();
        assert_eq!(
            (new.stats().queued, refused * 200, new.stats().dropped()),
            (restored, 20_000 - restored, 0)
        );
    }
}

#[test]
fn an_export_after_a_shutdown_has_every_accepted_copy_and_only_lasting_sessions() {
    let (clock, lasting) = (TestClock::new(), HOLDING.session_expiry(seconds(60)));
    let (old, new) = (clock.builder().build(), clock.builder().build());
    let _clean = reliable(&old, "clean", "feed", HOLDING);
    let session = reliable(&old, "lasting", "feed", lasting.clone().max_inbox_messages(1 << 30));
    let accepted = thread::scope(|scope| {
        let publish = |n: &u64| old.publish(message("feed", *n).qos(AtLeastOnce)).is_ok();
        let publisher = scope.spawn(move || (0..).take_while(publish).count());
        while old.stats().publishes < 100 {}
        old.shut_down();
        clock.advance(50);
        assert_eq!(restore(&new, old.export_sessions()).len(), 1);
        publisher.join().unwrap()
    });
    assert_eq!(session.queued(), Err(SessionEnded::ShutDown));
    assert_eq!(old.resume("lasting", lasting).unwrap_err(), OpenError::ShutDown);
    assert!((accepted..=accepted + 1).contains(&new.stats().queued));
    for (wait, sessions) in [(9, 1), (1, 0)] {
        clock.advance(wait);
        new.maintain();
        assert_eq!(new.stats().sessions, sessions);
    }
}

#[test]
fn a_large_message_stays_one_message() {
    let [old, new] = [(); 2].map(|()| Router::builder().memory_budget(2 << 20).build());
    (0..100).for_each(|n| _ = open(&old, &n.to_string(), &["firmware"]).detach());
    send(&old, "firmware", [LARGE], AtMostOnce);
    restore(&new, old.export_sessions());
    assert_eq!(new.stats().queued, 100);
    assert!((LARGE as usize..=old.stats().queued_bytes).contains(&new.stats().queued_bytes));
}

#[test]
fn an_export_under_traffic_has_each_lasting_session_once_with_its_copies_in_order() {
    let (router, done) = (Router::new(), AtomicBool::new(false));
    let options = inbox_of(50, Overflow::DropOldest);
    let _lasting = Vec::from_iter(
        (0..20).map(|n| open_with(&router, &format!("s{n}"), &["feed"], options.clone())),
    );
    thread::scope(|scope| {
        scope.spawn(|| {
            for n in 0..20_000 {
                let _passing = open(&router, "passing", &["feed"]);
                send(&router, "feed", [n], AtMostOnce);
            }
            done.store(true, Relaxed);
        });
        while !done.load(Relaxed) {
            let lasting = router.export_sessions().filter(|saved| saved.client_id != "passing");
            let in_order = |saved: &SavedSession<Number>| {
                saved.copies.is_sorted_by(|a, b| a.message.payload.0 + 1 == b.message.payload.0)
            };
            assert_eq!(lasting.filter(in_order).count(), 20);
        }
    });
}

#[test]
fn receipts_go_on_rising_after_a_restore() {
    let [old, new] = [(); 2].map(|()| Router::new());
    let mut session = reliable(&old, "a", "feed", HOLDING);
    send(&old, "feed", 0..2, AtLeastOnce);
    let settled = next(&mut session).receipt().unwrap();
    session.settle(settled).unwrap();
    restore(&new, old.export_sessions());
    assert!(next(&mut new.resume("a", HOLDING).unwrap()).receipt() > Some(settled));
}
