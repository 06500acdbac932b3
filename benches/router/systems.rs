//! The router and its baseline, behind one interface. Neither drops anything: a publisher that is
//! 256 messages ahead of a subscriber waits for it.

use std::sync::Arc;

use tokio::sync::mpsc::error::TrySendError;
use tokio::sync::mpsc::{self, Receiver, Sender};
use topicroute::{
    Delivery, Message, Overflow, Published, Publisher, Router, Session, SessionOptions,
    SubscriptionFilter, SubscriptionOptions,
};
use topicroute_benches::engine::{Engine, name};
use topicroute_benches::textbook::Textbook;

use crate::shape::Probe;

pub(crate) const CAPACITY: usize = 256;

pub(crate) trait System: Default + Send + 'static {
    type Inbox: Send + 'static;
    type Copy: Send + 'static;

    /// Adds a subscriber with one subscription.
    fn subscribe(&mut self, number: usize, filter: &str) -> Self::Inbox;

    fn publish(&mut self, messages: &[(&str, Probe)]) -> impl Future<Output = ()> + Send;

    /// Waits for a copy, and takes all that are ready.
    fn receive(
        inbox: &mut Self::Inbox,
        into: &mut Vec<Self::Copy>,
    ) -> impl Future<Output = ()> + Send;

    fn probe(copy: &Self::Copy) -> Probe;
}

/// The router, given one message a call or all that are due in one batch.
pub(crate) struct Ours<const BATCHES: bool>(Router<Probe>, Publisher<Probe>);

pub(crate) fn open<P: topicroute::Payload>(router: &Router<P>, number: usize) -> Session<P> {
    let options =
        SessionOptions::new().max_inbox_messages(2 * CAPACITY).overflow(Overflow::Backpressure);
    router.open(&format!("client-{number:07}"), options).expect("there is room")
}

pub(crate) fn subscribe<P: topicroute::Payload>(session: &Session<P>, filter: &str) {
    let filter = SubscriptionFilter::new(filter).expect("the filter is valid");
    session.subscribe(filter, SubscriptionOptions::new()).expect("there is room");
}

impl<const BATCHES: bool> Default for Ours<BATCHES> {
    fn default() -> Self {
        let router = Router::new();
        let publisher = router.publisher();
        Self(router, publisher)
    }
}

impl<const BATCHES: bool> System for Ours<BATCHES> {
    type Inbox = Session<Probe>;
    type Copy = Delivery<Probe>;

    fn subscribe(&mut self, number: usize, filter: &str) -> Self::Inbox {
        let session = open(&self.0, number);
        subscribe(&session, filter);
        session
    }

    async fn publish(&mut self, messages: &[(&str, Probe)]) {
        let messages = messages.iter().map(|&(topic, probe)| Message::new(name(topic), probe));
        let mut pressures = Vec::new();
        let mut check = |result: Result<Published, _>| {
            let published = result.expect("it is allowed");
            assert_eq!(published.dropped, 0);
            pressures.extend(published.backpressure);
        };
        if BATCHES {
            self.1.publish_batch(messages, |_, result| check(result));
        } else {
            messages.for_each(|message| check(self.1.publish(message)));
        }
        for backpressure in pressures {
            backpressure.await;
        }
    }

    async fn receive(inbox: &mut Self::Inbox, into: &mut Vec<Self::Copy>) {
        inbox.recv_batch(into, CAPACITY).await.expect("the session lasts");
    }

    fn probe(copy: &Self::Copy) -> Probe {
        *copy.payload()
    }
}

/// A textbook trie, and a bounded tokio channel for each subscriber. It merges and counts nothing.
///
/// Plain, it awaits each `send` and each `recv`. Tuned, it uses `try_send` and `recv_many`.
#[derive(Default)]
pub(crate) struct Channels<const TUNED: bool> {
    trie: Textbook,
    senders: Vec<Sender<Shared>>,
    matches: Vec<u64>,
}

/// A topic and its payload, which all copies share.
type Shared = Arc<(Box<str>, Probe)>;

impl<const TUNED: bool> System for Channels<TUNED> {
    type Inbox = Receiver<Shared>;
    type Copy = Shared;

    fn subscribe(&mut self, number: usize, filter: &str) -> Self::Inbox {
        let (sender, receiver) = mpsc::channel(CAPACITY);
        self.trie.subscribe(filter, number as u64);
        self.senders.push(sender);
        receiver
    }

    async fn publish(&mut self, messages: &[(&str, Probe)]) {
        for &(topic, probe) in messages {
            self.trie.matches(topic, |subscriber| self.matches.push(subscriber));
            let shared = Arc::new((topic.into(), probe));
            for subscriber in self.matches.drain(..) {
                let (sender, copy) = (&self.senders[subscriber as usize], Arc::clone(&shared));
                let unsent = if TUNED {
                    sender.try_send(copy).err().map(TrySendError::into_inner)
                } else {
                    Some(copy)
                };
                if let Some(copy) = unsent {
                    assert!(sender.send(copy).await.is_ok());
                }
            }
        }
    }

    async fn receive(inbox: &mut Self::Inbox, into: &mut Vec<Self::Copy>) {
        if TUNED {
            assert!(inbox.recv_many(into, CAPACITY).await > 0);
        } else {
            into.push(inbox.recv().await.expect("the sender lasts"));
        }
    }

    fn probe(copy: &Self::Copy) -> Probe {
        copy.1
    }
}
