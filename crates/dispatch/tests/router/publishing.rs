//! Subscribing, merging and publishing.

use super::*;

#[test]
fn a_wide_message_counts_until_its_last_copy_leaves_and_is_exported_once() {
    let router = Router::new();
    let filters = |n: usize| if n.is_multiple_of(7) { &["a", "+"][..] } else { &["a"] };
    let mut sessions = Vec::from_iter((0..300).map(|n| open(&router, &n.to_string(), filters(n))));
    sessions.push(open(&router, "member", &["$share/g/a"]));
    let mut publisher = router.publisher();
    assert_eq!(publisher.publish(message("a", LARGE)).unwrap().reached, 301);
    let run = [1, 2].map(|number| message("a", number));
    publisher.publish_batch(run, |_, result| assert_eq!(result.unwrap().reached, 301));
    let saved =
        Vec::from_iter(router.export_sessions().map(|it| Arc::clone(&it.copies[0].message)));
    assert!(saved.iter().all(|message| Arc::ptr_eq(message, &saved[0])));

    fastrand::Rng::with_seed(1).shuffle(&mut sessions);
    for session in &mut sessions {
        assert!((LARGE..2 * LARGE).contains(&(router.stats().queued_bytes as u64)));
        assert_eq!(numbers(session), [LARGE, 1, 2]);
    }
    assert_balanced(&router);
}

#[test]
fn a_topics_recipients_are_reused_only_until_they_change() {
    let router = Router::new();
    let (mut publisher, mut first) = (router.publisher(), open(&router, "first", &["a"]));
    let mut publish_thrice = || [0; 3].map(|_| publisher.publish(message("a", 1)).unwrap().reached);
    assert_eq!(publish_thrice(), [1; 3]);
    first.subscribe(filter("+"), PLAIN).unwrap();
    assert_eq!(publish_thrice(), [1; 3]);
    let second = open(&router, "second", &["$share/g/a", "#"]);
    assert_eq!(publish_thrice(), [3; 3]);
    drop(second);
    assert_eq!((publish_thrice(), numbers(&mut first).len()), ([1; 3], 12));
}

#[test]
fn subscribers_share_one_payload() {
    let router = Router::new();
    let mut sessions = [open(&router, "a", &["farm/barn/#"]), open(&router, "b", &["farm/+/#"])];
    let published = router.publish(message("farm/barn", 1)).unwrap();
    assert_eq!((published.matches, published.reached, published.dropped), (2, 2, 0));
    let [a, b] = sessions.each_mut().map(|session| session.try_recv().unwrap().unwrap());
    assert_eq!(a.topic().as_str(), "farm/barn");
    assert!(std::ptr::eq(a.payload(), b.payload()));
}

#[test]
fn overlapping_subscriptions_merge_in_either_order() {
    let low = ("lab/+", PLAIN.id(SubscriptionId::new(4)));
    let high = ("lab/door", PLAIN.qos(QoS::ExactlyOnce).id(SubscriptionId::new(9)));
    for order in [[low, high], [high, low]] {
        let router = Router::new();
        let (mut session, _between) =
            (open(&router, "a", &[]), open(&router, "b", &["lab/+", "lab/door"]));
        order.iter().for_each(|(text, options)| _ = session.subscribe(filter(text), *options));
        for qos in [QoS::ExactlyOnce, QoS::AtLeastOnce] {
            let published = router.publish(message("lab/door", 0).qos(qos)).unwrap();
            assert_eq!((published.matches, published.reached), (4, 2));
            assert_eq!(only_copy(&mut session), (qos, vec![4, 9]));
        }
        router.publish(message("lab/window", 0).qos(QoS::ExactlyOnce)).unwrap();
        assert_eq!(only_copy(&mut session), (QoS::AtMostOnce, vec![4]));
    }
}

