//! The embedder's code may call the router, wait for another thread that does, or panic.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Barrier, Mutex, OnceLock, RwLock};

use super::*;

/// Fails where `test` would hang.
fn without_hanging(test: impl FnOnce() + Send + 'static) {
    let (sender, finished) = mpsc::channel();
    thread::spawn(move || sender.send(catch_unwind(AssertUnwindSafe(test))));
    assert!(finished.recv_timeout(PATIENCE).expect("it hangs").is_ok());
}

fn panics<T>(call: impl FnOnce() -> T) -> bool {
    catch_unwind(AssertUnwindSafe(call)).is_err()
}

/// A payload of 10,000 bytes that runs code when it is dropped.
struct Farewell(Option<Box<dyn Fn() + Send + Sync>>);

impl Farewell {
    fn message(topic: &str, on_drop: impl Fn() + Send + Sync + 'static) -> Message<'_, Self> {
        Message::new(name(topic), Self(Some(Box::new(on_drop))))
    }
}

impl Payload for Farewell {
    fn size(&self) -> usize {
        10_000
    }

    fn is_empty(&self) -> bool {
        false
    }
}

impl Drop for Farewell {
    fn drop(&mut self) {
        self.0.iter().for_each(|on_drop| on_drop());
    }
}

/// Has the router let go of 900 payloads in each way that it can, calling `run` for each step.
fn let_go_of_payloads(
    on_drop: fn(&Router<Farewell>),
    run: impl Fn(&mut dyn FnMut()),
) -> (u64, RouterStats) {
    let (clock, dropped) = (TestClock::new(), Arc::new(AtomicU64::new(0)));
    let router = Router::builder().clock(clock.clone()).memory_budget(1 << 20).build();
    let filters =
        [("shed", 999), ("full", 3), ("expired", 999), ("ended", 999), ("$share/g/moved", 999)];
    let mut sessions = Vec::from(filters.map(|(text, limit)| {
        let session = router.open(text, SessionOptions::new().max_inbox_messages(limit)).unwrap();
        session.subscribe(filter(text), PLAIN).unwrap();
        session
    }));
    for topic in ["shed", "full", "expired", "ended", "moved", "retained"].repeat(150) {
        run(&mut || {
            let (in_drop, dropped) = (router.clone(), Arc::clone(&dropped));
            let message = Farewell::message(topic, move || {
                dropped.fetch_add(1, Relaxed);
                on_drop(&in_drop);
            });
            let lifetime = matches!(topic, "expired" | "retained").then_some(seconds(1));
            router.publish(message.retain(topic == "retained").expires_in(lifetime)).unwrap();
        });
    }
    clock.advance(1);
    run(&mut || router.maintain());
    (0..sessions.len()).for_each(|_| run(&mut || drop(sessions.pop())));
    (dropped.load(Relaxed), router.stats())
}

fn assert_all_dropped((payloads, stats): (u64, RouterStats)) {
    assert_eq!((payloads, stats.queued_bytes, stats.copies), (900, 0, stats.dropped()));
    use DropReason::*;
    assert!(
        [MemoryBudget, InboxFull, Expired, SessionEnded, NoMember]
            .iter()
            .all(|&it| stats.dropped_for(it) > 0)
    );
}

#[test]
fn a_payloads_drop_may_publish() {
    let publish = |router: &Router<Farewell>| {
        for topic in ["shed", "full", "moved", "other"] {
            let message = Message::new(name(topic), Farewell(None));
            router.publish(message.retain(topic == "other")).unwrap();
        }
    };
    without_hanging(move || assert_all_dropped(let_go_of_payloads(publish, |step| step())));
}

#[test]
fn a_payloads_drop_may_panic() {
    let fail = |_: &_| std::panic::resume_unwind(Box::new(()));
    assert_all_dropped(let_go_of_payloads(fail, |step| _ = panics(step)));
}

#[test]
fn a_waker_may_subscribe_and_retain() {
    without_hanging(|| {
        let router = Router::new();
        let (mut session, other) = (open(&router, "a", &["t"]), open(&router, "b", &[]));
        let in_waker = router.clone();
        let waker = waker(move || {
            other.subscribe(filter("#"), PLAIN).unwrap();
            retain(&in_waker, "t", 2);
        });
        assert!(poll_once(session.recv(), &waker).is_pending());
        retain(&router, "t", 1);
        assert_eq!(numbers(&mut session), [1, 2]);
    });
}

#[test]
fn a_waker_may_poll_drop_or_own_its_backpressure() {
    type Shared = Mutex<Option<Backpressure>>;
    let polls = |it: &Shared| {
        assert!(poll_once(it.lock().unwrap().as_mut().unwrap(), Waker::noop()).is_ready());
    };
    let wakers: [fn(&Shared); 3] = [polls, |it| drop(it.lock().unwrap().take()), |_| ()];
    for (on_wake, text) in wakers.into_iter().flat_map(|it| [(it, "t"), (it, "$share/g/t")]) {
        without_hanging(move || {
            let router = Router::new();
            let options = inbox_of(4, Overflow::Backpressure).soft_limit_percent(0);
            let mut session = reliable(&router, "a", text, options);
            let shared =
                Arc::new(Mutex::new(router.publish(message("t", 0)).unwrap().backpressure));
            let (in_waker, watched) = (Arc::clone(&shared), Arc::downgrade(&shared));
            let waker = waker(move || on_wake(&in_waker));
            assert!(poll_once(shared.lock().unwrap().as_mut().unwrap(), &waker).is_pending());
            drop((shared, waker));
            assert_eq!((numbers(&mut session), watched.strong_count()), (vec![0], 0));
        });
    }
}

#[test]
fn a_waker_that_panics_costs_nobody_a_copy() {
    let router = Router::new();
    let mut sessions = ["a", "b", "c"].map(|id| open(&router, id, &["t"]));
    for session in &mut sessions {
        assert!(poll_once(session.recv(), &waker(|| panic!("a waker fails"))).is_pending());
    }
    assert!(panics(|| router.publish(message("t", 1))));
    assert_eq!(sessions.each_mut().map(numbers), [[1]; 3]);
    assert_balanced(&router);
}

#[test]
fn a_hook_may_wait_for_a_thread_that_ends_a_member() {
    for in_strategy in [false, true] {
        without_hanging(move || {
            let shared = Arc::new((RwLock::new(()), Barrier::new(2), OnceLock::new()));
            let in_hook = Arc::clone(&shared);
            let read_rules = move || {
                in_hook.2.get_or_init(|| in_hook.1.wait());
                in_hook.0.read().is_ok()
            };
            let router = match in_strategy {
                false => Router::builder().authorize_delivery(move |_| read_rules()),
                true => Router::builder().share_strategy(move |_| {
                    let read_rules = read_rules.clone();
                    Strategy::custom(move |_| usize::from(!read_rules()))
                }),
            };
            let router = router.build();
            let [leaver, mut stayer] = ["a", "b"].map(|id| open(&router, id, &["$share/g/t"]));
            thread::scope(|scope| {
                let writing = shared.0.write().unwrap();
                scope.spawn(|| send(&router, "t", [1], AtMostOnce));
                shared.1.wait();
                leaver.end();
                drop(writing);
            });
            assert_eq!(numbers(&mut stayer), [1]);
        });
    }
}

#[test]
fn a_retained_publish_that_is_held_up_delays_no_subscribe() {
    without_hanging(|| {
        let meeting = Arc::new(Barrier::new(2));
        let in_hook = Arc::clone(&meeting);
        let holds_up = move |request: &DeliveryRequest<'_, Number>| {
            request.client_id != "a" || [in_hook.wait(), in_hook.wait()].len() == 2
        };
        let router = Router::builder().authorize_delivery(holds_up).build();
        let _wide = open(&router, "a", &["t"]);
        let mut late = thread::scope(|scope| {
            scope.spawn(|| retain(&router, "t", 1));
            meeting.wait();
            let late = open(&router, "late", &["elsewhere", "t"]);
            meeting.wait();
            late
        });
        assert_eq!(numbers(&mut late), [1]);
    });
}

