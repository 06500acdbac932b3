//! What all the copies of one message share.

use std::ops::Deref;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use topicroute_topic::{TopicArc, TopicName, TopicWeak};

use super::clock::{Deadline, Nanos, Second};
use super::heap;
use super::message::{Header, Payload, QoS};

/// Set in the count of holders while the message is its topic's retained one.
const STORED: usize = 1 << (usize::BITS - 1);

/// A counted reference to a message. Its topic is in the same allocation.
pub(crate) struct Envelope<P>(TopicArc<Shared<P>>);

pub(crate) struct Shared<P> {
    /// Its copies in inboxes or on their way there, and the `STORED` bit. The budget counts the
    /// message once among the queues, while it has copies and is not stored.
    holders: AtomicUsize,
    /// Its number among the retained publishes, from 1, or 0 if it was not one.
    pub(crate) version: u64,
    /// When the publish began if it is one of those sampled, or else `NEVER`.
    pub(crate) sampled_at: Nanos,
    /// Roughly when it was published or restored, for the age of a queue.
    pub(crate) published_at: Second,
    /// The topic's bytes and the payload's.
    pub(crate) size: usize,
    pub(crate) deadline: Option<Deadline>,
    pub(crate) qos: QoS,
    pub(crate) retain: bool,
    /// A message with one copy skips the count of holders, and its locked instructions.
    pub(crate) has_one_copy: bool,
    body: Body<P>,
}

pub(crate) struct WeakEnvelope<P>(TopicWeak<Shared<P>>);

enum Body<P> {
    Own(P),
    /// A proxy has no topic, and counts as one holder of the original, which is never a proxy.
    ProxyFor(Envelope<P>),
}

/// The bytes that a message counts for in an inbox.
#[inline]
pub(crate) fn size_of_message(header: &Header<'_>, payload: &impl Payload) -> usize {
    // No real payload comes near the cap, which keeps every sum of sizes from overflowing.
    payload.size().min(u32::MAX as usize) + header.topic.as_str().len()
}

impl<P> Envelope<P> {
    const PROXY_COST: usize = heap::shared_allocation(size_of::<Shared<P>>());

    #[inline]
    pub(crate) fn new(
        header: &Header<'_>,
        payload: P,
        size: usize,
        deadline: Option<Deadline>,
    ) -> Self {
        let shared = Shared {
            holders: AtomicUsize::new(0),
            version: 0,
            sampled_at: Nanos::NEVER,
            published_at: Second::ZERO,
            size,
            deadline,
            qos: header.qos,
            retain: header.retain,
            has_one_copy: false,
            body: Body::Own(payload),
        };
        Self(TopicArc::new(Some(header.topic), shared))
    }

    /// Stands in for a message that is not retained, among some of its copies. With counts of their
    /// own, the threads that work through a wide fan-out do not all write to one cache line.
    pub(crate) fn proxy(&self) -> Self {
        let body = Body::ProxyFor(self.clone());
        Self(TopicArc::new(None, Shared { holders: AtomicUsize::new(0), body, ..*self.0 }))
    }

    /// For a message that has no other reference yet.
    #[inline]
    pub(crate) fn edit(&mut self) -> &mut Shared<P> {
        self.0.get_mut().expect("it is not shared yet")
    }

    /// References for this many copies, counted at once.
    #[inline]
    pub(crate) fn clones(&self, count: u16) -> impl Iterator<Item = Self> {
        self.0.clones(count).map(Self)
    }

    #[inline]
    pub(crate) fn address(&self) -> usize {
        self.0.address()
    }

    pub(crate) fn downgrade(&self) -> WeakEnvelope<P> {
        WeakEnvelope(self.0.downgrade())
    }

    /// What it is a proxy for, if it is one.
    #[inline]
    pub(crate) fn original(&self) -> Option<&Self> {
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
        let original = self.original().unwrap_or(self);
        match (original.0.name(), &original.body) {
            (Some(topic), Body::Own(payload)) => (topic, payload),
            _ => unreachable!("an original is never a proxy"),
        }
    }

    /// The memory of a message of this size: the envelope with its topic, and the payload's allocation.
    #[inline]
    pub(crate) const fn cost_of(size: usize) -> usize {
        heap::shared_allocation(size_of::<Shared<P>>()) + 3 * size_of::<u64>() + size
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

impl<P> Deref for Envelope<P> {
    type Target = Shared<P>;

    #[inline]
    fn deref(&self) -> &Shared<P> {
        &self.0
    }
}

impl<P> Clone for Envelope<P> {
    #[inline]
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<P> WeakEnvelope<P> {
    pub(crate) fn upgrade(&self) -> Option<Envelope<P>> {
        self.0.upgrade().map(Envelope)
    }

    pub(crate) fn is_dropped(&self) -> bool {
        self.0.is_dropped()
    }
}
