//! All of an inbox at once: for an export, a restore, and a session's end.

use std::mem;

use super::held::Held;
use super::kept::KeptValues;
use super::lasting::note_gone;
use super::queue::Queue;
use super::replay_list::Replay;
use super::state::Inbox;
use crate::effects::buffer::Effects;
use crate::journal::key::Stage;
use crate::types::clock::Second;
use crate::types::delivery::Receipt;
use crate::types::dropped::Addressee;
use crate::types::entry::Entry;
use crate::types::identity::Identity;
use crate::types::keys::SessionKey;

pub(crate) struct Contents<P> {
    /// In order of receipt.
    pub(crate) held: Vec<Entry<P>>,
    /// In order.
    pub(crate) waiting: Vec<Entry<P>>,
    /// In order, each with the number of waiting copies ahead of it.
    pub(crate) replays: Vec<(usize, Replay)>,
    pub(crate) next_receipt: u64,
}

/// The copies of a session that has ended. They count against the budget until they are taken.
pub(crate) struct Leftovers<P> {
    held: Held<P>,
    queue: Queue<P>,
    kept: KeptValues<P>,
    /// The session, if they are in the journal.
    lasting: Option<SessionKey>,
    pub(crate) owner: Addressee,
}

impl<P> Leftovers<P> {
    /// The next copy, and whether it had been received. The caller releases its message.
    pub(crate) fn next(&mut self, effects: &mut Effects<'_, P>) -> Option<(Entry<P>, bool)> {
        let held = self.held.remove_oldest(effects);
        let was_received = held.is_some();
        let entry = held.or_else(|| self.queue.pop_oldest(effects));
        let entry = entry.or_else(|| self.kept.pop_oldest(effects))?;
        effects.released += entry.cost();
        if let Some(session) = self.lasting {
            let stage = if was_received { Stage::Held } else { Stage::Waiting };
            note_gone(session, stage, &entry, effects);
        }
        Some((entry, was_received))
    }
}

impl<P> Inbox<P> {
    pub(crate) fn contents(&self) -> Contents<P> {
        let waiting = self.waiting_since(0);
        let held = self.extras.iter().flat_map(|extras| extras.held.iter()).cloned().collect();
        let replays = self.replays().into_iter().flat_map(|replays| replays.pending.values());
        let replays = replays.map(|(place, replay)| {
            (waiting.partition_point(|entry| entry.place < *place), replay.clone())
        });
        Contents { held, replays: replays.collect(), waiting, next_receipt: self.next_receipt }
    }

    /// The waiting copies from `place` on, in order.
    pub(super) fn waiting_since(&self, place: u64) -> Vec<Entry<P>> {
        let mut waiting = self.queue.since(place);
        if let Some(strain) = self.strain() {
            waiting.extend(strain.kept.since(place).cloned());
            waiting.sort_by_key(|entry| entry.place);
        }
        waiting
    }

    /// Fills an empty inbox, whatever its limits, with copies whose messages are held. Gives a place
    /// for each replay, which has the given number of the waiting copies ahead of it.
    pub(crate) fn fill(
        &mut self,
        held: Vec<Entry<P>>,
        waiting: Vec<Entry<P>>,
        replays: impl Iterator<Item = usize>,
        next_receipt: Receipt,
        effects: &mut Effects<'_, P>,
    ) -> Vec<u64> {
        self.hold_all(held.into_iter(), next_receipt.0, effects);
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

    /// The first half of a [`fill`](Self::fill), for copies in the order of their receipts.
    pub(crate) fn hold_all(
        &mut self,
        held: impl Iterator<Item = Entry<P>>,
        next_receipt: u64,
        effects: &mut Effects<'_, P>,
    ) {
        self.next_receipt = next_receipt;
        for entry in held {
            self.next_receipt = self.next_receipt.max(entry.place + 1);
            self.count_in(&entry, effects);
            let connection = self.connection;
            self.extras().held.push(entry, connection, effects);
        }
    }

    /// The other half, for copies that keep their places. Later ones take places from `end` on.
    pub(crate) fn put_in_places(
        &mut self,
        waiting: impl Iterator<Item = Entry<P>>,
        end: u64,
        effects: &mut Effects<'_, P>,
    ) {
        for entry in waiting {
            self.queue.skip_to(entry.place, effects);
            self.enqueue(entry, effects);
        }
        self.queue.skip_to(end, effects);
    }

    /// Ends this generation, so that no copy matched for it can enter, and gives any that it had.
    pub(crate) fn close(&mut self, effects: &mut Effects<'_, P>) -> Option<Leftovers<P>> {
        let (has_copies, lasting) = (self.len() > 0, self.stop_lasting(effects));
        let owner = has_copies.then(|| Addressee::named(self.key, &self.identity));
        self.key.generation = self.key.generation.wrapping_add(1);
        (self.len, self.bytes, self.reliable_len, self.reliable_bytes) = (0, 0, 0, 0);
        (self.first_expiry, self.identity, self.exempt_under) =
            (Second::NEVER, Identity::VACANT, 0);
        let queue = mem::replace(&mut self.queue, Queue::new());
        let (held, strain) = self.extras.take().map(|extras| (extras.held, extras.strain)).unzip();
        let kept = strain.flatten().map(|strain| strain.kept).unwrap_or_default();
        owner.map(|owner| Leftovers { held: held.unwrap_or_default(), queue, kept, lasting, owner })
    }
}
