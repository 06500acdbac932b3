//! Copies that have been received and not yet settled.

use std::collections::VecDeque;

use crate::Receipt;
use crate::entry::Entry;

pub(super) struct Held<P> {
    /// By receipt, each with the number of the connection that last received it.
    copies: VecDeque<(Entry<P>, u32)>,
    /// How many of them, from the front, the present connection has received.
    received: usize,
    bytes: usize,
}

impl<P> Held<P> {
    pub(super) fn new() -> Self {
        Self { copies: VecDeque::new(), received: 0, bytes: 0 }
    }

    pub(super) fn len(&self) -> usize {
        self.copies.len()
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Entry<P>> {
        self.copies.iter().map(|(entry, _)| entry)
    }

    /// For a connection that has had every earlier one.
    pub(super) fn push(&mut self, entry: Entry<P>, connection: u32) {
        self.bytes += entry.size();
        self.copies.push_back((entry, connection));
        self.received += 1;
    }

    /// Makes every copy due again.
    pub(super) fn rewind(&mut self) {
        self.received = 0;
    }

    pub(super) fn is_any_due(&self) -> bool {
        self.received < self.copies.len()
    }

    /// The next copy that `connection` has yet to receive.
    pub(super) fn redeliver(&mut self, connection: u32) -> Option<Entry<P>> {
        let (entry, receiver) = self.copies.get_mut(self.received)?;
        *receiver = connection;
        self.received += 1;
        Some(entry.clone())
    }

    /// The connection that last received this copy.
    pub(super) fn receiver(&self, receipt: Receipt) -> Option<u32> {
        self.position(receipt).map(|position| self.copies[position].1)
    }

    pub(super) fn remove(&mut self, receipt: Receipt) -> Option<Entry<P>> {
        self.remove_at(self.position(receipt)?)
    }

    pub(super) fn remove_at(&mut self, position: usize) -> Option<Entry<P>> {
        let (entry, _) = self.copies.remove(position)?;
        self.received -= usize::from(position < self.received);
        self.bytes -= entry.size();
        Some(entry)
    }

    fn position(&self, receipt: Receipt) -> Option<usize> {
        self.copies.binary_search_by_key(&receipt.0, |(entry, _)| entry.place).ok()
    }
}
