//! The writer's side of a leaf's values: finding one, and keeping the leaf the right size.

use std::hash::Hash;

use ahash::AHashMap;
use smallvec::SmallVec;

use crate::raw::{Block, Key, Leaf, Locked, Node};

/// Leaves with more entries than this get a map to their values; smaller ones are scanned.
const SCANNED: usize = if cfg!(topicroute_loom) { 4 } else { 32 };

type Stripe<'g, K, V> = Locked<'g, Leaf<K, V>, Roster<V>>;

/// Where each standing value is in its leaf.
type Positions<V> = AHashMap<V, u32>;

/// What the writers of one stripe of leaves keep.
pub(crate) struct Roster<V> {
    subscriptions: usize,
    /// By the leaf's address.
    crowds: AHashMap<usize, Positions<V>>,
    /// The capacity of those leaves, which stands in for that of their maps.
    crowd_capacity: usize,
}

impl<V> Default for Roster<V> {
    fn default() -> Self {
        Self { subscriptions: 0, crowds: AHashMap::new(), crowd_capacity: 0 }
    }
}

impl<V> Roster<V> {
    pub(super) fn subscriptions(&self) -> usize {
        self.subscriptions
    }

    pub(super) fn bytes(&self) -> usize {
        self.crowd_capacity * (size_of::<(V, u32)>() + 1)
    }
}

pub(super) struct Removal<V> {
    pub(super) value: V,
    /// Whether the leaf has been unlinked, with no successor.
    pub(super) was_last: bool,
}

/// Links a new filter's leaf, which has one value.
pub(super) fn found<K, V>(stripe: &mut Stripe<'_, K, V>, leaf: Block<Leaf<K, V>>) {
    stripe.insert(leaf);
    stripe.subscriptions += 1;
}

pub(super) fn insert<'g, K: Key, V: Copy + Eq + Hash>(
    stripe: &mut Stripe<'g, K, V>,
    leaf: Node<'g, Leaf<K, V>>,
    value: V,
) -> Option<V> {
    let old = find(stripe, leaf, &value);
    let replaces = old.map(|(position, _)| position);
    let position = leaf.values().written();
    if position < leaf.capacity() {
        if let Some(positions) = crowd(stripe, leaf) {
            // A map keeps the key it has, and `find` reads the old value from the key.
            positions.remove(&value);
            positions.insert(value, position as u32);
        }
        leaf.append(stripe, value, replaces);
    } else {
        let others = leaf.values().entries().filter(|&(position, _)| Some(position) != replaces);
        rebuild(stripe, leaf, others.map(|(_, other)| other).chain([value]));
    }
    stripe.subscriptions += usize::from(old.is_none());
    old.map(|(_, old)| old)
}

pub(super) fn remove<'g, K: Key, V: Copy + Eq + Hash>(
    stripe: &mut Stripe<'g, K, V>,
    leaf: Node<'g, Leaf<K, V>>,
    value: &V,
) -> Option<Removal<V>> {
    let (position, value) = find(stripe, leaf, value)?;
    let left = match crowd(stripe, leaf) {
        Some(positions) => {
            positions.remove(&value);
            positions.len()
        }
        None => leaf.values().entries().count() - 1,
    };
    stripe.subscriptions -= 1;
    if left == 0 {
        stripe.remove(leaf);
    } else {
        leaf.end(position);
        if left * 4 <= leaf.capacity() {
            rebuild(stripe, leaf, leaf.values().iter());
        }
    }
    Some(Removal { value, was_last: left == 0 })
}

fn crowd<'s, K: Key, V: Copy>(
    stripe: &'s mut Stripe<'_, K, V>,
    leaf: Node<'_, Leaf<K, V>>,
) -> Option<&'s mut Positions<V>> {
    if leaf.capacity() > SCANNED { stripe.crowds.get_mut(&leaf.address()) } else { None }
}

fn find<K: Key, V: Copy + Eq + Hash>(
    stripe: &mut Stripe<'_, K, V>,
    leaf: Node<'_, Leaf<K, V>>,
    value: &V,
) -> Option<(usize, V)> {
    match crowd(stripe, leaf) {
        Some(positions) => positions.get_key_value(value).map(|(&old, &at)| (at as usize, old)),
        None => leaf.values().entries().find(|(_, other)| other == value),
    }
}

/// Replaces the leaf with one of just `values`, and spare room for a quarter as many at least.
fn rebuild<'g, K: Key, V: Copy + Eq + Hash>(
    stripe: &mut Stripe<'g, K, V>,
    old: Node<'g, Leaf<K, V>>,
    values: impl Iterator<Item = V>,
) {
    let values: SmallVec<[V; SCANNED]> = values.collect();
    let capacity = (values.len() + values.len() / 4).next_power_of_two();
    let positions = (capacity > SCANNED).then(|| values.iter().copied().zip(0..).collect());
    let new = stripe.replace(old, old.successor(&values, capacity));
    if old.capacity() > SCANNED {
        stripe.crowds.remove(&old.address());
        stripe.crowd_capacity -= old.capacity();
    }
    match positions {
        Some(positions) => {
            stripe.crowds.insert(new.address(), positions);
            stripe.crowd_capacity += capacity;
        }
        None if stripe.crowds.len() * 4 < stripe.crowds.capacity() => stripe.crowds.shrink_to_fit(),
        None => {}
    }
}
