//! The waiting copies, in order.
//!
//! A delivery's cost is mostly the cache lines that pass between the publisher's core and the
//! subscriber's. So a usual copy is packed into 16 bytes of a ring. Copies move to a roomier
//! [`Lane`] only when one has to leave out of order.

use std::collections::VecDeque;
use std::sync::Arc;

use super::lane::Lane;
use super::ring::Ring;
use super::superseded::Superseded;
use crate::effects::buffer::Effects;
use crate::types::entry::{Entry, Source};
use crate::types::envelope::Envelope;
use crate::types::message::QoS;
use crate::types::subscription::SubscriptionId;

/// A drained ring gives its memory back at once if it has room for more copies than this.
const KEPT_CAPACITY: usize = 1024;

pub(super) struct Queue<P> {
    ring: Ring<Packed<P>>,
    /// The number that the next copy takes. Those in the ring lead up to it without a gap.
    end: u64,
    side: Option<Box<Side<P>>>,
}

pub(super) struct Packed<P> {
    pub(super) envelope: Envelope<P>,
    id: Option<SubscriptionId>,
    qos: QoS,
    retain: bool,
    is_timed: bool,
    has_source: bool,
}

impl<P> Packed<P> {
    #[inline(always)]
    pub(super) fn is_reliable(&self) -> bool {
        self.qos != QoS::AtMostOnce
    }

    /// As [`Entry::size`], for a usual copy.
    #[inline(always)]
    pub(super) fn size(&self) -> usize {
        self.envelope.size + size_of_val(self.id.as_slice())
    }

    /// What builds a usual copy's twin, given its place.
    #[inline(always)]
    pub(super) fn twin(&self) -> impl FnOnce(u64) -> Entry<P> + use<P> {
        let (envelope, Self { id, qos, retain, .. }) = (self.envelope.clone(), self);
        let (id, qos, retain) = (*id, *qos, *retain);
        move |place| Entry {
            envelope,
            source: None,
            place,
            id,
            qos,
            retain,
            is_timed: false,
            moves: 0,
        }
    }

    #[inline(always)]
    fn unpack(self, place: u64, source: impl FnOnce() -> Option<(Arc<Source>, u8)>) -> Entry<P> {
        let Self { envelope, id, qos, retain, is_timed, has_source } = self;
        let (source, moves) = if has_source { source().unzip() } else { (None, None) };
        Entry { envelope, source, place, id, qos, retain, is_timed, moves: moves.unwrap_or(0) }
    }
}

struct Side<P> {
    /// The copies ahead of the ring.
    lane: Lane<Entry<P>>,
    /// For each copy in the ring that has a source, that and its count of moves.
    sources: VecDeque<(Arc<Source>, u8)>,
    /// No copy before this number is at QoS 0.
    qos_0_from: u64,
    superseded: Option<Box<Superseded>>,
}

impl<P> Queue<P> {
    pub(super) fn new() -> Self {
        Self { ring: Ring::EMPTY, end: 0, side: None }
    }

    /// The number that the next copy takes.
    #[inline]
    pub(super) fn end(&self) -> u64 {
        self.end
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.ring.len() == 0 && self.side.as_ref().is_none_or(|side| side.lane.len() == 0)
    }

    /// Where the next copy goes, unless the ring wraps or moves.
    #[inline]
    pub(super) fn tail_address(&self) -> usize {
        self.ring.tail_address()
    }

    /// Where the ring's first copy and its message are.
    #[inline]
    pub(super) fn first_addresses(&self) -> [usize; 2] {
        let addresses =
            |first: &Packed<P>| [std::ptr::from_ref(first).addr(), first.envelope.address()];
        self.ring.as_slices().0.first().map_or([0; 2], addresses)
    }

