//! Which patterns stand for a node's plain filters, within a budget.
//!
//! Each filter has a pattern of its own until there are too many. Then those that are most
//! alike become members of one wide pattern, which is narrowed again when there is room.

mod changes;
mod merge;
#[cfg(test)]
mod tests;

use ahash::{AHashMap, AHashSet};
use topicroute::trie::Trie;
use topicroute::{TopicFilter, TopicFilterBuf};

pub(crate) use self::changes::Changes;
use self::merge::{STEPS, for_each_near};

pub(crate) struct Plan {
    budget: usize,
    filters: usize,
    /// The filters that stand for themselves.
    exact: AHashSet<TopicFilterBuf>,
    wide: AHashMap<u64, Wide>,
    /// The keys of `wide`, by pattern.
    index: Trie<u64>,
    last_key: u64,
    pub(crate) changes: Changes<TopicFilterBuf>,
}

struct Wide {
    pattern: TopicFilterBuf,
    members: AHashSet<TopicFilterBuf>,
    /// The room in the budget when narrowing last failed, and how many members have left since.
    tried_with: usize,
    departed: usize,
}

impl Plan {
    pub(crate) fn new(budget: usize) -> Self {
        Self {
            budget,
            filters: 0,
            exact: AHashSet::new(),
            wide: AHashMap::new(),
            index: Trie::new(),
            last_key: 0,
            changes: Changes::new(),
        }
    }

    pub(crate) fn filters(&self) -> usize {
        self.filters
    }

    pub(crate) fn subscriptions(&self) -> usize {
        self.exact.len() + self.wide.len()
    }

    pub(crate) fn widened(&self) -> usize {
        self.wide.len()
    }

    pub(crate) fn contains(&self, filter: &TopicFilter) -> bool {
        self.exact.contains(filter)
            || self.find_wide(filter, |it| it.members.contains(filter)).is_some()
    }

    pub(crate) fn patterns(&self) -> impl Iterator<Item = &TopicFilterBuf> {
        self.exact.iter().chain(self.wide.values().map(|wide| &wide.pattern))
    }

    /// Takes a filter that is not there yet.
    pub(crate) fn add(&mut self, filter: TopicFilterBuf) {
        self.filters += 1;
        self.place(filter);
        if self.subscriptions() > self.budget {
            self.widen();
        }
    }

    pub(crate) fn remove(&mut self, filter: &TopicFilter) {
        self.filters -= 1;
        if let Some(filter) = self.exact.take(filter) {
            return self.changes.note(filter, false);
        }
        let has_it = |wide: &Wide| wide.members.contains(filter);
        let Some(key) = self.find_wide(filter, has_it) else { return };
        let wide = self.wide.get_mut(&key).expect("it was just found");
        wide.members.remove(filter);
        wide.departed += if *wide.pattern == *filter { wide.members.len() } else { 1 };
        if wide.members.is_empty() {
            self.take_wide(key);
        }
    }

    pub(crate) fn clear(&mut self) {
        self.filters = 0;
        self.exact.drain().for_each(|filter| self.changes.note(filter, false));
        self.wide_keys().into_iter().for_each(|key| _ = self.take_wide(key));
    }

    /// Undoes what widening there is room to, smallest first. Trying a pattern takes a pass over
    /// its members, so one that fails waits until a quarter have left or the room has doubled.
    pub(crate) fn narrow(&mut self) {
        if self.filters <= self.budget {
            let members = self.wide_keys().into_iter().map(|key| self.take_wide(key));
            return Vec::from_iter(members).into_iter().flatten().for_each(|it| self.place(it));
        }
        for key in self.wide_keys() {
            let room = self.target().saturating_sub(self.subscriptions());
            let wide = self.wide.get_mut(&key).expect("only its own turn removes it");
            let fits = wide.members.len() <= room + 1;
            if !fits && room <= 2 * wide.tried_with && wide.departed * 4 <= wide.members.len() {
                continue;
            }
            (wide.tried_with, wide.departed) = (room, 0);
            if let Some(patterns) = if fits { Some(Vec::new()) } else { wide.split(room + 1) } {
                let members = self.take_wide(key);
                let keys = Vec::from_iter(patterns.into_iter().filter_map(|it| self.add_wide(it)));
                members.into_iter().for_each(|filter| self.place(filter));
                self.remove_unused(keys);
            }
        }
    }

