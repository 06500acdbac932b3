//! What holds while links are up.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::future::OptionFuture;

use super::*;

/// Publishes numbers on `feed/a/x` for as long as `meanwhile` runs, and says how many.
async fn flood(from: &Node, meanwhile: impl Future<Output = ()>) -> usize {
    let (is_over, mut publisher) = (AtomicBool::new(false), from.cluster.publisher());
    let publish = async {
        let mut count = 0;
        while !is_over.load(Relaxed) {
            for number in count..count + 40 {
                publisher.publish(message("feed/a/x", number)).unwrap();
            }
            count += 40;
            sleep(Duration::from_millis(1)).await;
        }
        count
    };
    tokio::join!(publish, async {
        meanwhile.await;
        is_over.store(true, Relaxed);
    })
    .0
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_subscriber_gets_one_copy_in_order_while_its_filters_change() {
    let (server, mut random) = (server(), fastrand::Rng::with_seed(1));
    let from = Node::on(&server).await;
    let to = Node::join(ClusterBuilder::new(server.url()).subscription_budget(4)).await;
    let filters = ["feed/a/x", "feed/+/x", "feed/#", "+/a/+", "#", "feed/a/x/#"];
    let mut session = to.subscriber("moving", &filters[..1]).await;
    let count = flood(&from, async {
        let mut current = filters[0];
        for _ in 0..60 {
            let others = Vec::from_iter((0..random.usize(..8)).map(|n| format!("feed/{n}/x")));
            let _others = to.open("others", &Vec::from_iter(others.iter().map(|it| &**it)));
            let next = filters[random.usize(..filters.len())];
            if next != current {
                session.subscribe(filter(next), PLAIN).unwrap();
                session.unsubscribe(filter(std::mem::replace(&mut current, next))).unwrap();
            }
            sleep(Duration::from_millis([1, 1, 5, 150][random.usize(..4)])).await;
        }
    });
    let count = count.await;
    settle([&from, &to]).await;
    assert!(numbers(&mut session).into_iter().eq(0..count));
    assert_eq!((to.stats().received, to.stats().dropped()), (count as u64, 0), "each crossed once");
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_group_gets_one_copy_while_its_members_come_and_go() {
    const GROUP: &[&str] = &["$share/g/feed/#"];
    let server = server();
    let (a, b, c) = (Node::on(&server).await, Node::on(&server).await, Node::on(&server).await);
    let mut members = [a.subscriber("a", GROUP).await, b.subscriber("b", GROUP).await];
    let mut all = Vec::new();
    let count = flood(&a, async {
        for turn in 0..100 {
            let mut passing = c.subscriber("passing", GROUP).await;
            sleep(Duration::from_millis(5)).await;
            if turn % 2 == 0 {
                passing.unsubscribe(filter(GROUP[0])).unwrap();
                all.extend(numbers(&mut passing));
            }
            passing.end();
            sleep(Duration::from_millis(5)).await;
        }
    });
    let count = count.await;
    settle([&a]).await;
    c.cluster.drain().await.unwrap();
    settle([&a, &b]).await;
    for member in &mut members {
        let share = numbers(member);
        assert!(share.len() > count / 5, "the publisher's own node has a share like any other");
        all.extend(share);
    }
    all.sort();
    assert_eq!(all.len(), count);
    assert!(all.into_iter().eq(0..count) && c.stats().passed_on > 0);
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_message_keeps_to_its_audience() {
    let server = server();
    let (a, b) = (Node::on(&server).await, Node::on(&server).await);
    let mut sessions = ["jobs", "$share/g/jobs", "$share/h/jobs"].map(|it| b.open(it, &[it]));
    let mut local = a.open("local", &["jobs"]);
    settle([&b]).await;
    let audiences = [Audience::Everyone, Audience::Plain, Audience::Group(filter("$share/g/jobs"))];
    for (number, audience) in audiences.into_iter().enumerate() {
        a.cluster.publish(message("jobs", number).audience(audience).retain(true)).unwrap();
    }
    settle([&a, &b]).await;
    assert_eq!(sessions.each_mut().map(numbers), [vec![0, 1], vec![0, 2], vec![0]]);
    assert_eq!((numbers(&mut local), &*b.retained()["jobs"]), (vec![0, 1], "1"));
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn many_filters_are_widened_and_narrowed_and_no_interest_brings_nothing() {
    let server = server();
    let (a, idle) = (Node::on(&server).await, Node::on(&server).await);
    let b = Node::join(ClusterBuilder::new(server.url()).subscription_budget(1000)).await;
    let (many, mut few) = (b.open("many", &[]), b.open("few", &["dev/x/cmd"]));
    (0..50_000).for_each(|n| _ = many.subscribe(filter(&format!("dev/{n}/cmd")), PLAIN).unwrap());
    let traffic = async || {
        settle([&b]).await;
        let before = b.stats();
        ["dev/x/cmd", "dev/y/cmd", "dev/x/telemetry"]
            .into_iter()
            .for_each(|it| drop(a.send(it, it)));
        settle([&a, &b, &idle]).await;
        let (after, surplus) = (b.stats(), |it: &ClusterStats| it.surplus_for(Surplus::Unmatched));
        let sizes = (after.filters, after.subscriptions, after.widened_subscriptions);
        (sizes, surplus(&after) - surplus(&before))
    };
    assert_eq!(traffic().await, ((50_001, 1, 1), 1));
    assert_eq!(payloads(&mut few), ["dev/x/cmd"]);
    many.end();
    timeout(PATIENCE, async { while traffic().await != ((1, 1, 0), 0) {} }).await.unwrap();
    assert_eq!(idle.stats().received, 0);
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn what_is_too_large_is_an_error_and_the_link_stays_up() {
    let server = server();
    let builder = || ClusterBuilder::new(server.url()).prefix("p".repeat(32));
    let (a, b) = (Node::join(builder()).await, Node::join(builder()).await);
    let (longest, too_long) = ("n".repeat(3900), "ü".repeat(651));
    let group = format!("$share/{}/{longest}/#", "g".repeat(9000));
    let mut far = b.subscriber("far", &[&longest, &too_long, &group, "big"]).await;
    let mut near = a.subscriber("near", &["#"]).await;

    let refusal = |message| a.cluster.publish(message).unwrap_err();
    assert!(a.cluster.max_message_size() < 1 << 20);
    let (fits, payload) = ((1 << 20) - 19, |bytes| "x".repeat(bytes));
    assert!(matches!(
        refusal(message(&too_long, 0)),
        ForwardError::NameTooLong { bytes: 3906, .. }
    ));
    assert!(matches!(refusal(message("big", payload(fits + 1))), ForwardError::TooLarge { .. }));
    assert!(matches!(
        refusal(message("big", payload(fits)).retain(true)),
        ForwardError::TooLarge { .. }
    ));
    assert_eq!((payloads(&mut near).len(), a.retained().len()), (0, 0));

    a.send("big", payload(fits)).await.unwrap();
    a.retain("big", payload(fits - 8)).await.unwrap();
    a.retain(&longest, "kept").await.unwrap();
    settle([&b]).await;
    assert!(payloads(&mut far).iter().map(String::len).eq([fits, fits - 8, 4, 4]));
    assert!(Node::join(builder()).await.retained() == a.retained());
    assert_eq!(
        (a.stats().dropped_for(Loss::TooLarge), a.stats().link_losses + b.stats().link_losses),
        (3, 0)
    );
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_publisher_that_heeds_backpressure_is_never_refused() {
    let server = server();
    let a = Node::join(ClusterBuilder::new(server.url()).max_buffered_bytes(4096)).await;
    let b = Node::on(&server).await;
    let (mut session, mut publisher) = (b.subscriber("b", &["feed"]).await, a.cluster.publisher());
    for number in 0..2000 {
        if let Some(backpressure) = publisher.publish(message("feed", number)).unwrap().backpressure
        {
            timeout(PATIENCE, backpressure).await.unwrap();
        }
    }
    settle([&a, &b]).await;
    assert!(numbers(&mut session).into_iter().eq(0..2000));
    assert_eq!(
        (a.stats().forwarded, a.stats().buffered_bytes, b.stats().received),
        (2000, 0, 2000)
    );
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_subscriber_that_is_behind_slows_publishers_on_its_node() {
    let server = server();
    let a = Node::on(&server).await;
    let session = a.router.open("slow", SessionOptions::new().max_inbox_messages(10)).unwrap();
    session.subscribe(filter("feed"), PLAIN.qos(QoS::AtLeastOnce)).unwrap();
    let publish =
        |number| a.cluster.publish(message("feed", number).qos(QoS::AtLeastOnce)).unwrap();
    assert_eq!((0..10).position(|number| publish(number).local.backpressure.is_some()), Some(5));
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn what_comes_while_the_budget_stays_spent_is_counted_and_retained_values_converge() {
    let server = server();
    let small = Router::builder().memory_budget(1 << 20).build();
    let (a, b) =
        (Node::on(&server).await, Node::join_with(ClusterBuilder::new(server.url()), small).await);
    let options = SessionOptions::new().overflow(Overflow::Backpressure);
    let mut session = b.router.open("stuck", options).unwrap();
    session.subscribe(filter("feed"), PLAIN).unwrap();
    settle([&b]).await;
    let large = |number: usize| number.to_string() + &" ".repeat(100_000);
    (0..20).for_each(|number| drop(a.send("feed", large(number))));
    settle([&a, &b]).await;
    let lost = b.stats().dropped_for(Loss::OverBudget) as usize;
    assert!(lost > 0 && b.router.stats().queued + lost == 20);

    let last = large(20);
    a.retain("feed", &last).await.unwrap();
    settle([&b]).await;
    assert!(b.retained().get("feed") == Some(&last));
    assert!(
        payloads(&mut session)
            .iter()
            .map(|it| it.trim().parse::<usize>().unwrap())
            .take(20 - lost)
            .eq(0..20 - lost)
    );
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_node_that_has_shut_down_still_forwards_and_passes_on_its_groups_copies() {
    let server = server();
    let (a, b) = (Node::on(&server).await, Node::on(&server).await);
    let member = a.subscriber("member", &["$share/g/jobs"]).await;
    a.send("jobs", 1).await.unwrap();
    let mut far = b.subscriber("far", &["will", "$share/g/jobs"]).await;
    a.router.shut_down();
    member.end();
    a.cluster.drain().await.unwrap();
    a.cluster.forward(message("will", 2).retain(true)).unwrap().confirmation.await.unwrap();
    settle([&b]).await;
    assert_eq!(numbers(&mut far), [1, 2]);
    assert_eq!(Node::on(&server).await.retained()["will"], "2");
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn sys_topics_other_clusters_and_strangers_stay_out() {
    let server = server();
    let stranger = async_nats::connect(server.url()).await.unwrap();
    let _all = stranger.subscribe("topicroute.>").await.unwrap();
    let strict = Router::builder().authorize_publish(|_| false).build();
    let (a, b) =
        (Node::on(&server).await, Node::join_with(ClusterBuilder::new(server.url()), strict).await);
    let other = Node::join(ClusterBuilder::new(server.url()).prefix("other")).await;
    let filters = &["#", "$SYS/#", "$x/#", "$share/g/$SYS/#"];
    let mut sessions = [&a, &b, &other].map(|node| node.open("s", filters));
    settle([&b, &other]).await;

    for subject in [
        format!("topicroute.c.{}", b.cluster.name()),
        format!("topicroute.s.{}", b.cluster.name()),
        "topicroute.d.stranger".to_owned(),
        "$KV.topicroute_retained.a".to_owned(),
    ] {
        stranger.publish(subject, "hello".into()).await.unwrap();
    }
    eventually(|| b.stats().dropped_for(Loss::Malformed), 4).await;
    a.retain("$SYS/load", 0).await.unwrap();
    a.retain("$x", 1).await.unwrap();
    assert!(matches!(b.cluster.publish(message("a", 2)), Err(ForwardError::Refused(_))));
    settle([&b, &a, &other]).await;
    assert_eq!(sessions.each_mut().map(numbers), [vec![0, 0, 1], vec![1], vec![]]);
    assert_eq!((b.retained().len(), other.retained().len()), (1, 0));
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_message_crosses_once_however_many_groups_and_filters_match() {
    let server = server();
    let (a, b) = (Node::on(&server).await, Node::on(&server).await);
    let groups = (0..100).map(|n| format!("$share/g{n}/a/b/c/d/e"));
    let level =
        |n: usize, place: usize| if n >> place & 1 == 1 { "+" } else { &"abcde"[place..=place] };
    let filters = (0..20).map(|n| [0, 1, 2, 3, 4].map(|place| level(n, place)).join("/"));
    let mut sessions = Vec::from_iter(groups.chain(filters).map(|it| b.open(&it, &[&it])));
    settle([&b]).await;
    confirmed((0..100).map(|n| a.assure("a/b/c/d/e", format!("{n:065535}")))).await;
    settle([&b]).await;
    let firsts = |session: &mut Session<String>| numbers(session).into_iter().eq(0..100);
    assert!(sessions.iter_mut().all(firsts));
    assert_eq!((a.stats().forwarded, b.stats().received), (100, 100));
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_group_prefers_an_attached_member_elsewhere_to_an_absent_one_here() {
    let server = server();
    let (a, b) = (Node::on(&server).await, Node::on(&server).await);
    let absent = a.router.open("absent", SessionOptions::new().detach_on_drop(true)).unwrap();
    absent.subscribe(filter(JOBS), SURE).unwrap();
    drop(absent);
    settle([&a]).await;
    confirmed((0..5).map(|n| b.assure("jobs", n))).await;
    eventually(|| a.router.stats().queued, 5).await;

    let mut attached = b.subscriber("attached", &[JOBS]).await;
    confirmed((5..45).map(|n| a.assure("jobs", n))).await;
    settle([&a, &b]).await;
    assert_eq!(numbers(&mut attached), Vec::from_iter(5..45));
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_node_that_takes_no_flood_costs_the_others_nothing() {
    let server = server();
    let cable = Cable::to(&server);
    let (a, c) = (Node::on(&server).await, Node::on(&server).await);
    let b = Node::join(ClusterBuilder::new(&cable.url)).await;
    let (_flooded, mut paced) =
        (b.subscriber("b", &["flood"]).await, c.subscriber("c", &["paced"]).await);
    cable.slow_down(1000);
    for number in 0..200 {
        for _ in 0..8 {
            let wait =
                a.cluster.publish(message("flood", "x".repeat(64 << 10))).unwrap().backpressure;
            timeout(PATIENCE, OptionFuture::from(wait)).await.unwrap();
        }
        confirmed([a.assure("paced", number)]).await;
    }
    settle([&c]).await;
    assert_eq!(numbers(&mut paced), Vec::from_iter(0..200));
    let stats = a.stats();
    assert!(stats.dropped_for(Loss::BufferFull) > 1000 && stats.buffered_bytes < 9 << 20);
    assert_eq!(stats.link_losses + c.stats().link_losses, 0);
}
