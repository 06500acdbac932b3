//! The shared groups that have a member on this node.

use ahash::AHashMap;
use parking_lot::RwLock;
use ring::digest::{SHA256, digest};
use topicroute::trie::Trie;
use topicroute::{SubscriptionFilter, SubscriptionFilterBuf, TopicName};

/// The start of the SHA-256 of a whole `$share/NAME/FILTER`, which may be too long to send.
pub(crate) type GroupId = [u8; 16];

pub(crate) fn id_of(group: &SubscriptionFilter) -> GroupId {
    let hash = digest(&SHA256, group.as_str().as_bytes());
    *hash.as_ref().first_chunk().expect("it has 32 bytes")
}

pub(crate) fn queue_name(id: GroupId) -> String {
    format!("{:032x}", u128::from_be_bytes(id))
}

/// Lets a publisher serve them itself while the link cannot.
#[derive(Default)]
pub(crate) struct Groups {
    by_filter: Trie<GroupId>,
    names: RwLock<AHashMap<GroupId, SubscriptionFilterBuf>>,
}

impl Groups {
    pub(crate) fn insert(&self, group: &SubscriptionFilter) {
        let id = id_of(group);
        self.names.write().insert(id, group.to_owned());
        self.by_filter.insert(group.filter(), id);
    }

    pub(crate) fn remove(&self, group: &SubscriptionFilter) {
        let id = id_of(group);
        self.by_filter.remove(group.filter(), &id);
        self.names.write().remove(&id);
    }

    pub(crate) fn len(&self) -> usize {
        self.names.read().len()
    }

    pub(crate) fn all(&self) -> Vec<SubscriptionFilterBuf> {
        self.names.read().values().cloned().collect()
    }

    pub(crate) fn matching(&self, topic: &TopicName) -> Vec<(GroupId, SubscriptionFilterBuf)> {
        let (names, mut found) = (self.names.read(), Vec::new());
        self.by_filter.for_each_match(topic, |id| {
            found.extend(names.get(&id).map(|name| (id, name.clone())));
        });
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn queue_names_of_the_first_format_stay_as_they_are() {
        let id = id_of(SubscriptionFilter::new("$share/g/jobs").unwrap());
        assert_eq!(queue_name(id), "56eecef1a6effe381752abceb89e8e0e");
    }
}
