//! What the memory budget slows, sheds and refuses.

use super::*;

fn with_budget(bytes: usize) -> Router<Number> {
    TestClock::new().builder().memory_budget(bytes).build()
}

/// Publishes at QoS 1 with no heed of backpressure. Gives how many were taken, and the refusal.
fn fill(router: &Router<Number>, topic: &str) -> (u64, PublishError) {
    let publish = |n| Some((n, router.publish(message(topic, n).qos(AtLeastOnce)).err()?));
    (0..1_000_000).find_map(publish).expect("the budget runs out")
}

#[test]
fn the_budget_presses_and_then_refuses_whole_and_loses_nothing() {
    for (overflow, qos) in [(Overflow::Backpressure, AtMostOnce), (Overflow::Reliable, ExactlyOnce)]
    {
        let (router, options) = (with_budget(4 << 20), SessionOptions::new().overflow(overflow));
        let open = |n: usize| reliable(&router, &n.to_string(), "feed", options.clone());
        let mut sessions = Vec::from_iter((0..20).map(open));
        let mut results = (0..).map(|n| router.publish(message("feed", n).qos(qos)));
        let first_pressed =
            results.by_ref().take_while(|it| it.as_ref().unwrap().backpressure.is_none()).count();
        let mut refusal = results.find_map(Result::err).unwrap().backpressure().unwrap();
        let stats = router.stats();
        assert!(first_pressed < stats.publishes as usize * 3 / 4, "{first_pressed} {stats:?}");
        assert!(stats.memory_used <= (4 << 20) * 101 / 100, "{stats:?}");
        assert_eq!((stats.refused, stats.dropped()), (1, 0));
        assert!(!refusal.blocking_wait(Duration::ZERO));
        assert!(sessions.iter_mut().all(|it| numbers(it).into_iter().eq(0..stats.publishes)));
        assert!(refusal.blocking_wait(Duration::ZERO));
    }
}

#[test]
fn a_flood_at_qos_0_costs_no_other_inbox_its_reliable_copies() {
    let router = with_budget(1 << 20);
    let mut modest = reliable(&router, "modest", "jobs", SessionOptions::new());
    reliable(&router, "absent", "jobs", SessionOptions::new()).detach().unwrap();
    send(&router, "jobs", 0..200, AtLeastOnce);
    let _crowd =
        Vec::from_iter((0..500).map(|n| open(&router, &n.to_string(), &[&format!("f/{n}")])));
    (0..50_000).for_each(|n| send(&router, &format!("f/{}", n % 500), [n], AtMostOnce));
    assert!(router.stats().dropped_for(DropReason::MemoryBudget) > 40_000);
    assert!(numbers(&mut modest).into_iter().eq(0..200));
    assert_eq!(router.resume("absent", HOLDING).unwrap().queued(), Ok(200));
}

#[test]
fn absent_sessions_shed_their_oldest_before_a_publish_is_refused() {
    let router = with_budget(1 << 20);
    reliable(&router, "absent", "old", SessionOptions::new()).detach().unwrap();
    send(&router, "old", 0..20_000, AtLeastOnce);
    let kept = router.export_session("absent").unwrap().copies;
    assert!(kept.iter().map(|copy| copy.message.payload.0).eq(20_000 - kept.len() as u64..20_000));

    let mut present = reliable(&router, "present", "new", SessionOptions::new());
    let (taken, _) = fill(&router, "new");
    assert!(numbers(&mut present).into_iter().eq(0..taken));
    let absent = router.resume("absent", HOLDING).unwrap();
    assert_eq!((absent.queued(), absent.take_missed()), (Ok(0), Ok(20_000)));
}

#[test]
fn a_subscriber_that_fills_the_budget_and_stalls_holds_nobody_up() {
    let clock = TestClock::new();
    let router = clock.builder().memory_budget(1 << 20).build();
    let _frozen = reliable(&router, "frozen", "old", SessionOptions::new());
    let mut other = reliable(&router, "other", "new", SessionOptions::new());
    let mut refusal = fill(&router, "old").1.backpressure().unwrap();
    clock.advance(1);
    assert!(refusal.blocking_wait(Duration::ZERO));
    send(&router, "new", 0..1000, AtLeastOnce);
    assert!(numbers(&mut other).into_iter().eq(0..1000));
}

