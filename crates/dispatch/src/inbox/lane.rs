//! Copies in the order of their numbers, any of which can leave in amortized constant time.

use std::collections::VecDeque;

use crate::effects::buffer::Effects;
use crate::types::entry::COPY_COST;
use crate::types::heap;

/// A copy that leaves from the middle leaves a gap, until the gaps are half of the lane.
pub(super) struct Lane<T> {
    /// Neither end is a gap.
    slots: VecDeque<(u64, Option<T>)>,
    len: usize,
}

impl<T> Default for Lane<T> {
    fn default() -> Self {
        Self { slots: VecDeque::new(), len: 0 }
    }
}

impl<T> Lane<T> {
    /// What a copy takes here beyond what it is counted for in the queue's ring.
    const COST: usize = heap::element::<(u64, Option<T>)>() - COPY_COST;

    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// For a number above all that it has.
    #[inline]
    pub(super) fn push<P>(&mut self, number: u64, copy: T, effects: &mut Effects<'_, P>) {
        self.slots.push_back((number, Some(copy)));
        self.len += 1;
        effects.charged += Self::COST;
    }

    #[inline]
    pub(super) fn first(&self) -> Option<(u64, &T)> {
        self.slots.front().and_then(|(number, copy)| Some((*number, copy.as_ref()?)))
    }

    pub(super) fn last_number(&self) -> Option<u64> {
        self.slots.back().map(|&(number, _)| number)
    }

    pub(super) fn get(&self, number: u64) -> Option<&T> {
        self.slots[self.search(number).ok()?].1.as_ref()
    }

    pub(super) fn get_mut(&mut self, number: u64) -> Option<&mut T> {
        let position = self.search(number).ok()?;
        self.slots[position].1.as_mut()
    }

    /// The copies from `number` on.
    pub(super) fn since(&self, number: u64) -> impl Iterator<Item = &T> {
        let start = self.search(number).unwrap_or_else(|next| next);
        self.slots.range(start..).filter_map(|(_, copy)| copy.as_ref())
    }

    #[inline]
    pub(super) fn remove<P>(&mut self, number: u64, effects: &mut Effects<'_, P>) -> Option<T> {
        let position = self.search(number).ok()?;
        let copy = self.slots[position].1.take()?;
        self.len -= 1;
        effects.released += Self::COST;
        while self.slots.pop_front_if(|(_, copy)| copy.is_none()).is_some() {}
        while self.slots.pop_back_if(|(_, copy)| copy.is_none()).is_some() {}
        if self.slots.capacity() > 64.max(self.len * 4) || self.slots.len() > self.len * 2 {
            self.compact();
        }
        Some(copy)
    }

    #[cold]
    fn compact(&mut self) {
        self.slots.retain(|(_, copy)| copy.is_some());
        self.slots.shrink_to(64.max(self.len * 2));
    }

    /// Numbers mostly run on without a break, so the first guess is mostly right.
    #[inline]
    fn search(&self, number: u64) -> Result<usize, usize> {
        let guess = number.wrapping_sub(self.slots.front().map_or(0, |first| first.0)) as usize;
        if self.slots.get(guess).is_some_and(|slot| slot.0 == number) {
            return Ok(guess);
        }
        self.slots.binary_search_by_key(&number, |slot| slot.0)
    }
}
