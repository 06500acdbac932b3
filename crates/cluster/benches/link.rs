//! Messages between two nodes, beside plain `async-nats` on the same server, which this starts.
//!
//! Both sides send the same payloads on the same 1,000 topics to one wildcard subscriber, which
//! checks that it gets each one in order. The sender may run 32,768 messages ahead, since the plain
//! client drops what it cannot queue. Each side runs in every [`Layout`], and its fastest of each
//! round counts. Rates are in millions a second.
//!
//! At QoS 1 the plain side is a stream in a file, with an ordered consumer that acknowledges nothing.
//! Each sender checks every acknowledgement, and may be 4,096 of them ahead.

#![forbid(unsafe_code)]

#[path = "../tests/nodes/server.rs"]
mod server;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use async_nats::Subject;
use async_nats::jetstream::consumer::push::OrderedConfig;
use async_nats::jetstream::{self, stream};
use bytes::{Buf, BufMut, Bytes};
use futures_util::StreamExt;
use server::Server;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::{Notify, oneshot};
use topicroute::{Message, QoS, Router, Session, SessionOptions, SubscriptionOptions};
use topicroute::{SubscriptionFilter, TopicNameBuf};
use topicroute_cluster::{Cluster, ClusterBuilder};

const ROUNDS: usize = 5;
const TOPICS: usize = 1000;
const WINDOW: usize = 32_768;
const UNACKNOWLEDGED: usize = 4096;

/// The sender and the receiver meet once in this many messages.
const STRIDE: usize = 1024;

/// One timed transfer.
struct Run {
    messages: usize,
    payload_bytes: usize,
    received: AtomicUsize,
    progress: Notify,
}

impl Run {
    fn new(messages: usize, payload_bytes: usize) -> Arc<Self> {
        Arc::new(Self { messages, payload_bytes, received: 0.into(), progress: Notify::new() })
    }

    async fn payload(&self, number: usize) -> Bytes {
        if number.is_multiple_of(STRIDE) {
            // The server cuts off a subscriber that is 64 MiB behind.
            self.await_received(number.saturating_sub(WINDOW.min((16 << 20) / self.payload_bytes)))
                .await;
        }
        let mut payload = Vec::with_capacity(self.payload_bytes);
        payload.put_u64(number as u64);
        payload.resize(self.payload_bytes, b'x');
        payload.into()
    }

    fn most_unacknowledged(&self, number: usize) -> usize {
        if number + 1 == self.messages { 0 } else { UNACKNOWLEDGED }
    }

    fn check(&self, number: usize, mut payload: &[u8]) {
        assert_eq!((payload.len(), payload.get_u64()), (self.payload_bytes, number as u64));
        if number.is_multiple_of(STRIDE) || number + 1 == self.messages {
            self.received.store(number + 1, Relaxed);
            self.progress.notify_one();
        }
    }

    async fn await_received(&self, count: usize) {
        while self.received.load(Relaxed) < count {
            let progress = tokio::time::timeout(Duration::from_secs(20), self.progress.notified());
            progress.await.expect("a message was lost");
        }
    }

    /// Messages a second, up to the last receipt.
    async fn finish(&self, began: Instant) -> f64 {
        self.await_received(self.messages).await;
        self.messages as f64 / began.elapsed().as_secs_f64()
    }
}

fn one_thread() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

/// Where the sender and the receiver run.
#[derive(Clone, Copy, Debug)]
enum Layout {
    DefaultRuntime,
    ThreadEach,
    OneThread,
}

impl Layout {
    const ALL: [Self; 3] = [Self::DefaultRuntime, Self::ThreadEach, Self::OneThread];

    fn run(
        self,
        receive: impl Future<Output = ()> + Send + 'static,
        send: impl Future<Output = f64> + Send + 'static,
    ) -> f64 {
        let runtime =
            if let Self::DefaultRuntime = self { Runtime::new().unwrap() } else { one_thread() };
        thread::scope(|scope| {
            match self {
                Self::ThreadEach => drop(scope.spawn(|| one_thread().block_on(receive))),
                _ => drop(runtime.spawn(receive)),
            }
            runtime.block_on(runtime.spawn(send)).unwrap()
        })
    }
}

