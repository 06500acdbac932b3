//! The copies that one subscriber or group is due, in the order of their publishing.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use ahash::AHashMap;

use super::sent::Sent;

/// What it means if a copy never comes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Need {
    /// It is lost.
    Required,
    /// It is dropped, as a broker may for a subscriber that is slow, or that left meanwhile.
    Slow,
    Left,
    /// Nothing: its subscriber was away, or its publish was never acknowledged.
    Optional,
    Arrived,
}

pub(super) struct Entry {
    pub(super) message: Arc<Sent>,
    /// The message's, kept here so that a search reads no other memory.
    sequence: u64,
    pub(super) need: Need,
    /// A broker may send a copy for each filter that matches.
    copies_left: u32,
}

pub(super) enum Arrival {
    First {
        message: Arc<Sent>,
        need: Need,
        is_overtaken: bool,
    },
    /// A further copy, for another filter.
    Overlap,
    Surplus,
    /// Its entry may be one of those that were given up.
    Forgotten,
}

#[derive(Default)]
pub(super) struct Expected {
    entries: VecDeque<Entry>,
    /// For each stream, the latest message that has come while an earlier entry stands.
    overtaking: AHashMap<u64, u64>,
    forgotten_through: u64,
}

impl Expected {
    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(super) fn oldest(&self) -> Option<&Entry> {
        self.entries.front()
    }

    /// Says no if it has that message already, through another filter.
    pub(super) fn push(&mut self, message: &Arc<Sent>, need: Need) -> bool {
        if let Some(last) = self.entries.back_mut().filter(|last| last.sequence == message.sequence)
        {
            last.copies_left += 1;
            return false;
        }
        self.entries.push_back(Entry {
            message: Arc::clone(message),
            sequence: message.sequence,
            need,
            copies_left: 1,
        });
        true
    }

    fn position(&self, sequence: u64) -> Option<usize> {
        if self.entries.front()?.sequence == sequence {
            return Some(0);
        }
        self.entries.binary_search_by_key(&sequence, |entry| entry.sequence).ok()
    }

    pub(super) fn find(&mut self, sequence: u64) -> Option<&mut Entry> {
        self.position(sequence).map(|at| &mut self.entries[at])
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Entry> {
        self.entries.iter_mut()
    }

    pub(super) fn arrive(&mut self, sequence: u64) -> Arrival {
        let Some(at) = self.position(sequence).filter(|&at| self.entries[at].copies_left > 0)
        else {
            return if sequence <= self.forgotten_through {
                Arrival::Forgotten
            } else {
                Arrival::Surplus
            };
        };
        let entry = &mut self.entries[at];
        entry.copies_left -= 1;
        let arrival = match mem::replace(&mut entry.need, Need::Arrived) {
            Need::Arrived => Arrival::Overlap,
            need => {
                let message = Arc::clone(&entry.message);
                let is_overtaken =
                    self.overtaking.get(&message.stream).is_some_and(|&later| later > sequence);
                if at > 0 && !is_overtaken {
                    self.overtaking.insert(message.stream, sequence);
                }
                Arrival::First { message, need, is_overtaken }
            }
        };
        while self.entries.front().is_some_and(|oldest| oldest.copies_left == 0) {
            self.pop();
        }
        arrival
    }

    /// Gives up the oldest entry.
    pub(super) fn forget(&mut self) -> Option<Entry> {
        self.pop().inspect(|entry| self.forgotten_through = entry.sequence)
    }

    fn pop(&mut self) -> Option<Entry> {
        let entry = self.entries.pop_front()?;
        if self.overtaking.get(&entry.message.stream) == Some(&entry.sequence) {
            self.overtaking.remove(&entry.message.stream);
        }
        Some(entry)
    }
}
