//! The worst filter sets, and each limit of `docs/rules.md` from both sides. `.ci/run` also runs
//! these under a cap on memory and processor time.
//!
//! A limit is tried at its default where a test can afford that, and else at a value that is set.

use super::*;

const MIB: usize = 1 << 20;

fn open(router: &Router<Number>, id: &str) -> Session<Number> {
    super::open(router, id, &[])
}

fn subscribe(session: &Session<Number>, filter: &str) -> Result<Subscribed, SubscribeError> {
    session.subscribe(super::filter(filter), SubscriptionOptions::new())
}

/// A message that counts for `size` bytes with its topic.
fn message(topic: &str, size: usize) -> Message<'_, Number> {
    super::message(topic, CLAIM + (size - topic.len()) as u64)
}

fn drain(session: &mut Session<Number>) -> usize {
    std::iter::from_fn(|| session.try_recv().unwrap()).count()
}

fn assert_emptied(router: &Router<Number>) {
    let stats = router.stats();
    assert_eq!((stats.trie.nodes, stats.trie.interned_levels, stats.queued_bytes), (0, 0, 0));
}

#[test]
fn every_mix_of_plus_and_a_literal_over_16_levels() {
    let router = Router::new();
    let mut sessions = Vec::from_iter((0..4).map(|n| open(&router, &n.to_string())));
    for mix in 0..1_u32 << 16 {
        let levels = Vec::from_iter((0..16).map(|at| if mix >> at & 1 == 1 { "+" } else { "a" }));
        let options = SubscriptionOptions::new().id(SubscriptionId::new(mix + 1));
        sessions[mix as usize % 4]
            .subscribe(SubscriptionFilter::new(&levels.join("/")).unwrap(), options)
            .unwrap();
    }
    // Each level that is not the literal halves the matches.
    let topics = Vec::from_iter(
        (0..=16).map(|others| [vec!["a"; 16 - others], vec!["b"; others]].concat().join("/")),
    );
    let wanted = Vec::from_iter((0..=16).map(|others| 1 << (16 - others)));
    let mut publisher = router.publisher();
    let singly = topics.iter().map(|topic| publisher.publish(message(topic, 100)).unwrap().matches);
    assert_eq!(Vec::from_iter(singly), wanted);
    let mut together = Vec::new();
    let batch = topics.iter().map(|topic| message(topic, 100));
    publisher.publish_batch(batch, |_, result| together.push(result.unwrap().matches));
    assert_eq!(together, wanted);

    assert_eq!(sessions[0].try_recv().unwrap().unwrap().subscription_ids().len(), 1 << 14);
    drop(sessions);
    assert_emptied(&router);
}

#[test]
fn levels_of_65_000_bytes_that_differ_only_at_the_end() {
    let (router, long) = (Router::new(), "x".repeat(64_997));
    let mut session = open(&router, "a");
    for number in 0..500 {
        for filter in [format!("{long}{number:03}"), format!("+/{long}{number:03}/#")] {
            assert_eq!(subscribe(&session, &filter), Ok(Subscribed::New));
        }
    }
    assert_eq!(router.stats().trie.interned_levels, 500);
    for (topic, matches) in
        [(format!("{long}499"), 1), (format!("a/{long}007/b"), 1), (format!("{long}500"), 0)]
    {
        assert_eq!(
            router.publisher().publish(message(&topic, 70_000).retain(true)).unwrap().matches,
            matches
        );
    }
    subscribe(&session, "#").unwrap();
    assert_eq!(drain(&mut session), 2 + 3);
    drop(session);
    assert_emptied(&router);
}

#[test]
fn sessions_and_groups() {
    let router = Router::builder().max_sessions(1000).max_groups(999).build();
    let mut sessions = Vec::from_iter((0..1000).map(|n| open(&router, &n.to_string())));
    assert!(matches!(
        router.open("more", SessionOptions::new()),
        Err(OpenError::TooManySessions { .. })
    ));
    let join = |session, n: usize| subscribe(session, &format!("$share/g/{n}"));
    assert!(sessions.iter().zip(0..999).all(|(session, n)| join(session, n).is_ok()));
    assert!(matches!(join(&sessions[999], 999), Err(SubscribeError::TooManyGroups { .. })));
    assert!(join(&sessions[999], 0).is_ok(), "joining makes no group");

    sessions.remove(1);
    assert!(subscribe(&open(&router, "more"), "$share/g/999").is_ok());
}

#[test]
fn subscriptions_of_a_session() {
    let session = open(&Router::new(), "a");
    assert!((0..1 << 20).all(|n| subscribe(&session, &n.to_string()).is_ok()));
    assert!(matches!(
        subscribe(&session, "more"),
        Err(SubscribeError::TooManySubscriptions { .. })
    ));
    assert_eq!(subscribe(&session, "0"), Ok(Subscribed::Replaced));
}

#[test]
fn bytes_in_the_filters_of_a_session() {
    let (session, long) = (open(&Router::new(), "a"), "x".repeat((32 << 10) - 5));
    assert!((0..8192).all(|n| subscribe(&session, &format!("{long}/{n:04}")).is_ok()));
    assert!(matches!(subscribe(&session, "a"), Err(SubscribeError::FiltersTooLarge { .. })));
}

#[test]
fn messages_and_bytes_in_an_inbox() {
    let router = Router::new();
    let mut session = open(&router, "a");
    subscribe(&session, "t").unwrap();
    let fits = |size| {
        let dropped = router.stats().dropped();
        router.publish(message("t", size)).unwrap();
        router.stats().dropped() == dropped
    };
    for sizes in [vec![1; 65_536], vec![MIB; 64], vec![100 * MIB]] {
        assert!(sizes.iter().all(|&size| fits(size)) && !fits(1));
        assert_eq!(drain(&mut session), sizes.len());
    }
    assert_eq!(router.stats().dropped_for(DropReason::InboxFull), 3);
}