#[test]
fn sessions_subscriptions_and_retained_messages_are_refused_past_their_ceiling() {
    let (router, long) = (with_budget(8 << 20), "x".repeat(60_000));
    let retain = |n| router.publish(message(&format!("{long}/{n}"), 0).retain(true)).err();
    assert!(matches!((0..100).find_map(retain), Some(PublishError::RetainedFull { .. })));
    let open = |n| router.open(&format!("{long}{n}"), HOLDING);
    let mut sessions = Vec::from_iter((0..100).map_while(|n| open(n).ok()));
    assert!(matches!(open(100), Err(OpenError::OverBudget { .. })));
    let subscribe = |session: &Session<_>| session.subscribe(filter(&long), PLAIN);
    assert_eq!(subscribe(&sessions[0]), Err(SubscribeError::OverBudget));
    assert!((4 << 20..=5 << 20).contains(&router.stats().memory_used));

    sessions.truncate(1);
    assert!(subscribe(&sessions[0]).is_ok() && open(100).is_ok());
}

#[test]
fn reservations_have_ceilings_of_their_own_and_take_room_from_queues() {
    let router = with_budget(8 << 20);
    let _session = open(&router, "a", &["feed"]);
    send(&router, "feed", 0..60_000, AtMostOnce);
    let (state, mut buffer) =
        (router.reserve_state(4 << 20).unwrap(), router.reserve_buffer(2 << 20).unwrap());
    assert!(router.stats().memory_used <= 8 << 20);
    let mut waits = [router.reserve_state(2 << 20), router.reserve_buffer(1 << 20)]
        .map(|refused| refused.unwrap_err().backpressure());
    let mut have_ended = || waits.each_mut().map(|wait| wait.blocking_wait(Duration::ZERO));
    assert_eq!(have_ended(), [false, false]);
    buffer.resize(1 << 20).unwrap();
    assert_eq!(have_ended(), [false, true]);
    drop(state);
    assert_eq!(have_ended(), [true, true]);
}

#[test]
fn the_largest_inboxes_shed_first_each_by_its_own_policy() {
    let router = Router::builder().memory_budget(100_000).build();
    let mut small = open(&router, "small", &["small"]);
    let mut first =
        open_with(&router, "first", &["big"], SessionOptions::new().overflow(Overflow::DropNewest));
    let mut last =
        open_with(&router, "last", &["big"], SessionOptions::new().overflow(Overflow::DropOldest));
    send(&router, "small", 0..50, AtMostOnce);
    for n in 0..5000 {
        send(&router, "big", [n], AtMostOnce);
        assert!(router.stats().queued_bytes <= 100_000 + 512);
    }
    assert_balanced(&router);
    assert_eq!(router.stats().dropped(), router.stats().dropped_for(DropReason::MemoryBudget));
    assert!(numbers(&mut small).into_iter().eq(0..50));
    let (first, last) = (numbers(&mut first), numbers(&mut last));
    assert!(first[..100].iter().copied().eq(0..100) && first.is_sorted(), "{first:?}");
    assert!(last.len() > 100 && last.iter().copied().eq(5000 - last.len() as u64..5000));
}

#[test]
fn a_large_message_counts_once_against_the_budget_and_held_copies_count_too() {
    let router = Router::builder().memory_budget(3 << 20).build();
    let mut crowd =
        Vec::from_iter((0..1000).map(|n| reliable(&router, &n.to_string(), "firmware", HOLDING)));
    send(&router, "firmware", [LARGE, LARGE], AtLeastOnce);
    crowd.iter_mut().for_each(|session| assert_eq!(numbers(session).len(), 2));
    assert_eq!((router.stats().dropped(), router.stats().queued_bytes >> 20), (0, 2));

    let refused = router.publish(message("firmware", LARGE).qos(AtLeastOnce));
    assert!(matches!(refused, Err(PublishError::OverBudget(_))));
    assert_balanced(&router);
}
