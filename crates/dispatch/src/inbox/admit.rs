//! Copies coming in, and what a full inbox does about them.
//!
//! A copy's message is [held](Effects::hold) before it is offered. The inbox releases it, whether
//! it queues the copy or not.

use super::pace::Load;
use super::state::{AttachState, Inbox};
use crate::effects::buffer::Effects;
use crate::journal::key::Stage;
use crate::types::clock::Second;
use crate::types::dropped::Addressee;
use crate::types::entry::Entry;
use crate::types::envelope::Envelope;
use crate::types::error::SessionEnded;
use crate::types::keys::SessionKey;
use crate::types::message::QoS;
use crate::types::options::Overflow;
use crate::types::route::Route;
use crate::types::stats::DropReason;

/// The most copies that one arrival evicts. An inbox that stalls far above its limit gets down to
/// it over several.
const MOST_EVICTIONS: usize = 1 << 16;

impl<P> Inbox<P> {
    /// Queues the copy for one subscription if that is all there is to do, and says whether it did:
    /// its message has no deadline, and the inbox stays short of any limit that slows a publisher.
    /// The copy takes the reference that `share` gives, and the caller charges [`COPY_COST`](crate::types::entry::COPY_COST) for it.
    ///
    /// Apart from [`push`](Self::push), so that the usual copy is built in registers.
    #[inline(always)]
    pub(crate) fn push_usual(
        &mut self,
        envelope: &Envelope<P>,
        share: impl FnOnce() -> Envelope<P>,
        route: Route,
        effects: &mut Effects<'_, P>,
    ) -> bool {
        let size = envelope.size + size_of_val(route.id().as_slice());
        let load = Load { copies: self.len as usize + 1, bytes: self.bytes + size };
        let percent = u64::from(self.options.soft_percent);
        let is_usual = route.session() == self.key
            && (!self.is_lasting || envelope.qos == QoS::AtMostOnce)
            && load.copies as u64 * 100 <= u64::from(self.options.messages) * percent
            && load.bytes as u64 <= self.options.bytes as u64 / 128 * percent
            && load.weight() <= effects.fair_share;
        if is_usual {
            let (qos, retain) =
                (envelope.qos.min(route.qos()), envelope.retain && route.keeps_retain());
            self.queue.push_usual(share(), route.id(), qos, retain);
            self.add_load(size, qos != QoS::AtMostOnce);
            self.mark_active(effects);
            self.wake_receiver(effects);
        }
        is_usual
    }

    /// Queues a copy for `session`, or counts it as dropped. Says whether it was queued.
    pub(crate) fn push(
        &mut self,
        session: SessionKey,
        entry: Entry<P>,
        effects: &mut Effects<'_, P>,
    ) -> bool {
        if session != self.key {
            effects.release(&entry.envelope);
            effects.discard(entry, DropReason::SessionEnded, || Addressee::session(session));
        } else if entry.envelope.is_immediate() && self.state == AttachState::Detached {
            effects.release(&entry.envelope);
            self.count_drop(entry, DropReason::Expired, effects);
        } else if self.make_room(entry.size(), effects) {
            self.enqueue(entry, effects);
            return true;
        } else {
            return self.overflow(entry, effects);
        }
        false
    }

    #[inline(always)]
    pub(super) fn enqueue(&mut self, entry: Entry<P>, effects: &mut Effects<'_, P>) {
        if let Some(deadline) = &entry.envelope.deadline {
            self.first_expiry = self.first_expiry.min(deadline.second);
        }
        self.count_in(&entry, effects);
        self.note_copy(Stage::Waiting, self.end(), &entry, effects);
        self.queue.push(entry);
        self.wake_receiver(effects);
    }

    #[inline]
    fn fits(&self, size: usize) -> bool {
        let takes_any_size = || {
            self.len == 0
                || self.options.overflow == Overflow::Backpressure
                    && !self.is_past(self.options.soft_percent)
        };
        self.len < self.options.messages
            && (self.bytes + size <= self.options.bytes || takes_any_size())
    }

    /// Whether a copy fits, if need be in place of expired ones at the front.
    #[inline]
    pub(super) fn make_room(&mut self, size: usize, effects: &mut Effects<'_, P>) -> bool {
        self.fits(size) || self.first_expiry != Second::NEVER && self.fits_later(size, effects)
    }

    #[cold]
    fn fits_later(&mut self, size: usize, effects: &mut Effects<'_, P>) -> bool {
        let (now, len) = (effects.now(), self.len);
        let has_expired = |_, first: &Envelope<P>| first.has_waited_too_long(|| now);
        while let Some(entry) = self.queue.pop_front_if(has_expired, effects) {
            self.discard((Stage::Waiting, entry), DropReason::Expired, effects);
        }
        if self.len < len {
            self.announce_room(effects);
        }
        self.fits(size)
    }

    fn is_over_limit(&self) -> bool {
        self.len > self.options.messages || self.bytes > self.options.bytes && self.len > 1
    }

