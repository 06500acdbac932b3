//! Finds the waiting copies that have a newer one on their topic, for `KeepLatest`.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use ahash::{AHashMap, RandomState};

use super::lane::Lane;
use crate::types::entry::Entry;

/// An index of a lane, brought up to date only when a copy has to go. It may name copies that have
/// left, so each is looked up before it is used.
#[derive(Default)]
pub(super) struct Superseded {
    keys: RandomState,
    /// The newest copy for each hash of a topic.
    latest: AHashMap<u64, u64>,
    older: BinaryHeap<Reverse<u64>>,
    /// The copies before this number have been indexed.
    next: u64,
}

impl Superseded {
    /// The number of the oldest superseded copy, which the caller must remove.
    pub(super) fn take_oldest<P>(&mut self, lane: &Lane<Entry<P>>) -> Option<u64> {
        for entry in lane.since(self.next) {
            let topic = entry.envelope.topic();
            let earlier = self.latest.insert(self.keys.hash_one(topic), entry.place);
            let earlier = earlier.and_then(|place| lane.get(place));
            let earlier = earlier.filter(|earlier| earlier.envelope.topic() == topic);
            self.older.extend(earlier.map(|earlier| Reverse(earlier.place)));
            self.next = entry.place + 1;
        }
        if self.latest.len() > 2 * lane.len() {
            self.latest.retain(|_, place| lane.get(*place).is_some());
        }
        let places = std::iter::from_fn(|| self.older.pop()).map(|Reverse(place)| place);
        places.into_iter().find(|&place| lane.get(place).is_some())
    }
}
