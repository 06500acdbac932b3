//! The groups that one message is for, and which of them it found.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;
use topicroute_topic::{SubscriptionFilter, SubscriptionFilterBuf};

use super::keys::GroupKey;

/// No group has this key, since a slot has 31 bits.
const MISSED: u64 = u64::MAX;

/// The [audience](crate::Audience::Chosen) of one message in a cluster, where each group's copy goes
/// to one node. After the publish it knows which of its groups this router lacked.
#[derive(Debug)]
pub struct Chosen {
    pub(crate) has_plain: bool,
    /// By name, each with the key of the group that was found.
    groups: SmallVec<[(Arc<SubscriptionFilterBuf>, AtomicU64); 2]>,
}

impl Chosen {
    /// Only the groups with these whole `$share/NAME/FILTER`s. The message is never stored.
    pub fn groups(names: impl IntoIterator<Item = Arc<SubscriptionFilterBuf>>) -> Self {
        let mut groups: SmallVec<[_; 2]> =
            names.into_iter().map(|name| (name, AtomicU64::new(MISSED))).collect();
        groups.sort_unstable_by(|(one, _), (other, _)| one.cmp(other));
        groups.dedup_by(|(one, _), (other, _)| one == other);
        Self { has_plain: false, groups }
    }

    /// The plain subscribers too. A retained message is then stored.
    #[must_use]
    pub fn and_plain(self) -> Self {
        Self { has_plain: true, ..self }
    }

    /// The groups that had no member here, or did not match, at the last publish that was not refused.
    pub fn missed(&self) -> impl Iterator<Item = &SubscriptionFilter> {
        self.groups.iter().filter(|(_, key)| key.load(Relaxed) == MISSED).map(|(name, _)| &***name)
    }

    pub(crate) fn forget_found(&self) {
        self.groups.iter().for_each(|(_, key)| key.store(MISSED, Relaxed));
    }

    /// Says whether the group is one of them.
    pub(crate) fn find(&self, name: &SubscriptionFilter, key: GroupKey) -> bool {
        let position = self.groups.binary_search_by(|(known, _)| (***known).cmp(name));
        position.map(|position| self.groups[position].1.store(packed(key), Relaxed)).is_ok()
    }

    /// For a group that ended between the match and its copy.
    pub(crate) fn lose(&self, key: GroupKey) {
        let found = self.groups.iter().filter(|(_, known)| known.load(Relaxed) == packed(key));
        found.for_each(|(_, known)| known.store(MISSED, Relaxed));
    }
}

fn packed(key: GroupKey) -> u64 {
    u64::from(key.slot) << 32 | u64::from(key.generation)
}

/// Each keeps the outcome of its own message, so no two are alike.
impl PartialEq for Chosen {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for Chosen {}
