//! The structure that a [`Trie`](crate::Trie) and its matchers share.
//!
//! Writers take locks in this order:
//!
//! 1. the shapes' directory;
//! 2. a segment of leaves;
//! 3. a shard of a shape's census and then its totals, or a branch's counts and then a segment of
//!    branches;
//! 4. a segment of symbols.
//!
//! A merge takes two segments of one table in order of hash, and a table's own lock comes last.

use topicroute_topic::{Limits, TopicFilter};

use crate::counters::ChangeCounters;
use crate::edit::{Action, Edit, Value};
use crate::hash::Keys;
use crate::pattern::Pattern;
use crate::raw::{Split, Storage, Values};
use crate::shapes::{Home, SLOTS, Search, Shapes};
use crate::stats::TrieStats;
use crate::symbols::{LONG_LEVEL, Symbols};
use crate::sync::{self, Guard};
use crate::tree::Tree;

pub(crate) struct Index<V> {
    pub(crate) keys: Keys,
    pub(crate) counters: ChangeCounters,
    shapes: Shapes<V>,
    tree: Tree<V>,
    symbols: Symbols,
}

/// A match that has started. It sees at least what stood then.
pub(crate) struct Reader<'g, V> {
    index: &'g Index<V>,
    search: Search<'g>,
}

impl<V> Index<V> {
    pub(crate) fn new(keys: Keys, shape_slots: usize) -> Self {
        Self {
            keys,
            counters: ChangeCounters::new(),
            shapes: Shapes::new(shape_slots),
            tree: Tree::new(),
            symbols: Symbols::new(),
        }
    }

    #[inline(always)]
    pub(crate) fn reader<'g>(&'g self, guard: &'g Guard) -> Reader<'g, V> {
        let (generation, walks_tree) = (self.shapes.generation(), self.tree.has_filters());
        Reader { index: self, search: Search { keys: &self.keys, generation, walks_tree, guard } }
    }

    /// Whether no bit is left in the sieve or at the root that could send a match to a table.
    #[cfg(all(test, not(topicroute_loom)))]
    pub(crate) fn admits_nothing(&self) -> bool {
        !self.tree.has_filters() && self.shapes.sieve.is_clear(&sync::pin())
    }

    pub(crate) fn stats(&self) -> TrieStats {
        let guard = &sync::pin();
        let ([mut leaves, branches], symbols) = (self.tree.usage(guard), self.symbols.usage(guard));
        leaves += self.shapes.usage(guard);
        let mut all = leaves;
        all += branches;
        all += symbols;
        TrieStats {
            subscriptions: leaves.values,
            filters: leaves.nodes,
            nodes: leaves.nodes + branches.nodes,
            interned_levels: symbols.nodes,
            bytes: size_of::<Self>() + all.bytes,
            contended_locks: all.contended_locks,
        }
    }
}

impl<'g, V: Copy> Reader<'g, V> {
    /// Whether [`search`](Reader::search) finishes each name before it gives anything for the next.
    pub(crate) fn keeps_order(&self) -> bool {
        !self.search.walks_tree
    }

