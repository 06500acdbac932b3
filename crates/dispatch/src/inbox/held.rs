//! Copies that have been received and not yet settled.

use super::lane::Lane;
use crate::effects::buffer::Effects;
use crate::types::delivery::Receipt;
use crate::types::entry::Entry;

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
        self.bytes += entry.size();
        self.due_from = None;
        self.copies.push(entry.place, (entry, connection), effects);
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