#[test]
fn subscribing_again_replaces_the_options_even_at_the_quota() {
    let router = Router::new();
    let mut session = open_with(&router, "a", &["lab"], SessionOptions::new().max_subscriptions(1));
    let mut publisher = router.publisher();
    for id in [Some(4), Some(268_435_455), None] {
        let options = PLAIN.id(id.map(|id| SubscriptionId::new(id).unwrap()));
        assert_eq!(session.subscribe(filter("lab"), options), Ok(Subscribed::Replaced));
        publisher.publish(message("lab", 0)).unwrap();
        assert_eq!(only_copy(&mut session), (QoS::AtMostOnce, Vec::from_iter(id)));
    }
    let refused = session.subscribe(filter("other"), PLAIN);
    assert!(matches!(refused, Err(SubscribeError::TooManySubscriptions { limit: 1, .. })));
    assert_eq!([0, 268_435_456].map(SubscriptionId::new), [None, None]);
}

#[test]
fn a_warm_publisher_follows_subscribe_and_unsubscribe() {
    let router = Router::new();
    let (mut session, mut publisher) = (open(&router, "a", &[]), router.publisher());
    (0..100).for_each(|_| _ = publisher.publish(message("feed/ab", 0)));
    session.subscribe(filter("feed/+"), PLAIN).unwrap();
    publisher.publish(message("feed/ab", 1)).unwrap();
    assert_eq!(session.unsubscribe(filter("feed/#")), Ok(Unsubscribed::Absent));
    assert_eq!(session.unsubscribe(filter("$share/g/feed/+")), Ok(Unsubscribed::Absent));
    assert_eq!(session.unsubscribe(filter("feed/+")), Ok(Unsubscribed::Removed));
    publisher.publish(message("feed/ab", 2)).unwrap();
    assert_eq!(numbers(&mut session), [1]);
    assert_eq!(router.stats().unmatched, 101);
}

#[test]
fn a_batch_reports_each_message_in_order() {
    let router = Router::new();
    let mut session = open(&router, "a", &["even/#", "even/+", "$x"]);
    let topics = ["even/a", "odd", "$x"];
    let mut outcomes = Vec::new();
    let messages = (0..100).map(|n| message(topics[n % 3], n as u64));
    router.publisher().publish_batch(messages, |index, result| {
        outcomes.push((index, result.ok().map(|published| published.matches)));
    });
    assert!(outcomes.into_iter().eq((0..100).map(|n| (n, [Some(2), Some(0), None][n % 3]))));
    assert!(numbers(&mut session).into_iter().eq((0..100).step_by(3)));
    let stats = router.stats();
    assert_eq!((stats.publishes, stats.refused, stats.unmatched), (67, 33, 33));
}

#[test]
fn levels_are_matched_whole_and_may_be_empty() {
    let router = Router::new();
    let mut sessions =
        ["farm/+/temp", "farm/+", "site/pump", "ü/+"].map(|text| open(&router, text, &[text]));
    for (topic, n) in
        ["farm//temp", "farm/", "farm", "site/pump/rpm", "site/pumps", "ü/x"].iter().zip(0..)
    {
        router.publish(message(topic, n)).unwrap();
    }
    assert_eq!(sessions.each_mut().map(numbers), [vec![0], vec![1], vec![], vec![5]]);
}

#[test]
fn no_local_applies_before_merging() {
    let router = Router::new();
    let (mut a, mut b) = (open(&router, "a", &[]), open(&router, "b", &[]));
    let own = PLAIN.no_local(true).qos(ExactlyOnce).id(SubscriptionId::new(1));
    for session in [&a, &b] {
        session.subscribe(filter("chat"), own).unwrap();
    }
    let from_a =
        || router.publish(message("chat", 0).qos(ExactlyOnce).sender("a")).unwrap().matches;
    assert_eq!((from_a(), numbers(&mut a)), (1, vec![]));
    assert_eq!(only_copy(&mut b), (ExactlyOnce, vec![1]));

    a.subscribe(filter("+"), PLAIN).unwrap();
    assert_eq!((from_a(), only_copy(&mut a)), (2, (AtMostOnce, vec![])));
    router.publish(message("chat", 0).by_broker()).unwrap();
    assert_eq!(only_copy(&mut a), (AtMostOnce, vec![1]));
}

