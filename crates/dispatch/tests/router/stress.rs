//! Everything at once on real threads, with the books balanced at the end.

use std::collections::HashSet;
use std::sync::Mutex;

use super::*;

const PUBLISHERS: u64 = 2;
const EACH: u64 = 30_000;

/// What was settled, by the number that says who published it and when.
type Settled = Vec<u64>;

fn publish_all(router: &Router<Number>, publisher: u64) -> usize {
    let (mut handle, mut copies) = (router.publisher(), 0);
    let numbers = Vec::from_iter((0..EACH).map(|n| n * PUBLISHERS + publisher));
    for (burst, numbers) in numbers.chunks(5).enumerate() {
        let messages = numbers.iter().map(|&n| message("feed", n).qos(AtLeastOnce));
        let mut results = Vec::new();
        if burst % 2 == 0 {
            handle.publish_batch(messages, |_, result| results.push(result));
        } else {
            results.extend(messages.map(|message| handle.publish(message)));
        }
        for published in results.into_iter().map(Result::unwrap) {
            copies += published.reached + published.dropped;
            assert!(
                published.backpressure.is_none_or(|mut wait| wait.blocking_wait(PATIENCE)),
                "never relieved"
            );
        }
    }
    copies
}

fn assert_in_order(settled: &Settled) {
    for publisher in 0..PUBLISHERS {
        assert!(settled.iter().filter(|&n| n % PUBLISHERS == publisher).is_sorted_by(|a, b| a < b));
    }
}

/// Sleeps until it has had every message, so one missed wake-up stops it and the publishers.
fn consume_all(
    router: &Router<Number>,
    mut session: Session<Number>,
    options: &SessionOptions,
) -> Settled {
    let (mut settled, mut batch, mut random) =
        (Vec::new(), Vec::new(), fastrand::Rng::with_seed(1));
    while settled.len() < (PUBLISHERS * EACH) as usize {
        let count = session.blocking_recv_batch(&mut batch, random.usize(1..9), PATIENCE).unwrap();
        assert!(count > 0, "a wake-up was missed");
        for copy in batch.drain(..) {
            if copy.receipt().is_some() && random.u8(..50) == 0 {
                session = router.resume(session.client_id(), options.clone()).unwrap();
                break;
            }
            assert!(copy.receipt().is_none_or(|receipt| session.settle(receipt) == Ok(true)));
            settled.push(copy.payload().0);
        }
    }
    settled
}

/// A group member that settles some copies, hands some back, and is ended with others in hand.
fn work_unreliably(router: &Router<Number>, seed: u64, done: &AtomicBool) -> Settled {
    let (mut settled, mut random, mut batch) =
        (Vec::new(), fastrand::Rng::with_seed(seed), Vec::new());
    while !done.load(Relaxed) {
        // Both workers use both ids, so they also take each other over.
        let id = ["w0", "w1"][random.usize(..2)];
        let mut session =
            if random.bool() { router.open(id, HOLDING) } else { router.resume(id, HOLDING) }
                .unwrap();
        _ = session.subscribe(filter("$share/g/feed"), PLAIN.qos(AtLeastOnce));
        _ = session.blocking_recv_batch(&mut batch, 20, Duration::from_millis(1));
        for copy in batch.drain(..) {
            match random.u8(..4) {
                0 => _ = router.hand_back(copy),
                1 => {}
                _ if session.settle(copy.receipt().unwrap()) == Ok(true) => {
                    settled.push(copy.payload().0)
                }
                _ => {}
            }
        }
        if random.bool() {
            _ = session.detach();
        }
    }
    settled
}

