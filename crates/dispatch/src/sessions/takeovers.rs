//! The client ids that were taken over lately, since two devices that share one do that in turn.

use std::cmp::Reverse;
use std::time::Duration;

use ahash::RandomState;
use lru::LruCache;
use parking_lot::Mutex;

use crate::types::clock::Second;

/// Beyond this many ids, the one that has been left alone longest is forgotten.
const REMEMBERED: usize = 4096;

/// Longer ids are cut to this many bytes.
const LONGEST: usize = 256;

/// An id is forgotten after this long with no takeover.
const CALM: Duration = Duration::from_secs(150);

/// A device on a poor network takes over its own dead connection too, but not this often in a row.
const CONTESTED: u64 = 5;

/// A client id that was taken over lately, from [`Router::takeovers`](crate::Router::takeovers).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Takeovers {
    /// The id, or its first 256 bytes. It is a client's text: escape it before you show it.
    pub client_id: String,
    /// How often in a row, each within 150 seconds of the one before.
    pub count: u64,
    /// The time since the last.
    pub since_last: Duration,
}

pub(crate) struct RecentTakeovers(Mutex<Table>);

struct Table {
    ids: LruCache<Box<str>, (u64, Second), RandomState>,
    contested: usize,
}

impl RecentTakeovers {
    pub(crate) fn new() -> Self {
        let ids = LruCache::unbounded_with_hasher(RandomState::new());
        Self(Mutex::new(Table { ids, contested: 0 }))
    }

    pub(crate) fn note(&self, client_id: &str, now: Second) {
        let (id, mut table) = (&client_id[..client_id.floor_char_boundary(LONGEST)], self.0.lock());
        let (count, last) = table.ids.get_or_insert_mut(id.into(), || (0, now));
        (*count, *last) = (*count + 1, now);
        table.contested += usize::from(*count == CONTESTED);
        if table.ids.len() > REMEMBERED {
            table.forget_oldest();
        }
    }

    pub(crate) fn forget_calm(&self, now: Second) {
        let mut table = self.0.lock();
        while table.ids.peek_lru().is_some_and(|(_, &(_, last))| now.since(last) > CALM) {
            table.forget_oldest();
        }
    }

    pub(crate) fn contested(&self) -> usize {
        self.0.lock().contested
    }

    /// The most frequent first.
    pub(crate) fn list(&self, now: Second) -> Vec<Takeovers> {
        let mut all = Vec::from_iter(self.0.lock().ids.iter().map(|(id, &(count, last))| {
            Takeovers { client_id: id.to_string(), count, since_last: now.since(last) }
        }));
        all.sort_by_key(|it| Reverse(it.count));
        all
    }
}

impl Table {
    fn forget_oldest(&mut self) {
        let oldest = self.ids.pop_lru();
        self.contested -= usize::from(oldest.is_some_and(|(_, (count, _))| count >= CONTESTED));
    }
}
