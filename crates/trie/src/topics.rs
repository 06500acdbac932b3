//! The other direction: from a filter to the stored topics that it matches.
//!
//! Names are kept sorted level by level, so a filter's matches lie in runs, and a name that does
//! not match says where the next run can start. A place in that order is just a name, which stays
//! meaningful whatever is added or removed.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::{fmt, mem};

use smallvec::SmallVec;
use topicroute_topic::{Limits, TopicFilter, TopicFilterBuf, TopicName, TopicNameBuf};

use crate::sync::{Mutex, RwLock};

/// Stands for `/` in a key. No name holds it and nothing sorts before it, so all that lies below a
/// level follows that level at once.
const SEPARATOR: u8 = 0;

/// The most names that one page looks at, which bounds how long it keeps a writer waiting.
const PAGE_STEPS: usize = 128;

type Key = SmallVec<[u8; 128]>;

/// A value for each topic name, found by filter. It is what retained messages need.
///
/// Lookups and replacements run side by side. Adding or removing a name briefly excludes them.
///
/// ```
/// use topicroute_topic::{TopicFilter, TopicName};
/// use topicroute_trie::{Cursor, TopicIndex};
///
/// let index = TopicIndex::new();
/// index.insert(TopicName::new("cfg/fan/speed")?, 3);
/// index.insert(TopicName::new("cfg/pump/mode")?, 1);
///
/// let (mut cursor, mut found) = (Cursor::new(TopicFilter::new("cfg/+/speed")?), Vec::new());
/// while !cursor.is_finished() {
///     index.read_page(&mut cursor, 100, |_name, value| found.push(*value));
/// }
/// assert_eq!(found, [3]);
/// # Ok::<(), topicroute_topic::TopicError>(())
/// ```
pub struct TopicIndex<T> {
    values: RwLock<BTreeMap<Box<[u8]>, Mutex<T>>>,
}

impl<T> TopicIndex<T> {
    /// An empty index.
    pub fn new() -> Self {
        Self { values: RwLock::default() }
    }

    /// Stores `value`, and returns the one that it replaces.
    pub fn insert(&self, topic: &TopicName, value: T) -> Option<T> {
        let key = key(topic);
        if let Some(stored) = self.values.read().get(&*key) {
            return Some(mem::replace(&mut stored.lock(), value));
        }
        let (key, value) = (key.into_boxed_slice(), Mutex::new(value));
        self.values.write().insert(key, value).map(Mutex::into_inner)
    }

    /// Removes and returns the value of `topic`.
    pub fn remove(&self, topic: &TopicName) -> Option<T> {
        self.values.write().remove(&*key(topic)).map(Mutex::into_inner)
    }

    /// A clone of the value of `topic`.
    pub fn get(&self, topic: &TopicName) -> Option<T>
    where
        T: Clone,
    {
        self.values.read().get(&*key(topic)).map(|value| value.lock().clone())
    }

    /// Visits up to `limit` of the cursor's next matches, and moves it past them.
    ///
    /// A page's work is bounded, so it may visit nothing and yet not be the last. Over all pages, a
    /// name that stays in the index is visited exactly once. `visit` runs under a lock, and must
    /// not call the index.
    pub fn read_page(
        &self,
        cursor: &mut Cursor,
        mut limit: usize,
        mut visit: impl FnMut(&TopicName, &T),
    ) {
        if cursor.is_finished || limit == 0 {
            return;
        }
        let values = self.values.read();
        let start = cursor.last.as_deref().map(key);
        let mut rest =
            values.range::<[u8], _>((start.as_deref().map_or(Unbounded, Excluded), Unbounded));
        let (mut floor, mut text, mut last) = (Key::new(), Vec::new(), None);
        for _ in 0..PAGE_STEPS {
            let Some((key, value)) = rest.next() else { return cursor.finish() };
            if **key < *floor {
                rest = values.range::<[u8], _>((Included(&*floor), Unbounded));
                continue;
            }
            last = Some(key);
            match cursor.filter.as_deref().map_or(Verdict::Match, |filter| judge(filter, key)) {
                Verdict::Match => {
                    visit(name(key, &mut text), &value.lock());
                    limit -= 1;
                }
                Verdict::SkipTo(key) => floor = key,
                Verdict::NoMore => return cursor.finish(),
            }
            if limit == 0 {
                break;
            }
        }
        cursor.last = last.map(|key| name(key, &mut text).to_owned());
    }
}

