//! Servers that are not set up as usual.

use std::process::Command;

use super::*;

/// A message and a retained value cross between nodes on these servers.
async fn check_crossing(one: ClusterBuilder, other: ClusterBuilder) {
    let (a, b) = (Node::join(one).await, Node::join(other.clone()).await);
    let filters = Vec::from_iter((0..30).map(|n| format!("f{n}/+")));
    let mut session = b.subscriber("s", &Vec::from_iter(filters.iter().map(|it| &**it))).await;
    confirmed((0..30).map(|n| a.assure(&format!("f{n}/x"), n)).chain([a.retain("kept", 1)])).await;
    settle([&b]).await;
    assert_eq!(numbers(&mut session), Vec::from_iter(0..30));
    drop((a, b));
    assert_eq!(Node::join(other).await.retained()["kept"], "1");
}

async fn refusal(settings: &str, login: &str) -> String {
    let server = Server::configured(settings);
    match ClusterBuilder::new(format!("{login}127.0.0.1:{}", server.port)).join(&router()).await {
        Err(JoinError::Setting(cause)) => cause,
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_server_that_cannot_carry_a_cluster_is_refused_with_the_remedy() {
    let accounts = "jetstream { STORE }\naccounts { A { users: [{ user: a, password: a }] } }";
    let barred = r#"authorization { users: [{ user: a, password: a, permissions: { publish: "topicroute.>" } }] }"#;
    for (settings, login, remedy) in [
        ("", "", "--jetstream"),
        (accounts, "a:a@", "enable it for the account"),
        ("jetstream { STORE }\nmax_payload: 2048", "", "raise max_payload"),
        ("jetstream { STORE }\nmax_subscriptions: 1", "", "8 subscriptions"),
        (&format!("jetstream {{ STORE }}\n{barred}"), "a:a@", "$JS.>"),
    ] {
        let cause = refusal(settings, login).await;
        assert!(cause.contains(remedy), "{settings}: {cause}");
    }
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_name_is_for_one_running_node() {
    let server = server();
    let named = || ClusterBuilder::new(server.url()).name("a");
    let first = Node::join(named()).await;
    assert!(matches!(named().join(&router()).await, Err(JoinError::Setting(_))));
    first.cluster.leave().await;
    check_crossing(named(), ClusterBuilder::new(server.url())).await;
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn an_accounts_limit_on_payloads_is_the_true_one() {
    let account =
        "jetstream: enabled, users: [{ user: a, password: a }], limits { max_payload: 50000 }";
    let server =
        Server::configured(&format!("jetstream {{ STORE }}\naccounts {{ A {{ {account} }} }}"));
    let builder = || ClusterBuilder::new(server.url()).user_and_password("a", "a");
    let (a, b) = (Node::join(builder()).await, Node::join(builder()).await);
    let (mut session, most) = (b.subscriber("s", &["x"]).await, a.cluster.max_message_size());
    assert!((49_900..50_000).contains(&most), "{most}");
    confirmed([a.assure("x", "1".repeat(most)), a.retain("x", "2".repeat(most))]).await;
    settle([&b]).await;
    assert_eq!((payloads(&mut session).len(), a.stats().link_losses), (2, 0));
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn filters_take_none_of_the_servers_subscriptions() {
    let server = Server::configured("jetstream { STORE }\nmax_subscriptions: 8");
    check_crossing(ClusterBuilder::new(server.url()), ClusterBuilder::new(server.url())).await;
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_permission_that_is_restored_works_again() {
    let settings = |allowed| {
        let limited =
            format!(r#"{{ user: b, password: b, permissions: {{ subscribe: "{allowed}" }} }}"#);
        format!(
            "jetstream {{ STORE }}\nauthorization {{ users: [{{ user: a, password: a }}, {limited}] }}"
        )
    };
    let server = Server::configured(&settings("topicroute.>"));
    let reload = |allowed| {
        server.configure(&settings(allowed));
        let process = server.process.as_ref().unwrap().id();
        assert!(
            Command::new("sh")
                .args(["-c", &format!("kill -HUP {process}")])
                .status()
                .unwrap()
                .success()
        );
    };
    let builder = |user| ClusterBuilder::new(server.url()).user_and_password(user, user);
    let (a, b) = (Node::join(builder("a")).await, Node::join(builder("b")).await);
    let mut session = b.subscriber("s", &["x"]).await;
    reload("other");
    b.await_link(false).await;
    confirmed([a.assure("x", 1)]).await;
    reload("topicroute.>");
    eventually(|| numbers(&mut session), vec![1]).await;
    drop(a.send("x", 2));
    eventually(|| numbers(&mut session), vec![2]).await;
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn two_servers_are_enough() {
    let [one, other] = clustered_servers();
    check_crossing(ClusterBuilder::new(one.url()), ClusterBuilder::new(other.url())).await;
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_leaf_node_is_enough() {
    let port = server::free_port();
    let _hub = Server::configured(&format!(r#"leafnodes {{ listen: "127.0.0.1:{port}" }}"#));
    let remote = format!(r#"leafnodes {{ remotes: [{{ url: "nats://127.0.0.1:{port}" }}] }}"#);
    let leaf = Server::configured(&format!("server_name: leaf\njetstream {{ STORE }}\n{remote}"));
    check_crossing(ClusterBuilder::new(leaf.url()), ClusterBuilder::new(leaf.url())).await;
}
