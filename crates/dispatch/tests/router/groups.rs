//! Shared subscriptions.

use super::*;

const JOBS: &str = "$share/g/jobs";

fn members<const N: usize>(
    router: &Router<Number>,
    options: &SessionOptions,
) -> [Session<Number>; N] {
    std::array::from_fn(|n| reliable(router, &format!("m{n}"), JOBS, options.clone()))
}

fn with_strategy(strategy: fn() -> Strategy<Number>) -> (Router<Number>, [Session<Number>; 3]) {
    let router = Router::builder().share_strategy(move |_| strategy()).build();
    let members = members(&router, &SessionOptions::new());
    (router, members)
}

fn counts<const N: usize>(members: &mut [Session<Number>; N]) -> [usize; N] {
    members.each_mut().map(|member| numbers(member).len())
}

#[test]
fn members_take_turns_whoever_publishes() {
    let (router, mut members) = with_strategy(Strategy::default);
    (0..30).for_each(|n| _ = router.publisher().publish(message("jobs", n).sender(&n.to_string())));
    assert_eq!(counts(&mut members), [10; 3]);
}

#[test]
fn members_with_room_come_first_then_attached_ones_then_detached() {
    let (router, options) = (Router::new(), inbox_of(9, Overflow::DropNewest));
    let [mut a, away] = members(&router, &options);
    away.detach().unwrap();
    send(&router, "jobs", 0..9, AtMostOnce);
    assert_eq!(router.publish(message("jobs", 9)).unwrap().dropped, 1);
    let mut roomy = reliable(&router, "roomy", JOBS, options.clone());
    send(&router, "jobs", 10..14, AtMostOnce);
    assert_eq!((numbers(&mut a).len(), numbers(&mut roomy).len()), (9, 4));

    for member in [a, roomy] {
        member.detach().unwrap();
    }
    send(&router, "jobs", 0..6, AtMostOnce);
    let mut back = router.resume("m1", options).unwrap();
    send(&router, "jobs", 0..5, AtMostOnce);
    assert_eq!(numbers(&mut back).len(), 2 + 5);
}

#[test]
fn each_group_and_the_plain_subscriptions_get_a_copy_apart() {
    let router = Router::new();
    let mut sessions = [
        open(&router, "a", &["jobs", JOBS]),
        open(&router, "b", &[JOBS]),
        open(&router, "c", &["$share/g/+"]),
    ];
    assert_eq!(router.publish(message("jobs", 0)).unwrap().reached, 3);
    assert_eq!(counts(&mut sessions), [2, 0, 1]);
    let stats = router.stats();
    assert_eq!((stats.groups, stats.group_members, stats.subscriptions), (2, 3, 4));
}

#[test]
fn a_member_gets_its_own_qos_and_identifier_and_no_replay() {
    let router = Router::new();
    retain(&router, "jobs", 1);
    let mut member = open(&router, "a", &[JOBS]);
    let options = PLAIN.qos(AtLeastOnce).id(SubscriptionId::new(7));
    assert_eq!(member.subscribe(filter(JOBS), options), Ok(Subscribed::Replaced));
    assert_eq!(
        member.subscribe(filter(JOBS), PLAIN.no_local(true)),
        Err(SubscribeError::NoLocalOnShared)
    );
    send(&router, "jobs", [2], ExactlyOnce);
    assert_eq!(only_copy(&mut member), (AtLeastOnce, vec![7]));
    assert_eq!(
        ["jobs", JOBS].map(|text| member.unsubscribe(filter(text))),
        [Ok(Unsubscribed::Absent), Ok(Unsubscribed::Removed)]
    );
    assert_eq!(router.stats().trie.nodes, Router::<Number>::new().stats().trie.nodes);
}

#[test]
fn the_wrapper_is_checked_and_the_inner_filter_has_its_usual_meaning() {
    assert!(
        ["$share//jobs", "$share/g+/jobs"]
            .iter()
            .all(|text| SubscriptionFilter::new(text).is_err())
    );
    let router = Router::new();
    let mut sessions = ["+/#", "$share/g/#", "$share/h/$SYS/#", "$share/g/jobs/#"]
        .map(|text| open(&router, text, &[text]));
    router.publish(message("$SYS/load", 1).by_broker()).unwrap();
    assert_eq!(counts(&mut sessions), [0, 0, 1, 0]);
}

#[test]
fn the_limit_on_groups_spares_those_that_exist() {
    let router = Router::builder().max_groups(1).build();
    let [member, _] = members(&router, &SessionOptions::new());
    let refused = member.subscribe(filter("$share/h/jobs"), PLAIN);
    assert!(matches!(refused, Err(SubscribeError::TooManyGroups { limit: 1, .. })));
    let session = open(&Router::builder().max_groups(0).build(), "a", &[]);
    assert_eq!(session.subscribe(filter(JOBS), PLAIN), Err(SubscribeError::SharedUnsupported));
}

