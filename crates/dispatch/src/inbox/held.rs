//! Copies that have been received and not yet settled.

use super::lane::Lane;
use super::pace::Load;
use crate::effects::buffer::Effects;
use crate::types::delivery::Receipt;
use crate::types::entry::{COPY_COST, Entry};
use crate::types::envelope::Envelope;

pub(super) struct Held<P> {
    /// By receipt, each with the number of the connection that last received it.
    copies: Lane<(Entry<P>, u32)>,
    /// The present connection has yet to receive the copies from this receipt on.
    due_from: Option<u64>,
    bytes: usize,
}

impl<P> Default for Held<P> {
    fn default() -> Self {
        Self { copies: Lane::default(), due_from: None, bytes: 0 }
    }
}

impl<P> Held<P> {
    pub(super) fn len(&self) -> usize {
        self.copies.len()
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Entry<P>> {
        self.copies.since(0).map(|(entry, _)| entry)
    }

    /// For a connection that has had every earlier one.
    #[inline]
    pub(super) fn push(&mut self, entry: Entry<P>, connection: u32, effects: &mut Effects<'_, P>) {
        self.push_built(entry.place, entry.size(), |_| entry, connection, effects);
    }

    /// The same for a copy of this size that `build` makes from its receipt.
    #[inline(always)]
    pub(super) fn push_built(
        &mut self,
        receipt: u64,
        size: usize,
        build: impl FnOnce(u64) -> Entry<P>,
        connection: u32,
        effects: &mut Effects<'_, P>,
    ) {
        self.bytes += size;
        self.due_from = None;
        self.copies.push(receipt, || (build(receipt), connection), effects);
    }

    /// Lets go of the oldest copies, for as long as they are these in order and have no source. Each
    /// is counted out of the budget. Gives their number and their size.
    #[inline(always)]
    pub(super) fn release_in_order(
        &mut self,
        receipts: &[Receipt],
        mut take: impl FnMut(Envelope<P>),
        effects: &mut Effects<'_, P>,
    ) -> Load {
        let mut released = Load::default();
        for ((number, (entry, _)), receipt) in self.copies.front().zip(receipts) {
            if number != receipt.0 || entry.source.is_some() {
                break;
            }
            released.add(1, entry.size());
            effects.release(&entry.envelope);
        }
        effects.released += released.copies * COPY_COST;
        self.bytes -= released.bytes;
        self.copies.take_front(released.copies, |(entry, _)| take(entry.envelope), effects);
        released
    }

    /// Makes every copy due again.
    pub(super) fn rewind(&mut self) {
        self.due_from = Some(0);
    }

    #[inline]
    pub(super) fn is_any_due(&self) -> bool {
        self.due_from.is_some_and(|from| self.copies.last_number() >= Some(from))
    }

    /// The next copy that `connection` has yet to receive.
    #[inline]
    pub(super) fn redeliver(&mut self, connection: u32) -> Option<Entry<P>> {
        let (entry, _) = self.copies.since(self.due_from?).next()?;
        let entry = entry.clone();
        self.copies.get_mut(entry.place)?.1 = connection;
        self.due_from = Some(entry.place + 1);
        Some(entry)
    }

    /// The connection that last received this copy.
    pub(super) fn receiver(&self, receipt: Receipt) -> Option<u32> {
        self.copies.get(receipt.0).map(|&(_, connection)| connection)
    }

    #[inline]
    pub(super) fn remove(
        &mut self,
        receipt: Receipt,
        effects: &mut Effects<'_, P>,
    ) -> Option<Entry<P>> {
        let (entry, _) = self.copies.remove(receipt.0, effects)?;
        self.bytes -= entry.size();
        Some(entry)
    }

    pub(super) fn remove_oldest(&mut self, effects: &mut Effects<'_, P>) -> Option<Entry<P>> {
        self.remove(Receipt(self.copies.first()?.0), effects)
    }
}
