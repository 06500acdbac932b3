//! Principals, and rights that change.

use std::sync::Mutex;

use super::*;

fn as_user(name: &str) -> SessionOptions {
    HOLDING.principal(name).detach_on_drop(true)
}

/// The user who may no longer read or subscribe to `secret/#`, if any.
#[derive(Clone, Default)]
struct Ban(Arc<Mutex<Option<&'static str>>>);

impl Ban {
    fn set(&self, user: &'static str) {
        *self.0.lock().unwrap() = Some(user);
    }

    fn allows(&self, principal: Option<&str>, text: &str) -> bool {
        principal != *self.0.lock().unwrap() || !text.starts_with("secret/")
    }

    fn on_reading(&self) -> Router<Number> {
        let ban = self.clone();
        let allows = move |it: &DeliveryRequest<_>| ban.allows(it.principal, it.topic.as_str());
        Router::builder().authorize_delivery(allows).build()
    }

    fn on_subscribing(&self) -> Router<Number> {
        let ban = self.clone();
        let allows =
            move |it: &SubscribeRequest| ban.allows(it.principal, it.filter.filter().as_str());
        Router::builder().authorize_subscribe(allows).build()
    }
}

/// Checks too that nothing is left, and that every copy is accounted for.
fn refused_in_the_end(router: &Router<Number>) -> u64 {
    let left = Vec::from_iter(router.export_sessions());
    let refused = router.stats().dropped_for(DropReason::NotAuthorized);
    assert_eq!(router.stats().queued, left.iter().map(|it| it.copies.len()).sum::<usize>());
    left.iter().for_each(|it| assert!(router.end(&it.client_id)));
    assert_eq!((router.stats().queued, router.stats().queued_bytes), (0, 0));
    refused
}

#[test]
fn a_session_is_resumed_only_under_its_own_principal() {
    let names = [None, Some(""), Some("alice"), Some("bob"), Some("alice:5"), Some("e:1")];
    for (owner, comer) in names.into_iter().flat_map(|owner| names.map(|comer| (owner, comer))) {
        let router = Router::new();
        let options = SessionOptions::new().detach_on_drop(true);
        drop(reliable(&router, "id:2", "a", options.clone().principal(owner)));
        send(&router, "a", [1], AtLeastOnce);
        let mut session = router.resume("id:2", options.principal(comer)).unwrap();
        send(&router, "a", [2], AtLeastOnce);
        assert_eq!((session.client_id(), session.principal()), ("id:2", comer));
        assert_eq!(session.is_resumed(), owner == comer);
        assert_eq!(numbers(&mut session), if owner == comer { vec![1, 2] } else { vec![] });
        assert_eq!(router.stats().sessions, 1);
    }
}

#[test]
fn every_hook_is_told_the_principal() {
    let (tell, told) = mpsc::channel();
    let teller = |hook: &'static str| {
        let tell = tell.clone();
        move |principal: Option<&str>| tell.send((hook, principal.map(str::to_owned))).is_ok()
    };
    let [publish, subscribe, deliver, pick, missed, expired] =
        ["publish", "subscribe", "deliver", "pick", "missed", "expired"].map(teller);
    let router = Router::builder()
        .authorize_publish(move |it| publish(it.principal))
        .authorize_subscribe(move |it| subscribe(it.principal))
        .authorize_delivery(move |it| deliver(it.principal))
        .share_strategy(move |_| {
            let pick = pick.clone();
            Strategy::custom(move |it| usize::from(pick(it.principal(0))))
        })
        .on_missed(move |who, _| _ = missed(who.principal()))
        .on_session_expired(move |who, _| _ = expired(who.principal()))
        .build();
    let options = inbox_of(1, Overflow::DropNewest).principal("alice");
    let options = options.session_expiry(Duration::ZERO).detach_on_drop(true);
    let (half, session) = open_with(&router, "a", &["t", "$share/g/t"], options).split();
    half.publish(message("t", 1)).unwrap();
    assert_eq!(router.subscribers(name("t"))[0].principal.as_deref(), Some("alice"));
    drop(session);
    router.maintain();
    let told = std::collections::BTreeSet::from_iter(told.try_iter());
    let all = ["deliver", "expired", "missed", "pick", "publish", "subscribe"];
    assert_eq!(Vec::from_iter(told), all.map(|hook| (hook, Some("alice".to_owned()))));
}

