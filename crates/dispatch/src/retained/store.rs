//! Each topic's retained message, within the store's limits.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use topicroute_topic::{TopicFilter, TopicName};

use super::index::TopicIndex;
use super::turns::{TopicTurn, Turns};
use crate::effects::buffer::{Effects, Garbage};
use crate::journal::change::{Change, MessageAddress};
use crate::types::cursor::Cursor;
use crate::types::envelope::Envelope;
use crate::types::error::PublishError;
use crate::types::heap;
use crate::types::sync::Mutex;

pub(crate) struct Retained<P> {
    pub(crate) index: TopicIndex<Stored<P>>,
    pub(crate) turns: Turns,
    ledger: Mutex<Ledger<P>>,
    limit: Usage,
}

pub(crate) struct Stored<P> {
    pub(crate) envelope: Envelope<P>,
    pub(crate) sender: Option<Arc<str>>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Usage {
    pub(crate) messages: usize,
    /// Of topics, payloads and senders' ids.
    pub(crate) bytes: usize,
    /// All that they take, for the budget.
    pub(crate) memory: usize,
}

/// When a message expires, and its address to tell it from others.
type Expiry = (Instant, usize);

struct Ledger<P> {
    usage: Usage,
    expiring: BTreeMap<Expiry, Envelope<P>>,
}

/// `$SYS` tells of the running process, so the journal leaves it out.
pub(crate) fn is_lasting(topic: &TopicName) -> bool {
    topic.levels().next() != Some("$SYS")
}

impl<P> Stored<P> {
    fn usage(stored: Option<&Self>) -> Usage {
        let Some(Self { envelope, sender }) = stored else { return Usage::default() };
        let sender = sender.as_deref().map(str::len);
        let memory = envelope.cost()
            + TopicIndex::<Self>::cost(envelope.topic())
            + sender.map_or(0, heap::shared_allocation)
            + envelope.deadline.map_or(0, |_| heap::element::<(Expiry, usize)>());
        Usage { messages: 1, bytes: envelope.size + sender.unwrap_or(0), memory }
    }

    fn expiry(&self) -> Option<Expiry> {
        self.envelope.deadline.map(|deadline| (deadline.at, self.envelope.address()))
    }
}

impl<P> Clone for Stored<P> {
    fn clone(&self) -> Self {
        Self { envelope: self.envelope.clone(), sender: self.sender.clone() }
    }
}

impl<P> Retained<P> {
    pub(crate) fn new(limit: Usage) -> Self {
        let ledger = Ledger { usage: Usage::default(), expiring: BTreeMap::new() };
        Self {
            index: TopicIndex::new(),
            turns: Turns::default(),
            ledger: Mutex::new(ledger),
            limit,
        }
    }

    pub(crate) fn usage(&self) -> Usage {
        self.ledger.lock().usage
    }

    /// Replaces or deletes a topic's message. `resize` is given its memory before and after, and may
    /// refuse. The caller must have another reference to a new message, which is dropped here if so.
    pub(crate) fn replace(
        &self,
        _turn: &TopicTurn<'_>,
        topic: &TopicName,
        new: Option<Stored<P>>,
        resize: impl FnOnce(usize, usize, &mut Effects<'_, P>) -> bool,
        effects: &mut Effects<'_, P>,
    ) -> Result<(), PublishError> {
        let old = self.index.get(topic);
        let (freed, taken) = (Stored::usage(old.as_ref()), Stored::usage(new.as_ref()));
        let mut ledger = self.ledger.lock();
        let usage = Usage {
            messages: ledger.usage.messages - freed.messages + taken.messages,
            bytes: ledger.usage.bytes - freed.bytes + taken.bytes,
            memory: ledger.usage.memory - freed.memory + taken.memory,
        };
        let limit = self.limit;
        if usage.messages > limit.messages
            || usage.bytes > limit.bytes
            || usage.memory > limit.memory
            || !resize(freed.memory, taken.memory, effects)
        {
            let (max_messages, max_bytes) = (limit.messages, limit.bytes.min(limit.memory));
            return Err(PublishError::RetainedFull { max_messages, max_bytes });
        }
        ledger.usage = usage;
        old.as_ref().and_then(Stored::expiry).map(|expiry| ledger.expiring.remove(&expiry));
        if let Some(new) = &new
            && let Some(expiry) = new.expiry()
        {
            ledger.expiring.insert(expiry, new.envelope.clone());
        }
        drop(ledger);
        if effects.journal.is_on() && is_lasting(topic) {
            let gone = old.iter().map(|old| Change::Unretained(MessageAddress::of(&old.envelope)));
            let kept = new.clone().map(|new| Change::Retained(new.envelope, new.sender));
            gone.chain(kept).for_each(|change| effects.note(change));
        }
        match new {
            Some(new) => {
                new.envelope.mark_stored();
                self.index.insert(topic, new)
            }
            None => old.as_ref().and_then(|_| self.index.remove(topic)),
        };
        if let Some(Stored { envelope, .. }) = old {
            effects.charged += envelope.mark_replaced();
            effects.drop_later(Garbage::Message(envelope));
        }
        Ok(())
    }

    /// The message that expires first.
    pub(crate) fn next_to_expire(&self) -> Option<Envelope<P>> {
        self.ledger.lock().expiring.values().next().cloned()
    }

    /// Whether a topic has no message.
    pub(crate) fn lacks(&self, topic: &TopicName) -> bool {
        self.index.get(topic).is_none()
    }

    /// For a subscription that is in the trie already, the newest version that its replay covers.
    /// `None` if nothing that is stored can match.
    pub(crate) fn begin_replay(&self, filter: &TopicFilter) -> Option<u64> {
        let newest = self.turns.wait_for_earlier(filter)?;
        let (mut probe, mut has_match) = (Cursor::new(filter), false);
        self.index.read_page(&mut probe, 1, |_| has_match = true);
        (has_match || !probe.is_finished()).then_some(newest)
    }
}
