//! Workers, split handles, and settling many copies at once.

use std::collections::BTreeSet;

use super::*;

fn ready(worker: &mut Worker<Number>) -> Vec<usize> {
    std::iter::from_fn(|| worker.try_ready()).collect()
}

fn take(session: &mut Session<Number>, credit: usize) -> Vec<u64> {
    let mut copies = Vec::new();
    session.try_recv_batch(&mut copies, credit).unwrap();
    copies.iter().map(|copy| copy.payload().0).collect()
}

/// A worker with a session for each filter, whose token is its position.
fn serving(router: &Router<Number>, filters: &[&str]) -> (Worker<Number>, Vec<Session<Number>>) {
    let worker = router.worker();
    let sessions = filters.iter().enumerate().map(|(token, text)| {
        let mut session = reliable(router, &token.to_string(), text, SessionOptions::new());
        worker.add(&mut session, token).unwrap();
        session
    });
    let sessions = sessions.collect();
    (worker, sessions)
}

#[test]
fn a_worker_yields_each_session_with_copies_once_until_it_has_received() {
    let router = Router::new();
    let (mut worker, mut sessions) = serving(&router, &["a", "b", "c"]);
    assert_eq!(ready(&mut worker), []);
    send(&router, "c", [1, 2], AtMostOnce);
    send(&router, "a", [3], AtMostOnce);
    assert_eq!(ready(&mut worker), [2, 0]);
    send(&router, "c", [4], AtMostOnce);
    assert_eq!(ready(&mut worker), []);
    assert_eq!(take(&mut sessions[2], 10), [1, 2, 4]);
    assert_eq!(ready(&mut worker), []);
    send(&router, "c", [5], AtMostOnce);
    assert_eq!(ready(&mut worker), [2]);
}

#[test]
fn a_busy_session_goes_to_the_back_of_the_line() {
    let router = Router::new();
    let (mut worker, mut sessions) = serving(&router, &["busy", "quiet"]);
    send(&router, "busy", 0..6, AtMostOnce);
    send(&router, "quiet", [9], AtMostOnce);
    let mut turns = Vec::new();
    while let Some(token) = worker.try_ready() {
        turns.push(take(&mut sessions[token], 2));
    }
    assert_eq!(turns, [vec![0, 1], vec![9], vec![2, 3], vec![4, 5]]);
}

#[test]
fn a_session_with_no_credit_is_yielded_only_when_its_handle_fails() {
    let router = Router::new();
    let (mut worker, mut sessions) = serving(&router, &["a"]);
    assert_eq!(take(&mut sessions[0], 0), []);
    send(&router, "a", [1], AtMostOnce);
    assert_eq!(ready(&mut worker), []);
    let mut successor = router.resume("0", SessionOptions::new()).unwrap();
    assert_eq!(ready(&mut worker), [0]);
    assert_eq!(sessions[0].try_recv().unwrap_err(), SessionEnded::TakenOver);
    assert_eq!(worker.add(&mut sessions[0], 0), Err(SessionEnded::TakenOver));

    send(&router, "a", [2], AtMostOnce);
    assert_eq!((ready(&mut worker), numbers(&mut successor)), (vec![], vec![1, 2]));
}

#[test]
fn a_worker_hears_of_every_end_but_one_that_its_owner_asked_for() {
    let router = Router::new();
    let (mut worker, mut sessions) = serving(&router, &["a", "b", "c", "d"]);
    send(&router, "d", [1], AtMostOnce);
    drop(sessions.pop());
    sessions.pop().unwrap().detach().unwrap();
    assert_eq!(ready(&mut worker), []);
    let _clean_start = open(&router, "1", &[]);
    assert_eq!(ready(&mut worker), [1]);
    let mut small = open_with(&router, "small", &["e"], inbox_of(1, Overflow::Disconnect));
    worker.add(&mut small, 7).unwrap();
    send(&router, "e", [1, 2], AtMostOnce);
    assert_eq!(ready(&mut worker), [7]);
    assert_eq!(small.try_recv().unwrap_err(), SessionEnded::Overflowed);
}

#[test]
fn a_session_moves_between_workers_with_its_copies() {
    let router = Router::new();
    let ((mut first, mut sessions), mut second) = (serving(&router, &["a"]), router.worker());
    let session = &mut sessions[0];
    send(&router, "a", [1], AtMostOnce);
    second.add(session, 8).unwrap();
    second.add(session, 9).unwrap();
    send(&router, "a", [2], AtMostOnce);
    assert_eq!((ready(&mut first), ready(&mut second)), (vec![], vec![9]));
    assert_eq!((first.remove(session), second.remove(session)), (false, true));
    assert_eq!(take(session, 1), [1]);
    assert_eq!(ready(&mut second), []);
    first.add(session, 3).unwrap();
    drop(second);
    assert_eq!(ready(&mut first), [3]);
    drop(first);
    send(&router, "a", [3], AtMostOnce);
    assert_eq!(numbers(session), [2, 3]);
}

#[test]
fn replays_redeliveries_and_copies_handed_back_make_a_session_ready() {
    let router = Router::new();
    let (mut worker, mut sessions) = serving(&router, &["$share/g/jobs"]);
    (0..300).for_each(|number| retain(&router, &format!("state/{number}"), number));
    sessions[0].subscribe(filter("state/#"), PLAIN).unwrap();
    let mut replayed = BTreeSet::new();
    while let Some(token) = worker.try_ready() {
        replayed.extend(take(&mut sessions[token], 7));
    }
    assert_eq!(replayed, (0..300).collect());

    let mut member = reliable(&router, "member", "$share/g/jobs", HOLDING);
    send(&router, "jobs", [1, 2], AtLeastOnce);
    assert_eq!((ready(&mut worker), numbers(&mut sessions[0]).len()), (vec![0], 1));
    let held = numbers(&mut member);
    let mut member = router.resume("member", HOLDING).unwrap();
    worker.add(&mut member, 1).unwrap();
    assert_eq!((ready(&mut worker), take(&mut member, 9)), (vec![1], held.clone()));
    member.end();
    assert_eq!((ready(&mut worker), take(&mut sessions[0], 9)), (vec![0], held));
    assert_balanced(&router);
}

