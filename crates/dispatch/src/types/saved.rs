//! A router's state as plain values, for the broker to write to disk or send to another node.
//!
//! Every field is public, and each type has a `new`, so the broker chooses its own format.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use topicroute_topic::{SubscriptionFilterBuf, TopicNameBuf};

use super::delivery::Receipt;
use super::message::QoS;
use super::subscription::{SubscriptionId, SubscriptionOptions};

/// A session as it was at one moment. Its [options](crate::SessionOptions) are the broker's to keep.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SavedSession<P = Bytes> {
    /// Whose it is.
    pub client_id: String,
    /// Its [principal](crate::SessionOptions::principal). With none, it is restored with its options'.
    pub principal: Option<String>,
    /// Its subscriptions, by filter.
    pub subscriptions: Vec<(SubscriptionFilterBuf, SubscriptionOptions)>,
    /// Its inbox, in order: the held copies, and then those that wait.
    pub copies: Vec<SavedCopy<P>>,
    /// Its unfinished replays, in order.
    pub replays: Vec<SavedReplay>,
    /// The receipt of its next held copy, so that none comes twice.
    pub next_receipt: Receipt,
    /// What was left of its [expiry](crate::SessionOptions::session_expiry) at the export, if it has
    /// one. Take off the time that has passed since. With none, its options' expiry starts afresh.
    pub time_left: Option<Duration>,
}

impl<P> SavedSession<P> {
    /// A session with nothing in it.
    pub fn new(client_id: impl Into<String>) -> Self {
        let client_id = client_id.into();
        Self {
            client_id,
            principal: None,
            subscriptions: Vec::new(),
            copies: Vec::new(),
            replays: Vec::new(),
            next_receipt: Receipt(0),
            time_left: None,
        }
    }
}

/// A queued or retained message.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SavedMessage<P = Bytes> {
    /// The name that it was published to.
    pub topic: TopicNameBuf,
    /// What it carries.
    pub payload: P,
    /// The published QoS.
    pub qos: QoS,
    /// The published RETAIN flag.
    pub retain: bool,
    /// What was left of its lifetime at the export. Take off the time that has passed since.
    pub time_left: Option<Duration>,
    /// Who published it, which only the retained store remembers, for No Local.
    pub sender: Option<String>,
}

impl<P> SavedMessage<P> {
    /// A message at QoS 0, without RETAIN, expiry or sender.
    pub fn new(topic: TopicNameBuf, payload: P) -> Self {
        Self { topic, payload, qos: QoS::AtMostOnce, retain: false, time_left: None, sender: None }
    }
}

/// One copy in an inbox. The fields are as a [`Delivery`](crate::Delivery) would give them.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SavedCopy<P = Bytes> {
    /// The message. Copies in one export share it, and those that do share memory once restored.
    pub message: Arc<SavedMessage<P>>,
    /// The QoS to deliver at.
    pub qos: QoS,
    /// The RETAIN flag to deliver with.
    pub retain: bool,
    /// The identifiers to deliver with. A group's copy has one at most.
    pub subscription_ids: Vec<SubscriptionId>,
    /// The group that it came through, unless it is a plain copy.
    pub group: Option<SubscriptionFilterBuf>,
    /// Its receipt, if it has been received and is held.
    pub receipt: Option<Receipt>,
}

impl<P> SavedCopy<P> {
    /// A plain copy that waits, at the published QoS and without RETAIN or identifiers.
    pub fn new(message: Arc<SavedMessage<P>>) -> Self {
        let qos = message.qos;
        Self {
            message,
            qos,
            retain: false,
            subscription_ids: Vec::new(),
            group: None,
            receipt: None,
        }
    }
}

/// A replay of retained messages that has not finished.
///
/// Once restored, it gives what is stored then, so it may repeat a value that also waits as a copy.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SavedReplay {
    /// The subscription that it is for, whose options it takes.
    pub filter: SubscriptionFilterBuf,
    /// The last name that it has passed. Names go level by level, bytewise, a parent first.
    pub after: Option<TopicNameBuf>,
    /// How many of the waiting copies come before it.
    pub copies_ahead: usize,
}

impl SavedReplay {
    /// A replay that has not begun, ahead of every waiting copy.
    pub fn new(filter: SubscriptionFilterBuf) -> Self {
        Self { filter, after: None, copies_ahead: 0 }
    }
}
