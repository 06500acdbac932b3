//! One writer's change to one filter's leaf, wherever that hangs.
//!
//! The embedder's `Hash` and `Eq` run before anything changes, so a panic in them changes nothing.
//! A change is counted before its segment is unlocked, so a second writer of the same filter cannot
//! return while caches still vouch for what came before the first.

use std::hash::Hash;
use std::iter;

use smallvec::SmallVec;

use crate::counters::ChangeCounters;
use crate::hash::Keys;
use crate::key::{Key, KeyBuf};
use crate::pattern::Pattern;
use crate::raw::{self, Locked, MAX_CAPACITY, Node, Occupied, Positions, Ref};
use crate::selection::Selection;
use crate::symbols::{Symbol, Symbols};
use crate::sync::Guard;

/// The room that a second value brings, so that the next two need no copy of the leaf.
const ROOM_FOR_A_FEW: usize = 4;

pub(crate) type Leaf<K, V> = raw::Leaf<K, Symbol, V>;

impl<K, V> Leaf<K, V> {
    #[inline(always)]
    pub(crate) fn key(&self) -> Key<'_> {
        Key { text: self.text(), symbols: self.symbols() }
    }
}

/// What a leaf may hold.
pub(crate) trait Value: Copy + Eq + Hash + Send + Sync + 'static {}

impl<V: Copy + Eq + Hash + Send + Sync + 'static> Value for V {}

/// The filter that is being changed, and the parts of the trie that every change needs.
pub(crate) struct Edit<'g> {
    pub(crate) pattern: &'g Pattern<'g>,
    pub(crate) keys: &'g Keys,
    pub(crate) symbols: &'g Symbols,
    pub(crate) counters: &'g ChangeCounters,
    pub(crate) guard: &'g Guard,
}

/// The result of changing a leaf that exists.
pub(crate) struct Change<'g, K, V> {
    /// The value that was replaced or removed.
    pub(crate) old: Option<V>,
    /// The leaf, if that was its last value.
    pub(crate) unlinked: Option<Ref<'g, Leaf<K, V>>>,
}

#[derive(Clone, Copy)]
pub(crate) enum Action<V> {
    Insert(V),
    Remove(V),
}

impl<'g> Edit<'g> {
    #[inline]
    pub(crate) fn key<const N: usize>(&self, selection: Selection<'_>) -> KeyBuf<N> {
        match self.pattern.has_long_level {
            true => KeyBuf::interning(selection, self.symbols, self.keys, self.guard),
            false => KeyBuf::plain(selection),
        }
    }

    /// A leaf for a new filter. If that has a long level, the leaf must then be linked.
    #[inline(always)]
    pub(crate) fn leaf<K, V: Value>(
        &self,
        hash: u32,
        place: K,
        selection: Selection<'_>,
        value: V,
    ) -> Leaf<K, V> {
        let values = (&[value][..], Positions::new());
        if self.pattern.has_long_level || selection.literals == 0 {
            return leaf_with(hash, place, self.key::<128>(selection).as_key(), values, 1);
        }
        Leaf::new(hash, place, (selection.runs().map(|run| run.text), &[]), values, 1)
    }

    #[inline(always)]
    pub(crate) fn link<K: Send + 'static, V: Value>(
        &self,
        locked: &mut Locked<'g, Leaf<K, V>>,
        leaf: Leaf<K, V>,
    ) {
        locked.insert(leaf);
        locked.count_values(1);
        self.counters.bump(self.pattern, self.guard);
    }

    /// Changes the leaf that `is_right` picks, if there is one.
    #[inline(always)]
    pub(crate) fn change<K: Clone + Send + 'static, V: Value>(
        &self,
        locked: &mut Locked<'g, Leaf<K, V>>,
        is_right: impl FnMut(Ref<'g, Leaf<K, V>>) -> bool,
        action: Action<V>,
    ) -> Option<Change<'g, K, V>> {
        let entry = locked.find(is_right)?;
        let (change, added) = match action {
            Action::Insert(value) => {
                let old = insert(entry, value, self.keys);
                (Change { old, unlinked: None }, isize::from(old.is_none()))
            }
            Action::Remove(value) => match remove(entry, &value, self.keys) {
                unchanged @ Change { old: None, .. } => return Some(unchanged),
                change => (change, -1),
            },
        };
        locked.count_values(added);
        self.counters.bump(self.pattern, self.guard);
        if let Some(leaf) = change.unlinked {
            self.symbols.release(leaf.symbols(), self.guard);
        }
        Some(change)
    }
}

#[inline(never)]
fn leaf_with<K, V: Value>(
    hash: u32,
    place: K,
    Key { text, symbols }: Key<'_>,
    values: (&[V], Positions),
    capacity: usize,
) -> Leaf<K, V> {
    Leaf::new(hash, place, (iter::once(text), symbols), values, capacity)
}

