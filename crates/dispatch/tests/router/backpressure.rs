//! Slowing publishers, and the stalls that let them go on.

use super::*;

const SMALL: SessionOptions = SessionOptions::new().max_inbox_messages(400);

fn press(router: &Router<Number>, topic: &str) -> Backpressure {
    let publish = |n| router.publish(message(topic, n).qos(AtLeastOnce)).unwrap().backpressure;
    (0..100_000).find_map(publish).expect("somebody falls behind")
}

#[test]
fn default_options_keep_every_copy_for_a_publisher_that_ignores_backpressure() {
    let router = TestClock::new().builder().build();
    let mut session = reliable(&router, "a", "feed", SessionOptions::new());
    send(&router, "feed", 0..200_000, AtLeastOnce);
    assert!(numbers(&mut session).into_iter().eq(0..200_000));
    assert_eq!(router.stats().dropped(), 0);
}

#[test]
fn large_messages_from_many_publishers_all_arrive() {
    for (overflow, qos) in [(Overflow::Backpressure, AtMostOnce), (Overflow::Reliable, AtLeastOnce)]
    {
        let router = TestClock::new().builder().build();
        let mut session = reliable(&router, "a", "feed", SessionOptions::new().overflow(overflow));
        send(&router, "feed", [15_000_000; 5], qos);
        assert_eq!(numbers(&mut session).len(), 5);
    }
}

#[test]
fn a_slow_subscriber_slows_only_the_publishers_of_its_reliable_copies() {
    let router = TestClock::new().builder().build();
    let mut slow = reliable(&router, "slow", "feed", SMALL);
    slow.subscribe(filter("casual"), PLAIN).unwrap();
    let _quick = reliable(&router, "quick", "other", SMALL);
    let mut pressure = press(&router, "feed");
    assert_eq!((slow.queued(), slow.is_behind()), (Ok(201), true));
    for (topic, qos) in [("feed", AtMostOnce), ("casual", AtLeastOnce), ("other", AtLeastOnce)] {
        assert!(router.publish(message(topic, 0).qos(qos)).unwrap().backpressure.is_none());
    }
    for (credit, is_over) in [(99, false), (1, true)] {
        slow.try_recv_batch(&mut Vec::new(), credit).unwrap();
        assert_eq!(pressure.blocking_wait(Duration::ZERO), is_over);
    }
}

#[test]
fn a_silent_subscriber_stalls_and_overflows_until_it_reads_again() {
    for text in ["feed", "$share/g/feed"] {
        let clock = TestClock::new();
        let router = clock.builder().build();
        let mut session = reliable(&router, "a", text, SMALL);
        let mut pressure = press(&router, "feed");
        assert!(!pressure.blocking_wait(Duration::ZERO));
        clock.advance(1);
        assert!(pressure.blocking_wait(Duration::ZERO));
        for n in 201..1000 {
            let published = router.publish(message("feed", n).qos(AtLeastOnce)).unwrap();
            assert!(published.backpressure.is_none());
        }
        assert_eq!((router.stats().stalls, session.take_missed()), (1, Ok(600)));
        assert_eq!(next(&mut session).payload().0, 600);
        send(&router, "feed", 1000..2000, AtLeastOnce);
        assert!(numbers(&mut session).into_iter().eq(601..2000));
    }
}

#[test]
fn a_subscriber_stalls_if_it_takes_under_fifty_copies_in_five_seconds() {
    for (each_half_second, stalls) in [(4, 1), (6, 0)] {
        let clock = TestClock::new();
        let router = clock.builder().build();
        let mut session = reliable(&router, "a", "feed", SMALL);
        send(&router, "feed", 0..1000, AtLeastOnce);
        for _ in 0..30 {
            clock.advance_by(Duration::from_millis(500));
            session.try_recv_batch(&mut Vec::new(), each_half_second).unwrap();
            send(&router, "feed", [0], AtLeastOnce);
        }
        assert_eq!((router.stats().stalls, router.stats().dropped().min(1)), (stalls, stalls));
    }
}

