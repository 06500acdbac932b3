//! Evicted copies of retained messages, kept so that a subscriber's last value is the stored one.
//!
//! They are outside the inbox's limits. The store holds their messages anyway, and there is about
//! one for each topic, since those that the store has replaced are cleared out.

use std::collections::BTreeMap;

use crate::effects::buffer::Effects;
use crate::types::entry::{COPY_COST, Entry};
use crate::types::heap;

pub(super) struct KeptValues<P> {
    /// By their numbers in the queue, which keep their order among the other copies.
    copies: BTreeMap<u64, Entry<P>>,
    /// How many there were after the last clearing.
    after_clearing: usize,
}

impl<P> Default for KeptValues<P> {
    fn default() -> Self {
        Self { copies: BTreeMap::new(), after_clearing: 0 }
    }
}

impl<P> KeptValues<P> {
    /// What a copy takes here beyond what it is counted for in the queue's ring.
    const COST: usize = heap::element::<(u64, Entry<P>)>() - COPY_COST;

    pub(super) fn len(&self) -> usize {
        self.copies.len()
    }

    pub(super) fn first_place(&self) -> Option<u64> {
        self.copies.keys().next().copied()
    }

    pub(super) fn since(&self, place: u64) -> impl Iterator<Item = &Entry<P>> {
        self.copies.range(place..).map(|(_, entry)| entry)
    }

    /// Adds a copy, and gives any that are no longer their topics' values. It looks for those each
    /// time that it has doubled, which amortizes the scan.
    pub(super) fn insert(
        &mut self,
        entry: Entry<P>,
        effects: &mut Effects<'_, P>,
    ) -> Vec<Entry<P>> {
        effects.charged += Self::COST;
        self.copies.insert(entry.place, entry);
        if self.len() <= 2 * self.after_clearing {
            return Vec::new();
        }
        let replaced = self.copies.extract_if(.., |_, entry| !entry.envelope.is_stored());
        let replaced = Vec::from_iter(replaced.map(|(_, entry)| entry));
        effects.released += replaced.len() * Self::COST;
        self.after_clearing = self.len();
        replaced
    }

    pub(super) fn pop_oldest(&mut self, effects: &mut Effects<'_, P>) -> Option<Entry<P>> {
        self.remove(self.first_place()?, effects)
    }

    pub(super) fn remove(&mut self, place: u64, effects: &mut Effects<'_, P>) -> Option<Entry<P>> {
        let entry = self.copies.remove(&place)?;
        effects.released += Self::COST;
        self.after_clearing = self.after_clearing.min(self.len());
        Some(entry)
    }
}