#[test]
fn waiting_copies_go_when_their_reader_loses_the_right_even_across_a_restore() {
    for is_restored in [false, true] {
        for build in [Ban::on_reading, Ban::on_subscribing] {
            let ban = Ban::default();
            let mut router = build(&ban);
            let mut session = reliable(&router, "a", "secret/#", as_user("alice"));
            session.subscribe(filter("open"), PLAIN.qos(AtLeastOnce)).unwrap();
            for n in 0..3 {
                send(&router, "secret/x", [n], AtLeastOnce);
                send(&router, "open", [10 + n], AtLeastOnce);
            }
            assert_eq!(session.try_recv().unwrap().unwrap().payload().0, 0);
            drop(session);
            ban.set("alice");
            if is_restored {
                let saved = router.export_session("a").unwrap();
                router = build(&ban);
                router.restore_sessions([(saved, HOLDING)], |_, result| _ = result.unwrap());
            } else {
                assert_eq!(router.reauthorize("a").unwrap().copies, 3);
            }
            let mut session = router.resume("a", as_user("alice")).unwrap();
            send(&router, "secret/x", [3], AtLeastOnce);
            assert_eq!((numbers(&mut session), session.take_missed()), (vec![10, 11, 12], Ok(0)));
            let unrouted = router.stats().unmatched;
            assert_eq!(refused_in_the_end(&router) + unrouted, 4);
        }
    }
}

#[test]
fn a_copy_in_flight_can_be_settled_and_is_not_repeated_once_it_is_forbidden() {
    let ban = Ban::default();
    let router = ban.on_reading();
    let mut session = reliable(&router, "a", "#", as_user("alice"));
    send(&router, "secret/x", 0..3, AtLeastOnce);
    let [first, _] = [(); 2].map(|()| session.try_recv().unwrap().unwrap());
    ban.set("alice");
    assert_eq!(router.reauthorize("a").unwrap().copies, 1);
    session.settle(first.receipt().unwrap()).unwrap();
    assert_eq!(numbers(&mut router.resume("a", as_user("alice")).unwrap()), []);
    assert_eq!((router.stats().deliveries, refused_in_the_end(&router)), (1, 2));
}

#[test]
fn a_revoked_subscription_takes_its_replay_and_only_its_own_copies() {
    let ban = Ban::default();
    let router = ban.on_subscribing();
    router.publish(message("secret/kept", 1).retain(true)).unwrap();
    let options = as_user("alice").finish_replays(true);
    let mut session = open_with(&router, "a", &["secret/#", "secret/+", "+/both"], options);
    session.unsubscribe(filter("secret/+")).unwrap();
    send(&router, "secret/x", [2], AtMostOnce);
    send(&router, "secret/both", [3], AtMostOnce);
    ban.set("alice");
    let revoked = router.reauthorize("a").unwrap();
    assert_eq!((revoked.subscriptions, revoked.copies), (vec![filter("secret/#").to_owned()], 1));
    assert_eq!(numbers(&mut session), [3]);
    assert!(router.reauthorize("nobody").is_none());
}

#[test]
fn a_group_gives_a_revoked_members_copies_to_the_others() {
    for build in [Ban::on_reading, Ban::on_subscribing] {
        let ban = Ban::default();
        let router = build(&ban);
        let mut members =
            ["alice", "bob"].map(|it| reliable(&router, it, "$share/g/secret/#", as_user(it)));
        send(&router, "secret/x", 0..6, AtLeastOnce);
        ban.set("alice");
        let revoked = Vec::from_iter(router.reauthorize_all().map(|it| it.copies));
        send(&router, "secret/x", 6..8, AtLeastOnce);
        let [alice, mut bob] = members.each_mut().map(numbers);
        bob.sort();
        assert_eq!((revoked, alice, bob), (vec![3, 0], vec![], Vec::from_iter(0..8)));
        assert_eq!(refused_in_the_end(&router), 0);
    }
}

#[test]
fn retained_values_kept_beyond_a_full_inbox_are_revoked_too() {
    let ban = Ban::default();
    let router = ban.on_reading();
    drop(reliable(&router, "a", "#", as_user("alice").max_inbox_messages(2)));
    for (n, topic) in (0..).zip(["secret/1", "open", "secret/2", "secret/3", "secret/4"]) {
        router.publish(message(topic, n).qos(AtLeastOnce).retain(true)).unwrap();
    }
    ban.set("alice");
    assert_eq!(router.reauthorize("a").unwrap().copies, 4);
    assert_eq!(numbers(&mut router.resume("a", as_user("alice")).unwrap()), [1]);
    assert_eq!(refused_in_the_end(&router), 4);
}

