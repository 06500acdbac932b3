//! For each level and its position, the names that have it there.
//!
//! The order of names cannot narrow a search by what follows a wildcard: `dev/+/inbox-7` would have
//! to visit every device. These lists can, and a search leaps to the next name that is on all of them.

use std::collections::BTreeSet;
use std::sync::Arc;

use ahash::RandomState;
use smallvec::SmallVec;
use topicroute_topic::TopicFilter;

use super::key::SEPARATOR;
use crate::types::heap;

/// Deeper levels are not listed, which bounds the cost of one name.
const DEEPEST: usize = 32;

/// The hash of a level and its position, or of a name's depth. A collision only costs time.
type Term = u64;

pub(super) type Terms = SmallVec<[Term; 8]>;

#[derive(Default)]
pub(super) struct Postings {
    keys: RandomState,
    lists: BTreeSet<(Term, Arc<[u8]>)>,
}

impl Postings {
    /// The memory for a name of this many levels.
    pub(super) fn cost(levels: usize) -> usize {
        levels.min(DEEPEST) * heap::element::<(Term, Arc<[u8]>)>()
    }

    pub(super) fn insert(&mut self, key: &Arc<[u8]>) {
        for term in self.terms_of_name(key) {
            self.lists.insert((term, Arc::clone(key)));
        }
    }

    pub(super) fn remove(&mut self, key: &Arc<[u8]>) {
        for term in self.terms_of_name(key) {
            self.lists.remove(&(term, Arc::clone(key)));
        }
    }

    /// The terms that every match has, less those that the order of names finds as quickly.
    pub(super) fn terms_of_filter(&self, filter: &TopicFilter) -> Terms {
        let levels =
            filter.levels().enumerate().take(DEEPEST).skip_while(|&(_, level)| level != "+");
        let literals = levels.filter(|(_, level)| !matches!(*level, "+" | "#"));
        let mut terms: Terms =
            literals.map(|(at, level)| self.term(at, level.as_bytes())).collect();
        if !filter.as_str().ends_with('#') {
            terms.push(self.keys.hash_one(filter.levels().count()));
        }
        terms
    }

    /// Skips from `floor` past keys that lack one of the terms. `None` if all the rest do.
    pub(super) fn leap(&self, terms: &[Term], floor: &[u8]) -> Option<Arc<[u8]>> {
        terms.iter().try_fold(Arc::from(floor), |floor, &term| {
            let (found, key) = self.lists.range((term, floor)..).next()?;
            (*found == term).then(|| Arc::clone(key))
        })
    }

    fn terms_of_name(&self, key: &[u8]) -> Terms {
        let levels = key.split(|&byte| byte == SEPARATOR);
        let depth = self.keys.hash_one(levels.clone().count());
        let listed = levels.enumerate().take(DEEPEST).skip(1);
        listed.map(|(at, level)| self.term(at, level)).chain([depth]).collect()
    }

    fn term(&self, position: usize, level: &[u8]) -> Term {
        self.keys.hash_one((position, level))
    }
}
