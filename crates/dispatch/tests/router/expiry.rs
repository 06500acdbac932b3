//! The expiry of copies and of sessions.

use super::*;

#[test]
fn expired_copies_are_dropped_and_the_rest_say_what_is_left() {
    let clock = TestClock::new();
    let router = clock.builder().build();
    let mut session = reliable(&router, "a", "feed", HOLDING);
    for lifetime in [10, 4, 5, u64::MAX] {
        router.publish(message("feed", 0).qos(AtLeastOnce).expires_in(seconds(lifetime))).unwrap();
    }
    clock.advance(4);
    let left = [(); 3].map(|()| next(&mut session).time_left(clock.now()));
    assert_eq!(left, [Some(seconds(6)), Some(seconds(1)), None]);

    // Delivery of these has begun, so they no longer expire [MQTT-3.3.2-5].
    clock.advance(100);
    router.maintain();
    assert_eq!(numbers(&mut router.resume("a", HOLDING).unwrap()).len(), 3);
    assert_eq!(router.stats().dropped_for(DropReason::Expired), 1);
}

#[test]
fn expired_copies_make_way_and_upkeep_finds_them_unread() {
    let clock = TestClock::new();
    let router = clock.builder().build();
    let mut session = reliable(&router, "a", "feed", inbox_of(3, Overflow::DropNewest));
    for (n, lifetime) in [(0, Some(1)), (1, None), (2, Some(5))] {
        router.publish(message("feed", n).expires_in(lifetime.map(seconds))).unwrap();
    }
    clock.advance(1);
    assert_eq!(router.publish(message("feed", 3)).unwrap().reached, 1);
    for (wait, queued) in [(3, 3), (1, 2)] {
        clock.advance(wait);
        router.maintain();
        assert_eq!(session.queued(), Ok(queued));
    }
    assert_eq!(numbers(&mut session), [1, 3]);
}

#[test]
fn a_lifetime_of_zero_reaches_those_who_are_attached_and_is_not_kept() {
    let clock = TestClock::new();
    let router = clock.builder().build();
    let [mut waiting, mut late, absent] = ["a", "b", "c"].map(|id| open(&router, id, &["feed"]));
    absent.detach().unwrap();
    let published = router.publish(message("feed", 1).retain(true).expires_in(seconds(0))).unwrap();
    assert_eq!((published.reached, published.dropped), (2, 1));
    assert_eq!(next(&mut waiting).time_left(clock.now()), Some(seconds(0)));
    assert_eq!(numbers(&mut open(&router, "d", &["feed"])), []);
    clock.advance(1);
    assert_eq!(numbers(&mut late), []);
}

#[test]
fn retained_messages_expire_as_fast_as_they_come() {
    let clock = TestClock::new();
    let router = clock.builder().build();
    for second in 0..5 {
        for topic in (0..50_000).map(|n| format!("{second}/{n}")) {
            router.publish(message(&topic, 0).retain(true).expires_in(seconds(1))).unwrap();
        }
        assert_eq!(router.stats().retained, 50_000);
        clock.advance(1);
        router.maintain();
    }
}

#[test]
fn a_session_expires_once_it_has_been_detached_for_its_interval() {
    let (clock, (sender, expired)) = (TestClock::new(), mpsc::channel());
    let tell = move |who: &Identity, _| sender.send(who.client_id().to_owned()).unwrap();
    let router = clock.builder().on_session_expired(tell).build();
    let options = SessionOptions::new().session_expiry(seconds(10));
    let [_attached, gone, back, extended] = ["attached", "gone", "back", "extended"]
        .map(|id| reliable(&router, id, "feed", options.clone()));
    extended.set_expiry(seconds(30)).unwrap();
    drop((gone, back, extended));
    clock.advance(9);
    drop(router.resume("back", options.clone()).unwrap());
    for (wait, ended) in
        [(0, None), (1, Some("gone")), (8, None), (1, Some("back")), (11, Some("extended"))]
    {
        clock.advance(wait);
        router.maintain();
        assert!(expired.try_iter().eq(ended));
    }
    let stats = router.stats();
    assert_eq!((stats.sessions, stats.subscriptions, stats.sessions_expired), (1, 1, 3));
}

#[test]
fn a_resume_finds_no_expired_session_though_nobody_maintains() {
    let (clock, options) = (TestClock::new(), SessionOptions::new().session_expiry(seconds(10)));
    let router = clock.builder().build();
    drop(reliable(&router, "a", "feed", options.clone()));
    clock.advance(10);
    assert!(!router.resume("a", options).unwrap().is_resumed());
    assert_eq!(router.stats().subscriptions, 0);
}

#[test]
fn members_that_expire_together_pass_each_job_on_once_in_bounded_steps() {
    const JOBS: u64 = 300_000;
    let (clock, options) = (TestClock::new(), SessionOptions::new().session_expiry(seconds(10)));
    let router = clock.builder().build();
    (0..1000)
        .for_each(|n| drop(reliable(&router, &n.to_string(), "$share/g/jobs", options.clone())));
    send(&router, "jobs", 0..JOBS, AtLeastOnce);
    let mut heir = reliable(&router, "heir", "$share/g/jobs", SessionOptions::new());
    clock.advance(10);
    let mut inherited = Vec::new();
    for so_far in [1 << 17, 1 << 18, JOBS] {
        router.maintain();
        inherited.extend(numbers(&mut heir));
        assert_eq!((router.stats().hand_backs, inherited.len() as u64), (so_far, so_far));
    }
    inherited.sort_unstable();
    assert!(inherited.into_iter().eq(0..JOBS));
}
