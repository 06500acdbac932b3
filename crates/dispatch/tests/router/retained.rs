//! Retained messages and their replay.

use super::*;

fn replay(router: &Router<Number>, text: &str) -> Vec<u64> {
    numbers(&mut open(router, "reader", &[text]))
}

#[test]
fn retain_handling_says_how_often_and_a_replay_has_the_flag_and_the_id() {
    let router = Router::new();
    router.publish(message("cfg", 1).retain(true).qos(ExactlyOnce)).unwrap();
    for (handling, replays) in [(0, 2), (1, 1), (2, 0)] {
        let (mut session, id) = (open(&router, "a", &[]), SubscriptionId::new(5).unwrap());
        let options =
            PLAIN.qos(AtLeastOnce).id(id).retain_handling(RetainHandling::new(handling).unwrap());
        (0..2).for_each(|_| _ = session.subscribe(filter("cfg"), options));
        let mut copies = Vec::new();
        assert_eq!(session.try_recv_batch(&mut copies, 9), Ok(replays));
        assert!(
            copies
                .iter()
                .all(|c| c.retain() && c.subscription_ids() == [id] && c.qos() == AtLeastOnce)
        );
    }
}

#[test]
fn a_live_copy_keeps_the_flag_only_under_retain_as_published() {
    let router = Router::new();
    let mut sessions = ["a", "b"].map(|id| open(&router, id, &["cfg"]));
    sessions[1].subscribe(filter("+"), PLAIN.retain_as_published(true)).unwrap();
    for retain in [true, false] {
        router.publish(message("cfg", 1).retain(retain)).unwrap();
        assert_eq!(sessions.each_mut().map(|session| next(session).retain()), [false, retain]);
    }
}

#[test]
fn a_retained_message_replaces_the_last_and_an_empty_one_deletes_it() {
    let router = Router::new();
    let mut live = open(&router, "live", &["cfg/fan"]);
    for (topic, n) in [("cfg", 1), ("cfg", 2), ("cfg/fan", 3), ("cfg/fan", EMPTY)] {
        retain(&router, topic, n);
    }
    send(&router, "cfg", [4, EMPTY], AtMostOnce);
    assert_eq!((replay(&router, "cfg/#"), numbers(&mut live)), (vec![2], vec![3, EMPTY]));
    assert_eq!((router.stats().retained, router.stats().retained_bytes), (1, 99));

    retain(&router, "cfg/fan/speed", 5);
    router.publish(message("$SYS/up", 6).retain(true).by_broker()).unwrap();
    assert_eq!(
        ["cfg/+/#", "#", "$SYS/+"].map(|text| replay(&router, text)),
        [vec![5], vec![2, 5], vec![6]]
    );
}

#[test]
fn a_replay_larger_than_the_inbox_arrives_whole_and_ahead_of_live_copies() {
    let router = Router::new();
    (0..1000).for_each(|n| retain(&router, &format!("t/{n:03}"), n));
    let mut session = open_with(&router, "a", &["early"], inbox_of(4, Overflow::DropNewest));
    send(&router, "early", [5000], AtMostOnce);
    session.subscribe(filter("t/+"), PLAIN).unwrap();
    send(&router, "t/000", [6000], AtMostOnce);
    assert_eq!([(); 2].map(|()| next(&mut session).payload().0), [5000, 0]);
    retain(&router, "t/500", 7000);

    let mut session = router.resume("a", SessionOptions::new()).unwrap();
    assert!(numbers(&mut session).into_iter().eq((1..500).chain(501..1000).chain([6000, 7000])));
    assert_eq!((router.stats().replays, router.stats().dropped()), (999, 0));
}

#[test]
fn a_replay_leaves_half_the_inbox_for_live_copies() {
    let router = Router::new();
    for n in 0..10 {
        router.publish(message(&n.to_string(), n).retain(true).qos(AtLeastOnce)).unwrap();
    }
    for options in [HOLDING.max_inbox_messages(8), HOLDING.max_inbox_bytes(8 * 97)] {
        let (mut session, mut copies) = (reliable(&router, "a", "#", options), Vec::new());
        for (round, expected) in [4, 4, 2 + 2, 0].into_iter().enumerate() {
            assert_eq!(session.try_recv_batch(&mut copies, 100), Ok(expected));
            send(&router, "x", (round < 2).then_some(0), AtMostOnce);
            copies
                .drain(..)
                .filter_map(|copy| copy.receipt())
                .for_each(|receipt| _ = session.settle(receipt));
        }
    }
    assert_eq!(router.stats().dropped(), 0);
}

#[test]
fn shedding_the_copies_around_a_replay_leaves_it_ahead_of_later_ones() {
    let router = Router::builder().memory_budget(100_000).build();
    retain(&router, "cfg", 1);
    let mut session = open(&router, "a", &["big"]);
    router.publish(message("big", 0)).unwrap();
    let other = open(&router, "b", &["other"]);
    send(&router, "big", 0..600, AtMostOnce);
    session.subscribe(filter("cfg"), PLAIN).unwrap();
    send(&router, "other", 0..20, AtMostOnce);
    assert!(session.queued().unwrap() < 600 && other.queued() == Ok(20));
    send(&router, "cfg", [2], AtMostOnce);
    assert!(numbers(&mut session).ends_with(&[1, 2]));
}

