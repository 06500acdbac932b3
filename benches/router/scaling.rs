//! Work that must not grow with what is unrelated to it, or faster than its own size.

use std::sync::Arc;
use std::sync::Barrier;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;
use std::time::{Duration, Instant};

use topicroute::{
    Message, Overflow, QoS, Router, Session, SessionOptions, SubscriptionFilter,
    SubscriptionOptions,
};
use topicroute_benches::Inputs;
use topicroute_benches::engine::name;

use crate::Results;

type Text = &'static str;

/// Gives the nanoseconds for each unit of work, under strain or not.
type Case = fn(is_strained: bool) -> f64;

const CASES: [(&str, &str, Case); 5] = [
    (
        "A subscribe, while another topic is retained flat out",
        "published flat out",
        subscribe_beside,
    ),
    ("A job of 10,000 absent members that expire together", "1,000 members", mass_expiry),
    ("A publish to 100,000 members, all full", "all with room", crowded_group),
    ("A subscribe to `dev/+/inbox-N`, over 10,000 retained topics", "1,000 topics", vain_replays),
    ("A publish by a thread, after 64 have ended", "none has", late_thread),
];

pub(crate) fn measure(inputs: &Inputs, results: &mut Results) {
    for (label, against, case) in CASES {
        eprintln!("{label}");
        let rounds = Vec::from_iter((0..inputs.rounds).map(|_| [case(true), case(false)]));
        results.add(label, "ns", against, &rounds);
    }
}

fn subscriber(
    router: &Router<Text>,
    id: usize,
    filter: &str,
    options: SessionOptions,
) -> Session<Text> {
    let session = router.open(&id.to_string(), options).expect("there is room");
    let filter = SubscriptionFilter::new(filter).expect("the filter is valid");
    session
        .subscribe(filter, SubscriptionOptions::new().qos(QoS::AtLeastOnce))
        .expect("there is room");
    session
}

fn time_each(count: usize, work: impl FnMut(usize)) -> f64 {
    let started = Instant::now();
    (0..count).for_each(work);
    started.elapsed().as_nanos() as f64 / count as f64
}

fn subscribe_beside(is_retained: bool) -> f64 {
    let (router, is_over) = (Router::new(), AtomicBool::new(false));
    let small = || SessionOptions::new().max_inbox_messages(4).overflow(Overflow::DropNewest);
    let _busy = Vec::from_iter((1..=2000).map(|id| subscriber(&router, id, "busy", small())));
    router.publish(Message::new(name("quiet"), "value").retain(true)).expect("it is allowed");
    thread::scope(|threads| {
        threads.spawn(|| {
            while !is_over.load(Relaxed) {
                let published = router.publish(Message::new(name("busy"), "1").retain(is_retained));
                assert_eq!(published.expect("it is allowed").matches, 2000);
            }
        });
        let time = time_each(20_000, |_| {
            let replayed = subscriber(&router, 0, "quiet", SessionOptions::new()).try_recv();
            assert!(replayed.expect("the session lasts").is_some());
        });
        is_over.store(true, Relaxed);
        time
    })
}

fn mass_expiry(is_large: bool) -> f64 {
    let (members, start) = (if is_large { 10_000 } else { 1000 }, Instant::now());
    let (jobs, seconds) = (members * 100, Arc::new(AtomicU64::new(0)));
    let clock = Arc::clone(&seconds);
    let router =
        Router::builder().clock(move || start + Duration::from_secs(clock.load(Relaxed))).build();
    let lasting = SessionOptions::new().session_expiry(Duration::from_secs(1));
    (0..members).for_each(|id| drop(subscriber(&router, id, "$share/g/jobs", lasting.clone())));
    for _ in 0..jobs {
        router
            .publish(Message::new(name("jobs"), "job").qos(QoS::AtLeastOnce))
            .expect("there is room");
    }
    seconds.store(1, Relaxed);
    let time = time_each(1, |_| {
        while router.stats().queued > 0 {
            router.maintain();
        }
    });
    assert_eq!((router.stats().sessions, router.stats().dropped()), (0, jobs as u64));
    time / jobs as f64
}

fn crowded_group(is_full: bool) -> f64 {
    const MEMBERS: usize = 100_000;
    let (router, places) = (Router::new(), if is_full { 1 } else { 2 });
    let options = SessionOptions::new().max_inbox_messages(places).overflow(Overflow::DropNewest);
    let join = |id| subscriber(&router, id, "$share/g/jobs", options.clone());
    let _members = Vec::from_iter((0..MEMBERS).map(join));
    let publish = || router.publish(Message::new(name("jobs"), "job")).expect("it is allowed");
    (0..MEMBERS).for_each(|_| assert_eq!(publish().reached, 1));
    time_each(MEMBERS, |_| assert_eq!(publish().dropped, usize::from(is_full)))
}

fn vain_replays(is_large: bool) -> f64 {
    let (router, count) = (Router::new(), if is_large { 10_000 } else { 1000 });
    for device in 0..count {
        let topic = format!("dev/{device}/state");
        router.publish(Message::new(name(&topic), "on").retain(true)).expect("there is room");
    }
    let mut sessions = Vec::new();
    time_each(count, |id| {
        let mut session =
            subscriber(&router, id, &format!("dev/+/inbox-{id}"), SessionOptions::new());
        assert!(session.try_recv().expect("the session lasts").is_none());
        sessions.push(session);
    })
}

fn late_thread(is_late: bool) -> f64 {
    let (router, earlier) = (Router::new(), if is_late { 64 } else { 0 });
    let (mut session, all_alive) =
        (subscriber(&router, 0, "a", SessionOptions::new()), Barrier::new(earlier));
    thread::scope(|threads| {
        for _ in 0..earlier {
            threads
                .spawn(|| (router.publish(Message::new(name("b"), "1")).is_ok(), all_alive.wait()));
        }
    });
    let round_trip = |_| {
        router.publish(Message::new(name("a"), "1")).expect("it is allowed");
        assert!(session.try_recv().expect("the session lasts").is_some());
    };
    thread::scope(|threads| threads.spawn(|| time_each(1_000_000, round_trip)).join())
        .expect("it finishes")
}
