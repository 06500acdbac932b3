//! Client ids, wills and sessions that move.

use std::task::{Context, Waker};

use futures_util::FutureExt;

use super::*;

fn standing(claim: &Claim) -> Standing {
    claim.standing(&Context::from_waker(Waker::noop()), Instant::now())
}

fn with_will<'a>(claimant: Claimant<'a, String>, text: &str, delay: u64) -> Claimant<'a, String> {
    claimant.will(message("wills", text).qos(QoS::AtLeastOnce), Duration::from_secs(delay))
}

impl Node {
    async fn claim(&self, claimant: Claimant<'_, String>) -> Claim {
        timeout(PATIENCE, self.cluster.claim(claimant)).await.unwrap().unwrap()
    }

    /// The session comes first, so that it is detached before its claim is dropped.
    async fn connect(&self, id: &str, principal: Option<&str>) -> (Session<String>, Claim) {
        let claim = self.claim(Claimant::resuming(id).principal(principal)).await;
        let options = SessionOptions::new().detach_on_drop(true).hold_until_settled(true);
        let options = options.max_inbox_messages(1 << 20).principal(principal);
        (self.router.resume(id, options).unwrap(), claim)
    }

    /// Leaves a lasting session with these filters.
    async fn visit(&self, id: &str, principal: Option<&str>, filters: &[&str]) {
        let (session, _claim) = self.connect(id, principal).await;
        filters.iter().for_each(|it| _ = session.subscribe(filter(it), SURE).unwrap());
        settle([self]).await;
        drop(session);
    }
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_takeover_waits_for_the_old_connection_and_its_will() {
    let server = server();
    let (a, b, c) = (Node::on(&server).await, Node::on(&server).await, Node::on(&server).await);
    let mut watcher = c.subscriber("watcher", &["wills"]).await;
    let (mut held, mut wanted) =
        (a.claim(with_will(Claimant::clean("id"), "0", 0)).await, Vec::new());
    assert!(!held.is_takeover());
    for turn in 1..20 {
        let node = [&a, &b][turn % 2];
        let mut pending =
            node.cluster.claim(with_will(Claimant::clean("id"), &turn.to_string(), 0));
        eventually(|| standing(&held), Standing::Wanted).await;
        assert!((&mut pending).now_or_never().is_none());
        drop(held);
        held = timeout(PATIENCE, pending).await.unwrap().unwrap();
        confirmed([node.assure("wills", "online")]).await;
        wanted.extend([(turn - 1).to_string(), "online".to_owned()]);
        assert!(held.is_takeover() && standing(&held) == Standing::Held);
    }
    held.cancel_will();
    drop(held);
    drop(a.claim(Claimant::clean("id")).await);
    settle([&b, &c]).await;
    assert_eq!(payloads(&mut watcher), wanted);
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_session_follows_its_client_under_load_with_each_message_once() {
    let server = server();
    let nodes = [Node::on(&server).await, Node::on(&server).await, Node::on(&server).await];
    nodes[0].visit("id", Some("ann"), &["feed/+", "$share/g/jobs"]).await;
    let (is_over, mut got) = (std::cell::Cell::new(false), Vec::new());
    let publish = async {
        let mut count = 0;
        while !is_over.get() {
            let node = &nodes[count % 3];
            confirmed([node.assure("feed/x", count), node.assure("jobs", count)]).await;
            count += 1;
        }
        count
    };
    let mut take = |session: &mut Session<String>, most| {
        for copy in Vec::from_iter(std::iter::from_fn(|| session.try_recv().unwrap()).take(most)) {
            got.push((copy.topic().to_string(), copy.payload().parse::<usize>().unwrap()));
            session.settle(copy.receipt().unwrap()).unwrap();
        }
    };
    let wander = async {
        for turn in 1..40 {
            let (mut session, claim) = nodes[turn % 3].connect("id", Some("ann")).await;
            assert!(session.is_resumed());
            take(&mut session, 5);
            // It is sent, and never acknowledged.
            _ = session.try_recv();
            drop((session, claim));
        }
        is_over.set(true);
    };
    let (count, ()) = tokio::join!(publish, wander);
    let (mut session, _claim) = nodes[1].connect("id", Some("ann")).await;
    settle(nodes.iter().cycle().take(9)).await;
    take(&mut session, usize::MAX);
    for node in 0..3 {
        let own = got.iter().filter(|(topic, n)| topic == "feed/x" && n % 3 == node);
        assert!(own.is_sorted());
    }
    got.sort();
    let wanted = ["feed/x", "jobs"].map(|topic| (0..count).map(|n| (topic.to_owned(), n)));
    assert_eq!(got, Vec::from_iter(wanted.into_iter().flatten()));
    assert_eq!(nodes.each_ref().map(|it| it.router.stats().sessions), [0, 1, 0]);
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_clean_start_or_another_principal_ends_the_session_elsewhere() {
    let server = server();
    let (a, b) = (Node::on(&server).await, Node::on(&server).await);
    a.visit("one", Some("ann"), &["x"]).await;
    a.visit("two", Some("ann"), &["x"]).await;
    confirmed([a.assure("x", "secret")]).await;
    let _clean = b.claim(Claimant::clean("one").principal("ann")).await;
    let (session, _claim) = b.connect("two", Some("bob")).await;
    assert!(!session.is_resumed());
    assert_eq!((a.router.stats().sessions, b.stats().sessions_received), (0, 0));
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_session_that_does_not_fit_stays_where_it_is() {
    let (server, small) = (server(), Router::builder().memory_budget(1 << 20).build());
    let a = Node::on(&server).await;
    let b = Node::join_with(ClusterBuilder::new(server.url()), small).await;
    a.visit("id", None, &["x"]).await;
    confirmed((0..200).map(|n| a.assure("x", format!("{n:010000}")))).await;
    for _ in 0..2 {
        let refused = b.cluster.claim(Claimant::resuming("id")).await;
        assert_eq!(refused.unwrap_err(), ClaimError::OverBudget);
    }
    assert!(numbers(&mut a.connect("id", None).await.0).into_iter().eq(0..200));
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_node_that_leaves_hands_on_its_sessions_wills_and_groups_copies() {
    let server = server();
    let (a, b, c) = (Node::on(&server).await, Node::on(&server).await, Node::on(&server).await);
    let mut watcher = b.subscriber("watcher", &["wills"]).await;
    for n in 0..50 {
        a.visit(&format!("d{n}"), None, &[&format!("to/{n}")]).await;
    }
    let (mut member, claim) = a.connect("member", None).await;
    member.subscribe(filter(JOBS), SURE).unwrap();
    settle([&a]).await;
    confirmed((0..50).map(|n| b.assure(&format!("to/{n}"), n))).await;
    confirmed((0..10).map(|n| a.assure("jobs", n))).await;
    assert_eq!(numbers(&mut member).len(), 10);
    let mut other = c.subscriber("other", &[JOBS]).await;
    let at_once = a.claim(with_will(Claimant::clean("now"), "now", 0)).await;
    let delayed = a.claim(with_will(Claimant::clean("later"), "later", 2)).await;

    drop((member, claim, at_once, delayed));
    assert_eq!(timeout(PATIENCE, a.cluster.leave()).await.unwrap(), 0);
    settle([&b, &c]).await;
    assert_eq!(numbers(&mut other), Vec::from_iter(0..10));
    let mut wills = Vec::new();
    let so_far = || {
        wills.extend(payloads(&mut watcher));
        wills.join(" ")
    };
    eventually(so_far, "now later".to_owned()).await;
    for n in 0..50 {
        assert_eq!(numbers(&mut c.connect(&format!("d{n}"), None).await.0), [n]);
    }
    assert_eq!(b.stats().peers.len(), 1);
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_node_that_is_cut_off_is_paused_before_its_wills_go_out_once_and_its_ids_are_free() {
    let server = server();
    let cable = Cable::to(&server);
    let a = Node::join(impatient(&cable.url)).await;
    let (b, c) = (Node::on(&server).await, Node::on(&server).await);
    let mut watcher = c.subscriber("watcher", &["wills"]).await;
    let mourned = a.claim(with_will(Claimant::clean("mourned"), "gone", 0)).await;
    let ((_session, taken), (_other, spared)) =
        (a.connect("taken", None).await, a.connect("spared", None).await);
    cable.cut();

    let (session, _claim) = b.connect("taken", None).await;
    assert!(!session.is_resumed() && standing(&taken) == Standing::Paused);
    assert_eq!(a.cluster.claim(Claimant::clean("new")).await.unwrap_err(), ClaimError::Unavailable);
    eventually(|| payloads(&mut watcher), vec!["gone".to_owned()]).await;
    cable.mend();
    eventually(|| standing(&spared), Standing::Held).await;
    assert_eq!([&mourned, &taken].map(standing), [Standing::CutOff, Standing::TakenOver]);
    drop((mourned, taken));
    eventually(|| a.router.session_key("taken").is_some(), false).await;
    drop(a.claim(Claimant::clean("mourned")).await);
    settle([&a, &c]).await;
    assert_eq!(payloads(&mut watcher), [""; 0]);
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn nothing_is_left_in_nats_of_a_client_whose_session_has_ended() {
    let server = server();
    let a = Node::on(&server).await;
    drop(a.claim(with_will(Claimant::clean("brief"), "gone", 0)).await);
    a.visit("lasting", None, &[]).await;
    let mut stream = jetstream(&server).await.get_stream("topicroute_clients").await.unwrap();
    let mut await_records = async |count| {
        let counted = async { while stream.info().await.unwrap().state.messages != count {} };
        timeout(PATIENCE, counted).await.unwrap();
    };
    await_records(1).await;
    a.router.end("lasting");
    a.cluster.forget("lasting");
    await_records(0).await;
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn of_claims_at_the_same_moment_one_is_held_at_a_time() {
    let mut nodes = Vec::new();
    let servers = clustered_servers::<3>();
    for server in &servers {
        nodes.push(Node::on(server).await);
    }
    let mut watcher = nodes[0].subscriber("watcher", &["wills"]).await;
    for round in 0..60 {
        let (id, holders) = (round.to_string(), std::cell::Cell::new(0));
        let contend = async |node: &Node| {
            let claim = node.claim(with_will(Claimant::clean(&id), &id, 0)).await;
            assert_eq!(holders.replace(1), 0, "round {round}");
            sleep(Duration::from_millis(10)).await;
            holders.set(0);
            drop(claim);
        };
        futures_util::future::join_all(nodes.iter().map(contend)).await;
    }
    let mut wills = 0;
    let count = || {
        wills += payloads(&mut watcher).len();
        wills
    };
    eventually(count, 180).await;
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn sessions_that_one_node_has_no_room_for_go_to_another() {
    let server = server();
    let (a, roomy) = (Node::join(impatient(&server.url())).await, Node::on(&server).await);
    let mut takers = vec![roomy];
    for small in [Router::builder().memory_budget(4 << 20), Router::builder().max_sessions(2)] {
        takers.push(Node::join_with(ClusterBuilder::new(server.url()), small.build()).await);
    }
    for n in 0..30 {
        a.visit(&n.to_string(), None, &["all"]).await;
    }
    confirmed((0..100).map(|n| a.assure("all", format!("{n:010000}")))).await;
    assert_eq!(timeout(PATIENCE, a.cluster.leave()).await.unwrap(), 0);
    eventually(|| takers.iter().map(|it| it.router.stats().queued).sum::<usize>(), 3000).await;
    assert!(takers.iter().all(|it| it.stats().dropped() == 0 && it.stats().sessions_received > 0));
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_resume_cancels_the_delayed_will_of_a_node_that_is_still_leaving() {
    let (server, full) = (server(), Router::builder().max_sessions(2).build());
    let a = Node::join(impatient(&server.url())).await;
    let b = Node::join_with(ClusterBuilder::new(server.url()), full).await;
    let mut watcher = b.subscriber("watcher", &["wills"]).await;
    for id in ["one", "other"] {
        let claim = a.claim(with_will(Claimant::resuming(id), id, 3)).await;
        drop((a.router.resume(id, SessionOptions::new()).unwrap(), claim));
    }
    // There is room for only one of them, so the node stays until it gives up on the other.
    let resume = async {
        eventually(|| b.stats().sessions_received, 1).await;
        let id = if b.router.session_key("one").is_some() { "one" } else { "other" };
        (id, b.connect(id, None).await)
    };
    let (kept, (resumed, _connection)) = tokio::join!(a.cluster.leave(), resume);
    sleep(Duration::from_secs(5)).await;
    let mourned = if resumed == "one" { "other" } else { "one" };
    assert_eq!((kept, payloads(&mut watcher)), (1, vec![mourned.to_owned()]));
}