    /// Gives `found` each matching filter's values and its name's index, for up to `NAMES` names
    /// with up to `LOOKUPS` under way in the shapes' tables.
    #[inline(always)]
    pub(crate) fn search<const NAMES: usize, const LOOKUPS: usize>(
        &self,
        texts: &[&[u8]],
        splits: &mut [Split],
        mut found: impl FnMut(usize, Values<'g, V>),
    ) {
        let Self { index, search } = *self;
        let mut names = Storage::<_, NAMES>::new();
        let (mut names, mut slots) = (names.buffer(), [Default::default(); NAMES]);
        for ((&text, split), slots) in texts.iter().zip(&mut *splits).zip(&mut slots) {
            let (levels, sifted) = index.shapes.sift(search, text, split);
            names.push(levels);
            *slots = sifted;
        }
        index.shapes.search::<LOOKUPS>(search, &names, &slots, &mut found);
        // The tree comes second, so a filter that leaves it for a table is not met in both.
        if search.walks_tree {
            index.tree.walk::<NAMES>(search, &names, &mut found);
        }
        splits.iter_mut().for_each(Split::trim);
    }

    #[inline(always)]
    pub(crate) fn search_one(
        &self,
        text: &[u8],
        split: &mut Split,
        mut found: impl FnMut(Values<'g, V>),
    ) {
        self.search::<1, SLOTS>(
            &[text],
            std::slice::from_mut(split),
            #[inline(always)]
            move |_, values| found(values),
        );
    }
}

impl<V: Value> Index<V> {
    pub(crate) fn insert(&self, filter: &TopicFilter, value: V) -> Option<V> {
        self.edit(filter, |edit| {
            let action = Action::Insert(value);
            loop {
                let (table, _directory) = match self.shapes.home(
                    edit.pattern.shape(),
                    || self.tree.has_filters(),
                    edit.guard,
                ) {
                    Home::Table(table, directory) => (table, directory),
                    Home::Tree(_directory) => {
                        return self.tree.insert(edit, value, self.shapes.generation());
                    }
                };
                if table.may_be_in_tree
                    && let Some(old) = self.edit_in_tree(edit, action)
                {
                    return old;
                }
                if let Ok(old) = self.shapes.edit(table, edit, action) {
                    return old;
                }
            }
        })
    }

    pub(crate) fn remove(&self, filter: &TopicFilter, value: V) -> Option<V> {
        self.edit(filter, |edit| {
            let action = Action::Remove(value);
            let table = edit.pattern.shape().and_then(|shape| self.shapes.find(shape, edit.guard));
            if table.is_none_or(|table| table.may_be_in_tree)
                && let Some(old) = self.edit_in_tree(edit, action)
            {
                return old;
            }
            self.shapes.edit(table?, edit, action).ok()?
        })
    }

    #[inline(always)]
    fn edit<R>(&self, filter: &TopicFilter, run: impl FnOnce(&Edit<'_>) -> R) -> R {
        let Self { keys, symbols, counters, .. } = self;
        let split = &mut Split::default();
        let pattern = &Pattern::new(filter, keys, split);
        let guard = &sync::pin();
        if pattern.has_long_level {
            let levels = (0..pattern.levels.len()).map(|position| pattern.levels.get(position));
            levels
                .filter(|it| it.len() >= LONG_LEVEL)
                .for_each(|it| symbols.prefetch(it, keys, guard));
        }
        run(&Edit { pattern, keys, symbols, counters, guard })
    }

    /// Changes the filter's values if the tree has it, and gives what was replaced or removed.
    fn edit_in_tree<'g>(&'g self, edit: &Edit<'g>, action: Action<V>) -> Option<Option<V>> {
        if self.tree.has_filters() { self.tree.change(edit, action) } else { None }
    }

    pub(crate) fn for_each(&self, mut visit: impl FnMut(&TopicFilter, V)) {
        let mut visit_all = |levels: &mut Vec<u8>, ends_in_hash: bool, values: Values<'_, V>| {
            if ends_in_hash {
                levels.push(b'#');
            } else {
                levels.pop();
            }
            let filter = TopicFilter::from_bytes_within(levels, Limits::PROTOCOL);
            let filter = filter.expect("a leaf spells the filter that made it");
            values.for_each(|value| visit(filter, value));
        };
        self.shapes.for_each(&mut visit_all);
        self.tree.for_each(visit_all);
    }

    pub(crate) fn reclaim(&self) {
        /// Memory is two epochs from being freed, and one round frees up to 512 nodes.
        const ROUNDS: usize = 16;

        self.shapes.reclaim(&sync::pin());
        self.counters.reclaim(&sync::pin());
        (0..ROUNDS).for_each(|_| sync::pin().flush());
    }
}
