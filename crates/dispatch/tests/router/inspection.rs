//! Paged lists of sessions, subscriptions and groups.

use super::*;

fn all_pages<T>(mut read: impl FnMut(Option<PageToken>) -> Page<T>) -> Vec<T> {
    let (mut items, mut from) = (Vec::new(), None);
    loop {
        let page = read(from);
        assert!(!page.items.is_empty() || from.is_none(), "a token leads to something");
        items.extend(page.items);
        let Some(next) = page.next else { return items };
        from = Some(next.to_string().parse().unwrap());
    }
}

fn ids(router: &Router<Number>, query: SessionQuery, limit: usize) -> Vec<String> {
    let sessions = all_pages(|from| router.sessions(query, from, limit));
    sessions.into_iter().map(|session| session.client_id).collect()
}

#[test]
fn sessions_are_listed_by_depth_size_age_and_drops_on_pages_of_any_length() {
    let clock = TestClock::new();
    let router = clock.builder().build();
    let _attached = [
        open(&router, "old", &["old"]),
        open(&router, "large", &["large"]),
        open_with(&router, "full", &["deep"], inbox_of(3, Overflow::DropOldest)),
    ];
    open(&router, "absent", &["deep"]).detach().unwrap();
    open(&router, "ended", &["deep"]).end();
    for (topic, numbers) in [("old", 0..2), ("large", LARGE..LARGE + 1), ("deep", 0..10)] {
        send(&router, topic, numbers, AtMostOnce);
        clock.advance(10);
        router.maintain();
    }
    for limit in 1..=5 {
        let by = |order| ids(&router, SessionQuery::by(order), limit);
        assert_eq!(by(SessionOrder::Queued), ["absent", "full", "old", "large"]);
        assert_eq!(by(SessionOrder::Bytes), ["large", "absent", "full", "old"]);
        assert_eq!(by(SessionOrder::Age), ["old", "large", "full", "absent"]);
        assert_eq!(by(SessionOrder::Dropped), ["full", "old", "large", "absent"]);
        assert_eq!(ids(&router, SessionQuery::default().attached(true), limit).len(), 3);
        assert_eq!(ids(&router, SessionQuery::default().attached(false), limit), ["absent"]);
    }
    let full = router.session("full").unwrap();
    assert_eq!((full.queued, full.queued_bytes, full.age), (3, 300, seconds(10)));
    assert_eq!((full.dropped, full.last_drop), (7, Some(DropReason::InboxFull)));
    assert_eq!((full.subscriptions, router.session("ended")), (1, None));
}

#[test]
fn a_sessions_count_of_drops_outlasts_its_queue_and_not_the_session() {
    let clock = TestClock::new();
    let router = clock.builder().build();
    let _session = open(&router, "a", &["t"]);
    router.publish(message("t", 0).expires_in(seconds(1))).unwrap();
    for _ in 0..4 {
        clock.advance(2);
        router.maintain();
    }
    let summary = router.session("a").unwrap();
    assert_eq!((summary.dropped, summary.last_drop), (1, Some(DropReason::Expired)));
    let _successor = open(&router, "a", &[]);
    assert_eq!(router.session("a").unwrap().dropped, 0);
}

#[test]
fn a_queues_age_leaves_out_the_time_before_a_resume_or_a_replay() {
    let clock = TestClock::new();
    let router = clock.builder().build();
    let pass = |time| {
        clock.advance(time);
        router.maintain();
    };
    let age = |id| router.session(id).unwrap().age.as_secs();
    reliable(&router, "sleeper", "t", HOLDING).detach().unwrap();
    router.publish(message("t", 0).qos(AtLeastOnce).retain(true)).unwrap();
    pass(3600);
    assert_eq!(age("sleeper"), 3600);
    let _sleeper = router.resume("sleeper", HOLDING).unwrap();
    let mut newcomer = reliable(&router, "newcomer", "t", HOLDING);
    next(&mut newcomer);
    pass(2);
    assert_eq!((age("sleeper"), age("newcomer")), (2, 2));
    assert_eq!(router.session("newcomer").unwrap().held, 1);
}

#[test]
fn subscriptions_are_found_by_session_filter_cover_and_topic() {
    let router = Router::new();
    let _sessions = [
        open(&router, "a", &["lab/+", "lab/door", "$share/g/lab/+"]),
        open(&router, "b", &["lab/#", "$share/g/lab/+", "$share/h/lab/+", "$SYS/#"]),
    ];
    let outer = TopicFilter::new("lab/+").unwrap();
    let (g, h) = ("$share/g/lab/+", "$share/h/lab/+");
    for (query, expected) in [
        (SubscriptionQuery::Of("a"), &[("a", g), ("a", "lab/+"), ("a", "lab/door")][..]),
        (SubscriptionQuery::Of("nobody"), &[]),
        (
            SubscriptionQuery::Filter(filter("lab/+")),
            &[("a", g), ("a", "lab/+"), ("b", g), ("b", h)],
        ),
        (SubscriptionQuery::Filter(filter(g)), &[("a", g), ("b", g)]),
        (
            SubscriptionQuery::Within(outer),
            &[("a", g), ("a", "lab/+"), ("a", "lab/door"), ("b", g), ("b", h)],
        ),
        (SubscriptionQuery::Matching(name("lab")), &[("b", "lab/#")]),
    ] {
        for limit in 1..=6 {
            let found = all_pages(|from| router.subscriptions(query, from, limit));
            let mut found =
                Vec::from_iter(found.iter().map(|it| (&*it.client_id, it.filter.as_str())));
            found.sort();
            assert_eq!(found, expected, "{query:?}");
        }
    }
    assert_eq!(all_pages(|from| router.subscriptions(SubscriptionQuery::All, from, 2)).len(), 7);
    let groups = all_pages(|from| router.groups(from, 1));
    let groups = groups.iter().map(|it| (it.name.as_str(), it.members, it.attached_members));
    assert!(groups.eq([(g, 2, 2), (h, 1, 1)]));
}

#[test]
fn what_stands_throughout_is_on_one_page_while_others_come_and_go() {
    let router = Router::new();
    let session = open(&router, "a", &[]);
    let _standing = Vec::from_iter((0..100).map(|n| {
        session.subscribe(filter(&format!("stays/{n}")), PLAIN).unwrap();
        open(&router, &format!("stays/{n}"), &[])
    }));
    let mut passing = std::collections::VecDeque::new();
    let mut churn = || {
        let text = format!("passes/{}", fastrand::u64(..));
        session.subscribe(filter(&text), PLAIN).unwrap();
        passing.push_front((open(&router, &text, &[]), text));
        passing.drain(passing.len().min(3)..).for_each(|it| _ = session.unsubscribe(filter(&it.1)));
    };
    let filters =
        all_pages(|from| (churn(), router.subscriptions(SubscriptionQuery::All, from, 7)).1);
    let sessions = all_pages(|from| (churn(), router.sessions(SessionQuery::default(), from, 7)).1);
    for mut names in [
        Vec::from_iter(filters.iter().map(|it| it.filter.as_str())),
        Vec::from_iter(sessions.iter().map(|it| &*it.client_id)),
    ] {
        names.retain(|name| name.starts_with("stays/"));
        assert_eq!(names.len(), 100);
        assert_eq!(std::collections::BTreeSet::from_iter(names).len(), 100);
    }
}