    #[inline(always)]
    pub(super) fn push(&mut self, entry: Entry<P>) {
        let Entry { envelope, source, id, qos, retain, is_timed, moves, .. } = entry;
        let has_source = source.is_some();
        self.ring.push(|| Packed { envelope, id, qos, retain, is_timed, has_source });
        self.end += 1;
        if let Some(source) = source {
            self.side().sources.push_back((source, moves));
        }
    }

    #[inline(always)]
    pub(super) fn push_usual(
        &mut self,
        envelope: Envelope<P>,
        id: Option<SubscriptionId>,
        qos: QoS,
        retain: bool,
    ) {
        let build =
            move || Packed { envelope, id, qos, retain, is_timed: false, has_source: false };
        self.ring.push(build);
        self.end += 1;
    }

    /// Some of the copies at the front that have no source, deadline or timing: up to `limit`, and none from
    /// the number `stop` on.
    #[inline(always)]
    pub(super) fn usual(&self, limit: usize, stop: u64) -> impl Iterator<Item = &Packed<P>> {
        let has_lane = self.side.as_ref().is_some_and(|side| side.lane.len() > 0);
        let before_stop = stop.saturating_sub(self.end - self.ring.len() as u64);
        let limit = if has_lane { 0 } else { before_stop.min(limit as u64) as usize };
        let is_usual =
            |it: &&Packed<P>| !(it.is_timed | it.has_source) && it.envelope.deadline.is_none();
        self.ring.as_slices().0.iter().take(limit).take_while(is_usual)
    }

    /// Takes this many of the [usual](Self::usual) copies, which have no places.
    #[inline(always)]
    pub(super) fn pop_usual(&mut self, count: usize) -> impl Iterator<Item = Entry<P>> {
        // A range tells a `Vec` its exact length, so that each is written straight into it.
        (0..count).map(|_| self.ring.pop_front().expect("it has that many").unpack(0, || None))
    }

    /// The first copy, if `wanted` says so given its number and its message.
    #[inline(always)]
    pub(super) fn pop_front_if(
        &mut self,
        wanted: impl FnOnce(u64, &Envelope<P>) -> bool,
        effects: &mut Effects<'_, P>,
    ) -> Option<Entry<P>> {
        if let Some(side) = &mut self.side
            && let Some((place, first)) = side.lane.first()
        {
            return if wanted(place, &first.envelope) { side.remove(place, effects) } else { None };
        }
        self.pop_ring_if(wanted)
    }

    pub(super) fn pop_oldest(&mut self, effects: &mut Effects<'_, P>) -> Option<Entry<P>> {
        self.pop_front_if(|_, _| true, effects)
    }

    /// Has the next copy take this number, if it is a later one.
    pub(super) fn skip_to(&mut self, place: u64, effects: &mut Effects<'_, P>) {
        if place > self.end && self.ring.len() > 0 {
            self.unpack_all(effects);
        }
        self.end = self.end.max(place);
    }

    /// Its number is not used again.
    pub(super) fn pop_newest(&mut self, effects: &mut Effects<'_, P>) -> Option<Entry<P>> {
        let side = self.unpack_all(effects);
        side.remove(side.lane.last_number()?, effects)
    }

    pub(super) fn remove(&mut self, place: u64, effects: &mut Effects<'_, P>) -> Option<Entry<P>> {
        self.unpack_all(effects).remove(place, effects)
    }

    /// For a queue that has a copy at QoS 0. With none, it would unpack the whole ring.
    pub(super) fn pop_oldest_qos_0(&mut self, effects: &mut Effects<'_, P>) -> Option<Entry<P>> {
        if let Some(side) = &mut self.side {
            let found = side.lane.since(side.qos_0_from).find(|entry| !entry.is_reliable());
            if let Some(place) = found.map(|entry| entry.place) {
                side.qos_0_from = place + 1;
                return side.remove(place, effects);
            }
            side.qos_0_from = self.end - self.ring.len() as u64;
        }
        loop {
            let entry = self.pop_ring_if(|_, _| true)?;
            if !entry.is_reliable() {
                return Some(entry);
            }
            self.side().lane.push(entry.place, || entry, effects);
        }
    }