    /// Widening stops a sixteenth short of the budget, so that it is not needed for each new filter.
    fn target(&self) -> usize {
        self.budget - self.budget / 16
    }

    fn widen(&mut self) {
        self.absorb(merge::covering(&self.exact));
        for step in STEPS {
            let Some(excess @ 1..) = self.subscriptions().checked_sub(self.target()) else {
                return;
            };
            self.absorb(step.merges(self.patterns(), excess));
        }
    }

    /// Adds wide patterns, and moves into them all that they cover.
    fn absorb(&mut self, patterns: Vec<TopicFilterBuf>) {
        if patterns.is_empty() {
            return;
        }
        let keys = Vec::from_iter(patterns.into_iter().filter_map(|it| self.add_wide(it)));
        for key in self.wide_keys() {
            let pattern = &self.wide[&key].pattern;
            if let Some(outer) = self.find_wide(pattern, |other| other.pattern != *pattern) {
                let mut members = self.take_wide(key);
                let outer = &mut self.wide.get_mut(&outer).expect("it was just found").members;
                if members.len() > outer.len() {
                    std::mem::swap(&mut members, outer);
                }
                outer.extend(members);
            }
        }
        let mut exact = std::mem::take(&mut self.exact);
        let covered = exact.extract_if(|filter| self.find_wide(filter, |_| true).is_some());
        let covered = Vec::from_iter(covered);
        self.exact = exact;
        for filter in covered {
            self.changes.note(filter.clone(), false);
            self.place(filter);
        }
        self.remove_unused(keys);
    }

    fn place(&mut self, filter: TopicFilterBuf) {
        if let Some(wide) =
            self.find_wide(&filter, |_| true).and_then(|key| self.wide.get_mut(&key))
        {
            wide.members.insert(filter);
        } else {
            self.changes.note(filter.clone(), true);
            self.exact.insert(filter);
        }
    }

    fn find_wide(&self, filter: &TopicFilter, suits: impl Fn(&Wide) -> bool) -> Option<u64> {
        let mut found = None;
        if !self.wide.is_empty() {
            for_each_near(&self.index, filter, |key| {
                let wide = &self.wide[&key];
                if found.is_none() && wide.pattern.covers(filter) && suits(wide) {
                    found = Some(key);
                }
            });
        }
        found
    }

    /// Gives its key, unless it is there already.
    fn add_wide(&mut self, pattern: TopicFilterBuf) -> Option<u64> {
        if self.find_wide(&pattern, |wide| wide.pattern == pattern).is_some() {
            return None;
        }
        self.last_key += 1;
        self.index.insert(&pattern, self.last_key);
        self.changes.note(pattern.clone(), true);
        let wide = Wide { pattern, members: AHashSet::new(), tried_with: 0, departed: 0 };
        self.wide.insert(self.last_key, wide);
        Some(self.last_key)
    }

    fn take_wide(&mut self, key: u64) -> AHashSet<TopicFilterBuf> {
        let Wide { pattern, members, .. } = self.wide.remove(&key).expect("the key is in use");
        self.index.remove(&pattern, &key);
        self.changes.note(pattern, false);
        members
    }

    fn remove_unused(&mut self, keys: Vec<u64>) {
        for key in keys {
            if self.wide.get(&key).is_some_and(|wide| wide.members.is_empty()) {
                self.take_wide(key);
            }
        }
    }

    /// Smallest first.
    fn wide_keys(&self) -> Vec<u64> {
        let mut keys = Vec::from_iter(self.wide.keys().copied());
        keys.sort_by_cached_key(|key| self.wide[key].members.len());
        keys
    }
}

impl Wide {
    /// Narrower patterns that, with the members that they leave out, are within `budget`.
    fn split(&self, budget: usize) -> Option<Vec<TopicFilterBuf>> {
        if self.members.contains(&self.pattern) {
            return None;
        }
        let mut trial = Plan::new(budget);
        for filter in &self.members {
            let last_key = trial.last_key;
            trial.add(filter.clone());
            if trial.last_key != last_key && trial.find_wide(&self.pattern, |_| true).is_some() {
                return None;
            }
        }
        Some(trial.wide.into_values().map(|wide| wide.pattern).collect())
    }
}
