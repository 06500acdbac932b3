//! Waiting copies that may have to leave out of order.

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use ahash::AHashMap;

use crate::entry::Entry;
use crate::envelope::Envelope;
use crate::{Overflow, QoS};

/// Copies by place, in two ranks.
pub(super) struct Ranked<P> {
    /// Those at QoS 0, or those with a newer copy on their topic, as the policy has it.
    pub(super) expendable: BTreeMap<u64, Entry<P>>,
    pub(super) kept: BTreeMap<u64, Entry<P>>,
    /// Under `KeepLatest`, the place of each topic's newest copy.
    latest: AHashMap<ByTopic<P>, u64>,
}

impl<P> Ranked<P> {
    pub(super) fn new() -> Self {
        Self { expendable: BTreeMap::new(), kept: BTreeMap::new(), latest: AHashMap::new() }
    }

    #[inline]
    pub(super) fn first(&self) -> Option<&Entry<P>> {
        let firsts = self.ranks().into_iter().filter_map(|rank| rank.values().next());
        firsts.min_by_key(|entry| entry.place)
    }

    pub(super) fn ranks(&self) -> [&BTreeMap<u64, Entry<P>>; 2] {
        [&self.expendable, &self.kept]
    }

    pub(super) fn insert(&mut self, entry: Entry<P>, policy: Overflow) {
        if policy == Overflow::KeepLatest {
            // The key goes too, or it would keep the superseded payload alive.
            let topic = ByTopic(Arc::clone(&entry.envelope));
            let superseded = self.latest.remove(&topic);
            self.expendable.extend(superseded.and_then(|place| self.kept.remove_entry(&place)));
            self.latest.insert(topic, entry.place);
        }
        let is_expendable = policy == Overflow::DropOldest && entry.qos == QoS::AtMostOnce;
        let rank = if is_expendable { &mut self.expendable } else { &mut self.kept };
        rank.insert(entry.place, entry);
    }

    pub(super) fn remove(&mut self, place: u64) -> Option<Entry<P>> {
        self.expendable.remove(&place).or_else(|| {
            let entry = self.kept.remove(&place)?;
            let topic = ByTopic(Arc::clone(&entry.envelope));
            if self.latest.get(&topic) == Some(&place) {
                self.latest.remove(&topic);
            }
            if self.latest.len() * 8 < self.latest.capacity() {
                self.latest.shrink_to_fit();
            }
            Some(entry)
        })
    }
}

struct ByTopic<P>(Arc<Envelope<P>>);

impl<P> PartialEq for ByTopic<P> {
    fn eq(&self, other: &Self) -> bool {
        self.0.topic == other.0.topic
    }
}

impl<P> Eq for ByTopic<P> {}

impl<P> Hash for ByTopic<P> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.topic.hash(state);
    }
}