impl<T> Default for TopicIndex<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> fmt::Debug for TopicIndex<T> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("TopicIndex").field("topics", &self.values.read().len()).finish()
    }
}

/// How far a reading of a [`TopicIndex`] has come. It holds no lock and no part of the index.
#[derive(Clone, Debug)]
pub struct Cursor {
    filter: Option<TopicFilterBuf>,
    last: Option<TopicNameBuf>,
    is_finished: bool,
}

impl Cursor {
    /// Before the first name that `filter` matches.
    pub fn new(filter: &TopicFilter) -> Self {
        Self { filter: Some(filter.to_owned()), ..Self::all() }
    }

    /// Before the first of all names, `$` names included.
    pub fn all() -> Self {
        Self { filter: None, last: None, is_finished: false }
    }

    /// Goes on from where another cursor's [`last`](Self::last) says that it was.
    #[must_use]
    pub fn after(mut self, last: Option<&TopicName>) -> Self {
        self.last = last.map(ToOwned::to_owned);
        self
    }

    /// The last name that it has passed, matching or not.
    pub fn last(&self) -> Option<&TopicName> {
        self.last.as_deref()
    }

    /// Whether it has found that no match is left.
    pub fn is_finished(&self) -> bool {
        self.is_finished
    }

    fn finish(&mut self) {
        self.is_finished = true;
    }
}

fn key(topic: &TopicName) -> Key {
    topic.as_str().bytes().map(|byte| if byte == b'/' { SEPARATOR } else { byte }).collect()
}

fn name<'a>(key: &[u8], text: &'a mut Vec<u8>) -> &'a TopicName {
    text.clear();
    text.extend(key.iter().map(|&byte| if byte == SEPARATOR { b'/' } else { byte }));
    TopicName::from_bytes_within(text, Limits::PROTOCOL).expect("the key was made from a name")
}

enum Verdict {
    Match,
    /// No key before this one matches.
    SkipTo(Key),
    /// No later key matches.
    NoMore,
}

fn judge(filter: &TopicFilter, key: &[u8]) -> Verdict {
    let skip_to =
        |parts: &[&[u8]]| Verdict::SkipTo(parts.iter().copied().flatten().copied().collect());
    if key.starts_with(b"$") && filter.as_str().starts_with(['+', '#']) {
        return skip_to(&[&[b'$' + 1]]);
    }
    // Where the level ends that the latest `+` took. Only a later level there can match again.
    let mut choice = None;
    let next_choice = |choice: Option<usize>| {
        choice.map_or(Verdict::NoMore, |end| skip_to(&[&key[..end], &[SEPARATOR + 1]]))
    };
    let (mut levels, mut start) = (key.split(|&byte| byte == SEPARATOR), 0);
    for wanted in filter.levels().map(str::as_bytes) {
        let level = match (wanted, levels.next()) {
            (b"#", _) => return Verdict::Match,
            (b"+", None) => return skip_to(&[key, &[SEPARATOR]]),
            (_, None) => return skip_to(&[key, &[SEPARATOR], wanted]),
            (_, Some(level)) => level,
        };
        if wanted == b"+" {
            choice = Some(start + level.len());
        } else if level < wanted {
            return skip_to(&[&key[..start], wanted]);
        } else if level > wanted {
            return next_choice(choice);
        }
        start += level.len() + 1;
    }
    if levels.next().is_none() { Verdict::Match } else { next_choice(choice) }
}