#[test]
fn every_copy_is_received_queued_or_dropped_and_none_twice_or_out_of_order() {
    let (router, done) = (&Router::new(), &AtomicBool::new(false));
    let patient = inbox_of(32, Overflow::Backpressure);
    let strict = [patient.clone(), patient.hold_until_settled(true)];
    let strict = Vec::from_iter(strict.iter().enumerate().map(|(n, options)| {
        (reliable(router, &format!("strict{n}"), "feed", options.clone()), options)
    }));
    let lossy = [Overflow::DropNewest, Overflow::DropOldest, Overflow::KeepLatest];
    let mut lossy = lossy.map(|policy| {
        (reliable(router, &format!("{policy:?}"), "+", inbox_of(40, policy)), Vec::new())
    });
    // It never reads, and keeps the group alive with room for everything.
    let anchor =
        reliable(router, "anchor", "$share/g/feed", inbox_of(1 << 20, Overflow::DropNewest));

    let from_group = Mutex::new(Vec::new());
    let (routed, complete) = thread::scope(|scope| {
        let strict = strict
            .into_iter()
            .map(|(session, options)| scope.spawn(|| consume_all(router, session, options)));
        let strict = Vec::from_iter(strict);
        for seed in 0..2 {
            let from_group = &from_group;
            scope.spawn(move || {
                let settled = work_unreliably(router, seed, done);
                from_group.lock().unwrap().extend(settled);
            });
        }
        let publishers =
            Vec::from_iter((0..PUBLISHERS).map(|n| scope.spawn(move || publish_all(router, n))));
        while !publishers.iter().all(|publisher| publisher.is_finished()) {
            lossy.iter_mut().for_each(|(session, settled)| settled.extend(numbers(session)));
            router.maintain();
            thread::sleep(Duration::from_millis(2));
        }
        done.store(true, Relaxed);
        let routed: usize = publishers.into_iter().map(|thread| thread.join().unwrap()).sum();
        (routed, Vec::from_iter(strict.into_iter().map(|thread| thread.join().unwrap())))
    });

    let mut from_group = from_group.into_inner().unwrap();
    let plain = complete.iter().chain(lossy.iter().map(|(_, settled)| settled));
    let settled = from_group.len()
        + plain.inspect(|settled| assert_in_order(settled)).map(Vec::len).sum::<usize>();
    let (stats, sessions) = (router.stats(), Vec::from_iter(router.export_sessions()));
    let queued: usize = sessions.iter().map(|session| session.copies.len()).sum();
    assert_eq!((routed as u64, stats.deliveries), (6 * PUBLISHERS * EACH, settled as u64));
    assert_eq!(routed, settled + queued + stats.dropped() as usize);
    assert!(stats.hand_backs > 0 && stats.backpressured > 0 && anchor.queued().is_ok());

    let waiting =
        sessions.iter().flat_map(|session| &session.copies).filter(|copy| copy.group.is_some());
    from_group.extend(waiting.map(|copy| copy.message.payload.0));
    let distinct = HashSet::<_>::from_iter(&from_group).len();
    assert_eq!(
        [from_group.len(), distinct],
        [(PUBLISHERS * EACH) as usize; 2],
        "one copy of each for the group"
    );
    assert_balanced(router);
}

#[test]
fn the_budget_holds_and_the_books_balance_while_threads_publish_and_drain() {
    let router = &Router::builder().memory_budget(200_000).build();
    let mut sessions = Vec::from_iter(
        (0..8).map(|n| reliable(router, &n.to_string(), "feed", HOLDING.slow_publishers(false))),
    );
    thread::scope(|scope| {
        let publishers =
            Vec::from_iter((0..PUBLISHERS).map(|n| scope.spawn(move || publish_all(router, n))));
        let mut seen = Vec::new();
        while !publishers.iter().all(|publisher| publisher.is_finished()) {
            seen.extend(numbers(&mut sessions[0]));
            // Each publisher may be one batch past the budget.
            assert!(router.stats().queued_bytes < 220_000);
        }
        assert_in_order(&seen);
    });
    assert!(router.stats().dropped_for(DropReason::MemoryBudget) > 0);
    assert_balanced(router);
}

#[test]
fn threads_beyond_those_with_counters_of_their_own_lose_no_count() {
    let (router, start) = (Router::new(), std::sync::Barrier::new(200));
    std::thread::scope(|scope| {
        for _ in 0..200 {
            scope.spawn(|| {
                start.wait();
                (0..2000).for_each(|number| _ = router.publish(message("nobody", number)));
            });
        }
    });
    assert_eq!(router.stats().publishes, 400_000);
}