fn plain(url: &str, run: Arc<Run>, layout: Layout) -> f64 {
    let filter = "plant.*.telemetry";
    let (subscribed, is_subscribed) = oneshot::channel();
    let (url, to, receiving) = (url.to_owned(), url.to_owned(), Arc::clone(&run));
    let receive = async move {
        let client = async_nats::connect(to).await.unwrap();
        let mut subscriber = client.subscribe(filter).await.unwrap();
        client.request(client.new_inbox(), Bytes::new()).await.expect_err("nobody answers");
        subscribed.send(()).unwrap();
        for number in 0..receiving.messages {
            receiving.check(number, &subscriber.next().await.unwrap().payload);
        }
    };
    let send = async move {
        let client = async_nats::connect(url).await.unwrap();
        let subjects =
            Vec::from_iter((0..TOPICS).map(|n| Subject::from(filter.replace('*', &n.to_string()))));
        is_subscribed.await.unwrap();
        let began = Instant::now();
        for number in 0..run.messages {
            client
                .publish(subjects[number % TOPICS].clone(), run.payload(number).await)
                .await
                .unwrap();
        }
        run.finish(began).await
    };
    layout.run(receive, send)
}

fn plain_jetstream(url: &str, run: Arc<Run>, layout: Layout) -> f64 {
    let (subscribed, is_subscribed) = oneshot::channel();
    let (url, to, receiving) = (url.to_owned(), url.to_owned(), Arc::clone(&run));
    let receive = async move {
        let client = async_nats::connect(to).await.unwrap();
        let (deliver_subject, jetstream) = (client.new_inbox(), jetstream::new(client));
        _ = jetstream.delete_stream("plain").await;
        let config = stream::Config {
            name: "plain".into(),
            subjects: vec!["kept.>".into()],
            ..Default::default()
        };
        let stream = jetstream.create_stream(config).await.unwrap();
        let consumer =
            stream.create_consumer(OrderedConfig { deliver_subject, ..Default::default() });
        let mut messages = consumer.await.unwrap().messages().await.unwrap();
        subscribed.send(()).unwrap();
        for number in 0..receiving.messages {
            receiving.check(number, &messages.next().await.unwrap().unwrap().payload);
        }
    };
    let send = async move {
        let jetstream = jetstream::new(async_nats::connect(url).await.unwrap());
        let subjects =
            Vec::from_iter((0..TOPICS).map(|n| Subject::from(format!("kept.{n}.telemetry"))));
        is_subscribed.await.unwrap();
        let (began, mut unacknowledged) = (Instant::now(), VecDeque::new());
        for number in 0..run.messages {
            let payload = run.payload(number).await;
            unacknowledged.push_back(
                jetstream.publish(subjects[number % TOPICS].clone(), payload).await.unwrap(),
            );
            while unacknowledged.len() > run.most_unacknowledged(number) {
                unacknowledged.pop_front().unwrap().await.unwrap();
            }
        }
        run.finish(began).await
    };
    layout.run(receive, send)
}

fn node(url: &str, filters: impl IntoIterator<Item = String>) -> (Cluster, Session) {
    one_thread().block_on(async {
        let router = Router::new();
        let cluster = ClusterBuilder::new(url).join(&router).await.unwrap();
        let session = subscribe(&router, filters);
        cluster.round_trip().await.unwrap();
        (cluster, session)
    })
}

fn subscribe(router: &Router, filters: impl IntoIterator<Item = String>) -> Session {
    let options = SessionOptions::new().max_inbox_messages(2 * WINDOW);
    let session =
        router.open("bench", options.max_subscriptions(1 << 20).max_filter_bytes(1 << 30)).unwrap();
    for filter in filters {
        session
            .subscribe(
                SubscriptionFilter::new(&filter).unwrap(),
                SubscriptionOptions::new().qos(QoS::AtLeastOnce),
            )
            .unwrap();
    }
    session
}

