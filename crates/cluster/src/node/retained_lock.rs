//! The ledger of retained messages under its lock, as publishers and the bucket's writer use it.

use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;
use topicroute::{Confirmation, MessageParts, Payload, QoS, SavedMessage, TopicNameBuf};

use super::ledger::{Entry, Ledger, Version};
use crate::wire::batch::Lane;
use crate::wire::frame;

/// For this many nanoseconds after a value has gone through the streams, the next follows it there.
const FOLLOWS_FOR: u64 = 2_000_000_000;

/// Deletions and expiries are forgotten early when they take more than this.
const MOST_ENDING_BYTES: usize = 256 << 20;

pub(crate) struct Retained {
    /// Locked while the router's store changes, so that the two agree.
    pub(crate) ledger: Mutex<Ledger>,
    /// The ledger has something for the bucket.
    pub(crate) work: Notify,
    keep_deletions: Duration,
}

/// Holds the ledger while a publisher changes one topic's retained message.
pub(crate) struct TopicGuard<'a> {
    retained: &'a Retained,
    ledger: MutexGuard<'a, Ledger>,
    topic: TopicNameBuf,
    pub(crate) version: Version,
    /// One at QoS 0 must not pass the value before it, or that would be its subscribers' last.
    pub(crate) lane: Lane,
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
        let known = ledger.get(message.topic);
        let seen = known.map_or(0, |entry| entry.version.time);
        let version = Version { time: frame::now().max(seen.saturating_add(1)), node };
        let ends = end_of(version, message);
        let follows = known.is_some_and(|it| it.was_streamed && version.time - seen < FOLLOWS_FOR);
        let lane =
            if follows || message.qos != QoS::AtMostOnce { Lane::Stream } else { Lane::Core };
        TopicGuard { retained: self, ledger, topic: message.topic.to_owned(), version, lane, ends }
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
        let ledger = &mut *self.ledger.lock();
        ledger.written = None;
        ledger.due.clear();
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
        let mut entry = Entry::new(self.version, self.ends);
        entry.was_streamed = self.lane == Lane::Stream;
        self.ledger.set(&self.topic, entry);
        self.retained.work.notify_one();
        self.ledger.write_soon(&self.topic)
    }
}

/// When a message is deleted or expires.
pub(crate) fn end_of<P: Payload>(version: Version, message: &MessageParts<'_, P>) -> Option<u64> {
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
