//! Retained messages converge.

use super::*;

fn map<const N: usize>(pairs: [(&str, &str); N]) -> BTreeMap<String, String> {
    pairs.into_iter().map(|(topic, payload)| (topic.to_owned(), payload.to_owned())).collect()
}

/// As the reference broker writes a payload: the size of its properties in four bytes, and then all.
#[derive(Clone)]
struct Content(Vec<u8>);

impl Payload for Content {
    fn size(&self) -> usize {
        self.0.len()
    }

    fn is_empty(&self) -> bool {
        self.0.len() == 4 + usize::from(self.0[3])
    }
}

impl Portable for Content {
    fn encode(&self, out: &mut Vec<u8>) {
        out.extend(&self.0);
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        Some(Self(bytes.to_vec()))
    }

    fn empty() -> Self {
        Self(vec![0; 4])
    }
}

async fn records(server: &Server) -> u64 {
    let jetstream = jetstream(server).await;
    jetstream.get_stream("KV_topicroute_retained").await.unwrap().cached_info().state.messages
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_late_node_has_what_was_confirmed_though_its_publisher_has_gone() {
    let (server, earlier) = (server(), router());
    earlier.publish(message("restored", "old").retain(true)).unwrap();
    let a = Node::join_with(ClusterBuilder::new(server.url()), earlier).await;
    let lasting = |topic, seconds| {
        let message = message(topic, "timed").retain(true).sender("ann").qos(QoS::ExactlyOnce);
        a.cluster.publish(message.expires_in(Duration::from_secs(seconds))).unwrap().confirmation
    };
    let first =
        [a.retain("/ü. *", "odd"), a.retain("gone", 1), a.retain("brief", 1), lasting("long", 100)];
    try_join_all(first).await.unwrap();
    try_join_all([a.retain("gone", ""), lasting("brief", 1)]).await.unwrap();
    // More than the server sends before it asks whether to go on.
    try_join_all((0..2000).map(|n| a.retain(&format!("bulk/{n}"), "x".repeat(5000))))
        .await
        .unwrap();
    drop(a);
    sleep(Duration::from_secs(1)).await;

    let stale = router();
    stale.publish(message("gone", "old").retain(true)).unwrap();
    let late = Node::join_with(ClusterBuilder::new(server.url()), stale).await;
    let mut found = late.retained();
    assert_eq!(found.extract_if(.., |topic, _| topic.starts_with("bulk/")).count(), 2000);
    assert_eq!(found, map([("/ü. *", "odd"), ("long", "timed"), ("restored", "old")]));
    let long = late.router.retained(TopicFilter::new("long").unwrap()).next().unwrap();
    assert_eq!((long.qos, long.sender.as_deref()), (QoS::ExactlyOnce, Some("ann")));
    assert!(long.time_left.unwrap() < Duration::from_secs(99));
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn writers_at_once_converge_and_subscribers_get_each_message_once() {
    let (server, mut random) = (server(), fastrand::Rng::with_seed(3));
    let nodes = [Node::on(&server).await, Node::on(&server).await, Node::on(&server).await];
    let mut sessions = nodes.each_ref().map(|node| node.open("s", &["#"]));
    settle(&nodes).await;
    for number in 0..3000 {
        let payload = if random.u8(..5) == 0 { String::new() } else { number.to_string() };
        drop(nodes[number % 3].retain(&format!("t/{}", number / 30), payload));
    }
    settle(nodes.iter().cycle().take(6)).await;
    eventually(|| nodes.each_ref().map(|node| node.stats().unstored_retained), [0; 3]).await;
    let late = Node::on(&server).await;
    for node in &nodes {
        eventually(|| node.retained() == late.retained(), true).await;
    }
    assert!(late.retained().len() > 50);
    assert_eq!(sessions.each_mut().map(|session| payloads(session).len()), [3000; 3]);
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_record_does_not_overtake_a_backlog_of_live_copies() {
    let server = server();
    let cable = Cable::to(&server);
    let (a, b) = (Node::join(ClusterBuilder::new(&cable.url)).await, Node::on(&server).await);
    let mut session = b.subscriber("s", &["x"]).await;
    cable.slow_down(1_000_000);
    for number in 0..30_000 {
        drop(a.retain("x", number));
        if number == 3000 {
            sleep(Duration::from_millis(10)).await;
        }
    }
    a.cluster.drain().await.unwrap();
    settle([&b]).await;
    assert_eq!(b.stats().dropped(), 0);
    assert!(numbers(&mut session).into_iter().eq(0..30_000));
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn the_first_to_join_keeps_its_messages_and_a_drained_node_leaves_its_last() {
    let server = server();
    for turn in 0..6 {
        let router = router();
        router.publish(message("restored", turn).retain(true)).unwrap();
        let node = Node::join_with(ClusterBuilder::new(server.url()), router).await;
        assert_eq!((&*node.retained()["restored"], node.retained().len()), ("0", turn + 1));
        drop(node.retain(&format!("will/{turn}"), "gone"));
        node.cluster.drain().await.unwrap();
    }
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn both_sides_of_an_outage_converge_and_subscribers_are_told() {
    let server = server();
    let cable = Cable::to(&server);
    // Its buffer takes one message, so the rest can go only by way of the bucket.
    let a = Node::join(ClusterBuilder::new(&cable.url).max_buffered_bytes(1)).await;
    let b = Node::on(&server).await;
    try_join_all(["a-deletes", "b-deletes", "same"].map(|topic| b.retain(topic, "old")))
        .await
        .unwrap();
    let mut session = a.subscriber("s", &["b-deletes", "b-wins", "same"]).await;
    cable.cut();
    a.await_link(false).await;

    drop(b.retain("a-wins", "b"));
    for (topic, payload) in [("a-wins", "a"), ("b-wins", "a"), ("a-deletes", "")] {
        _ = a.cluster.publish(message(topic, payload).retain(true));
    }
    let surely = |topic, payload| message(topic, payload).retain(true).qos(QoS::AtLeastOnce);
    let changes = [surely("b-wins", "b"), surely("b-deletes", "")];
    confirmed(changes.map(|it| b.cluster.publish(it).unwrap().confirmation)).await;
    assert_eq!((payloads(&mut session).len(), a.stats().dropped_for(Loss::BufferFull)), (3, 2));
    cable.mend();
    for node in [&a, &b] {
        eventually(|| node.retained(), map([("a-wins", "a"), ("b-wins", "b"), ("same", "old")]))
            .await;
    }
    assert_eq!(payloads(&mut session), ["b", ""]);
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_server_that_has_lost_its_store_is_given_it_again() {
    let mut server = server();
    let (writer, a) = (Node::on(&server).await, Node::on(&server).await);
    try_join_all([writer.retain("x", 1), writer.retain("y", 2)]).await.unwrap();
    settle([&a]).await;
    drop(writer);
    server.kill();
    std::fs::remove_dir_all(server.store.path().join("jetstream")).unwrap();
    a.await_link(false).await;
    server.restart();
    let late = Node::on(&server).await;
    eventually(|| late.retained(), map([("x", "1"), ("y", "2")])).await;

    drop(late);
    let jetstream = jetstream(&server).await;
    jetstream.delete_stream("KV_topicroute_retained").await.unwrap();
    let later = Node::on(&server).await;
    eventually(|| later.retained(), map([("x", "1"), ("y", "2")])).await;
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn old_deletions_leave_the_bucket() {
    let server = server();
    let a =
        Node::join(ClusterBuilder::new(server.url()).keep_deletions(Duration::from_secs(1))).await;
    let brief = message("brief", 1).retain(true).expires_in(Duration::from_millis(100));
    a.retain("before", 1).await.unwrap();
    a.cluster.publish(brief).unwrap();
    a.retain("gone", "").await.unwrap();
    a.retain("after", 2).await.unwrap();
    let purged = async {
        while records(&server).await > 2 {
            sleep(Duration::from_millis(100)).await;
        }
    };
    timeout(PATIENCE, purged).await.unwrap();
    assert_eq!(Node::on(&server).await.retained(), map([("after", "2"), ("before", "1")]));
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_full_store_keeps_no_stale_value_and_still_delivers() {
    let (server, small) = (server(), Router::builder().max_retained_bytes(50).build());
    let (a, b) =
        (Node::on(&server).await, Node::join_with(ClusterBuilder::new(server.url()), small).await);
    let mut session = b.subscriber("s", &["x"]).await;
    a.retain("x", 1).await.unwrap();
    a.retain("x", "2".repeat(99)).await.unwrap();
    settle([&b]).await;
    // The bucket's copies come later, and must not be delivered too.
    sleep(Duration::from_secs(1)).await;
    assert_eq!((payloads(&mut session).len(), b.retained().len()), (2, 0));
    assert_eq!(b.stats().dropped_for(Loss::RetainedFull), 1);
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_bucket_of_the_first_release_opens_whole() {
    let server = server();
    let (jetstream, sample) = (jetstream(&server).await, include_str!("bucket-1.json"));
    let sample: serde_json::Value = serde_json::from_str(sample).unwrap();
    let created = jetstream.request("STREAM.CREATE.KV_topicroute_retained", &sample["config"]);
    assert!(created.await.is_ok_and(|it: serde_json::Value| it["error"].is_null()));
    for (subject, record) in sample["records"].as_object().unwrap() {
        let record = percent_encoding::percent_decode_str(record.as_str().unwrap());
        let stored = jetstream.publish(subject.clone(), Vec::from_iter(record).into());
        stored.await.unwrap().await.unwrap();
    }
    let router = Router::builder().build();
    let cluster = ClusterBuilder::new(server.url()).join(&router).await.unwrap();
    let describe = |it: SavedMessage<Content>| {
        let (sender, payload) = (it.sender.unwrap(), it.payload.0[3..].escape_ascii().to_string());
        format!("{} {} {sender} {payload} {}", it.topic, it.qos as u8, it.time_left.is_some())
    };
    let mut found = Vec::from_iter(router.export_retained().map(describe));
    found.sort();
    let wanted = [
        r"lasting 1 ann \x00timed true",
        r"plant//temp.c 0 ann \x0081.5 false",
        r"typed 1 ann \x07\x03\x00\x04json{} false",
        r"x/ü *> 2 bob \x00odd false",
    ];
    assert_eq!((found, cluster.stats().dropped()), (wanted.map(String::from).to_vec(), 0));
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn deletions_stay_though_the_store_is_full() {
    let mut server = Server::configured("jetstream { STORE, max_file_store: 2MB }");
    let a = Node::on(&server).await;
    let mut refused = 0;
    for n in 0..30 {
        let topic = format!("big/{n}");
        let sent = a
            .cluster
            .publish(message(&topic, "x".repeat(100_000)).retain(true).qos(QoS::AtLeastOnce));
        refused +=
            usize::from(timeout(PATIENCE, sent.unwrap().confirmation).await.unwrap().is_err());
    }
    assert!((10..28).contains(&refused), "{refused}");
    confirmed((0..30).map(|n| a.retain(&format!("big/{n}"), ""))).await;
    confirmed([a.retain("small", 1)]).await;
    drop(a);
    server.restart();
    assert_eq!(Node::on(&server).await.retained(), map([("small", "1")]));
}
