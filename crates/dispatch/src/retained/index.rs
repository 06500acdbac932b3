//! The other direction from the trie's: from a filter to the stored topics that it matches.

use std::collections::BTreeMap;
use std::mem;
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::sync::Arc;

use topicroute_topic::TopicName;

use super::key::{Verdict, judge, key, name};
use super::postings::Postings;
use crate::types::cursor::Cursor;
use crate::types::heap;
use crate::types::sync::{Mutex, RwLock};

/// The most names that one page looks at, which bounds how long it keeps a writer waiting.
const PAGE_STEPS: usize = 128;

/// A value for each topic name, found by filter.
///
/// Lookups and replacements run side by side. Adding or removing a name briefly excludes them.
pub(crate) struct TopicIndex<T>(RwLock<Names<T>>);

struct Names<T> {
    values: BTreeMap<Arc<[u8]>, Mutex<T>>,
    postings: Postings,
}

impl<T> Default for Names<T> {
    fn default() -> Self {
        Self { values: BTreeMap::new(), postings: Postings::default() }
    }
}

impl<T> TopicIndex<T> {
    pub(super) fn new() -> Self {
        Self(RwLock::default())
    }

    /// The memory of one name, with the value but not what that points to.
    pub(super) fn cost(topic: &TopicName) -> usize {
        heap::shared_allocation(topic.as_str().len())
            + heap::element::<(Arc<[u8]>, Mutex<T>)>()
            + Postings::cost(topic.levels().count())
    }

    /// Stores `value`, and returns the one that it replaces.
    pub(super) fn insert(&self, topic: &TopicName, value: T) -> Option<T> {
        let key = key(topic);
        if let Some(stored) = self.0.read().values.get(&*key) {
            return Some(mem::replace(&mut stored.lock(), value));
        }
        let (key, mut names) = (Arc::from(&*key), self.0.write());
        names.postings.insert(&key);
        names.values.insert(key, Mutex::new(value)).map(Mutex::into_inner)
    }

    pub(super) fn remove(&self, topic: &TopicName) -> Option<T> {
        let mut names = self.0.write();
        let (key, value) = names.values.remove_entry(&*key(topic))?;
        names.postings.remove(&key);
        Some(value.into_inner())
    }

    pub(super) fn get(&self, topic: &TopicName) -> Option<T>
    where
        T: Clone,
    {
        self.0.read().values.get(&*key(topic)).map(|value| value.lock().clone())
    }

    /// Visits up to `limit` of the cursor's next matches, and moves it past them.
    ///
    /// A page's work is bounded, so it may visit nothing and yet not be the last. Over all pages, a
    /// name that stays in the index is visited exactly once. `visit` runs under a lock.
    pub(crate) fn read_page(
        &self,
        cursor: &mut Cursor,
        mut limit: usize,
        mut visit: impl FnMut(&T),
    ) {
        if cursor.is_finished() || limit == 0 {
            return;
        }
        let names = self.0.read();
        let from = |start| names.values.range::<[u8], _>((start, Unbounded));
        let start = cursor.last.as_deref().map(key);
        let mut rest = from(start.as_deref().map_or(Unbounded, Excluded));
        let (mut terms, mut last) = (None, None);
        for _ in 0..PAGE_STEPS {
            let Some((key, value)) = rest.next() else { return cursor.finish() };
            last = Some(key);
            match cursor.filter.as_deref().map(|filter| (filter, judge(filter, key))) {
                None | Some((_, Verdict::Match)) => {
                    visit(&value.lock());
                    limit -= 1;
                }
                Some((filter, Verdict::SkipTo(floor))) => {
                    let terms = terms.get_or_insert_with(|| names.postings.terms_of_filter(filter));
                    let Some(floor) = names.postings.leap(terms, &floor) else {
                        return cursor.finish();
                    };
                    rest = names.values.range::<[u8], _>((Included(&*floor), Unbounded));
                }
                Some((_, Verdict::NoMore)) => return cursor.finish(),
            }
            if limit == 0 {
                break;
            }
        }
        cursor.last = last.map(|key| name(key, &mut Vec::new()).to_owned());
    }
}
