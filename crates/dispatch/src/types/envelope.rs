//! What all the copies of one message share.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use topicroute_topic::{TopicName, TopicNameBuf};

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
    /// The topic's bytes and the payload's.
    pub(crate) size: usize,
    pub(crate) deadline: Option<Deadline>,
    pub(crate) qos: QoS,
    pub(crate) retain: bool,
    /// A message with one copy skips the count of holders, and its locked instructions.
    pub(crate) has_one_copy: bool,
    body: Body<P>,
}

enum Body<P> {
    Own {
        topic: TopicNameBuf,
        payload: P,
    },
    /// A proxy counts as one holder of the original, which is never a proxy.
    ProxyFor(Arc<Envelope<P>>),
}

/// The bytes that a message counts for in an inbox.
#[inline]
pub(crate) fn size_of_message(header: &Header<'_>, payload: &impl Payload) -> usize {
    // No real payload comes near the cap, which keeps every sum of sizes from overflowing.
    payload.size().min(u32::MAX as usize) + header.topic.as_str().len()
}

impl<P> Envelope<P> {
    const PROXY_COST: usize = heap::shared_allocation(size_of::<Self>());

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
            size,
            deadline,
            qos: header.qos,
            retain: header.retain,
            has_one_copy: false,
            body: Body::Own { topic: header.topic.to_owned(), payload },
        }
    }

    /// Stands in for a message that is not retained, among some of its copies. With counts of their
    /// own, the threads that work through a wide fan-out do not all write to one cache line.
    pub(crate) fn proxy(original: &Arc<Self>) -> Self {
        let body = Body::ProxyFor(Arc::clone(original));
        Self { holders: AtomicUsize::new(0), body, ..**original }
    }

    /// What it is a proxy for, if it is one.
    #[inline]
    pub(crate) fn original(&self) -> Option<&Arc<Self>> {
        if let Body::ProxyFor(original) = &self.body { Some(original) } else { None }
    }

    #[inline]
    pub(crate) fn topic(&self) -> &TopicName {
        self.contents().0
    }

    #[inline]
    pub(crate) fn payload(&self) -> &P {
        self.contents().1
    }

    #[inline]
    pub(crate) fn contents(&self) -> (&TopicName, &P) {
        match &self.original().map_or(self, |original| original).body {
            Body::Own { topic, payload } => (topic, payload),
            Body::ProxyFor(_) => unreachable!("an original is never a proxy"),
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
        if is_first { self.cost_with(|original| original.hold(1)) } else { 0 }
    }

    /// Counts one copy fewer, and gives what that frees of the queues' memory.
    #[inline]
    pub(crate) fn release(&self) -> usize {
        let is_last = self.has_one_copy || self.holders.fetch_sub(1, Relaxed) == 1;
        if is_last { self.cost_with(Self::release) } else { 0 }
    }

    /// Its own memory, and for a proxy whatever `count` gives for the original.
    #[inline]
    fn cost_with(&self, count: fn(&Self) -> usize) -> usize {
        self.original().map_or(self.cost(), |original| Self::PROXY_COST + count(original))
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