#[test]
fn a_visitor_may_retain_under_any_topic() {
    without_hanging(|| {
        let router = Router::new();
        let _mirror = open(&router, "mirror", &["a/+"]);
        for n in 0..2000 {
            let (topic, mirror) = (format!("a/{n}"), format!("mirror/{n}"));
            let visit = |_: Recipient<'_>, payload: &Number| {
                router.route(message(&mirror, payload.0).retain(true), |_, _| ()).unwrap();
                retain(&router, &topic, payload.0);
            };
            router.route(message(&topic, n).retain(true), visit).unwrap();
        }
        assert_eq!(router.stats().retained, 4000);
    });
}

#[test]
fn a_visitor_that_panics_leaves_its_topic_free() {
    without_hanging(|| {
        let router = Router::new();
        let mut session = open(&router, "a", &["t"]);
        assert!(panics(
            || router.route(message("t", 1).retain(true), |_, _| panic!("a visit fails"))
        ));
        retain(&router, "t", 2);
        assert_eq!(numbers(&mut session), [2]);
        assert_balanced(&router);
    });
}

/// Its delivery hook panics for the client `c` while the flag is set.
fn with_faulty_hook() -> (Router<Number>, Arc<AtomicBool>) {
    let is_faulty = Arc::new(AtomicBool::new(false));
    let in_hook = Arc::clone(&is_faulty);
    let router = Router::builder().authorize_delivery(move |request| {
        assert!(request.client_id != "c" || !in_hook.load(Relaxed), "a hook fails");
        true
    });
    (router.build(), is_faulty)
}

