//! What shows an operator that something is wrong, and what they can do about it.

use std::sync::{Mutex, OnceLock};

use super::*;

const JOBS: &str = "$share/workers/jobs/+";

struct Timed(TestClock, Router<Number>);

impl Timed {
    fn new() -> Self {
        let clock = TestClock::new();
        Self(clock.clone(), clock.builder().build())
    }

    fn after(&self, seconds: u64) -> RouterStats {
        self.0.advance(seconds);
        self.1.maintain();
        self.1.stats()
    }
}

#[test]
fn a_frozen_subscriber_shows_as_the_deepest_and_oldest_queue() {
    let timed @ Timed(_, router) = &Timed::new();
    let mut frozen = open_with(router, "frozen", &["t"], inbox_of(1000, Overflow::Reliable));
    open(router, "absent", &["t"]).detach().unwrap();
    send(router, "t", 0..1500, AtMostOnce);
    assert_eq!(timed.after(1).lagging_sessions, 1, "it is losing copies");
    assert_eq!(timed.after(1).lagging_sessions, 0, "and has stopped, with a young queue");
    let stats = timed.after(28);
    assert_eq!((stats.attached_queues.deepest, stats.attached_queues.oldest), (1000, seconds(30)));
    assert_eq!((stats.detached_queues.deepest, stats.lagging_sessions), (1500, 1));
    numbers(&mut frozen);
    let stats = timed.after(1);
    assert_eq!((stats.attached_queues, stats.lagging_sessions), (WorstQueues::default(), 0));
}

#[test]
fn the_worst_queue_is_found_among_more_inboxes_than_one_call_visits() {
    let timed @ Timed(_, router) = &Timed::new();
    let sessions = Vec::from_iter((0..40_000).map(|n| open(router, &n.to_string(), &["t"])));
    sessions[39_999].subscribe(filter("u"), PLAIN).unwrap();
    send(router, "t", 0..1, AtMostOnce);
    send(router, "u", 0..4, AtMostOnce);
    let deepest = Vec::from_iter((0..7).map(|_| timed.after(0).attached_queues.deepest));
    assert_eq!(deepest, [0, 0, 5, 5, 5, 5, 5]);
}

#[test]
fn publishers_count_as_slowed_until_their_subscriber_stalls() {
    let timed @ Timed(_, router) = &Timed::new();
    let _slow = reliable(router, "slow", "t", inbox_of(4, Overflow::Reliable));
    send(router, "t", 0..2, AtLeastOnce);
    let publish =
        || router.publish(message("t", 0).qos(AtLeastOnce)).unwrap().backpressure.unwrap();
    let (mut first, mut second, _never_awaited) = (publish(), publish(), publish());
    for wait in [&mut first, &mut second] {
        assert!(
            poll_once(&mut *wait, Waker::noop()).is_pending()
                && !wait.blocking_wait(Duration::ZERO)
        );
    }
    assert_eq!(router.stats().slowed_publishers, 2);
    assert!(router.session("slow").unwrap().slows_publishers);
    drop(second);
    let stats = timed.after(2);
    assert_eq!(
        (stats.slowed_publishers, stats.stalled_sessions, stats.lagging_sessions),
        (1, 1, 1)
    );
    assert!(
        poll_once(&mut first, Waker::noop()).is_ready()
            && router.session("slow").unwrap().is_stalled
    );
    assert_eq!(router.stats().slowed_publishers, 0);
}