#[test]
fn a_will_needs_no_live_session_and_still_obeys_no_local() {
    let router = Router::new();
    let (gone, mut watcher) = (open(&router, "a", &[]), open(&router, "b", &["status"]));
    gone.subscribe(filter("status"), PLAIN.no_local(true)).unwrap();
    gone.detach().unwrap();
    for sender in ["a", "never-opened"] {
        let reached = router.publish(message("status", 1).sender(sender)).unwrap().reached;
        assert_eq!(reached, 1 + usize::from(sender != "a"));
    }
    assert_eq!(numbers(&mut watcher), [1, 1]);
}

#[test]
fn every_width_of_overlap_gives_one_copy_each() {
    // Around the sizes at which merging changes its method, with slots that its sieve confuses.
    for width in [1, 2, 3, 5, 700, 2047, 2048, 4200] {
        let router = Router::new();
        let mut sessions = Vec::from_iter((0..4200).map(|n| open(&router, &n.to_string(), &[])));
        let member = open(&router, "member", &["$share/g/a/b"]);
        let chosen = Vec::from_iter((0..width).map(|n| n * 4096 % 4200));
        for (text, id) in [("a/+", 1), ("a/b", 2)] {
            let options = PLAIN.id(SubscriptionId::new(id));
            chosen.iter().for_each(|&n| _ = sessions[n].subscribe(filter(text), options));
        }
        router.publish(message("a/b", 0)).unwrap();
        for (n, session) in sessions.iter_mut().enumerate().filter(|(_, s)| s.queued() != Ok(0)) {
            assert!(chosen.contains(&n));
            assert_eq!(only_copy(session), (AtMostOnce, vec![1, 2]));
        }
        let distinct = std::collections::HashSet::<_>::from_iter(&chosen).len();
        assert_eq!((router.stats().deliveries, member.queued()), (distinct as u64, Ok(1)));
    }
}

#[test]
fn a_run_on_one_topic_keeps_each_messages_own_terms_and_result() {
    let router = Router::builder()
        .authorize_publish(|request: &PublishRequest<Number>| request.payload.0 != 2)
        .build();
    let mut small = reliable(&router, "small", "feed", inbox_of(3, Overflow::DropNewest));
    let mut member = reliable(&router, "member", "$share/g/feed", SessionOptions::new());
    let qos = |n: u64| QoS::new(n as u8 % 3).unwrap();
    let mut results = Vec::new();
    router.publisher().publish_batch(
        (0..40).map(|n| message("feed", n).qos(qos(n))),
        |index, result| {
            results.push((index, result.ok().map(|published| published.dropped)));
        },
    );
    assert!(results.into_iter().eq((0..40).map(|n| (n, (n != 2).then_some(usize::from(n > 3))))));
    assert_eq!(numbers(&mut small), [0, 1, 3]);
    for n in (0..40).filter(|&n| n != 2) {
        let copy = next(&mut member);
        assert_eq!((copy.payload().0, copy.qos()), (n, qos(n)));
    }
    assert_balanced(&router);
}