#[test]
fn progress_on_one_large_message_is_no_stall() {
    let clock = TestClock::new();
    let router = clock.builder().build();
    let session = reliable(&router, "a", "feed", SMALL);
    let mut pressure = press(&router, "feed");
    for _ in 0..30 {
        clock.advance_by(Duration::from_millis(500));
        session.report_progress(64 << 10);
        assert!(!pressure.blocking_wait(Duration::ZERO));
    }
}

#[test]
fn maintain_wakes_the_publishers_of_a_stalled_subscriber() {
    let clock = TestClock::new();
    let router = clock.builder().build();
    let _session = reliable(&router, "a", "feed", SMALL);
    let (mut pressure, (sender, woken)) = (press(&router, "feed"), mpsc::channel());
    assert!(poll_once(&mut pressure, &waker(move || sender.send(()).unwrap())).is_pending());
    for (wait, wakes) in [(0, 0), (1, 1)] {
        clock.advance(wait);
        router.maintain();
        assert_eq!(woken.try_iter().count(), wakes);
    }
}

#[test]
fn a_session_that_prefers_loss_slows_nobody() {
    let router = Router::new();
    let mut session = reliable(&router, "a", "feed", SMALL.slow_publishers(false));
    let publish = |n| router.publish(message("feed", n).qos(AtLeastOnce)).unwrap();
    assert!((0..1000).all(|n| publish(n).backpressure.is_none()));
    assert!(numbers(&mut session).into_iter().eq(600..1000));
}

#[tokio::test]
async fn send_keeps_pace_with_a_subscriber_on_the_same_thread() {
    for budget in [1 << 30, 40_000] {
        let router = TestClock::new().builder().memory_budget(budget).build();
        let mut session = reliable(&router, "a", "feed", SMALL);
        let reader = tokio::spawn(async move {
            for n in 0..5000 {
                assert_eq!(session.recv().await.unwrap().payload().0, n);
                assert!(session.queued().unwrap() <= 201);
            }
        });
        for n in 0..5000 {
            assert_eq!(router.send(message("feed", n).qos(AtLeastOnce)).await.unwrap().reached, 1);
        }
        reader.await.unwrap();
    }
}

#[tokio::test]
async fn send_outlasts_a_subscriber_that_never_reads_though_nobody_maintains() {
    let router = Router::new();
    let _frozen = reliable(&router, "a", "feed", SMALL);
    let mut publisher = router.publisher();
    for n in 0..1000 {
        let sent = publisher.send(message("feed", n).qos(AtLeastOnce));
        tokio::time::timeout(PATIENCE, sent).await.unwrap().unwrap();
    }
    assert_eq!((router.stats().stalls, router.stats().dropped()), (1, 600));
}

#[test]
fn two_clients_that_flood_each_other_both_finish() {
    let router = &Router::new();
    let sessions = ["a", "b"].map(|id| reliable(router, id, id, SMALL));
    thread::scope(|scope| {
        for (mut session, other) in sessions.into_iter().zip(["b", "a"]) {
            scope.spawn(move || {
                // It reads only between bursts, so each waits for the other until one has stalled.
                for n in 0..2000 {
                    let sent = router.blocking_send(message(other, n).qos(AtLeastOnce), PATIENCE);
                    assert!(sent.unwrap().backpressure.is_none());
                    if n % 1000 == 999 {
                        assert!(numbers(&mut session).is_sorted());
                    }
                }
                session.detach().unwrap();
            });
        }
    });
    assert!(router.stats().stalls > 0);
    assert_balanced(router);
}

#[test]
fn backpressure_runs_from_the_soft_limit_and_ends_at_half() {
    let router = Router::new();
    let mut session = reliable(&router, "a", "feed", inbox_of(8, Overflow::Backpressure));
    let mut results = Vec::from_iter((0..9).map(|n| router.publish(message("feed", n)).unwrap()));
    let seen = results.iter().map(|result| (result.backpressure.is_some(), result.dropped));
    assert!(seen.eq((0..9).map(|n| (n >= 4, 0))));

    let mut pressure = results[4].backpressure.take().unwrap();
    for left in (2..9).rev() {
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
