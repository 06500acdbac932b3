//! Failures of a link, a node and a server.

use futures_util::FutureExt;

use super::*;

const JOBS: &str = "$share/g/jobs";

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_node_that_is_cut_off_routes_buffers_refuses_and_recovers() {
    let server = server();
    let cable = Cable::to(&server);
    let a = Node::join(ClusterBuilder::new(&cable.url).max_buffered_bytes(1000)).await;
    let b = Node::on(&server).await;
    let mut near = ["jobs", JOBS].map(|it| a.open(it, &[it]));
    let mut far = ["jobs", JOBS, "$share/far/jobs"].map(|it| b.open(it, &[it]));
    settle([&a, &b]).await;
    cable.cut();
    a.await_link(false).await;

    let mut late = a.open("late", &["news"]);
    let mut subscribed = a.cluster.round_trip();
    let (mut confirmations, mut refused) = (Vec::new(), 0);
    for number in 0..40 {
        match a.cluster.publish(message("jobs", number).expires_in(Duration::from_secs(100))) {
            Ok(forwarded) => confirmations.push(forwarded.confirmation),
            Err(ForwardError::BufferFull { limit: 1000, .. }) => refused += 1,
            Err(other) => panic!("{other}"),
        }
    }
    let buffered = confirmations.len();
    assert!(buffered > 10 && refused > 10 && a.stats().dropped_for(Loss::BufferFull) == refused);
    assert!(near.iter_mut().all(|session| numbers(session).into_iter().eq(0..40)));
    sleep(Duration::from_millis(300)).await;
    assert!((&mut subscribed).now_or_never().or((&mut confirmations[0]).now_or_never()).is_none());

    cable.mend();
    for confirmation in confirmations.into_iter().chain([subscribed]) {
        timeout(PATIENCE, confirmation).await.unwrap().unwrap();
    }
    b.send("news", 7).await.unwrap();
    settle([&a]).await;
    let first = far[0].try_recv().unwrap().unwrap();
    assert!(first.time_left(Instant::now()).unwrap() < Duration::from_secs(99), "it waited");
    assert_eq!(far.each_mut().map(numbers), [1..buffered, 0..0, 0..buffered].map(Vec::from_iter));
    assert_eq!((near.each_mut().map(numbers), numbers(&mut late)), ([vec![], vec![]], vec![7]));
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn what_a_lost_connection_leaves_unconfirmed_fails_and_is_not_sent_again() {
    let server = server();
    let cable = Cable::to(&server);
    let (a, b) = (Node::join(ClusterBuilder::new(&cable.url)).await, Node::on(&server).await);
    let mut member = b.subscriber("member", &[JOBS]).await;
    cable.mute();
    let (sent, synced) = (a.send("jobs", 0), a.cluster.round_trip());
    eventually(|| numbers(&mut member), vec![0]).await;
    // Nothing tells the node, so its pings have to.
    a.await_link(false).await;
    cable.mend();
    assert!(timeout(PATIENCE, sent).await.unwrap().is_err());
    timeout(PATIENCE, synced).await.unwrap().unwrap();
    a.send("jobs", 1).await.unwrap();
    settle([&b]).await;
    assert_eq!((numbers(&mut member), a.stats().dropped_for(Loss::LinkLost)), (vec![1], 1));
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_node_that_leaves_takes_only_its_own_sessions() {
    let server = server();
    let (a, b, c) = (Node::on(&server).await, Node::on(&server).await, Node::on(&server).await);
    let (mut stays, _goes) = (b.subscriber("m", &[JOBS]).await, c.subscriber("m", &[JOBS]).await);
    drop(c);
    let mut all_arrive = async || {
        (0..50).for_each(|number| drop(a.send("jobs", number)));
        settle([&a, &b]).await;
        numbers(&mut stays).into_iter().eq(0..50)
    };
    timeout(PATIENCE, async { while !all_arrive().await {} }).await.unwrap();
    assert!(all_arrive().await);
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_restart_under_load_repeats_and_reorders_nothing() {
    let mut server = server();
    let nodes = [Node::on(&server).await, Node::on(&server).await, Node::on(&server).await];
    let mut plain = nodes.each_ref().map(|node| node.open("plain", &["jobs", "#"]));
    let mut members = nodes.each_ref().map(|node| node.open("member", &[JOBS]));
    settle(&nodes).await;
    let send =
        |numbers: std::ops::Range<usize>| numbers.for_each(|n| drop(nodes[0].send("jobs", n)));
    send(0..20_000);
    server.kill();
    for node in &nodes {
        node.await_link(false).await;
    }
    send(20_000..21_000);
    server.restart();
    settle(&nodes).await;
    send(21_000..22_000);
    settle(nodes.iter().cycle().take(4)).await;

    let mut shared = Vec::from_iter(members.iter_mut().flat_map(numbers));
    shared.sort();
    for got in plain.iter_mut().map(numbers).chain([shared]) {
        assert!(got.is_sorted_by(|one, next| one < next));
        assert!(got.ends_with(&Vec::from_iter(20_000..22_000)), "what was buffered arrives");
    }
    let stats = nodes[0].stats();
    assert_eq!(
        (stats.forwarded + stats.dropped_for(Loss::LinkLost), stats.link_losses),
        (22_000, 1)
    );
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn one_of_three_servers_can_be_killed() {
    let routes = [(); 3].map(|()| format!("nats://127.0.0.1:{}", server::free_port()));
    let mut servers = [0, 1, 2].map(|n| {
        let cluster =
            ["--cluster_name", "three", "--cluster", &routes[n], "--routes", &routes.join(",")];
        Server::start(&[&["-js", "-n", &format!("s{n}")], &cluster[..]].concat())
    });
    let mut nodes = Vec::new();
    for server in &servers {
        let node = Node::on(server).await;
        eventually(|| node.stats().is_bucket_up, true).await;
        nodes.push(node);
    }
    let mut plain =
        Vec::from_iter(nodes.iter().map(|node| node.open("plain", &["jobs", "ready/+"])));
    let mut members = Vec::from_iter(nodes.iter().map(|node| node.open("member", &[JOBS])));

    for stage in ["before", "after"] {
        // NATS does not say when interest has reached the other servers.
        let mut heard = std::collections::BTreeSet::new();
        let all_hear_all = || {
            nodes
                .iter()
                .enumerate()
                .for_each(|(n, node)| drop(node.send("ready/x", format!("{stage}{n}"))));
            for (n, session) in plain.iter_mut().enumerate() {
                heard.extend(
                    payloads(session)
                        .into_iter()
                        .filter(|it| it.starts_with(stage))
                        .map(|it| (n, it)),
                );
            }
            heard.len()
        };
        eventually(all_hear_all, 9).await;
        (0..300).for_each(|n| drop(nodes[n % 3].send("jobs", n)));
        for sessions in plain.chunks_mut(1).chain([&mut members[..]]) {
            let mut got = Vec::<usize>::new();
            let sorted = || {
                got.extend(
                    sessions.iter_mut().flat_map(payloads).flat_map(|it| it.parse::<usize>()),
                );
                got.sort();
                got.clone()
            };
            eventually(sorted, Vec::from_iter(0..300)).await;
        }
        nodes[0].retain(stage, "kept").await.unwrap();
        servers[0].kill();
        eventually(|| nodes[0].stats().link_losses, 1).await;
    }
    let late = Node::on(&servers[1]).await;
    for node in nodes.iter().chain([&late]) {
        eventually(
            || Vec::from_iter(node.retained().into_keys()).join(" "),
            "after before".to_owned(),
        )
        .await;
    }
}
