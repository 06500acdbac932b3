//! What a wide message writes, and how long a restart takes. It needs Linux.
//!
//!     cargo bench -p topicroute-store

use std::time::{Duration, Instant};
use std::{fs, thread};

use topicroute::{
    Bytes, Message, QoS, Router, Session, SessionOptions, SubscriptionFilter, SubscriptionOptions,
    TopicName,
};
use topicroute_store::Store;

const LASTING: SessionOptions =
    SessionOptions::new().hold_until_settled(true).session_expiry(Duration::from_secs(86_400));

const WIDE: usize = 1000;
const WIDE_MESSAGES: usize = 4000;
const SESSIONS: usize = 1_000_000;
const ROUNDS: usize = 5;

fn main() {
    for is_received in [false, true] {
        let kib = written_for_a_wide_message(is_received) / 1024;
        let fate = if is_received { "received and settled" } else { "queued" };
        println!("1 KiB to {WIDE} lasting sessions, {fate}: {kib} KiB written");
    }
    restart();
}

fn router() -> Router {
    Router::builder().memory_budget(4 << 30).build()
}

fn subscribed(router: &Router, client_id: &str, filter: &str) -> Session {
    let session = router.resume(client_id, LASTING).unwrap();
    let options = SubscriptionOptions::new().qos(QoS::AtLeastOnce);
    session.subscribe(SubscriptionFilter::new(filter).unwrap(), options).unwrap();
    session
}

fn send(router: &Router, topic: &str, payload: Vec<u8>) {
    let message = Message::new(TopicName::new(topic).unwrap(), Bytes::from(payload));
    router.blocking_send(message.qos(QoS::AtLeastOnce), Duration::MAX).unwrap();
}

fn confirm(router: &Router) {
    router.confirmation().blocking_wait(Duration::MAX).unwrap().unwrap();
}

/// By this process, to any file.
fn bytes_written() -> usize {
    let counts = fs::read_to_string("/proc/self/io").unwrap();
    counts.lines().find_map(|line| line.strip_prefix("wchar: ")?.parse().ok()).unwrap()
}

/// With one commit for each step of each message, and the flushes and compactions that follow.
fn written_for_a_wide_message(is_received: bool) -> usize {
    let (folder, first) = (tempfile::tempdir().unwrap(), router());
    let (store, _) = Store::open(&folder, &first).unwrap();
    let mut sessions =
        Vec::from_iter((0..WIDE).map(|n| subscribed(&first, &format!("d{n}"), "all")));
    if !is_received {
        sessions.clear();
    }
    confirm(&first);
    let before = bytes_written();
    for _ in 0..WIDE_MESSAGES {
        send(&first, "all", Vec::from_iter((0..1024).map(|_| fastrand::u8(..))));
        confirm(&first);
        let receive =
            |session: &mut Session| session.try_recv().unwrap().unwrap().receipt().unwrap();
        let receipts = first.together(|| Vec::from_iter(sessions.iter_mut().map(receive)));
        confirm(&first);
        first.together(|| {
            sessions
                .iter()
                .zip(receipts)
                .for_each(|(it, receipt)| assert!(it.settle(receipt).unwrap()))
        });
        confirm(&first);
    }
    thread::sleep(Duration::from_secs(5));
    store.close().unwrap();
    let (written, second) = (bytes_written() - before, router());
    let _store = Store::open(&folder, &second).unwrap();
    assert_eq!(second.stats().queued, if is_received { 0 } else { WIDE * WIDE_MESSAGES });
    written / WIDE_MESSAGES
}

/// Each session has a filter of its own, and one message of 64 bytes.
fn fill(router: &Router) {
    for number in 0..SESSIONS {
        let topic = format!("fleet/{number}/orders");
        drop(subscribed(router, &format!("device-{number}"), &topic));
        send(router, &topic, format!("{number:64}").into());
    }
}

fn timed<T>(work: impl FnOnce(&Router) -> T) -> f64 {
    let (router, began) = (router(), Instant::now());
    let (_kept, seconds) = (work(&router), began.elapsed().as_secs_f64());
    let stats = router.stats();
    assert_eq!([stats.sessions, stats.subscriptions, stats.queued], [SESSIONS; 3]);
    for number in (0..SESSIONS).step_by(997) {
        let saved = router.export_session(&format!("device-{number}")).unwrap();
        assert_eq!(saved.copies[0].message.payload, format!("{number:64}"));
    }
    seconds
}

fn restart() {
    let folder = tempfile::tempdir().unwrap();
    timed(|router| {
        let store = Store::open(&folder, router).unwrap();
        fill(router);
        store
    });
    let mut rounds = [(); ROUNDS].map(|()| {
        let (api, store) = (timed(fill), timed(|router| Store::open(&folder, router).unwrap()));
        (store / api, store, api)
    });
    rounds.sort_by(|one, other| one.0.total_cmp(&other.0));
    let ((ratio, store, api), least, most) =
        (rounds[ROUNDS / 2], rounds[0].0, rounds[ROUNDS - 1].0);
    println!(
        "A restart with {SESSIONS} sessions and messages: {store:.2} s, against {api:.2} s through the API: {ratio:.2} times ({least:.2} to {most:.2})"
    );
}