#[test]
fn random_reaches_all_and_sticky_stays_while_others_come_and_go() {
    fastrand::seed(1);
    let (router, mut members) = with_strategy(|| Strategy::Random);
    send(&router, "jobs", 0..3000, AtMostOnce);
    assert!(counts(&mut members).iter().all(|count| (900..1100).contains(count)));

    let (router, members) = with_strategy(|| Strategy::Sticky);
    let mut members = Vec::from(members);
    for _ in 0..20 {
        send(&router, "jobs", 0..5, AtMostOnce);
        members.sort_by_key(|member| member.queued().unwrap());
        members[0] = reliable(&router, members[0].client_id(), JOBS, SessionOptions::new());
    }
    assert_eq!(members.pop().unwrap().queued(), Ok(100));
    send(&router, "jobs", 0..5, AtMostOnce);
    assert!(members.iter().any(|member| member.queued() == Ok(105)));
}

#[test]
fn a_hash_keeps_each_topic_or_publisher_with_one_member() {
    for by_topic in [true, false] {
        let strategy =
            move |_: &_| if by_topic { Strategy::TopicHash } else { Strategy::SenderHash };
        let router = Router::builder().share_strategy(strategy).build();
        let mut members = ["a", "b", "c"].map(|id| open(&router, id, &["$share/g/#"]));
        for (n, other) in (0..200).flat_map(|n| (0..3).map(move |other| (n, other))) {
            let [topic, sender] =
                if by_topic { [n, other] } else { [other, n] }.map(|n| n.to_string());
            router.publish(message(&topic, n).sender(&sender)).unwrap();
        }
        for received in members.each_mut().map(numbers) {
            assert!(!received.is_empty() && received.chunk_by(u64::eq).all(|same| same.len() == 3));
        }
    }
}

#[test]
fn the_embedder_can_choose_by_payload_or_by_load() {
    let (router, mut members) =
        with_strategy(|| Strategy::custom(|pick: &Pick<Number>| pick.payload().0 as usize));
    send(&router, "jobs", [0, 2, 2, 5], AtMostOnce);
    assert_eq!(counts(&mut members), [1, 0, 3]);

    let (router, mut members) = with_strategy(|| {
        Strategy::custom(|pick| (0..pick.members()).min_by_key(|&at| pick.queued(at)).unwrap())
    });
    members[0].subscribe(filter("own"), PLAIN).unwrap();
    send(&router, "own", 0..4, AtMostOnce);
    send(&router, "jobs", 0..8, AtMostOnce);
    assert_eq!(counts(&mut members), [4; 3]);
}

#[test]
fn an_ended_members_copies_move_unless_settled_or_begun_at_qos_2() {
    let clock = TestClock::new();
    let router = clock.builder().build();
    let mut leaver = open_with(&router, "leaver", &["jobs"], HOLDING);
    let mut bystander = open(&router, "bystander", &[]);
    leaver.subscribe(filter(JOBS), PLAIN.qos(ExactlyOnce)).unwrap();
    let publish = |n, qos| {
        let message = message("jobs", n).qos(qos).expires_in(seconds(60));
        router.publish(message.audience(Audience::Group(filter(JOBS)))).unwrap();
    };
    [(0, AtLeastOnce), (1, AtLeastOnce), (2, ExactlyOnce)]
        .into_iter()
        .for_each(|(n, qos)| publish(n, qos));
    let refused = [(); 3].map(|()| next(&mut leaver))[0].receipt().unwrap();
    leaver.settle(refused).unwrap();
    leaver.subscribe(filter(JOBS), PLAIN).unwrap();
    publish(3, ExactlyOnce);
    router.publish(message("jobs", 4).audience(Audience::Plain)).unwrap();

    let mut heir = reliable(&router, "heir", JOBS, SessionOptions::new());
    for text in ["jobs", "$share/h/jobs"] {
        bystander.subscribe(filter(text), PLAIN).unwrap();
    }
    clock.advance(10);
    leaver.end();
    let moved = [(); 2]
        .map(|()| next(&mut heir))
        .map(|copy| (copy.payload().0, copy.qos(), copy.time_left(clock.now())));
    assert_eq!(moved, [(1, AtLeastOnce, Some(seconds(50))), (3, ExactlyOnce, Some(seconds(50)))]);
    assert_eq!((numbers(&mut heir), numbers(&mut bystander)), (vec![], vec![]));
    assert_eq!(
        (router.stats().hand_backs, router.stats().dropped_for(DropReason::SessionEnded)),
        (2, 2)
    );

    publish(5, AtLeastOnce);
    heir.end();
    assert_eq!(router.stats().dropped_for(DropReason::NoMember), 1);
    assert_balanced(&router);
}