#[test]
fn unsubscribing_ends_a_replay_and_subscribing_over_and_over_is_bounded() {
    let router = Router::new();
    retain(&router, "cfg", 1);
    let mut session = open(&router, "a", &["cfg", "+"]);
    session.unsubscribe(filter("+")).unwrap();
    assert_eq!(numbers(&mut session), [1]);
    (0..1000).for_each(|_| _ = session.subscribe(filter("cfg"), PLAIN));
    assert_eq!(numbers(&mut session), [1; 16]);
}

#[test]
fn no_local_withholds_a_clients_own_retained_message() {
    let router = Router::new();
    for (sender, n) in [("a", 1), ("b", 2)] {
        router.publish(message(sender, n).retain(true).sender(sender)).unwrap();
    }
    let mut session = open(&router, "a", &[]);
    session.subscribe(filter("#"), PLAIN.no_local(true)).unwrap();
    assert_eq!(numbers(&mut session), [2]);
}

#[test]
fn retained_messages_expire_and_then_free_their_quota() {
    let clock = TestClock::new();
    let router = clock.builder().max_retained_messages(2).build();
    let store = |topic, n, lifetime| {
        router.publish(message(topic, n).retain(true).expires_in(seconds(lifetime)))
    };
    for (topic, n, lifetime) in [("a", 0, 1), ("a", 1, 10), ("b", 2, 5)] {
        store(topic, n, lifetime).unwrap();
    }
    clock.advance(5);
    assert_eq!(replay(&router, "#"), [1]);
    assert!(store("c", 3, 100).is_ok());
    clock.advance(5);
    router.maintain();
    assert_eq!((router.stats().retained, router.stats().retained_expired), (1, 2));
}

#[test]
fn a_message_over_the_quota_is_refused_whole_and_a_replacement_is_not() {
    for builder in
        [Router::builder().max_retained_messages(1), Router::builder().max_retained_bytes(97)]
    {
        let router = builder.build();
        let mut live = open(&router, "live", &["#"]);
        let store = |topic, n| router.publish(message(topic, n).retain(true)).map(drop);
        assert_eq!([store("a", 1), store("a", 2)], [Ok(()), Ok(())]);
        assert!(matches!(store("b", 3), Err(PublishError::RetainedFull { .. })));
        assert_eq!([store("b", EMPTY), store("a", EMPTY), store("b", 4)], [Ok(()), Ok(()), Ok(())]);
        assert_eq!((numbers(&mut live), router.stats().refused), (vec![1, 2, EMPTY, EMPTY, 4], 1));
    }
}

#[tokio::test]
async fn a_long_fruitless_replay_lets_other_tasks_run() {
    let router = Router::new();
    // Both of the filter's last levels are common, so the index cannot leap far.
    (0..20_000).for_each(|n| {
        retain(&router, &format!("t/{:05}/{}", n, ["a/x", "b/y"][n as usize % 2]), n)
    });
    retain(&router, "t/z/a/y", 7);
    let mut session = open(&router, "a", &["t/+/a/y"]);
    let other = tokio::spawn(async {});
    assert_eq!(session.recv().await.unwrap().payload().0, 7);
    assert!(other.is_finished());
}

#[test]
fn subscribing_during_retained_publishes_gives_each_value_once_in_order_and_ends_on_the_stored_one()
{
    let (router, done) = (Router::new(), AtomicBool::new(false));
    // A wide audience keeps each publish in progress for longer.
    let _crowd =
        Vec::from_iter((0..20).map(|n| {
            open_with(&router, &n.to_string(), &["t"], inbox_of(1, Overflow::DropNewest))
        }));
    retain(&router, "t", 0);
    thread::scope(|scope| {
        scope.spawn(|| {
            (1..60_000).for_each(|n| retain(&router, "t", n));
            done.store(true, Relaxed);
        });
        while !done.load(Relaxed) {
            let before = router.retained(TopicFilter::new("t").unwrap()).next().unwrap().payload.0;
            let mut session = open(&router, "reader", &["t"]);
            let first = session.blocking_recv(PATIENCE).unwrap().unwrap().payload().0;
            assert!(first >= before);
            for expected in (first + 1..60_000).take(3) {
                assert_eq!(session.blocking_recv(PATIENCE).unwrap().unwrap().payload().0, expected);
            }
        }
    });
}

#[test]
fn racing_retained_publishes_leave_a_subscriber_with_the_stored_value() {
    let router = Router::new();
    let mut session = open(&router, "a", &["t"]);
    for _ in 0..300 {
        let publish = |from: u64| (from..from + 20).for_each(|n| retain(&router, "t", n));
        thread::scope(|scope| _ = [0, 100].map(|from| scope.spawn(move || publish(from))));
        assert_eq!(numbers(&mut session).last(), replay(&router, "t").last());
    }
}

#[test]
fn a_value_that_a_replay_skipped_arrives_though_the_inbox_overflows() {
    for overflow in [Overflow::Reliable, Overflow::DropOldest, Overflow::KeepLatest] {
        let router = Router::new();
        (10..30).for_each(|n| retain(&router, &format!("t/{n}"), n));
        let mut session = open_with(&router, "a", &["t/+", "other/+"], inbox_of(100, overflow));
        session.try_recv_batch(&mut Vec::new(), 10).unwrap();
        retain(&router, "t/29", 99);
        (100..1000).for_each(|n| send(&router, &format!("other/{n}"), [n], AtMostOnce));
        assert!(numbers(&mut session).into_iter().eq((20..29).chain([99]).chain(900..1000)));
        assert_balanced(&router);
    }
}
