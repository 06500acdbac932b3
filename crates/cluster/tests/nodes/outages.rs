//! Failures of a link, a node and a server.

use futures_util::FutureExt;

use super::*;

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
    let mut subscribed = a.cluster.subscribed();
    let job = |number| message("jobs", number).qos(QoS::AtLeastOnce);
    let outcomes = (0..).map_while(|number| match a.cluster.publish(job(number)) {
        Err(ForwardError::BufferFull { limit: 1000, .. }) => None,
        outcome => Some(outcome.unwrap().confirmation),
    });
    let mut confirmations = Vec::from_iter(outcomes);
    let taken = confirmations.len();
    assert!(taken > 10 && a.cluster.backpressure().is_some());
    assert_eq!(near.each_mut().map(numbers), [(); 2].map(|()| Vec::from_iter(0..taken)));
    sleep(Duration::from_millis(300)).await;
    assert!((&mut subscribed).now_or_never().or((&mut confirmations[0]).now_or_never()).is_none());

    cable.mend();
    confirmed(confirmations.into_iter().chain([subscribed])).await;
    confirmed([b.assure("news", 7)]).await;
    settle([&a, &b]).await;
    assert_eq!(far.each_mut().map(numbers), [0..taken, 0..0, 0..taken].map(Vec::from_iter));
    assert_eq!((near.each_mut().map(numbers), numbers(&mut late)), ([vec![], vec![]], vec![7]));
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_message_whose_acknowledgement_is_lost_is_sent_again_and_arrives_once() {
    let server = server();
    let cable = Cable::to(&server);
    let (a, b) = (Node::join(ClusterBuilder::new(&cable.url)).await, Node::on(&server).await);
    let mut member = b.subscriber("member", &[JOBS]).await;
    cable.mute();
    let sent = a.assure("jobs", 0);
    eventually(|| numbers(&mut member), vec![0]).await;
    eventually(|| b.stats().surplus_for(Surplus::Duplicate) > 0, true).await;
    cable.mend();
    confirmed([sent, a.assure("jobs", 1)]).await;
    settle([&b]).await;
    assert_eq!((numbers(&mut member), a.stats().dropped()), (vec![1], 0));
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_restart_under_load_loses_repeats_and_reorders_nothing() {
    let mut server = server();
    let nodes = [Node::on(&server).await, Node::on(&server).await, Node::on(&server).await];
    let mut plain = nodes.each_ref().map(|node| node.open("plain", &["jobs", "+"]));
    let mut members = nodes.each_ref().map(|node| node.open("member", &[JOBS]));
    let mut loose = nodes[1].open("loose", &["loose/x"]);
    settle(&nodes).await;
    let mut confirmations = Vec::new();
    let mut send = |numbers: std::ops::Range<usize>| {
        confirmations.extend(numbers.clone().map(|n| nodes[0].assure("jobs", n)));
        numbers.for_each(|n| drop(nodes[0].send("loose/x", n)));
    };
    send(0..20_000);
    server.kill();
    nodes[0].await_link(false).await;
    send(20_000..21_000);
    server.restart();
    nodes[0].await_link(true).await;
    send(21_000..22_000);
    confirmed(confirmations).await;

    let mut got = Vec::new();
    let accounted = || {
        got.extend(numbers(&mut loose));
        got.len() + nodes.iter().map(|node| node.stats().dropped() as usize).sum::<usize>()
    };
    eventually(accounted, 22_000).await;
    assert!(got.is_sorted_by(|one, next| one < next), "QoS 0 comes in order, or is counted");
    settle(nodes.iter().cycle().take(6)).await;
    let mut shared = Vec::from_iter(members.iter_mut().flat_map(numbers));
    shared.sort();
    for got in plain.iter_mut().map(numbers).chain([shared]) {
        assert!(got.into_iter().eq(0..22_000));
    }
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_gap_beyond_the_retention_is_counted() {
    let server = server();
    let cable = Cable::to(&server);
    let small = ClusterBuilder::new(&cable.url).retention(Duration::from_secs(3600), 4 << 20);
    let (a, b) = (Node::on(&server).await, Node::join(small).await);
    let mut session = b.subscriber("s", &["feed"]).await;
    cable.cut();
    for first in (0..1000).step_by(10) {
        confirmed((first..first + 10).map(|n| a.assure("feed", format!("{n:010000}")))).await;
    }
    let lag = || Vec::from_iter(a.stats().peers.iter().map(|it| it.lag_messages));
    eventually(lag, vec![1000]).await;
    cable.mend();
    eventually(|| a.stats().peers[0].lag_messages, 0).await;
    let (got, lost) = (numbers(&mut session), b.stats().dropped_for(Loss::Gap) as usize);
    assert!(lost > 500 && got.into_iter().eq(lost..1000), "{lost}");
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_slow_link_loses_nothing() {
    let server = server();
    let cable = Cable::to(&server);
    let (a, b) = (Node::join(ClusterBuilder::new(&cable.url)).await, Node::on(&server).await);
    let mut session = b.subscriber("s", &["feed"]).await;
    cable.slow_down(100_000);
    let all = try_join_all((0..30).map(|n| a.assure("feed", "0".repeat(100_000) + &n.to_string())));
    timeout(2 * PATIENCE, all).await.unwrap().unwrap();
    settle([&b]).await;
    assert_eq!((numbers(&mut session), a.stats().link_losses), (Vec::from_iter(0..30), 0));
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn one_of_three_servers_can_be_killed() {
    let mut servers = clustered_servers::<3>();
    let mut nodes = Vec::new();
    for server in &servers {
        nodes.push(Node::on(server).await);
    }
    let mut plain = Vec::from_iter(nodes.iter().map(|node| node.open("plain", &["jobs"])));
    let mut members = Vec::from_iter(nodes.iter().map(|node| node.open("member", &[JOBS])));
    settle(&nodes).await;

    let mut confirmations = Vec::new();
    for n in 0..600 {
        confirmations.extend([nodes[n % 3].assure("jobs", n), nodes[0].retain("last", n)]);
        sleep(Duration::from_millis(1)).await;
        if n == 300 {
            servers[0].kill();
        }
    }
    confirmed(confirmations.into_iter().step_by(2)).await;
    settle(nodes.iter().cycle().take(6)).await;
    for sessions in plain.chunks_mut(1).chain([&mut members[..]]) {
        let mut got = Vec::from_iter(sessions.iter_mut().flat_map(numbers));
        got.sort();
        assert_eq!(got, Vec::from_iter(0..600));
    }
    let late = Node::on(&servers[1]).await;
    for node in nodes.iter().chain([&late]) {
        eventually(|| node.retained().remove("last"), Some("599".to_owned())).await;
    }
}
