//! Retained messages, on which all nodes come to agree.
//!
//! Each change has a version, and the highest wins. It reaches running nodes live, in order with
//! its publisher's other messages. The [`Bucket`] is for the nodes that missed it. Any node that has
//! a change which the bucket lacks writes it, so that survives a lost write, node or store.

mod bucket;
mod ledger;

use std::cmp::Ordering;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;
use topicroute::{
    Limits, Message, MessageParts, OverBudget, Payload, PublishError, SavedMessage, TopicFilter,
    TopicName, TopicNameBuf,
};

pub(crate) use self::bucket::Bucket;
use self::ledger::{Entry, Ledger, Version};
use crate::cluster::Node;
use crate::frame::{self, Head};
use crate::subject::{self, LONGEST_LEVELS};
use crate::{Confirmation, Loss, Portable};

/// Deletions and expiries are forgotten early when they take more than this.
const MOST_ENDING_BYTES: usize = 256 << 20;

pub(crate) struct Retained {
    /// Locked while the router's store changes, so that the two agree.
    ledger: Mutex<Ledger>,
    /// The ledger has something for the bucket.
    work: Notify,
    keep_deletions: Duration,
}

/// Holds the ledger while a publisher changes one topic's retained message.
pub(crate) struct TopicGuard<'a> {
    retained: &'a Retained,
    ledger: MutexGuard<'a, Ledger>,
    topic: TopicNameBuf,
    pub(crate) version: Version,
    ends: Option<u64>,
}

impl Retained {
    pub(crate) fn new(keep_deletions: Duration) -> Self {
        Self { ledger: Mutex::default(), work: Notify::new(), keep_deletions }
    }

    /// The version is above any that this node has seen for the topic, whatever the clocks say.
    pub(crate) fn lock_topic<P: Payload>(
        &self,
        node: u64,
        message: &MessageParts<'_, P>,
    ) -> TopicGuard<'_> {
        let ledger = self.ledger.lock();
        let seen = ledger.get(message.topic).map_or(0, |entry| entry.version.time);
        let version = Version { time: frame::now().max(seen.saturating_add(1)), node };
        let ends = end_of(version, message);
        TopicGuard { retained: self, ledger, topic: message.topic.to_owned(), version, ends }
    }

    /// Whether the bucket is followed, and how many changes it is not known to have.
    pub(crate) fn state(&self) -> (bool, usize) {
        let ledger = self.ledger.lock();
        (ledger.written.is_some(), ledger.unstored_count())
    }

    /// Ready once each change so far has been written, or the bucket is down.
    pub(crate) fn written(&self) -> Confirmation {
        let written = Confirmation::READY.after(self.ledger.lock().next_write());
        self.work.notify_one();
        written
    }

    pub(crate) fn close_bucket(&self) {
        self.ledger.lock().written = None;
    }

    pub(crate) fn upkeep(&self) {
        let horizon = frame::now().saturating_sub(frame::nanoseconds(self.keep_deletions));
        let mut ledger = self.ledger.lock();
        ledger.forget_ended(horizon, frame::now(), MOST_ENDING_BYTES);
        ledger.schedule_overdue(Instant::now());
        self.work.notify_one();
    }
}

impl TopicGuard<'_> {
    /// For a message that the router has stored. Gives what ends when the bucket has been written.
    pub(crate) fn commit(&mut self) -> Confirmation {
        self.ledger.set(&self.topic, Entry::new(self.version, self.ends));
        self.ledger.write_soon(&self.topic);
        self.retained.work.notify_one();
        self.ledger.next_write()
    }
}

/// When a message is deleted or expires.
fn end_of<P: Payload>(version: Version, message: &MessageParts<'_, P>) -> Option<u64> {
    if message.payload.is_empty() {
        return Some(version.time);
    }
    message.time_left.map(|left| frame::now().saturating_add(frame::nanoseconds(left)))
}

/// A message as the router's store takes it.
pub(crate) fn saved<P: Clone>(message: &MessageParts<'_, P>) -> SavedMessage<P> {
    let mut saved = SavedMessage::new(message.topic.to_owned(), message.payload.clone());
    (saved.qos, saved.retain, saved.time_left) = (message.qos, true, message.time_left);
    saved.sender = message.sender.map(str::to_owned);
    saved
}

/// Why another node's retained message was not both stored and routed.
pub(crate) enum Refusal {
    /// Nothing has changed, so it can be tried again.
    OverBudget(OverBudget),
    Lost(Loss),
}

impl<P: Portable> Node<P> {
    /// Enters what the router had before it joined, below any version of the cluster's.
    pub(crate) fn adopt_retained(&self) {
        // A fixed time would leave it to the nodes' ids. This one falls, so the first to join wins.
        let version = Version { time: (u64::MAX - frame::now()) >> 16, node: self.id };
        let mut ledger = self.retained.ledger.lock();
        for SavedMessage { topic, payload, time_left, .. } in self.router.export_retained() {
            let text = topic.as_str();
            if !subject::is_local(text) && subject::key(text).len() <= LONGEST_LEVELS {
                let ends =
                    end_of(version, &Message::new(&topic, payload).expires_in(time_left).parts());
                ledger.set(&topic, Entry::new(version, ends));
            }
        }
    }

    /// Routes a retained message from another node, and stores it if it is the newest.
    pub(crate) fn retain_live(
        &self,
        head: &Head<'_>,
        message: Message<'_, P>,
    ) -> Result<(), Refusal> {
        let (version, mut ledger) = (Version::of(head), self.retained.ledger.lock());
        let known = ledger.get(message.parts().topic).map(|entry| entry.version);
        match known.filter(|known| *known >= version) {
            None => self.store(&mut ledger, version, message),
            // The bucket was quicker, and subscribers have been told.
            Some(known) if known == version => Ok(()),
            Some(known) if known.node == version.node => Err(Refusal::Lost(Loss::OutOfOrder)),
            Some(_) => match self.router.publish(message.retain(false)) {
                Err(PublishError::OverBudget(cause)) => Err(Refusal::OverBudget(cause)),
                _ => Ok(()),
            },
        }
    }

