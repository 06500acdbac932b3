//! The leaves that a walk has found, in a list for each name.

use smallvec::SmallVec;

use super::GROUP;
use crate::raw::{self, Appender, Borrowing, Values};

/// Ends a name's list of hits.
const NO_HIT: u32 = u32::MAX;

#[derive(Clone, Copy)]
struct Hit<'g, V> {
    values: Values<'g, V>,
    /// The name's next hit.
    next: u32,
}

/// What each name of a group has matched.
pub(crate) struct Hits<'g, V> {
    hits: SmallVec<[Hit<'g, V>; 128]>,
    firsts: [u32; GROUP],
}

impl<'g, V: Copy> Hits<'g, V> {
    #[inline(always)]
    pub(super) fn new() -> Self {
        Self { hits: SmallVec::new(), firsts: [NO_HIT; GROUP] }
    }

    /// For hits that are empty so far.
    #[inline(always)]
    pub(super) fn adding(&mut self) -> Found<'_, 'g, V> {
        Found { hits: Appender::new(&mut self.hits), firsts: &mut self.firsts, count: 0 }
    }

    /// The leaves that match the name at this index.
    #[inline(always)]
    pub(crate) fn leaves(&self, name: usize) -> impl Iterator<Item = Values<'g, V>> {
        let (hits, mut next) = (&self.hits[..], self.firsts[name]);
        std::iter::from_fn(move || {
            let hit = hits.get(next as usize)?;
            next = hit.next;
            Some(hit.values)
        })
    }

    #[inline(always)]
    pub(crate) fn values(&self, name: usize) -> impl Iterator<Item = V> {
        self.leaves(name).flat_map(Values::iter)
    }
}

impl<V: Copy> Borrowing for Hits<'static, V> {
    type For<'g> = Hits<'g, V>;

    #[inline(always)]
    fn empty(&mut self) {
        raw::recycle(&mut self.hits);
        self.firsts = [NO_HIT; GROUP];
    }
}

/// Adds to [`Hits`].
pub(super) struct Found<'a, 'g, V: Copy> {
    hits: Appender<'a, [Hit<'g, V>; 128]>,
    firsts: &'a mut [u32; GROUP],
    count: u32,
}

impl<'g, V: Copy> Found<'_, 'g, V> {
    #[inline(always)]
    pub(super) fn add(&mut self, name: u8, values: Values<'g, V>) {
        let next = std::mem::replace(&mut self.firsts[usize::from(name) % GROUP], self.count);
        self.hits.push(Hit { values, next });
        self.count += 1;
    }
}
