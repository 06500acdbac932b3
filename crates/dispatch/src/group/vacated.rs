//! The groups whose last attached member has gone, and whether messages still come for them.
//!
//! A group ends with its last member, and then nothing is queued, dropped or unmatched for it as long
//! as anyone else subscribes. So it is remembered here, and a sample of publishes is matched with it.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use ahash::{AHashMap, RandomState};
use lru::LruCache;
use parking_lot::Mutex;
use smallvec::SmallVec;
use topicroute_topic::{SubscriptionFilter, SubscriptionFilterBuf, TopicName};
use topicroute_trie::Trie;

use crate::types::clock::Second;
use crate::types::message::Audience;

/// Beyond either of these, the group that has been quiet longest is forgotten.
const MOST_GROUPS: usize = 1024;
const MOST_BYTES: usize = 256 << 10;

/// So is one that has had no message for this long.
const QUIET: Duration = Duration::from_secs(24 * 60 * 60);

/// A group is unserved for this long after a message for it.
const LATELY: Duration = Duration::from_secs(120);

/// A shared group with no attached member, for which a message came in the last two minutes. From
/// [`Router::unserved_groups`](crate::Router::unserved_groups).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct UnservedGroup {
    /// Its `$share/NAME/FILTER`.
    pub name: SubscriptionFilterBuf,
    /// Its detached members, which collect its messages. With none, nobody does.
    pub members: usize,
    /// The time since its last attached member went.
    pub unserved_for: Duration,
}

pub(crate) struct Vacated {
    has_any: AtomicBool,
    /// The numbers in the table, which publishers match with no lock.
    filters: OnceLock<Trie<u32>>,
    table: Mutex<Table>,
}

struct Table {
    groups: LruCache<u32, Watched, RandomState>,
    numbers: AHashMap<Arc<SubscriptionFilterBuf>, u32>,
    next_number: u32,
    bytes: usize,
}

struct Watched {
    name: Arc<SubscriptionFilterBuf>,
    since: Second,
    last_message: Option<Second>,
}

impl Watched {
    fn is_unserved(&self, now: Second) -> bool {
        self.last_message.is_some_and(|last| now.since(last) <= LATELY)
    }
}

impl Vacated {
    pub(super) fn new() -> Self {
        let groups = LruCache::unbounded_with_hasher(RandomState::new());
        let table = Table { groups, numbers: AHashMap::new(), next_number: 0, bytes: 0 };
        Self { has_any: false.into(), filters: OnceLock::new(), table: Mutex::new(table) }
    }

    #[inline]
    pub(crate) fn has_any(&self) -> bool {
        self.has_any.load(Relaxed)
    }

    /// For a group that is not here. Its lock is held.
    pub(super) fn add(&self, name: &SubscriptionFilter, now: Second) {
        // The trie's atomics would multiply a model's interleavings, and order nothing here.
        if cfg!(topicroute_loom) {
            return;
        }
        let (name, mut table) = (Arc::new(name.to_owned()), self.table.lock());
        let number = table.next_number;
        table.next_number = number.wrapping_add(1);
        table.bytes += name.as_str().len();
        self.filters.get_or_init(Trie::new).insert(name.filter(), number);
        table.numbers.insert(Arc::clone(&name), number);
        table.groups.put(number, Watched { name, since: now, last_message: None });
        self.forget_while(&mut table, |table, _| {
            table.groups.len() > MOST_GROUPS || table.bytes > MOST_BYTES
        });
    }

    /// Says whether it was here.
    pub(crate) fn forget(&self, name: &SubscriptionFilter) -> bool {
        self.has_any() && {
            let mut table = self.table.lock();
            let number = table.numbers.get(&name.to_owned()).copied();
            number.map(|number| self.remove(&mut table, number)).is_some()
        }
    }

    pub(crate) fn forget_quiet(&self, now: Second) {
        self.forget_while(&mut self.table.lock(), |_, oldest| {
            now.since(oldest.last_message.unwrap_or(oldest.since)) > QUIET
        });
        self.filters.get().inspect(|filters| filters.reclaim());
    }

    pub(crate) fn note_message(&self, topic: &TopicName, audience: Audience<'_>, now: Second) {
        let mut numbers = SmallVec::<[_; 8]>::new();
        self.filters.get().inspect(|it| it.for_each_match(topic, |number| numbers.push(number)));
        // Another publisher is noting its own sample, so this one can be left out.
        let Some(mut table) = (!numbers.is_empty()).then(|| self.table.try_lock()).flatten() else {
            return;
        };
        for number in numbers {
            let is_for =
                |it: &Watched| audience.has_plain() || audience == Audience::Group(&it.name);
            if table.groups.peek(&number).is_some_and(is_for)
                && let Some(group) = table.groups.get_mut(&number)
            {
                group.last_message = Some(now);
            }
        }
    }

    pub(crate) fn count_unserved(&self, now: Second) -> usize {
        self.table.lock().groups.iter().filter(|(_, group)| group.is_unserved(now)).count()
    }

    /// With their members left at zero.
    pub(super) fn unserved(&self, now: Second) -> Vec<UnservedGroup> {
        let describe = |group: &Watched| UnservedGroup {
            name: (*group.name).clone(),
            members: 0,
            unserved_for: now.since(group.since),
        };
        let table = self.table.lock();
        table.groups.iter().map(|it| it.1).filter(|it| it.is_unserved(now)).map(describe).collect()
    }

    fn forget_while(&self, table: &mut Table, is_due: impl Fn(&Table, &Watched) -> bool) {
        while let Some((&number, _)) = table.groups.peek_lru().filter(|it| is_due(table, it.1)) {
            self.remove(table, number);
        }
        self.has_any.store(!table.groups.is_empty(), Relaxed);
    }

    fn remove(&self, table: &mut Table, number: u32) {
        let Some(Watched { name, .. }) = table.groups.pop(&number) else { return };
        table.bytes -= name.as_str().len();
        table.numbers.remove(&name);
        self.filters.get().inspect(|filters| _ = filters.remove(name.filter(), &number));
        self.has_any.store(!table.groups.is_empty(), Relaxed);
    }
}