#[test]
fn a_group_whose_workers_have_all_gone_is_unserved_while_messages_come() {
    for is_lasting in [false, true] {
        let timed @ Timed(_, router) = &Timed::new();
        let _dashboard = open(router, "dashboard", &["#"]);
        let options = SessionOptions::new().detach_on_drop(is_lasting);
        drop(["a", "b"].map(|id| open_with(router, id, &[JOBS], options.clone())));
        send(router, "other", 0..10, AtMostOnce);
        let stats = timed.after(5);
        assert_eq!((stats.unattended_groups, stats.unserved_groups), (is_lasting.into(), 0));

        send(router, "jobs/1", [0], AtMostOnce);
        let [group] = &router.unserved_groups()[..] else { panic!("one group") };
        let members = 2 * usize::from(is_lasting);
        assert_eq!(
            (group.name.as_str(), group.members, group.unserved_for),
            (JOBS, members, seconds(5))
        );
        assert_eq!([120, 1].map(|time| timed.after(time).unserved_groups), [1, 0]);

        send(router, "jobs/1", [0], AtMostOnce);
        assert_eq!(router.stats().unserved_groups, 1);
        let worker = open(router, "c", &[JOBS]);
        let stats = router.stats();
        assert_eq!((stats.unattended_groups, stats.unserved_groups), (0, 0));

        drop(worker);
        assert!(router.retire_group(filter(JOBS)) && !router.retire_group(filter(JOBS)));
        send(router, "jobs/1", [0], AtMostOnce);
        assert_eq!(router.unserved_groups(), []);
    }
}

#[test]
fn an_unserved_group_is_seen_in_heavy_traffic_and_among_passing_groups() {
    let Timed(_, router) = &Timed::new();
    drop(open(router, "worker", &[JOBS]));
    for round in 0..100 {
        send(router, "other", 0..500, AtMostOnce);
        send(router, "jobs/1", 0..100, AtMostOnce);
        (0..50).for_each(|n| drop(open(router, "a", &[&format!("$share/g{round}-{n}/x")])));
    }
    assert_eq!(router.unserved_groups()[0].name.as_str(), JOBS);
    assert!(
        !router.retire_group(filter("$share/g0-0/x"))
            && router.retire_group(filter("$share/g99-0/x"))
    );
}

#[test]
fn only_an_id_that_is_taken_over_again_and_again_is_contested() {
    let timed @ Timed(_, router) = &Timed::new();
    let mut handles = Vec::new();
    for round in 0..6 {
        assert_eq!(timed.after(10).contested_client_ids, 0);
        let twin = if round % 2 == 0 { Router::open } else { Router::resume };
        handles.push(twin(router, "twin", SessionOptions::new()).unwrap());
        router.resume("polite", SessionOptions::new()).unwrap().detach().unwrap();
        handles.extend([(); 2].map(|()| open(router, &format!("once-{round}"), &[])));
    }
    drop(router.open("told", SessionOptions::new().counts_as_takeover(true)));
    let stats = timed.after(3);
    assert_eq!((stats.takeovers, stats.contested_client_ids), (5 + 6 + 1, 1));
    let worst = &router.takeovers()[0];
    assert_eq!((&*worst.client_id, worst.count, worst.since_last), ("twin", 5, seconds(3)));
    assert_eq!((timed.after(150).contested_client_ids, router.takeovers()), (0, vec![]));
}

#[test]
fn a_disconnect_fails_the_handle_with_its_reason_and_keeps_the_session() {
    let router = Router::new();
    let mut session = open(&router, "a", &["t"]);
    let woken = Arc::new(AtomicBool::new(false));
    let flag = Arc::clone(&woken);
    assert!(poll_once(session.recv(), &waker(move || flag.store(true, Relaxed))).is_pending());
    assert!(router.disconnect("a", DisconnectReason::Administrative) && woken.load(Relaxed));
    send(&router, "t", [1], AtMostOnce);
    assert_eq!(session.try_recv().unwrap_err().reason_code(), 0x98);
    session.detach().unwrap();
    assert!(!["a", "b"].iter().any(|id| router.disconnect(id, DisconnectReason::ServerBusy)));

    let mut session = router.resume("a", SessionOptions::new()).unwrap();
    assert_eq!((numbers(&mut session), router.stats().takeovers), (vec![1], 0));
    router.disconnect("a", DisconnectReason::RateTooHigh);
    assert_eq!(session.queued(), Err(SessionEnded::Disconnected(DisconnectReason::RateTooHigh)));
    session.end();
    assert_eq!(router.stats().sessions, 0);
}