#[test]
fn route_only_names_the_merged_recipients_and_queues_nothing() {
    let router = Router::new();
    let (a, b) = (open(&router, "a", &["$share/g/lab/+"]), open(&router, "b", &[]));
    let id = |n| SubscriptionId::new(n).unwrap();
    a.subscribe(filter("lab/+"), PLAIN.id(id(4)).retain_as_published(true)).unwrap();
    a.subscribe(filter("lab/door"), PLAIN.id(id(9)).qos(ExactlyOnce)).unwrap();
    b.subscribe(filter("#"), PLAIN.no_local(true)).unwrap();

    let (mut seen, message) =
        (Vec::new(), message("lab/door", 1).qos(AtLeastOnce).retain(true).sender("b"));
    let published = router.publisher().route(message, |to, payload| {
        assert_eq!(payload, &Number(1));
        let mut ids = to.subscription_ids.to_vec();
        ids.sort();
        seen.push((to.session, to.qos, to.retain, ids, to.group.map(ToString::to_string)));
    });
    assert_eq!(published.unwrap().reached, 2);
    let group = Some("$share/g/lab/+".to_owned());
    assert_eq!(
        seen,
        [
            (a.key(), AtLeastOnce, true, vec![id(4), id(9)], None),
            (a.key(), AtMostOnce, false, vec![], group)
        ]
    );
    assert_eq!((a.queued(), router.stats().retained), (Ok(0), 1));
    assert_ne!(a.key().index(), b.key().index());
}

#[test]
fn route_only_names_each_session_once_whatever_their_number_and_slots() {
    let router = Router::new();
    let sessions = Vec::from_iter((0..4200).map(|n| open(&router, &n.to_string(), &[])));
    // Slots 0 and 4,096 meet in the sieve, which takes from 6 to 4,095 routes.
    let sets = [vec![0], vec![0, 1, 2], Vec::from_iter(0..9), vec![0, 1, 2, 3, 4, 5, 4096]];
    for (set, slots) in sets.into_iter().chain([Vec::from_iter(0..4200)]).enumerate() {
        for (overlaps, groups) in [(0, 0), (1, 0), (0, 1), (1, 1)] {
            let topic = format!("{set}/{overlaps}/{groups}");
            let subscribe = |slot: usize, text: &str| {
                sessions[slot].subscribe(filter(text), PLAIN).unwrap();
            };
            slots.iter().for_each(|&slot| subscribe(slot, &topic));
            (0..overlaps).for_each(|slot| subscribe(slot, &format!("{topic}/#")));
            (0..groups).for_each(|slot| subscribe(slot, &format!("$share/g/{topic}")));

            let mut named = Vec::new();
            let visit = |to: topicroute_dispatch::Recipient<'_>, _: &_| {
                named.push((to.group.is_some(), to.session.index()))
            };
            let reached = router.route(message(&topic, 1), visit).unwrap().reached;
            named.sort();
            let plain = slots.iter().map(|&slot| (false, slot));
            let expected = Vec::from_iter(plain.chain((0..groups).map(|slot| (true, slot))));
            assert_eq!((reached, named), (expected.len(), expected), "{topic}");
        }
    }
}

#[test]
fn a_publish_can_be_confined_to_plain_subscribers_or_one_group() {
    let router = Router::new();
    let mut sessions = ["jobs", "$share/g/jobs", "$share/h/jobs", "$share/g/+"]
        .map(|text| open(&router, text, &[text]));
    let group = |text| Audience::Group(filter(text));
    for (audience, n) in
        [Audience::Plain, group("$share/g/jobs"), group("$share/x/jobs"), group("jobs")]
            .into_iter()
            .zip(0..)
    {
        router.publish(message("jobs", n).audience(audience).retain(true)).unwrap();
    }
    router.publish(message("other", 9).audience(group("$share/g/jobs"))).unwrap();
    assert_eq!(sessions.each_mut().map(numbers), [vec![0], vec![1], vec![], vec![]]);
    assert!(router.export_retained().map(|stored| stored.payload.0).eq([0]));
}

