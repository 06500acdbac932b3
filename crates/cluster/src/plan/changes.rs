use std::collections::hash_map::Entry;
use std::hash::Hash;

use ahash::AHashMap;

/// Subscriptions that have yet to be made or ended. A coming and a going cancel out.
pub(crate) struct Changes<T>(AHashMap<T, i32>);

impl<T: Eq + Hash> Changes<T> {
    pub(crate) fn new() -> Self {
        Self(AHashMap::new())
    }

    pub(crate) fn note(&mut self, item: T, is_wanted: bool) {
        let change = if is_wanted { 1 } else { -1 };
        match self.0.entry(item) {
            Entry::Occupied(known) if *known.get() == -change => _ = known.remove(),
            entry => *entry.or_default() += change,
        }
    }

    /// Each item, and whether it is wanted.
    pub(crate) fn take(&mut self) -> impl Iterator<Item = (T, bool)> + use<T> {
        self.0.drain().map(|(item, change)| (item, change > 0)).collect::<Vec<_>>().into_iter()
    }
}
