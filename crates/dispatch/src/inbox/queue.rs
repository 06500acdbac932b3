//! The waiting copies, in order, with the next one to evict always at hand.
//!
//! What a delivery costs is mostly the cache lines that pass between the publisher's core and the
//! subscriber's. So a usual copy is packed into 16 bytes, and the rest is kept out of its way.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::ranked::Ranked;
use crate::entry::{Entry, Via};
use crate::envelope::Envelope;
use crate::{DropReason, Overflow, QoS, SubscriptionId};

/// Under a policy that evicts, copies are ranked once this many wait. A subscriber that keeps up
/// then pays nothing, and no one publish ranks a whole inbox.
const UNRANKED: usize = 32;

/// A drained queue gives its memory back at once if it has room for more copies than this.
const KEPT_CAPACITY: usize = 1024;

impl Overflow {
    /// Whether a copy that waits may have to make way for one that arrives.
    #[inline]
    pub(super) fn evicts(self) -> bool {
        matches!(self, Self::DropOldest | Self::KeepLatest)
    }
}

pub(super) struct Queue<P> {
    newer: VecDeque<Packed<P>>,
    /// The place that the next copy takes. Those in `newer` lead up to it without a gap.
    end: u64,
    side: Option<Box<Side<P>>>,
}

struct Packed<P> {
    envelope: Arc<Envelope<P>>,
    id: Option<SubscriptionId>,
    qos: QoS,
    retain: bool,
    is_timed: bool,
    has_via: bool,
}

struct Side<P> {
    /// The copies ahead of `newer`.
    older: Ranked<P>,
    /// For each copy in `newer` that has a via, that and its count of moves.
    vias: VecDeque<(Arc<Via>, u8)>,
}

impl<P> Packed<P> {
    #[inline(always)]
    fn unpack(self, place: u64, via: impl FnOnce() -> Option<(Arc<Via>, u8)>) -> Entry<P> {
        let Self { envelope, id, qos, retain, is_timed, has_via } = self;
        let (via, moves) = if has_via { via().unzip() } else { (None, None) };
        Entry { envelope, via, place, id, qos, retain, is_timed, moves: moves.unwrap_or(0) }
    }
}

impl<P> Queue<P> {
    pub(super) fn new() -> Self {
        Self { newer: VecDeque::new(), end: 0, side: None }
    }

    /// The place that the next copy takes.
    #[inline]
    pub(super) fn end(&self) -> u64 {
        self.end
    }

    /// Where the next copy goes, unless the ring wraps or moves.
    #[inline]
    pub(super) fn tail_address(&self) -> usize {
        self.newer.back().map_or(0, |last| std::ptr::from_ref(last).wrapping_add(1).addr())
    }

    #[inline(always)]
    pub(super) fn push(&mut self, entry: Entry<P>, policy: Overflow) {
        let Entry { envelope, via, id, qos, retain, is_timed, moves, .. } = entry;
        self.newer.push_back(Packed {
            envelope,
            id,
            qos,
            retain,
            is_timed,
            has_via: via.is_some(),
        });
        self.end += 1;
        if let Some(via) = via {
            self.side().vias.push_back((via, moves));
        }
        if policy.evicts() && self.newer.len() > UNRANKED {
            self.rank(policy);
        }
    }

    /// The first copy, if `wanted` says so given its place and its message.
    #[inline(always)]
    pub(super) fn pop_front_if(
        &mut self,
        wanted: impl FnOnce(u64, &Envelope<P>) -> bool,
    ) -> Option<Entry<P>> {
        if let Some(side) = &mut self.side
            && let Some(first) = side.older.first()
        {
            return wanted(first.place, &first.envelope)
                .then_some(first.place)
                .and_then(|place| side.older.remove(place));
        }
        self.pop_newer_if(wanted)
    }