    /// Stores a message that could not be routed, if it is the newest, so that the nodes agree.
    pub(crate) fn retain_unrouted(&self, head: &Head<'_>, message: &MessageParts<'_, P>) {
        let (version, mut ledger) = (Version::of(head), self.retained.ledger.lock());
        if ledger.get(message.topic).is_none_or(|entry| entry.version < version) {
            _ = self.store_unrouted(&mut ledger, version, message);
        }
    }

    /// Whether a record in the bucket is newer than what this node has.
    fn is_newer(&self, topic: &TopicName, head: &Head<'_>) -> bool {
        self.retained.ledger.lock().get(topic).is_none_or(|entry| entry.version < Version::of(head))
    }

    /// Takes in a record from the bucket. Subscribers get one that they had missed.
    fn learn(
        &self,
        topic: &TopicName,
        head: Head<'_>,
        bytes: &[u8],
        revision: u64,
    ) -> Result<(), Loss> {
        let (version, mut ledger) = (Version::of(&head), self.retained.ledger.lock());
        let order = ledger.get(topic).map(|entry| version.cmp(&entry.version));
        match order {
            Some(Ordering::Less) => {
                ledger.mark_unstored(topic);
                return Ok(());
            }
            Some(Ordering::Equal) => {}
            Some(Ordering::Greater) | None => {
                let lifetime = head.aged(frame::now, Duration::ZERO).lifetime;
                let payload = P::decode(bytes).ok_or(Loss::Malformed)?;
                let is_gone = payload.is_empty() || lifetime == Some(Duration::ZERO);
                let message = Head { lifetime, ..head }.message(topic, payload);
                if is_gone && order.is_none() {
                    let expired =
                        head.lifetime.map(|it| head.stamp.saturating_add(frame::nanoseconds(it)));
                    ledger.set(topic, Entry::new(version, expired.or(Some(version.time))));
                } else {
                    match self.store(&mut ledger, version, message.clone()) {
                        Ok(()) => {}
                        Err(Refusal::Lost(reason)) => return Err(reason),
                        // The bucket shows a record only once, and the store must still converge.
                        Err(Refusal::OverBudget(_)) => {
                            self.store_unrouted(&mut ledger, version, &message.parts())?;
                            self.count_loss(Loss::OverBudget, 1);
                        }
                    }
                }
            }
        }
        ledger.found(topic, revision);
        Ok(())
    }

    /// Stores and routes a message. If the store is full, subscribers still get it.
    fn store(
        &self,
        ledger: &mut Ledger,
        version: Version,
        message: Message<'_, P>,
    ) -> Result<(), Refusal> {
        let parts = message.parts();
        match self.router.publish(message.clone()) {
            Ok(_) => {
                ledger.set(parts.topic, Entry::new(version, end_of(version, &parts)));
                Ok(())
            }
            Err(PublishError::OverBudget(cause)) => Err(Refusal::OverBudget(cause)),
            Err(PublishError::ShutDown) => {
                self.store_unrouted(ledger, version, &parts).map_err(Refusal::Lost)
            }
            Err(_) => {
                if let Err(PublishError::OverBudget(cause)) =
                    self.router.publish(message.clone().retain(false))
                {
                    return Err(Refusal::OverBudget(cause));
                }
                Err(Refusal::Lost(self.store_nothing(ledger, version, parts.topic)))
            }
        }
    }

    fn store_unrouted(
        &self,
        ledger: &mut Ledger,
        version: Version,
        message: &MessageParts<'_, P>,
    ) -> Result<(), Loss> {
        if self.router.store_retained(&saved(message)).is_err() {
            return Err(self.store_nothing(ledger, version, message.topic));
        }
        ledger.set(message.topic, Entry::new(version, end_of(version, message)));
        Ok(())
    }

    /// With no room for a message, this node keeps none for its topic, and not a stale one.
    fn store_nothing(&self, ledger: &mut Ledger, version: Version, topic: &TopicName) -> Loss {
        // Its version is kept like a deletion's, so that the bucket's copy is not delivered too.
        ledger.set(topic, Entry::without_message(version));
        _ = self.router.store_retained(&SavedMessage::new(topic.to_owned(), P::empty()));
        Loss::RetainedFull
    }

    /// What to write to the bucket for a topic, unless it has that already.
    fn record(&self, topic: &TopicName) -> Option<Vec<u8>> {
        let mut ledger = self.retained.ledger.lock();
        let Entry { version, ends, is_kept, .. } =
            ledger.get(topic).filter(|_| ledger.is_unstored(topic))?;
        if !is_kept {
            ledger.found(topic, 0);
            return None;
        }
        let filter = TopicFilter::new_within(topic.as_str(), Limits::PROTOCOL).ok()?;
        let deleted = || ends.map(|_| SavedMessage::new(topic.to_owned(), P::empty()));
        let Some(saved) = self.router.retained(filter).next().or_else(deleted) else {
            // It was deleted on the router itself.
            ledger.remove(topic);
            return None;
        };
        drop(ledger);
        let head = Head {
            node: version.node,
            stamp: frame::now(),
            qos: saved.qos,
            retain: true,
            lifetime: saved.time_left,
            version: Some(version.time),
            sender: saved.sender.as_deref(),
            ..Head::default()
        };
        let mut record = Vec::new();
        head.put(&mut record);
        saved.payload.encode(&mut record);
        Some(record)
    }
}