#[test]
fn a_worker_sleeps_until_a_session_is_ready() {
    let (router, wakes) = (Router::new(), Arc::new(AtomicU64::new(0)));
    let (mut worker, _sessions) = serving(&router, &["a", "a"]);
    assert_eq!(worker.blocking_ready(Duration::from_millis(1)), None);
    let count = Arc::clone(&wakes);
    let waker = waker(move || _ = count.fetch_add(1, Relaxed));
    assert!(poll_once(worker.ready(), &waker).is_pending());
    assert_eq!(wakes.load(Relaxed), 0);
    send(&router, "a", [1, 2], AtMostOnce);
    assert_eq!(wakes.load(Relaxed), 1);
    assert!(poll_once(worker.ready(), &waker).is_ready());
}

#[test]
fn a_worker_that_is_never_idle_lets_other_tasks_run() {
    let router = Router::new();
    let (mut worker, mut sessions) = serving(&router, &["a"]);
    send(&router, "a", 0..1000, AtMostOnce);
    let is_woken = Arc::new(AtomicBool::new(false));
    let flag = Arc::clone(&is_woken);
    let waker = waker(move || flag.store(true, Relaxed));
    while let Poll::Ready(token) = poll_once(worker.ready(), &waker) {
        take(&mut sessions[token], 1);
    }
    assert!(is_woken.load(Relaxed) && sessions[0].queued().unwrap() > 0);
}

#[test]
fn sessions_that_keep_moving_between_threads_lose_and_reorder_nothing() {
    const EACH: u64 = 3000;
    const SESSIONS: usize = 150;
    let router = &Router::new();
    let options = inbox_of(64, Overflow::Backpressure);
    let sessions =
        (0..SESSIONS).map(|n| (open_with(router, &n.to_string(), &["a"], options.clone()), 0));
    let ((to_first, first), (to_second, second)) = (mpsc::channel(), mpsc::channel());
    sessions.for_each(|session| to_first.send(session).unwrap());
    let finished = &AtomicU64::new(0);
    let serve = |arrivals: mpsc::Receiver<(Session<Number>, u64)>, other: mpsc::Sender<_>| {
        let (mut worker, mut own, started) = (router.worker(), slab::Slab::new(), Instant::now());
        while finished.load(Relaxed) < SESSIONS as u64 {
            assert!(started.elapsed() < PATIENCE, "a session was never yielded");
            for arrival in arrivals.try_iter() {
                let token = own.insert(arrival);
                worker.add(&mut own[token].0, token).unwrap();
            }
            let Some(token) = worker.blocking_ready(Duration::from_millis(1)) else { continue };
            let (session, next) = &mut own[token];
            for number in take(session, 5) {
                assert_eq!(number, std::mem::replace(next, number + 1));
            }
            if *next == EACH {
                own.remove(token);
                finished.fetch_add(1, Relaxed);
            } else if fastrand::u8(..20) == 0 {
                assert!(worker.remove(session));
                other.send(own.remove(token)).unwrap();
            }
        }
    };
    thread::scope(|scope| {
        scope.spawn(move || serve(first, to_second));
        scope.spawn(move || serve(second, to_first));
        (0..EACH).for_each(|n| _ = router.blocking_send(message("a", n), PATIENCE).unwrap());
    });
    assert_eq!(router.stats().deliveries, EACH * SESSIONS as u64);
    assert_balanced(router);
}

#[test]
fn the_halves_of_a_handle_share_one_connection() {
    let router = Router::new();
    let (half, mut session) = router.open("c", HOLDING).unwrap().split();
    half.subscribe(filter("own"), PLAIN.no_local(true)).unwrap();
    half.subscribe(filter("a"), PLAIN.qos(AtLeastOnce)).unwrap();
    assert_eq!(half.publish(message("own", 1)).unwrap().matches, 0);
    let receipt = thread::scope(|scope| {
        let writer = scope.spawn(|| session.blocking_recv(PATIENCE).unwrap().unwrap().receipt());
        half.publish(message("a", 2).qos(AtLeastOnce)).unwrap();
        writer.join().unwrap().unwrap()
    });
    assert_eq!([0; 2].map(|_| half.settle(receipt)), [Ok(true), Ok(false)]);

    let mut successor = router.resume("c", HOLDING).unwrap();
    assert_eq!(half.unsubscribe(filter("a")), Err(SessionEnded::TakenOver));
    assert_eq!(half.settle_all(&[receipt]), Err(SessionEnded::TakenOver));
    half.publish(message("a", 3)).unwrap();
    assert_eq!(numbers(&mut successor), [3]);
}

#[test]
fn receipts_settle_together_in_any_order_and_each_counts_once() {
    let router = Router::new();
    let mut session = reliable(&router, "c", "a", HOLDING);
    send(&router, "a", 0..100, AtLeastOnce);
    let mut receipts = Vec::from_iter((0..100).map(|_| next(&mut session).receipt().unwrap()));
    fastrand::Rng::with_seed(1).shuffle(&mut receipts);
    assert_eq!(session.settle_all(&receipts[..70]), Ok(70));
    assert_balanced(&router);
    assert_eq!(session.settle_all(&[&receipts[..], &receipts[..]].concat()), Ok(30));
    assert_eq!((session.queued(), router.stats().deliveries), (Ok(0), 100));
    assert_balanced(&router);
}
