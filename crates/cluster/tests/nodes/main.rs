//! Nodes joined through real servers. `scripts/cluster.py` installs one, and runs these.

mod cable;
mod clients;
mod delivery;
mod model;
mod outages;
mod retained;
mod server;
mod setups;

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::time::{Duration, Instant};

use cable::Cable;
use futures_util::future::try_join_all;
use server::Server;
use tokio::time::{sleep, timeout};
use topicroute::*;
use topicroute_cluster::*;

/// Long enough that only a fault runs it out.
const PATIENCE: Duration = Duration::from_secs(40);

const PLAIN: SubscriptionOptions = SubscriptionOptions::new();
const SURE: SubscriptionOptions = PLAIN.qos(QoS::AtLeastOnce);

const JOBS: &str = "$share/g/jobs";

struct Node {
    router: Router<String>,
    cluster: Cluster<String>,
}

fn server() -> Server {
    Server::configured("jetstream { STORE }")
}

fn clustered_servers<const N: usize>() -> [Server; N] {
    let ports = [(); N].map(|()| server::free_port());
    let routes = ports.map(|port| format!("nats://127.0.0.1:{port}"));
    ports.map(|port| {
        let cluster = format!(r#"name: all, listen: "127.0.0.1:{port}", routes: {routes:?}"#);
        Server::configured(&format!(
            "server_name: s{port}\njetstream {{ STORE }}\ncluster {{ {cluster} }}"
        ))
    })
}

fn router() -> Router<String> {
    Router::builder().dollar_policy(DollarPolicy::Allow).build()
}

/// For a node that is soon taken for dead.
fn impatient(url: &str) -> ClusterBuilder {
    ClusterBuilder::new(url).failure_timeout(Duration::from_secs(3))
}

async fn confirmed(confirmations: impl IntoIterator<Item = Confirmation>) {
    timeout(PATIENCE, try_join_all(Vec::from_iter(confirmations))).await.unwrap().unwrap();
}

async fn jetstream(server: &Server) -> async_nats::jetstream::Context {
    async_nats::jetstream::new(async_nats::connect(server.url()).await.unwrap())
}

impl Node {
    async fn on(server: &Server) -> Self {
        Self::join(ClusterBuilder::new(server.url())).await
    }

    async fn join(builder: ClusterBuilder) -> Self {
        Self::join_with(builder, router()).await
    }

    async fn join_with(builder: ClusterBuilder, router: Router<String>) -> Self {
        let builder = builder.on_event(|event| eprintln!("{event}"));
        Self { cluster: builder.join(&router).await.unwrap(), router }
    }

    fn open(&self, id: &str, filters: &[&str]) -> Session<String> {
        let session =
            self.router.open(id, SessionOptions::new().max_inbox_messages(1 << 20)).unwrap();
        filters.iter().for_each(|text| _ = session.subscribe(filter(text), SURE).unwrap());
        session
    }

    async fn subscriber(&self, id: &str, filters: &[&str]) -> Session<String> {
        let session = self.open(id, filters);
        settle([self]).await;
        session
    }

    fn send(&self, topic: &str, payload: impl ToString) -> Confirmation {
        self.cluster.publish(message(topic, payload)).unwrap().confirmation
    }

    /// At QoS 1.
    fn assure(&self, topic: &str, payload: impl ToString) -> Confirmation {
        self.cluster.publish(message(topic, payload).qos(QoS::AtLeastOnce)).unwrap().confirmation
    }

    fn retain(&self, topic: &str, payload: impl ToString) -> Confirmation {
        self.cluster.publish(message(topic, payload).retain(true)).unwrap().confirmation
    }

    fn retained(&self) -> BTreeMap<String, String> {
        self.router.export_retained().map(|it| (it.topic.into(), it.payload)).collect()
    }

    fn stats(&self) -> ClusterStats {
        self.cluster.stats()
    }

    async fn await_link(&self, is_up: bool) {
        eventually(|| self.stats().is_link_up, is_up).await;
    }
}

fn filter(text: &str) -> &SubscriptionFilter {
    SubscriptionFilter::new_within(text, Limits::PROTOCOL).unwrap()
}

fn message(topic: &str, payload: impl ToString) -> Message<'_, String> {
    Message::new(TopicName::new_within(topic, Limits::PROTOCOL).unwrap(), payload.to_string())
}

/// A round trip for each in turn. A node then has all that those before it sent.
async fn settle<'a>(nodes: impl IntoIterator<Item = &'a Node>) {
    for node in nodes {
        timeout(PATIENCE, node.cluster.round_trip()).await.unwrap().unwrap();
    }
}

fn payloads(session: &mut Session<String>) -> Vec<String> {
    std::iter::from_fn(|| session.try_recv().unwrap()).map(|copy| copy.payload().clone()).collect()
}

fn numbers(session: &mut Session<String>) -> Vec<usize> {
    payloads(session).iter().map(|payload| payload.parse().unwrap()).collect()
}

#[track_caller]
fn eventually<T: PartialEq + Debug>(
    mut read: impl FnMut() -> T,
    wanted: T,
) -> impl Future<Output = ()> {
    let (began, place) = (Instant::now(), std::panic::Location::caller());
    async move {
        while read() != wanted {
            assert!(began.elapsed() < PATIENCE, "{place}: {:?}, not {wanted:?}", read());
            sleep(Duration::from_millis(10)).await;
        }
    }
}

#[tokio::test]
async fn bad_settings_and_an_absent_server_are_errors() {
    let builder = || ClusterBuilder::new(format!("ann:sesame@127.0.0.1:{}", server::free_port()));
    for builder in [
        builder().prefix("a.b"),
        builder().prefix(""),
        builder().subscription_budget(0),
        builder().replicas(6),
        builder().name("a b"),
        builder().failure_timeout(Duration::from_secs(2)),
        builder().retention(Duration::from_secs(9), 1 << 30),
        builder().credentials("sesame"),
    ] {
        assert!(matches!(builder.join(&router()).await, Err(JoinError::Setting(_))));
    }
    let error = builder().join(&router()).await.unwrap_err();
    assert!(matches!(&error, JoinError::Connect(cause) if !cause.contains("sesame")), "{error}");
}

#[test]
fn handles_and_futures_cross_threads() {
    fn shared<T: Send + Sync>() {}
    fn sent<T: Send>(_: T) {}
    shared::<(Cluster, ClusterBuilder, ClusterPublisher, ClusterStats, Event, Loss, Surplus)>();
    shared::<(Confirmation, LinkBackpressure, Forwarded, ForwardError, JoinError, LinkLost)>();
    shared::<(Claim, PendingClaim, ClaimError, Standing, PeerStats)>();
    _ = |cluster: &Cluster| sent((cluster.drain(), cluster.leave()));
    sent(ClusterBuilder::new("").join(&router()));
}