#[test]
fn backpressure_begins_past_half_and_ends_at_a_quarter() {
    let router = Router::new();
    let mut session =
        router.open("a", SessionOptions::new().overflow(Overflow::Backpressure)).unwrap();
    subscribe(&session, "t").unwrap();
    let publish = || router.publish(message("t", 1)).unwrap().backpressure;
    assert!((0..32_768).all(|_| publish().is_none()));
    let mut pressure = publish().unwrap();
    for (credit, is_over) in [(16_384, false), (1, true)] {
        session.try_recv_batch(&mut Vec::new(), credit).unwrap();
        assert_eq!(pressure.blocking_wait(Duration::ZERO), is_over);
    }
}

#[test]
fn bytes_in_all_inboxes() {
    let router = Router::builder().memory_budget(4096 * MIB).build();
    let sessions = Vec::from_iter((0..9).map(|n| open(&router, &n.to_string())));
    for (count, session) in (1..).zip(&sessions) {
        subscribe(session, session.client_id()).unwrap();
        router.publish(message(session.client_id(), 511 * MIB)).unwrap();
        let stats = router.stats();
        assert_eq!(stats.dropped_for(DropReason::MemoryBudget) > 0, count == 9);
        assert!(stats.memory_used <= 4096 * MIB);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn the_default_budget_fits_the_machine_and_a_resource_limit() {
    let figure = |file: &str, key: &str| {
        let text = std::fs::read_to_string(file).unwrap();
        let line = text.lines().find_map(|line| line.strip_prefix(key)).unwrap();
        line.split_whitespace().next().unwrap().parse().unwrap_or(usize::MAX)
    };
    let (machine, process) =
        (figure("/proc/meminfo", "MemTotal:") << 10, figure("/proc/self/limits", "Max data size"));
    assert!((MIB..machine.min(process) / 2).contains(&Router::<Number>::new().memory_budget()));
}

#[test]
fn retained_messages_and_their_bytes() {
    for (router, count, size) in [
        (Router::builder().max_retained_messages(1000).build(), 1000, 10),
        (Router::builder().memory_budget(usize::MAX).build(), 8, 512 * MIB),
        (Router::builder().memory_budget(1024 * MIB).build(), 8, 64 * MIB - 4096),
    ] {
        let retain = |topic: &str, size| router.publish(message(topic, size).retain(true));
        assert!((0..count).all(|n| retain(&n.to_string(), size).is_ok()));
        assert!(matches!(
            retain("x", if size < 64 * MIB { size } else { 2 }),
            Err(PublishError::RetainedFull { .. })
        ));
        assert!(retain("0", size).is_ok(), "a replacement takes no more");
        assert!(retain("0", 1).is_ok() && retain("x", size).is_ok(), "a deletion makes room");
    }
}

#[test]
fn unfinished_replays_of_one_subscription() {
    let router = Router::new();
    router.publish(message("t", 2).retain(true)).unwrap();
    for times in [16, 17] {
        let mut session = open(&router, "a");
        (0..times).for_each(|_| _ = subscribe(&session, "t").unwrap());
        assert_eq!(drain(&mut session), 16);
    }
}

#[test]
fn events_in_an_interest_feed() {
    for (changes, ending) in [(100, Ok(None)), (101, Err(FeedEnded::Overflowed))] {
        let router = Router::new();
        let (session, (_, mut feed)) = (open(&router, "a"), router.watch_interest(100));
        (0..changes).for_each(|n| _ = subscribe(&session, &n.to_string()).unwrap());
        assert!((0..100).all(|_| matches!(feed.try_recv(), Ok(Some(_)))));
        assert_eq!(feed.try_recv(), ending);
    }
}

#[test]
fn the_sample_of_unmatched_topics() {
    let router = Router::new();
    for (count, length) in (1..).zip(480..=513) {
        router.publish(message(&format!("{count:02}{}", "x".repeat(length - 2)), 1000)).unwrap();
        let sample = router.unmatched_topics();
        let longest = sample.iter().map(|it| it.topic.as_str().len()).max();
        assert_eq!((sample.len(), longest), (count.min(32), Some(length.min(512))));
    }
}

#[test]
fn the_work_of_one_maintain() {
    let (start, is_later) = (Instant::now(), Arc::new(AtomicBool::new(false)));
    let shown = Arc::clone(&is_later);
    let router = Router::builder()
        .clock(move || start + Duration::from_secs(10 * u64::from(shown.load(Relaxed))))
        .build();
    // Each takes a step for its inbox, and one for its copy.
    let sessions = Vec::from_iter((0..8193).map(|n| open(&router, &n.to_string())));
    sessions.iter().for_each(|session| _ = subscribe(session, "0").unwrap());
    for topic in (0..32_769).map(|n| n.to_string()) {
        router
            .publish(message(&topic, 10).retain(true).expires_in(Duration::from_secs(1)))
            .unwrap();
    }
    // Each of these takes a step for itself, and one for its subscription.
    for n in 0..16_385 {
        let options = SessionOptions::new().session_expiry(Duration::from_secs(1));
        subscribe(&router.open(&format!("absent {n}"), options).unwrap(), "quiet").unwrap();
    }
    is_later.store(true, Relaxed);
    for left in [1, 0] {
        router.maintain();
        let stats = router.stats();
        assert_eq!([stats.queued, stats.retained, stats.detached_sessions], [left; 3]);
    }
}
