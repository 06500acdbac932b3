//! What all the copies of one message share.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use topicroute_topic::TopicNameBuf;

use crate::clock::{Deadline, Time};
use crate::message::Header;
use crate::{Payload, QoS};

/// A message of this many bytes counts towards the memory budget once, however many inboxes have
/// it. For a smaller one, the shared count would cost more time than its precision is worth.
const LARGE: usize = 256;

/// The first 48 bytes share a cache line with the `Arc`'s count, which subscribers keep changing.
/// What a publisher reads for each copy comes after them.
#[repr(C)]
pub(crate) struct Envelope<P> {
    /// Its copies in inboxes, if it is large.
    copies: AtomicUsize,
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
    pub(crate) payload: P,
}

/// The bytes that a message counts for.
#[inline]
pub(crate) fn size_of_message(header: &Header<'_>, payload: &impl Payload) -> usize {
    // No real payload comes near the cap, which keeps every sum of sizes from overflowing.
    payload.size().min(u32::MAX as usize) + header.topic.as_str().len()
}

impl<P> Envelope<P> {
    #[inline]
    pub(crate) fn new(header: &Header<'_>, payload: P, size: usize, time: &Time) -> Self {
        Self {
            topic: header.topic.to_owned(),
            payload,
            size,
            qos: header.qos,
            retain: header.retain,
            deadline: header.lifetime.and_then(|lifetime| time.deadline(lifetime)),
            version: 0,
            sampled_at: None,
            copies: AtomicUsize::new(0),
        }
    }

    /// Asks for the time only if the message can expire.
    #[inline]
    pub(crate) fn has_expired(&self, now: impl FnOnce() -> Instant) -> bool {
        self.deadline.is_some_and(|deadline| deadline.at <= now())
    }

    pub(crate) fn time_left(&self, now: Instant) -> Option<Duration> {
        self.deadline.map(|deadline| deadline.at.saturating_duration_since(now))
    }

    pub(crate) fn is_large(&self) -> bool {
        self.size >= LARGE
    }

    /// Whether it is large, and several inboxes have it.
    pub(crate) fn is_shared_and_large(&self) -> bool {
        self.copies.load(Relaxed) > 1
    }

    /// What it adds to the memory in use when a copy enters an inbox.
    #[inline]
    pub(crate) fn charge(&self) -> usize {
        if self.is_large() && self.copies.fetch_add(1, Relaxed) > 0 { 0 } else { self.size }
    }

    /// What it gives back when a copy leaves one.
    #[inline]
    pub(crate) fn release(&self) -> usize {
        if self.is_large() && self.copies.fetch_sub(1, Relaxed) > 1 { 0 } else { self.size }
    }
}