    /// Removes the copy that `policy` values least, and says why it would go.
    pub(super) fn evict(&mut self, policy: Overflow) -> Option<(Entry<P>, DropReason)> {
        if policy.evicts() {
            self.rank(policy);
        } else if let Some(packed) = self.newer.pop_back() {
            self.end -= 1;
            let entry = packed.unpack(self.end, || self.side.as_mut()?.vias.pop_back());
            return Some((entry, DropReason::InboxFull));
        }
        let older = &mut self.side.as_mut()?.older;
        let is_superseded = policy == Overflow::KeepLatest && !older.expendable.is_empty();
        let reason = if is_superseded { DropReason::Superseded } else { DropReason::InboxFull };
        let place = match policy.evicts() {
            true => older.expendable.keys().chain(older.kept.keys()).next(),
            false => older.ranks().into_iter().filter_map(|rank| rank.keys().next_back()).max(),
        };
        older.remove(*place?).map(|entry| (entry, reason))
    }

    /// Removes the copies of the messages that are `unwanted`.
    pub(super) fn remove_where(
        &mut self,
        policy: Overflow,
        unwanted: impl Fn(&Envelope<P>) -> bool,
    ) -> Vec<Entry<P>> {
        let mut removed =
            Vec::from_iter(std::iter::from_fn(|| self.pop_front_if(|_, first| unwanted(first))));
        if self.messages().any(&unwanted) {
            self.rank(policy);
            let older = &mut self.side().older;
            let all = older.ranks().into_iter().flat_map(BTreeMap::values);
            let places = Vec::from_iter(
                all.filter(|entry| unwanted(&entry.envelope)).map(|entry| entry.place),
            );
            removed.extend(places.into_iter().filter_map(|place| older.remove(place)));
        }
        removed
    }

    /// The message of each copy, in no set order.
    pub(super) fn messages(&self) -> impl Iterator<Item = &Envelope<P>> {
        let older = self.side.iter().flat_map(|side| side.older.ranks()).flat_map(BTreeMap::values);
        older.map(|entry| &*entry.envelope).chain(self.newer.iter().map(|packed| &*packed.envelope))
    }

    /// The copies from `place` on, in order.
    pub(super) fn since(&self, place: u64) -> Vec<Entry<P>> {
        let mut vias = self.side.iter().flat_map(|side| &side.vias).cloned();
        let newer = self.newer.iter().rev().zip((place..self.end).rev()).map(|(packed, place)| {
            Packed { envelope: Arc::clone(&packed.envelope), ..*packed }
                .unpack(place, || vias.next_back())
        });
        let older = self.side.iter().flat_map(|side| side.older.ranks());
        let older = older.flat_map(|rank| rank.range(place..).map(|(_, entry)| entry.clone()));
        let mut entries = Vec::from_iter(newer.chain(older));
        entries.sort_by_key(|entry| entry.place);
        entries
    }

    /// Gives back the room of a burst that has passed.
    #[inline]
    pub(super) fn trim(&mut self) {
        if self.newer.is_empty() {
            // The next copy then goes to the start of the buffer, which is the likeliest to be cached.
            self.newer.clear();
        }
        if self.newer.capacity() > KEPT_CAPACITY.max(self.newer.len() * 8) {
            self.newer.shrink_to(self.newer.len() * 2);
            self.side.iter_mut().for_each(|side| side.vias.shrink_to_fit());
        }
    }

    /// For a queue that is empty.
    pub(super) fn free(&mut self) {
        (self.newer, self.side) = (VecDeque::new(), None);
    }

    #[inline]
    fn start(&self) -> u64 {
        self.end - self.newer.len() as u64
    }

    #[inline(always)]
    fn pop_newer_if(&mut self, wanted: impl FnOnce(u64, &Envelope<P>) -> bool) -> Option<Entry<P>> {
        let place = self.start();
        let packed = self.newer.pop_front_if(|packed| wanted(place, &packed.envelope))?;
        Some(packed.unpack(place, || self.side.as_mut()?.vias.pop_front()))
    }

    fn side(&mut self) -> &mut Side<P> {
        self.side
            .get_or_insert_with(|| Box::new(Side { older: Ranked::new(), vias: VecDeque::new() }))
    }

    #[cold]
    fn rank(&mut self, policy: Overflow) {
        while let Some(entry) = self.pop_newer_if(|_, _| true) {
            self.side().older.insert(entry, policy);
        }
        self.trim();
    }
}