/// Spreads a hash over the 64 bits that the map of positions expects.
fn widen(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

fn record(positions: &mut Positions, hash: u32, position: usize) {
    positions.insert_unique(widen(hash), (hash, position as u32), |&(hash, _)| widen(hash));
}

fn forget(positions: &mut Positions, hash: u32, position: usize) {
    let entry = positions.find_entry(widen(hash), |&(_, at)| at as usize == position);
    entry.expect("each standing value has its position recorded").remove();
}

/// The value's hash, if the leaf has a map of positions, and the position of an equal value.
#[inline]
fn find<K: Send + 'static, V: Value>(
    entry: &mut Occupied<'_, '_, Leaf<K, V>>,
    value: &V,
    keys: &Keys,
) -> (u32, Option<usize>) {
    let values = entry.node().values();
    let Some(positions) = entry.positions() else {
        return (0, values.entries().find(|(_, other)| other == value).map(|(at, _)| at));
    };
    let hash = keys.value(value);
    let is_equal = |&(other, at): &(u32, u32)| other == hash && values.get(at as usize) == *value;
    (hash, positions.find(widen(hash), is_equal).map(|&(_, at)| at as usize))
}

#[inline(never)]
fn insert<K: Clone + Send + 'static, V: Value>(
    mut entry: Occupied<'_, '_, Leaf<K, V>>,
    value: V,
    keys: &Keys,
) -> Option<V> {
    let (hash, replaces) = find(&mut entry, &value, keys);
    let values = entry.node().values();
    if values.written() < entry.node().capacity() {
        if let Some(positions) = entry.positions() {
            replaces.inspect(|&position| forget(positions, hash, position));
            record(positions, hash, values.written());
        }
        entry.append(value, replaces);
    } else {
        rebuild(entry, replaces, Some(value), keys);
    }
    replaces.map(|position| values.get(position))
}

#[inline(always)]
fn remove<'g, K: Clone + Send + 'static, V: Value>(
    entry: Occupied<'_, 'g, Leaf<K, V>>,
    value: &V,
    keys: &Keys,
) -> Change<'g, K, V> {
    let leaf = entry.node();
    if leaf.capacity() > 1 {
        return remove_among_others(entry, value, keys);
    }
    let old = Some(leaf.values().get(0)).filter(|only| only == value);
    if old.is_some() {
        entry.remove();
    }
    Change { old, unlinked: old.and(Some(leaf)) }
}

#[inline(never)]
fn remove_among_others<'g, K: Clone + Send + 'static, V: Value>(
    mut entry: Occupied<'_, 'g, Leaf<K, V>>,
    value: &V,
    keys: &Keys,
) -> Change<'g, K, V> {
    let (hash, Some(position)) = find(&mut entry, value, keys) else {
        return Change { old: None, unlinked: None };
    };
    let (leaf, values) = (entry.node(), entry.node().values());
    let left = entry.positions().map_or_else(|| values.entries().count(), |all| all.len()) - 1;
    if left == 0 {
        entry.remove();
    } else if left * 4 <= leaf.capacity() && leaf.capacity() > ROOM_FOR_A_FEW {
        rebuild(entry, Some(position), None, keys);
    } else {
        if let Some(positions) = entry.positions() {
            forget(positions, hash, position);
        }
        entry.end(position);
    }
    Change { old: Some(values.get(position)), unlinked: (left == 0).then_some(leaf) }
}

/// Replaces the leaf with a copy that has no gaps, and spare room for a quarter as many at least.
fn rebuild<K: Clone + Send + 'static, V: Value>(
    entry: Occupied<'_, '_, Leaf<K, V>>,
    without: Option<usize>,
    with: Option<V>,
    keys: &Keys,
) {
    let old = entry.node();
    let mut values = SmallVec::<[V; 32]>::new();
    let kept = old.values().entries().filter(|&(position, _)| Some(position) != without);
    kept.map(|(_, value)| value).chain(with).for_each(|value| values.push(value));
    let capacity = match values.len() {
        1 => 1,
        count => (count + count / 4).next_power_of_two().clamp(ROOM_FOR_A_FEW, MAX_CAPACITY),
    };
    let mut positions = Positions::new();
    if Leaf::<K, V>::has_positions(capacity) {
        positions = Positions::with_capacity(capacity - capacity / 8);
        values.iter().enumerate().for_each(|(at, it)| record(&mut positions, keys.value(it), at));
    }
    let (hash, place) = (Node::hash(&*old), old.place().clone());
    entry.replace(leaf_with(hash, place, old.key(), (&values, positions), capacity));
}