#[test]
fn a_delivery_hook_that_panics_refuses_one_copy_and_the_books_balance() {
    for retains in [false, true] {
        let (router, is_faulty) = with_faulty_hook();
        let _sessions = ["a", "b", "c", "d", "e"].map(|id| open(&router, id, &["t"]));
        is_faulty.store(true, Relaxed);
        assert!(panics(|| router.publish(message("t", 0).retain(retains))));
        is_faulty.store(false, Relaxed);
        send(&router, "t", 1..=10, AtMostOnce);
        let stats = router.stats();
        assert_eq!((stats.queued, stats.dropped_for(DropReason::NotAuthorized)), (54, 1));
        assert_balanced(&router);
    }
}

#[test]
fn a_hook_that_panics_in_an_open_leaves_no_session_without_a_handle() {
    let (router, is_faulty) = with_faulty_hook();
    let _older = open(&router, "a", &["$share/g/t"]);
    send(&router, "t", 0..5, AtMostOnce);
    let _other = open(&router, "c", &["$share/g/t"]);
    is_faulty.store(true, Relaxed);
    assert!(panics(|| router.open("a", SessionOptions::new())));
    assert_eq!((router.stats().sessions, router.export_session("a")), (1, None));
    assert_balanced(&router);
}

#[test]
fn hooks_that_panic_in_maintain_stop_none_of_its_work() {
    let (clock, options) = (TestClock::new(), inbox_of(1, Overflow::Reliable));
    let router = clock.builder().on_session_expired(|_, _| panic!("a hook fails"));
    let router = router.on_missed(|_, _| panic!("so does this")).build();
    router.on_no_member(|_| panic!("and this"));
    for id in ["a", "b", "c"] {
        drop(reliable(&router, id, "$share/g/t", options.clone().session_expiry(seconds(1))));
    }
    send(&router, "t", 0..9, AtLeastOnce);
    clock.advance(1);
    assert!(panics(|| router.maintain()));
    assert_eq!((router.stats().sessions, router.stats().dropped()), (0, 9));
    assert_balanced(&router);
}
