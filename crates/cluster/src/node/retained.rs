//! Retained messages, on which all nodes come to agree.
//!
//! Each change has a version, and the highest wins. It reaches running nodes live, in order with
//! its publisher's other messages. The bucket is for the nodes that missed it. Any node that has
//! a change which the bucket lacks writes it, so that survives a lost write, node or store.

use std::cmp::Ordering;
use std::time::Duration;

use topicroute::{
    Limits, Message, MessageParts, OverBudget, Portable, PublishError, SavedMessage, TopicFilter,
    TopicName,
};

use super::ledger::{Entry, Ledger, Version};
use super::retained_lock::{end_of, saved};
use super::state::Node;
use crate::types::stats::Loss;
use crate::wire::batch::Lane;
use crate::wire::frame::{self, Head};
use crate::wire::keys;

/// The versions of what a router had before it joined are below this, and so below any clock's time.
const ADOPTED_BELOW: u64 = 1 << 48;

/// Why another node's retained message was not both stored and routed.
pub(crate) enum Refusal {
    /// Nothing has changed, so it can be tried again.
    OverBudget(OverBudget),
    Lost(Loss),
    /// The router has, and its journal is to get the message at the next start.
    ShutDown,
}

impl<P: Portable> Node<P> {
    /// Enters what the router had before it joined, below any version of the cluster's.
    pub(crate) fn adopt_retained(&self) {
        // A fixed time would leave it to the nodes' ids. This one falls, so the first to join wins.
        let version = Version { time: (u64::MAX - frame::now()) >> 16, node: self.id };
        let mut ledger = self.retained.ledger.lock();
        for SavedMessage { topic, payload, time_left, .. } in self.router.export_retained() {
            if !keys::is_local(topic.as_str()) && keys::oversize(&topic).is_none() {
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
        lane: Lane,
    ) -> Result<(), Refusal> {
        let (version, mut ledger) = (Version::of(head), self.retained.ledger.lock());
        let known = ledger.get(message.parts().topic).map(|entry| entry.version);
        match known.filter(|known| *known >= version) {
            None => self.store(&mut ledger, version, message),
            // The bucket was quicker, and subscribers have been told.
            Some(known) if known == version => Ok(()),
            Some(known) if known.node == version.node && lane == Lane::Core => {
                Err(Refusal::Lost(Loss::OutOfOrder))
            }
            Some(_) => match self.router.publish(message.retain(false)) {
                Err(PublishError::OverBudget(cause)) => Err(Refusal::OverBudget(cause)),
                Err(PublishError::ShutDown) if self.has_journal => Err(Refusal::ShutDown),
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
    pub(crate) fn is_newer(&self, topic: &TopicName, head: &Head<'_>) -> bool {
        self.retained.ledger.lock().get(topic).is_none_or(|entry| entry.version < Version::of(head))
    }

    /// Takes in a record from the bucket. Subscribers get one that they had missed.
    pub(crate) fn learn(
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
                } else if self.has_stored(&ledger, &message.parts(), bytes) {
                    ledger.set(topic, Entry::new(version, end_of(version, &message.parts())));
                } else {
                    match self.store(&mut ledger, version, message.clone()) {
                        Ok(()) | Err(Refusal::ShutDown) => {}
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

    /// Whether the router had this very value before it joined, so that its sessions have had it.
    fn has_stored(&self, ledger: &Ledger, message: &MessageParts<'_, P>, bytes: &[u8]) -> bool {
        let is_adopted =
            ledger.get(message.topic).is_some_and(|it| it.version.time < ADOPTED_BELOW);
        is_adopted
            && self.stored(message.topic).is_some_and(|stored| {
                let mut encoded = Vec::new();
                stored.payload.encode(&mut encoded);
                encoded == bytes
            })
    }

    fn stored(&self, topic: &TopicName) -> Option<SavedMessage<P>> {
        self.router.retained(TopicFilter::new_within(topic.as_str(), Limits::PROTOCOL).ok()?).next()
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
            Err(PublishError::ShutDown) if self.has_journal => Err(Refusal::ShutDown),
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

    /// What to write to the bucket for a topic, unless it has that already, and whether it is a deletion.
    pub(crate) fn record(&self, topic: &TopicName) -> Option<(Vec<u8>, bool)> {
        let mut ledger = self.retained.ledger.lock();
        let Entry { version, ends, is_kept, .. } =
            ledger.get(topic).filter(|_| ledger.is_unstored(topic))?;
        if !is_kept {
            ledger.found(topic, 0);
            return None;
        }
        let deleted = || ends.map(|_| SavedMessage::new(topic.to_owned(), P::empty()));
        let Some(saved) = self.stored(topic).or_else(deleted) else {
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
        Some((record, saved.payload.is_empty()))
    }
}
