//! The router and its rival, behind one interface. Neither drops anything: a publisher that is 256
//! messages ahead of a subscriber waits for it.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ahash::AHashMap;
use tokio::runtime::Runtime;
use tokio::sync::mpsc::{self, Receiver, Sender};
use tokio::task::JoinHandle;
use topicroute::trie::prefetch_to_write;
use topicroute::{
    Message, Overflow, Publisher, Router, Session, SessionOptions, SubscriptionFilter,
    SubscriptionOptions, Worker,
};
use topicroute_benches::engine::name;

use crate::check::Check;
use crate::shape::Probe;

pub(crate) const CAPACITY: usize = 256;

/// When a task had its last copy, and what it must keep until the others have had theirs.
type Finished = (Instant, Box<dyn Send>);
type Reader = JoinHandle<Finished>;

pub(crate) trait System: Default + Send + 'static {
    type Inbox: Send + 'static;

    const RUNTIME_THREADS: usize = 2;

    /// A topic that reaches a subscriber to `filter`.
    fn topic_for(filter: &str) -> String;

    /// Adds a subscriber with one subscription.
    fn subscribe(&mut self, number: usize, filter: &str) -> Self::Inbox;

    fn publish(&mut self, messages: &[(&str, Probe)]) -> impl Future<Output = ()> + Send;

    /// Starts to read every inbox, until each has passed its own `check`.
    fn read(&self, inboxes: Vec<Self::Inbox>, check: Check, runtime: &Runtime) -> Vec<Reader>;
}

/// The router, read by a task for each session, or by one thread with a worker.
pub(crate) struct Ours<const HAS_WORKER: bool>(Router<Probe>, Publisher<Probe>);

pub(crate) fn open<P: topicroute::Payload>(router: &Router<P>, number: usize) -> Session<P> {
    let options =
        SessionOptions::new().max_inbox_messages(2 * CAPACITY).overflow(Overflow::Backpressure);
    router.open(&format!("client-{number:07}"), options).expect("there is room")
}

pub(crate) fn subscribe<P: topicroute::Payload>(session: &Session<P>, filter: &str) {
    let filter = SubscriptionFilter::new(filter).expect("the filter is valid");
    session.subscribe(filter, SubscriptionOptions::new()).expect("there is room");
}

impl<const HAS_WORKER: bool> Default for Ours<HAS_WORKER> {
    fn default() -> Self {
        let router = Router::new();
        let publisher = router.publisher();
        Self(router, publisher)
    }
}

impl<const HAS_WORKER: bool> System for Ours<HAS_WORKER> {
    type Inbox = Session<Probe>;

    const RUNTIME_THREADS: usize = if HAS_WORKER { 1 } else { 2 };

    fn topic_for(filter: &str) -> String {
        filter.replace(['+', '#'], "x")
    }

    fn subscribe(&mut self, number: usize, filter: &str) -> Self::Inbox {
        let session = open(&self.0, number);
        subscribe(&session, filter);
        session
    }

    async fn publish(&mut self, messages: &[(&str, Probe)]) {
        for &(topic, probe) in messages {
            let published =
                self.1.publish(Message::new(name(topic), probe)).expect("it is allowed");
            if let Some(backpressure) = published.backpressure {
                backpressure.await;
            }
        }
    }

    fn read(&self, sessions: Vec<Self::Inbox>, check: Check, runtime: &Runtime) -> Vec<Reader> {
        if !HAS_WORKER {
            return Vec::from_iter(
                sessions.into_iter().map(|it| runtime.spawn(read_session(it, check))),
            );
        }
        let (worker, mut sessions) =
            (self.0.worker(), Vec::from_iter(sessions.into_iter().map(|it| (it, check))));
        for (token, (session, _)) in sessions.iter_mut().enumerate() {
            worker.add(session, token).expect("the session lasts");
        }
        vec![runtime.spawn_blocking(move || read_all(worker, sessions))]
    }
}

async fn read_session(mut session: Session<Probe>, mut check: Check) -> Finished {
    let mut copies = Vec::new();
    while !check.is_done() {
        session.recv_batch(&mut copies, CAPACITY).await.expect("the session lasts");
        check.receive(copies.drain(..).map(|copy| *copy.payload()));
    }
    (Instant::now(), Box::new(session))
}

fn read_all(mut worker: Worker<Probe>, mut sessions: Vec<(Session<Probe>, Check)>) -> Finished {
    let (mut copies, mut unfinished) = (Vec::new(), sessions.len());
    while unfinished > 0 {
        let token = worker.blocking_ready(Duration::MAX).expect("it has no timeout");
        prefetch_upcoming(&worker, &sessions);
        let (session, check) = &mut sessions[token];
        if session.try_recv_batch(&mut copies, CAPACITY).expect("the session lasts") > 0 {
            check.receive(copies.drain(..).map(|copy| *copy.payload()));
            unfinished -= usize::from(check.is_done());
        }
    }
    (Instant::now(), Box::new(sessions))
}

#[inline]
pub(crate) fn prefetch_upcoming<P: topicroute::Payload, T>(worker: &Worker<P>, sessions: &[T]) {
    if let Some(token) = worker.upcoming() {
        let Range { start, end } = sessions[token..=token].as_ptr_range();
        [start.addr(), end.addr() - 1].into_iter().for_each(prefetch_to_write);
    }
}

/// Tuned channels: a hash map of topics, and for each subscriber a task and a bounded tokio channel,
/// used with `try_send` and `recv_many`. It has no wildcards, and merges and counts nothing.
#[derive(Default)]
pub(crate) struct Channels(AHashMap<String, Vec<Sender<Shared>>>);

/// A topic and its payload, which all copies share.
type Shared = Arc<(Box<str>, Probe)>;

impl System for Channels {
    type Inbox = Receiver<Shared>;

    fn topic_for(filter: &str) -> String {
        filter.to_owned()
    }

    fn subscribe(&mut self, _: usize, filter: &str) -> Self::Inbox {
        let (sender, receiver) = mpsc::channel(CAPACITY);
        self.0.entry(filter.to_owned()).or_default().push(sender);
        receiver
    }

    async fn publish(&mut self, messages: &[(&str, Probe)]) {
        for &(topic, probe) in messages {
            let shared = Arc::new((topic.into(), probe));
            for sender in &self.0[topic] {
                if let Err(unsent) = sender.try_send(Arc::clone(&shared)) {
                    assert!(sender.send(unsent.into_inner()).await.is_ok());
                }
            }
        }
    }

    fn read(&self, inboxes: Vec<Self::Inbox>, check: Check, runtime: &Runtime) -> Vec<Reader> {
        inboxes.into_iter().map(|inbox| runtime.spawn(read_channel(inbox, check))).collect()
    }
}

async fn read_channel(mut inbox: Receiver<Shared>, mut check: Check) -> Finished {
    let mut copies = Vec::new();
    while !check.is_done() {
        assert!(inbox.recv_many(&mut copies, CAPACITY).await > 0);
        check.receive(copies.drain(..).map(|copy| copy.1));
    }
    (Instant::now(), Box::new(inbox))
}
