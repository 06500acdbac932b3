//! Three nodes against one router.

use fastrand::Rng;

use super::*;

const LEVELS: [&str; 7] = ["a", "b", "", "ü .", "*", ">", "$d"];

fn levels(random: &mut Rng, wildcards: &[&str]) -> String {
    let choices = [&LEVELS[..], &LEVELS[..2], wildcards].concat();
    let levels =
        Vec::from_iter((0..random.usize(1..4)).map(|_| choices[random.usize(..choices.len())]));
    Some(levels.join("/")).filter(|text| !text.is_empty()).unwrap_or("/".to_owned())
}

fn qos(random: &mut Rng) -> QoS {
    QoS::new(random.u8(..3)).unwrap()
}

/// What each session got from each publisher on each topic at each QoS, in order, and what each group got.
fn outcome(sessions: &mut [Session<String>]) -> BTreeMap<String, Vec<String>> {
    let mut seen = BTreeMap::<_, Vec<_>>::new();
    for (index, session) in sessions.iter_mut().enumerate() {
        while let Some(copy) = session.try_recv().unwrap() {
            let (topic, payload) = (copy.topic(), copy.payload());
            let expires = copy.time_left(Instant::now()).is_some();
            if let Some(group) = copy.group() {
                let copies = seen.entry(group.to_string()).or_default();
                copies.push(format!("{topic} {payload} {expires}"));
                copies.sort();
                continue;
            }
            let mut ids = copy.subscription_ids().to_vec();
            ids.sort_by_key(|id| id.get());
            seen.entry(format!("{index} {topic} {:?}", payload.get(..3)))
                .or_default()
                .push(format!("{payload} {:?} {} {expires} {ids:?}", copy.qos(), copy.retain()));
        }
    }
    seen
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn three_nodes_deliver_what_one_router_does() {
    let (server, mut random, lone) = (server(), Rng::with_seed(7), router());
    let mut nodes = Vec::new();
    for budget in [2, 8, 10_000] {
        nodes.push(Node::join(ClusterBuilder::new(server.url()).subscription_budget(budget)).await);
    }
    let ids = Vec::from_iter((0..9).map(|n| n.to_string()));
    let open =
        |router: &Router<String>, n: usize| router.open(&ids[n], SessionOptions::new()).unwrap();
    let mut spread = Vec::from_iter((0..9).map(|n| open(&nodes[n % 3].router, n)));
    let mut together = Vec::from_iter((0..9).map(|n| open(&lone, n)));
    let (mut standing, mut copies) = (Vec::<(usize, String)>::new(), 0);

    for round in 0..150 {
        for _ in 0..3 {
            let (n, mut text) = (random.usize(..9), levels(&mut random, &["+"; 4]));
            if random.usize(..80) < standing.len() {
                let (n, text) = standing.swap_remove(random.usize(..standing.len()));
                assert_eq!(
                    spread[n].unsubscribe(filter(&text)),
                    together[n].unsubscribe(filter(&text))
                );
                continue;
            }
            let mut options = PLAIN.qos(qos(&mut random)).id(SubscriptionId::new(random.u32(..9)));
            match random.u8(..8) {
                0 => {
                    text =
                        ["$share/g/+/#", "$share/h/+/#", "$share/g/$d/#"][random.usize(..3)].into()
                }
                1 => text = format!("$share/g/{text}"),
                2 => text = "#".into(),
                3 | 4 => text += "/#",
                _ => options = options.no_local(random.bool()).retain_as_published(random.bool()),
            }
            assert_eq!(
                spread[n].subscribe(filter(&text), options),
                together[n].subscribe(filter(&text), options)
            );
            standing.push((n, text));
        }
        settle(&nodes).await;
        assert_eq!(outcome(&mut spread), outcome(&mut together), "replays in round {round}");

        // One client a round retains, since two at once may be stored in either order.
        for number in 0..30 {
            let (n, topic) = (random.usize(..9), levels(&mut random, &[]));
            let retain = n == round % 9 && random.bool();
            let is_deletion = retain && random.bool();
            let qos = if is_deletion { QoS::AtLeastOnce } else { qos(&mut random) };
            // A retained message at QoS 0 may follow the one before it through the streams.
            let way = if retain { qos as u8 + 3 } else { qos as u8 };
            let payload =
                if is_deletion { String::new() } else { format!("{n} {way} {round} {number}") };
            let message = message(&topic, payload).sender(&ids[n]).qos(qos).retain(retain);
            let message = message.expires_in(random.bool().then_some(Duration::from_secs(3600)));
            lone.publish(message.clone()).unwrap();
            nodes[n % 3].cluster.publish(message).unwrap();
        }
        // A copy that is passed on within a group takes one more round.
        settle(nodes.iter().cycle().take(9)).await;
        let wanted = outcome(&mut together);
        assert_eq!(outcome(&mut spread), wanted, "round {round}");
        copies += wanted.len();
    }
    assert!(copies > 7000, "{copies}");
    assert!(nodes.iter().all(|node| node.stats().dropped() == 0));
    assert!(nodes[0].stats().surplus_for(Surplus::Unmatched) > 0);
}
