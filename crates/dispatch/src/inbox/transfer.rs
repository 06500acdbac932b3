//! All of an inbox at once: for an export, a restore, and a session's end.

use std::mem;

use arcstr::ArcStr;

use super::{Inbox, Queue, Replay};
use crate::Receipt;
use crate::clock::Second;
use crate::effects::Effects;
use crate::entry::Entry;

pub(crate) struct Contents<P> {
    /// In order of receipt.
    pub(crate) held: Vec<Entry<P>>,
    /// In order.
    pub(crate) waiting: Vec<Entry<P>>,
    /// In order, each with the number of waiting copies ahead of it.
    pub(crate) replays: Vec<(usize, Replay)>,
    pub(crate) next_receipt: u64,
}

impl<P> Inbox<P> {
    pub(crate) fn contents(&self) -> Contents<P> {
        let waiting = self.queue.since(0);
        let held = self.extras.iter().flat_map(|extras| extras.held.iter()).cloned().collect();
        let replays = self.extras.iter().flat_map(|extras| extras.replays.pending.values());
        let replays = replays.map(|(place, replay)| {
            (waiting.partition_point(|entry| entry.place < *place), replay.clone())
        });
        Contents { held, replays: replays.collect(), waiting, next_receipt: self.next_receipt }
    }

    /// Fills an empty inbox, whatever its limits. Gives a place for each replay, which has the
    /// given number of the waiting copies ahead of it.
    pub(crate) fn fill(
        &mut self,
        held: Vec<Entry<P>>,
        waiting: Vec<Entry<P>>,
        replays: impl Iterator<Item = usize>,
        next_receipt: Receipt,
        effects: &mut Effects<'_, P>,
    ) -> Vec<u64> {
        self.next_receipt = next_receipt.0;
        for entry in held {
            self.next_receipt = self.next_receipt.max(entry.place + 1);
            self.count_in(&entry, effects);
            let connection = self.connection;
            self.extras().held.push(entry, connection);
        }
        let (mut waiting, mut places) = (waiting.into_iter().enumerate().peekable(), Vec::new());
        for ahead in replays {
            while let Some((_, entry)) = waiting.next_if(|&(position, _)| position < ahead) {
                self.enqueue(entry, effects);
            }
            places.push(self.end());
        }
        waiting.for_each(|(_, entry)| self.enqueue(entry, effects));
        places
    }

    /// Ends this generation, so that no copy matched for it can enter. Gives the copies that were
    /// held and those that waited, for the caller to count.
    pub(crate) fn close(&mut self, effects: &mut Effects<'_, P>) -> [Vec<Entry<P>>; 2] {
        self.key.generation = self.key.generation.wrapping_add(1);
        let (mut queue, mut extras) =
            (mem::replace(&mut self.queue, Queue::new()), self.extras.take());
        let held = Vec::from_iter(std::iter::from_fn(|| extras.as_mut()?.held.remove_at(0)));
        let waiting = Vec::from_iter(std::iter::from_fn(|| queue.pop_front_if(|_, _| true)));
        held.iter().chain(&waiting).for_each(|entry| self.count_out(entry, effects));
        (self.first_expiry, self.client_id) = (Second::NEVER, ArcStr::new());
        [held, waiting]
    }
}