#[test]
fn a_tap_sees_each_way_of_publishing_and_is_no_subscriber() {
    let (router, (sender, seen)) = (Router::new(), mpsc::channel());
    let (_session, echo) = (open(&router, "a", &["plant/a"]), router.clone());
    let tap = router.tap(TopicFilter::new("+/a").unwrap(), move |it, matches| {
        sender.send((it.payload.0, it.sender.map(str::to_owned), matches)).unwrap();
        echo.publish(message("echo/a", 99).retain(true)).unwrap();
    });
    assert_eq!(router.publish(message("plnat/a", 0).sender("p")).unwrap().matches, 0);
    retain(&router, "plant/a", 1);
    router.route(message("plant/a", 2).retain(true), |_, _| ()).unwrap();
    router.publisher().publish(message("plant/a", 3)).unwrap();
    send(&router, "plant/b", [4], AtMostOnce);
    router.publish(message("$x/a", 5)).unwrap_err();
    drop(tap);
    send(&router, "plant/a", [6], AtMostOnce);
    let expected = [(0, Some("p".to_owned()), 0), (1, None, 1), (2, None, 1), (3, None, 1)];
    assert_eq!(Vec::from_iter(seen.iter()), expected);
    assert!(router.unmatched_topics().iter().any(|it| it.topic.as_str() == "plnat/a"));
    assert_eq!((router.stats().unmatched, router.stats().subscriptions), (2 + 4, 1));
}

#[test]
fn the_hook_is_shown_each_drop_with_its_session_and_reason() {
    let (clock, seen) = (TestClock::new(), Arc::new(Mutex::new(Vec::new())));
    let drops = Arc::clone(&seen);
    let router = clock.builder().authorize_delivery(|copy| copy.client_id != "barred");
    let router = router.on_drop(move |copy| {
        let id = copy.identity.map_or("", Identity::client_id);
        let group = copy.group.map_or("", SubscriptionFilter::as_str);
        drops.lock().unwrap().push(format!(
            "{} {id} {group} {}",
            copy.reason.as_str(),
            copy.payload.0
        ));
    });
    let router = router.build();
    let take = || std::mem::take(&mut *seen.lock().unwrap());

    let mut full = open_with(&router, "full", &["t"], inbox_of(1, Overflow::DropOldest));
    send(&router, "t", 0..2, AtMostOnce);
    let copy = next(&mut full);
    full.discard(copy).unwrap();
    router.publish(message("t", 2).expires_in(seconds(1))).unwrap();
    clock.advance(3);
    router.maintain();
    send(&router, "t", [3], AtMostOnce);
    full.end();
    let expected = ["inbox_full", "undeliverable", "expired", "session_ended"];
    assert_eq!(take(), Vec::from_iter((0..4).map(|n| format!("{} full  {n}", expected[n]))));

    retain(&router, "t", 4);
    let mut barred = open(&router, "barred", &["t", "$share/g/u"]);
    assert_eq!(numbers(&mut barred), []);
    send(&router, "t", [5], AtMostOnce);
    retain(&router, "t", 6);
    router.route(message("t", 7), |_, _| ()).unwrap();
    assert_eq!(take(), Vec::from_iter((4..8).map(|n| format!("not_authorized barred  {n}"))));

    let worker = open(&router, "worker", &[JOBS]);
    send(&router, "u", [8], AtMostOnce);
    send(&router, "jobs/1", [9], AtMostOnce);
    worker.end();
    assert_eq!(
        take(),
        ["not_authorized  $share/g/u 8".to_owned(), format!("no_member worker {JOBS} 9")]
    );
    assert_eq!(router.stats().dropped(), 10);
}

#[test]
fn a_dead_letter_queue_that_is_full_itself_ends_the_chain() {
    let this = Arc::new(OnceLock::<Router<Number>>::new());
    let in_hook = Arc::clone(&this);
    let router = this.get_or_init(|| {
        let bury = move |copy: &DroppedCopy<'_, Number>| {
            send(in_hook.get().unwrap(), "dead", [copy.payload.0], copy.qos);
        };
        Router::builder().on_drop(bury).build()
    });
    let _slow = open_with(router, "slow", &["t"], inbox_of(1, Overflow::DropNewest));
    let mut dead = open_with(router, "dead", &["dead"], inbox_of(3, Overflow::DropNewest));
    send(router, "t", 0..10, AtMostOnce);
    assert_eq!((numbers(&mut dead), router.stats().dropped()), (vec![1, 2, 3], 9 + 6));
    assert_balanced(router);
}