    /// Whether a copy would fit if it evicted all that it may.
    fn could_fit(&self, entry: &Entry<P>) -> bool {
        let evicts_only_qos_0 = self.protects(true)
            || !entry.is_reliable() && self.options.overflow != Overflow::KeepLatest;
        let (staying, bytes) = match &self.extras {
            _ if evicts_only_qos_0 => (self.reliable_len as usize, self.reliable_bytes),
            Some(extras) => (extras.held.len(), extras.held.bytes()),
            None => (0, 0),
        };
        staying < self.options.messages as usize
            && (staying == 0 || bytes + entry.size() <= self.options.bytes)
    }

    #[cold]
    fn overflow(&mut self, entry: Entry<P>, effects: &mut Effects<'_, P>) -> bool {
        self.review_pace(effects);
        let (place, evicts) = (self.end(), self.options.overflow.evicts());
        if !(self.protects(entry.is_reliable()) || evicts && self.could_fit(&entry)) {
            return self.refuse(entry, effects);
        }
        self.enqueue(entry, effects);
        for _ in 0..MOST_EVICTIONS {
            if !self.is_over_limit() || self.protects(false) {
                break;
            }
            let Some((entry, reason)) = self.pop_least_valued(effects) else { break };
            if entry.place == place {
                return self.evict(entry, reason, effects);
            }
            self.evict(entry, reason, effects);
        }
        true
    }

    /// Turns an arrival away, and says whether it is kept as its topic's value all the same.
    fn refuse(&mut self, entry: Entry<P>, effects: &mut Effects<'_, P>) -> bool {
        self.disconnect_if_asked(effects);
        if self.must_keep(&entry, self.end()) {
            // It needs a number, to keep its order.
            self.enqueue(entry, effects);
            let entry = self.queue.pop_newest(effects).expect("it was queued just now");
            return self.evict(entry, DropReason::InboxFull, effects);
        }
        self.mark_active(effects);
        effects.release(&entry.envelope);
        self.count_drop(entry, DropReason::InboxFull, effects);
        false
    }

    /// Takes the waiting copy that its policy values least off the queue, unless it protects them all.
    pub(super) fn pop_least_valued(
        &mut self,
        effects: &mut Effects<'_, P>,
    ) -> Option<(Entry<P>, DropReason)> {
        let has_qos_0 = self.len > self.reliable_len;
        let entry = match self.options.overflow {
            _ if self.protects(true) && self.reliable_len > 0 => {
                if has_qos_0 {
                    self.queue.pop_oldest_qos_0(effects)
                } else {
                    None
                }
            }
            Overflow::KeepLatest => match self.queue.pop_superseded(effects) {
                Some(entry) => return Some((entry, DropReason::Superseded)),
                None => self.queue.pop_oldest(effects),
            },
            Overflow::DropOldest | Overflow::Reliable => match has_qos_0 {
                true => self.queue.pop_oldest_qos_0(effects),
                false => self.queue.pop_oldest(effects),
            },
            Overflow::DropNewest | Overflow::Disconnect | Overflow::Backpressure => {
                self.queue.pop_newest(effects)
            }
        };
        entry.map(|entry| (entry, DropReason::InboxFull))
    }

    /// Drops a copy that has left the queue, unless it is kept as its topic's value. Says which.
    pub(super) fn evict(
        &mut self,
        entry: Entry<P>,
        reason: DropReason,
        effects: &mut Effects<'_, P>,
    ) -> bool {
        if !self.must_keep(&entry, entry.place) {
            self.discard((Stage::Waiting, entry), reason, effects);
            return false;
        }
        self.remove_load(entry.size(), entry.is_reliable());
        for replaced in self.strained().kept.insert(entry, effects) {
            self.add_load(replaced.size(), replaced.is_reliable());
            self.discard((Stage::Waiting, replaced), DropReason::Superseded, effects);
        }
        true
    }

    /// Drops a copy that has been counted in, and has left this stage.
    pub(super) fn discard(
        &mut self,
        (stage, entry): (Stage, Entry<P>),
        reason: DropReason,
        effects: &mut Effects<'_, P>,
    ) {
        self.note_gone(stage, &entry, effects);
        self.count_out(&entry, effects);
        self.count_drop(entry, reason, effects);
    }

    /// A named policy drops what it says it does, except a value that a replay skipped because it
    /// was to arrive live.
    fn must_keep(&self, entry: &Entry<P>, place: u64) -> bool {
        entry.envelope.version > 0
            && entry.envelope.is_stored()
            && entry.group().is_none()
            && (self.options.overflow == Overflow::Reliable
                || self.replays().is_some_and(|replays| replays.may_have_skipped(place)))
    }

    /// To be called when the inbox has lost a copy for want of room.
    pub(super) fn disconnect_if_asked(&mut self, effects: &mut Effects<'_, P>) {
        if self.options.overflow == Overflow::Disconnect && self.state == AttachState::Attached {
            self.set_state(AttachState::Failed(SessionEnded::Overflowed), effects);
            effects.tally.overflow_disconnects.add(1);
        }
    }
}