#[test]
fn a_fenced_connection_can_hand_back_but_never_twice_over() {
    let router = Router::new();
    let kind = |copy| router.hand_back(copy).map_err(|error| error.kind);
    let mut old = reliable(&router, "a", JOBS, HOLDING);
    send(&router, "jobs", 0..3, ExactlyOnce);
    let [first, second, third] = [(); 3].map(|()| next(&mut old));
    let alone = router.hand_back(third).unwrap_err();
    assert_eq!(alone.kind, HandBackErrorKind::NoMember);

    let mut other = reliable(&router, "b", JOBS, SessionOptions::new());
    let mut new = router.resume("a", HOLDING).unwrap();
    let again = next(&mut new);
    assert_eq!(
        [first, again].map(kind),
        [Err(HandBackErrorKind::Gone), Err(HandBackErrorKind::Begun)]
    );
    assert_eq!([second, alone.delivery].map(kind), [Ok(()), Ok(())]);
    assert_eq!((numbers(&mut new), numbers(&mut other)), (vec![], vec![1, 2]));
    assert_balanced(&router);
}

#[test]
fn a_copy_that_every_member_hands_back_stops_going_round() {
    let router = Router::new();
    let mut members = members::<2>(&router, &SessionOptions::new());
    send(&router, "jobs", [1], AtLeastOnce);
    let failure = (0..).find_map(|turn| router.hand_back(next(&mut members[turn % 2])).err());
    assert_eq!(
        (failure.unwrap().kind, router.stats().hand_backs),
        (HandBackErrorKind::TooOften, 16)
    );

    let mut plain = open(&router, "plain", &["other"]);
    send(&router, "other", [1], AtMostOnce);
    assert_eq!(router.hand_back(next(&mut plain)).unwrap_err().kind, HandBackErrorKind::NotShared);
    assert_balanced(&router);
}

#[test]
fn a_group_presses_only_when_no_member_has_room() {
    let router = Router::new();
    let mut members = members::<2>(&router, &inbox_of(4, Overflow::Backpressure));
    let mut results = Vec::from_iter((0..8).map(|n| router.publish(message("jobs", n)).unwrap()));
    assert!(results.iter().map(|result| result.backpressure.is_some()).eq((0..8).map(|n| n >= 5)));
    assert!(results.iter().all(|result| result.reached == 1));

    // The last copy went to the second member, but room with either ends the wait.
    let mut pressure = results.pop().unwrap().backpressure.unwrap();
    next(&mut members[0]);
    let late = router.publish(message("jobs", 8)).unwrap();
    next(&mut members[0]);
    let later = router.publish(message("jobs", 9)).unwrap();
    assert_eq!([late.reached, later.reached], [1, 1], "a member at its hard limit is passed over");
    assert!(!pressure.blocking_wait(Duration::ZERO));
    numbers(&mut members[0]);
    assert!(pressure.blocking_wait(Duration::ZERO));
}

#[test]
fn an_ended_members_backlog_does_not_overflow_the_others() {
    let router = Router::new();
    let [leaver, mut stayer] = members(&router, &inbox_of(4, Overflow::Disconnect));
    send(&router, "jobs", 0..6, AtMostOnce);
    leaver.end();
    assert_eq!(numbers(&mut stayer), [1, 3, 5, 0]);
    assert_eq!(router.stats().dropped_for(DropReason::NoMember), 2);
}

#[test]
fn copies_that_the_last_member_leaves_are_shown_to_the_hook() {
    let clock = TestClock::new();
    let (router, (sender, stranded)) = (clock.builder().build(), mpsc::channel());
    router.on_no_member(move |copy| {
        assert_eq!((copy.topic, copy.audience), (name("jobs"), Audience::Group(filter(JOBS))));
        sender.send((copy.payload.0, copy.qos, copy.time_left)).unwrap();
        true
    });
    let [mut last, first] = members(&router, &HOLDING);
    last.subscribe(filter("jobs"), PLAIN).unwrap();
    router
        .publish(message("jobs", 0).qos(ExactlyOnce).audience(Audience::Group(filter(JOBS))))
        .unwrap();
    assert_eq!(next(&mut last).qos(), ExactlyOnce);
    router.publish(message("jobs", 1).qos(AtLeastOnce).expires_in(seconds(9))).unwrap();
    clock.advance(2);
    first.end();
    assert!(stranded.try_recv().is_err(), "another member took it");
    last.end();
    // Neither the plain copy, nor the QoS 2 delivery that had begun.
    assert_eq!(Vec::from_iter(stranded.try_iter()), [(1, AtLeastOnce, Some(seconds(7)))]);
    assert_eq!(router.stats().dropped_for(DropReason::NoMember), 0, "the hook took it");
    assert_balanced(&router);
}

#[test]
fn a_group_that_ends_during_a_publish_is_no_match() {
    let leaver = Arc::new(std::sync::Mutex::new(None::<Session<Number>>));
    let in_hook = Arc::clone(&leaver);
    let leaves = move |_: &DeliveryRequest<'_, Number>| {
        in_hook.lock().unwrap().take().unwrap().unsubscribe(filter(JOBS)).is_ok()
    };
    let router = Router::builder().authorize_delivery(leaves).build();
    let _plain = open(&router, "plain", &["jobs"]);
    *leaver.lock().unwrap() = Some(open(&router, "leaver", &[JOBS]));
    let published = router.publish(message("jobs", 0)).unwrap();
    assert_eq!((published.matches, published.reached, published.dropped), (1, 1, 0));
    assert_balanced(&router);
}