#[test]
fn the_deepest_names_overflow_no_stack() {
    let (router, slashes) = (Router::new(), "/".repeat(65_535));
    assert!(TopicName::new(&slashes).is_err() && SubscriptionFilter::new(&slashes).is_err());
    let topic = TopicName::new_within(&slashes, Limits::PROTOCOL).unwrap();
    let deep = SubscriptionFilter::new_within(&slashes, Limits::PROTOCOL).unwrap();
    let [mut leaver, stayer] = ["a", "b"].map(|id| open(&router, id, &[]));
    router.publish(Message::new(topic, Number(1)).retain(true)).unwrap();
    for session in [&leaver, &stayer] {
        session.subscribe(deep, PLAIN).unwrap();
    }
    router.publish(Message::new(topic, Number(2))).unwrap();
    assert_eq!(numbers(&mut leaver), [1, 2]);
    assert_eq!(leaver.unsubscribe(deep), Ok(Unsubscribed::Removed));
    stayer.detach().unwrap();
    drop((leaver, router));
}

#[test]
fn two_create_a_filter_while_a_third_leaves_its_sibling() {
    let router = Router::new();
    let [mut a, mut b, c] = ["a", "b", "c"].map(|id| open(&router, id, &[]));
    for (n, text) in (0..400).zip(["x/y/+/new", "$share/g/x/y/+/new"].iter().cycle()) {
        c.subscribe(filter("x/y/+/old"), PLAIN).unwrap();
        thread::scope(|scope| {
            for session in [&a, &b] {
                scope.spawn(|| session.subscribe(filter(text), PLAIN).unwrap());
            }
            c.unsubscribe(filter("x/y/+/old")).unwrap();
        });
        send(&router, "x/y/z/new", [n, n], AtMostOnce);
        let expected = vec![n; 2 - n as usize % 2];
        assert_eq!([numbers(&mut a), numbers(&mut b)], [expected.clone(), expected]);
        for session in [&a, &b] {
            session.unsubscribe(filter(text)).unwrap();
        }
    }
}

#[test]
fn replacing_a_subscription_under_traffic_loses_nothing_and_mixes_nothing() {
    for text in ["feed", "$share/g/feed"] {
        let router = Router::new();
        let mut session = open(&router, "a", &[text]);
        let other = PLAIN.qos(ExactlyOnce).id(SubscriptionId::new(2));
        thread::scope(|scope| {
            let publisher = scope.spawn(|| send(&router, "feed", 0..30_000, ExactlyOnce));
            for options in [other, PLAIN].iter().cycle().take_while(|_| !publisher.is_finished()) {
                assert_eq!(session.subscribe(filter(text), *options), Ok(Subscribed::Replaced));
            }
        });
        for (n, copy) in (0..30_000).map(|n| (n, next(&mut session))) {
            let terms = (copy.qos(), copy.subscription_ids().len());
            assert!(copy.payload().0 == n && [(AtMostOnce, 0), (ExactlyOnce, 1)].contains(&terms));
        }
    }
}

#[test]
fn a_sessions_filters_are_limited_in_bytes_too() {
    let session =
        open_with(&Router::new(), "a", &["abc", "de"], SessionOptions::new().max_filter_bytes(5));
    assert!(matches!(
        session.subscribe(filter("f"), PLAIN),
        Err(SubscribeError::FiltersTooLarge { limit: 5, .. })
    ));
    assert_eq!(session.subscribe(filter("de"), PLAIN), Ok(Subscribed::Replaced));
    session.unsubscribe(filter("abc")).unwrap();
    assert_eq!(session.subscribe(filter("xyz"), PLAIN), Ok(Subscribed::New));
}

#[test]
fn a_message_shows_its_parts() {
    let message = message("lab", 7).sender("a").qos(AtLeastOnce).retain(true);
    let message = message.expires_in(seconds(5)).audience(Audience::Plain);
    let MessageParts { topic, payload, sender, qos, retain, time_left: lifetime, audience, .. } =
        message.parts();
    assert_eq!((topic, payload, sender, qos), (name("lab"), &Number(7), Some("a"), AtLeastOnce));
    assert_eq!((retain, lifetime, audience), (true, Some(seconds(5)), Audience::Plain));
}
