//! Copies in the order of their numbers, any of which can leave in amortized constant time.

use std::collections::VecDeque;

use super::deque::push_in_place;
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
    #[inline(always)]
    pub(super) fn push<P>(
        &mut self,
        number: u64,
        copy: impl FnOnce() -> T,
        effects: &mut Effects<'_, P>,
    ) {
        push_in_place(&mut self.slots, || (number, Some(copy())));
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
        self.close_gaps();
        Some(copy)
    }

    /// Takes the first few, for a caller that has found them by [`front`](Self::front).
    #[inline(always)]
    pub(super) fn take_front<P>(
        &mut self,
        count: usize,
        mut take: impl FnMut(T),
        effects: &mut Effects<'_, P>,
    ) {
        for _ in 0..count {
            if let Some((_, Some(copy))) = self.slots.pop_front() {
                take(copy);
            }
        }
        self.len -= count;
        effects.released += count * Self::COST;
        self.close_gaps();
    }

    /// The copies and their numbers, up to the first gap.
    #[inline(always)]
    pub(super) fn front(&self) -> impl Iterator<Item = (u64, &T)> {
        self.slots.iter().map_while(|(number, copy)| Some((*number, copy.as_ref()?)))
    }

    #[inline]
    fn close_gaps(&mut self) {
        while self.slots.pop_front_if(|(_, copy)| copy.is_none()).is_some() {}
        while self.slots.pop_back_if(|(_, copy)| copy.is_none()).is_some() {}
        if self.slots.capacity() > 64.max(self.len * 4) || self.slots.len() > self.len * 2 {
            self.compact();
        }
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