    /// The oldest copy that has a newer one on its topic.
    pub(super) fn pop_superseded(&mut self, effects: &mut Effects<'_, P>) -> Option<Entry<P>> {
        let side = self.unpack_all(effects);
        let place = side.superseded.get_or_insert_default().take_oldest(&side.lane)?;
        side.remove(place, effects)
    }

    /// Removes the copies of the messages that are `unwanted`.
    pub(super) fn remove_where(
        &mut self,
        unwanted: impl Fn(&Envelope<P>) -> bool,
        effects: &mut Effects<'_, P>,
    ) -> Vec<Entry<P>> {
        let first = || self.pop_front_if(|_, first| unwanted(first), effects);
        let mut removed = Vec::from_iter(std::iter::from_fn(first));
        if self.messages().any(&unwanted) {
            let side = self.unpack_all(effects);
            let found = side.lane.since(0).filter(|entry| unwanted(&entry.envelope));
            let places = Vec::from_iter(found.map(|entry| entry.place));
            removed.extend(places.into_iter().filter_map(|place| side.remove(place, effects)));
        }
        removed
    }

    /// The message of each copy.
    pub(super) fn messages(&self) -> impl Iterator<Item = &Envelope<P>> {
        let lane = self.side.iter().flat_map(|side| side.lane.since(0));
        lane.map(|entry| &entry.envelope).chain(self.ring.iter().map(|packed| &packed.envelope))
    }

    /// The copies from `place` on, in order.
    pub(super) fn since(&self, place: u64) -> Vec<Entry<P>> {
        let lane = self.side.iter().flat_map(|side| side.lane.since(place));
        let mut entries = Vec::from_iter(lane.cloned());
        let (in_lane, mut sources) =
            (entries.len(), self.side.iter().flat_map(|side| &side.sources).cloned());
        entries.extend(self.ring.iter().rev().zip((place..self.end).rev()).map(
            |(packed, place)| {
                let packed = Packed { envelope: packed.envelope.clone(), ..*packed };
                packed.unpack(place, || sources.next_back())
            },
        ));
        entries[in_lane..].reverse();
        entries
    }

    /// Gives back the memory of a burst that has passed.
    #[inline]
    pub(super) fn trim(&mut self) {
        if self.ring.trim(KEPT_CAPACITY) {
            self.side.iter_mut().for_each(|side| side.sources.shrink_to_fit());
        }
    }

    /// For a queue that is empty.
    pub(super) fn free(&mut self) {
        (self.ring, self.side) = (Ring::EMPTY, None);
    }

    #[inline(always)]
    fn pop_ring_if(&mut self, wanted: impl FnOnce(u64, &Envelope<P>) -> bool) -> Option<Entry<P>> {
        let place = self.end - self.ring.len() as u64;
        self.ring.as_slices().0.first().filter(|first| wanted(place, &first.envelope))?;
        let packed = self.ring.pop_front()?;
        Some(packed.unpack(place, || self.side.as_mut()?.sources.pop_front()))
    }

    fn side(&mut self) -> &mut Side<P> {
        self.side.get_or_insert_with(|| {
            let (lane, sources) = Default::default();
            Box::new(Side { lane, sources, qos_0_from: 0, superseded: None })
        })
    }

    /// Moves the whole ring to the lane.
    #[cold]
    fn unpack_all(&mut self, effects: &mut Effects<'_, P>) -> &mut Side<P> {
        while let Some(entry) = self.pop_ring_if(|_, _| true) {
            self.side().lane.push(entry.place, || entry, effects);
        }
        self.trim();
        self.side()
    }
}

impl<P> Side<P> {
    #[inline(never)]
    fn remove(&mut self, place: u64, effects: &mut Effects<'_, P>) -> Option<Entry<P>> {
        let entry = self.lane.remove(place, effects);
        self.superseded.take_if(|_| self.lane.len() == 0);
        entry
    }
}
