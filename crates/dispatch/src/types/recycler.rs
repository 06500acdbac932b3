//! Brings the memory of a publisher's messages back to its own thread.
//!
//! A block that a subscriber's thread frees returns through the allocator's shared lists, which the
//! publisher then follows one cache miss at a time. So a publisher keeps a weak reference to each, and
//! frees it just before its next allocation. The payload still goes with the last copy.

use std::collections::VecDeque;

use topicroute_trie::prefetch_to_write;

use super::envelope::{Envelope, WeakEnvelope};

/// The subscribers of older messages are too far behind to wait for.
const MOST_MESSAGES: usize = 1024;

/// The topic is in the same block.
const LONGEST_TOPIC: usize = 256;

/// How many messages ahead it asks for their cache lines.
const AHEAD: usize = 4;

/// The latest messages, oldest first.
pub(crate) struct Recycler<P>(VecDeque<WeakEnvelope<P>>);

impl<P> Recycler<P> {
    pub(crate) fn new() -> Self {
        Self(VecDeque::new())
    }

    /// Call this just before a message is made.
    #[inline]
    pub(crate) fn free_oldest(&mut self) {
        let is_full = self.0.len() == MOST_MESSAGES;
        if self.0.pop_front_if(|oldest| is_full || oldest.is_dropped()).is_some()
            && let Some(later) = self.0.get(AHEAD)
        {
            [0, 64, 128].into_iter().for_each(|offset| prefetch_to_write(later.address() + offset));
        }
    }

    #[inline]
    pub(crate) fn add(&mut self, envelope: &Envelope<P>) {
        if envelope.topic().as_str().len() <= LONGEST_TOPIC {
            self.0.push_back(envelope.downgrade());
        }
    }
}

#[cfg(all(test, not(topicroute_loom)))]
mod tests {
    use std::sync::Arc;

    use topicroute_topic::TopicName;

    use super::*;
    use crate::types::message::Message;

    #[test]
    fn it_keeps_no_payload_and_a_bounded_number_of_small_blocks() {
        let (mut recycler, payload) = (Recycler::new(), Arc::new(String::new()));
        let mut make = |topic: &str| {
            let message = Message::new(TopicName::new(topic).unwrap(), Arc::clone(&payload));
            recycler.free_oldest();
            let envelope = Envelope::new(&message.header, message.payload, 0, None);
            recycler.add(&envelope);
            (envelope, recycler.0.len())
        };
        assert_eq!(make(&"x".repeat(LONGEST_TOPIC + 1)).1, 0);
        assert!((0..10).all(|_| make("read at once").1 == 1));
        let waiting = Vec::from_iter((0..2 * MOST_MESSAGES).map(|_| make("not read")));
        assert_eq!(waiting.iter().map(|it| it.1).max(), Some(MOST_MESSAGES));
        drop(waiting);
        assert_eq!(Arc::strong_count(&payload), 1);
    }
}