#[test]
fn all_sessions_are_reauthorized_one_step_at_a_time_on_pages_of_both_sizes() {
    let ban = Ban::default();
    let router = ban.on_subscribing();
    let ids = Vec::from_iter((0..4200).map(|n| n.to_string()));
    ids.iter().for_each(|id| drop(open_with(&router, id, &["secret/x"], as_user("alice"))));
    assert_eq!(router.publish(message("secret/x", 1)).unwrap().reached, 4200);
    ban.set("alice");
    let mut steps = router.reauthorize_all().map(|it| it.identity.client_id().to_owned());
    let mut seen = Vec::from_iter(steps.by_ref().take(100));
    assert_eq!(router.stats().subscriptions, 4100);
    seen.extend(steps);
    assert_eq!((seen, router.stats().subscriptions, refused_in_the_end(&router)), (ids, 0, 4200));
}

#[test]
fn a_replay_outlives_its_subscription_only_if_asked_and_within_a_limit() {
    let finishing = SessionOptions::new().finish_replays(true);
    let cases =
        [(SessionOptions::new(), 0), (finishing.clone(), 100), (finishing.max_filter_bytes(9), 0)];
    for (options, expected) in cases {
        let router = Router::new();
        (0..100).for_each(|n| _ = router.publish(message(&format!("v/{n}"), n).retain(true)));
        let mut session = open_with(&router, "a", &["v/#"], options);
        assert_eq!(session.unsubscribe(filter("v/#")), Ok(Unsubscribed::Removed));
        router.publish(message("v/late", 1).retain(true)).unwrap();
        assert_eq!(numbers(&mut session).len(), expected);
    }
}

#[test]
fn the_delivery_hook_is_spared_only_while_every_subscription_is_exempt() {
    let (ban, asked) = (Ban::default(), Arc::new(AtomicU64::new(0)));
    let (reads, exempts, count) = (ban.clone(), ban.clone(), asked.clone());
    let router = Router::builder()
        .authorize_delivery(move |it| {
            count.fetch_add(1, Relaxed);
            reads.allows(it.principal, it.topic.as_str())
        })
        .exempt_subscriptions(move |it| {
            it.filter.as_str() != "#" && exempts.allows(it.principal, it.filter.as_str())
        })
        .build();
    let mut session = open_with(&router, "c", &["secret/#"], as_user("ann"));
    let asked_and_got = |session: &mut Session<Number>| {
        asked.store(0, Relaxed);
        send(&router, "secret/a", [1], AtMostOnce);
        retain(&router, "secret/a", EMPTY);
        (asked.load(Relaxed), numbers(session).len())
    };
    assert_eq!(asked_and_got(&mut session), (0, 2));
    for (banned, outcome) in [("ann", (2, 0)), ("bob", (0, 2))] {
        ban.set(banned);
        router.reauthorize("c");
        assert_eq!(asked_and_got(&mut session), outcome);
    }
    let unfinished = router.reauthorize_all();
    assert_eq!(asked_and_got(&mut session), (2, 2));
    assert_eq!((unfinished.count(), asked_and_got(&mut session)), (1, (0, 2)));
    for text in ["#", "other"] {
        session.subscribe(filter(text), PLAIN).unwrap();
        assert_eq!(asked_and_got(&mut session), (2, 2));
    }
    assert_eq!(asked_and_got(&mut open_with(&router, "c", &["secret/#"], as_user("bob"))), (2, 0));
}

#[test]
fn an_exemption_that_a_change_of_rights_overtakes_is_void() {
    let (ban, this) = (Ban::default(), Arc::new(Mutex::new(None::<Router<Number>>)));
    let (reads, hooks_router) = (ban.clone(), this.clone());
    let router = Router::builder()
        .authorize_delivery(move |it| reads.allows(it.principal, it.topic.as_str()))
        .exempt_subscriptions(move |_| {
            ban.set("ann");
            let router = hooks_router.lock().unwrap().take();
            router.unwrap().reauthorize("c").is_some()
        })
        .build();
    *this.lock().unwrap() = Some(router.clone());
    let mut session = open_with(&router, "c", &["secret/#"], as_user("ann"));
    send(&router, "secret/a", [1], AtMostOnce);
    assert_eq!(numbers(&mut session), []);
}