fn clustered(url: &str, qos: QoS, run: Arc<Run>, layout: Layout) -> f64 {
    let ((from, _), (to, mut session)) = (node(url, []), node(url, ["plant/+/telemetry".into()]));
    let (mut publisher, receiving, messages) = (from.publisher(), Arc::clone(&run), run.messages);
    let receive = async move {
        let (mut numbers, mut batch) = (0..messages, Vec::new());
        while !numbers.is_empty() {
            session.recv_batch(&mut batch, 256).await.unwrap();
            batch
                .drain(..)
                .for_each(|copy| receiving.check(numbers.next().unwrap(), copy.payload()));
        }
    };
    let send = async move {
        let topics = (0..TOPICS).map(|n| format!("plant/{n}/telemetry").parse().unwrap());
        let topics: Vec<TopicNameBuf> = topics.collect();
        let (began, mut unacknowledged) = (Instant::now(), VecDeque::new());
        for number in 0..run.messages {
            let message = Message::new(&topics[number % TOPICS], run.payload(number).await);
            let forwarded = publisher.publish(message.qos(qos)).unwrap();
            if let Some(backpressure) = forwarded.backpressure {
                backpressure.await;
            }
            if qos == QoS::AtLeastOnce {
                unacknowledged.push_back(forwarded.confirmation);
                while unacknowledged.len() > run.most_unacknowledged(number) {
                    unacknowledged.pop_front().unwrap().await.unwrap();
                }
            }
        }
        run.finish(began).await
    };
    let rate = layout.run(receive, send);
    one_thread().block_on(to.round_trip()).unwrap();
    assert_eq!((to.stats().received, from.stats().dropped()), (messages as u64, 0));
    [from, to].iter().for_each(|node| _ = one_thread().block_on(node.leave()));
    rate
}

/// The median, and the range.
fn summary(rounds: impl Iterator<Item = f64>) -> String {
    let mut rounds = Vec::from_iter(rounds);
    rounds.sort_by(f64::total_cmp);
    format!("{:.2} ({:.2} to {:.2})", rounds[rounds.len() / 2], rounds[0], rounds[rounds.len() - 1])
}

fn throughput(url: &str) {
    let (bystander, _session) = node(url, ["plant/+/cmd".into(), "office/#".into()]);
    println!("| QoS | Payload | Plain | Two nodes | Ratio |");
    println!("|---|---|---:|---:|---:|");
    let mut sent = 0;
    for (qos, payload_bytes, messages) in [
        (QoS::AtMostOnce, 16, 400_000),
        (QoS::AtMostOnce, 256, 300_000),
        (QoS::AtMostOnce, 1024, 150_000),
        (QoS::AtMostOnce, 4096, 50_000),
        (QoS::AtLeastOnce, 256, 60_000),
        (QoS::AtLeastOnce, 4096, 30_000),
    ] {
        let run = || Run::new(messages, payload_bytes);
        let round = |_| {
            let rates = Layout::ALL.map(|layout| {
                let rival = if qos == QoS::AtMostOnce { plain } else { plain_jetstream };
                [rival(url, run(), layout), clustered(url, qos, run(), layout)]
            });
            [0, 1].map(|side| rates.iter().map(|rates| rates[side]).fold(0.0, f64::max))
        };
        let rounds = Vec::from_iter((0..ROUNDS).map(round));
        let column = |read: fn(&[f64; 2]) -> f64| summary(rounds.iter().map(read));
        let (plain, ours) = (column(|it| it[0] / 1e6), column(|it| it[1] / 1e6));
        let ratio = column(|it| it[1] / it[0]);
        println!("| {} | {payload_bytes} bytes | {plain} | {ours} | {ratio} |", qos as u8);
        sent += ROUNDS * Layout::ALL.len() * messages;
    }
    one_thread().block_on(bystander.round_trip()).unwrap();
    let received = bystander.stats().received;
    println!("\nA third node, with other filters, received {received} of those {sent} messages.");
    assert_eq!(received, 0);
}

fn interest(url: &str) {
    let fleet = || (0..1_000_000).map(|n| format!("eu/plant-{}/dev-{n}/cmd/#", n % 1000));
    let mut subscriptions = 0;
    let round = |_| {
        let began = Instant::now();
        let _lone = subscribe(&Router::new(), fleet());
        let (alone, began) = (began.elapsed(), Instant::now());
        let (cluster, session) = node(url, fleet());
        let (joined, stats) = (began.elapsed(), cluster.stats());
        assert!(stats.filters == 1_000_000 && stats.subscriptions <= stats.subscription_budget);
        subscriptions = subscriptions.max(stats.subscriptions);
        drop(session);
        one_thread().block_on(cluster.leave());
        (alone.as_secs_f64(), joined.as_secs_f64())
    };
    let rounds = Vec::from_iter((0..3).map(round));
    println!(
        "A million device filters became at most {subscriptions} patterns, confirmed after {} seconds. \
        A lone router took {}.",
        summary(rounds.iter().map(|it| it.1)),
        summary(rounds.iter().map(|it| it.0)),
    );
}

fn main() {
    let server = Server::configured("jetstream { STORE }");
    throughput(&server.url());
    interest(&server.url());
}
