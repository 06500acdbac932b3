//! What all the copies of one message share.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use topicroute_topic::TopicNameBuf;

use super::clock::Deadline;
use super::heap;
use super::message::{Header, Payload, QoS};

/// Set in the count of holders while the message is its topic's retained one.
const STORED: usize = 1 << (usize::BITS - 1);

/// The first 48 bytes share a cache line with the `Arc`'s count, which subscribers keep changing.
/// What a publisher reads for each copy comes after them.
#[repr(C)]
pub(crate) struct Envelope<P> {
    /// Its copies in inboxes or on their way there, and the `STORED` bit. The budget counts the
    /// message once among the queues, while it has copies and is not stored.
    holders: AtomicUsize,
    /// Its number among the retained publishes, from 1, or 0 if it was not one.
    pub(crate) version: u64,
    /// When the publish began, if it is one of those sampled.
    pub(crate) sampled_at: Option<Instant>,
    pub(crate) topic: TopicNameBuf,
    /// The topic's bytes and the payload's.
    pub(crate) size: usize,
    pub(crate) deadline: Option<Deadline>,
    pub(crate) qos: QoS,
    pub(crate) retain: bool,
    /// A message with one copy skips the count of holders, and its locked instructions.
    pub(crate) has_one_copy: bool,
    pub(crate) payload: P,
}

/// The bytes that a message counts for in an inbox.
#[inline]
pub(crate) fn size_of_message(header: &Header<'_>, payload: &impl Payload) -> usize {
    // No real payload comes near the cap, which keeps every sum of sizes from overflowing.
    payload.size().min(u32::MAX as usize) + header.topic.as_str().len()
}

impl<P> Envelope<P> {
    #[inline]
    pub(crate) fn new(
        header: &Header<'_>,
        payload: P,
        size: usize,
        deadline: Option<Deadline>,
    ) -> Self {
        Self {
            holders: AtomicUsize::new(0),
            version: 0,
            sampled_at: None,
            topic: header.topic.to_owned(),
            size,
            deadline,
            qos: header.qos,
            retain: header.retain,
            has_one_copy: false,
            payload,
        }
    }

    /// The memory of a message of this size: the envelope, and allocations for topic and payload.
    #[inline]
    pub(crate) const fn cost_of(size: usize) -> usize {
        heap::shared_allocation(size_of::<Self>()) + 2 * size_of::<u128>() + size
    }

    #[inline]
    pub(crate) fn cost(&self) -> usize {
        Self::cost_of(self.size)
    }

    /// Whether its lifetime is over. Asks for the time only if it has one.
    pub(crate) fn has_expired(&self, now: impl FnOnce() -> Instant) -> bool {
        self.deadline.is_some_and(|deadline| deadline.at <= now())
    }

    /// Whether a waiting copy must go: as `has_expired`, but a lifetime of zero has some grace.
    #[inline]
    pub(crate) fn has_waited_too_long(&self, now: impl FnOnce() -> Instant) -> bool {
        self.deadline.is_some_and(|deadline| deadline.for_queues() <= now())
    }

    /// Whether it was published with a lifetime of zero.
    #[inline]
    pub(crate) fn is_immediate(&self) -> bool {
        self.deadline.is_some_and(|deadline| deadline.is_immediate)
    }

    pub(crate) fn time_left(&self, now: Instant) -> Option<Duration> {
        self.deadline.map(|deadline| deadline.at.saturating_duration_since(now))
    }

    /// Counts more copies, and gives what that adds to the queues' memory.
    #[inline]
    pub(crate) fn hold(&self, copies: usize) -> usize {
        let is_first =
            copies > 0 && (self.has_one_copy || self.holders.fetch_add(copies, Relaxed) == 0);
        if is_first { self.cost() } else { 0 }
    }

    /// Counts one copy fewer, and gives what that frees of the queues' memory.
    #[inline]
    pub(crate) fn release(&self) -> usize {
        let is_last = self.has_one_copy || self.holders.fetch_sub(1, Relaxed) == 1;
        if is_last { self.cost() } else { 0 }
    }

    /// How many copies of it are in inboxes, if that is counted.
    pub(crate) fn copies(&self) -> usize {
        self.holders.load(Relaxed) & !STORED
    }

    pub(crate) fn is_stored(&self) -> bool {
        self.holders.load(Relaxed) & STORED != 0
    }

    /// For a message that has no copies yet.
    pub(crate) fn mark_stored(&self) {
        self.holders.store(STORED, Relaxed);
    }

    /// Gives what the queues must now count for it.
    pub(crate) fn mark_replaced(&self) -> usize {
        if self.holders.fetch_and(!STORED, Relaxed) == STORED { 0 } else { self.cost() }
    }
}
