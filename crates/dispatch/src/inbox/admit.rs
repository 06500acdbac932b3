//! Copies coming in, and what a full inbox does about them.

use std::sync::Arc;

use event_listener::Event;

use super::{Inbox, Link};
use crate::clock::Second;
use crate::effects::Effects;
use crate::entry::Entry;
use crate::envelope::Envelope;
use crate::route::Route;
use crate::{DropReason, Overflow, SessionKey};

impl<P> Inbox<P> {
    /// Queues the copy for one subscription if that is all there is to do, and says whether it did.
    ///
    /// Apart from [`push`](Self::push), so that the usual copy is built in registers.
    #[inline(always)]
    pub(crate) fn push_usual(
        &mut self,
        envelope: &Arc<Envelope<P>>,
        route: Route,
        effects: &mut Effects<'_, P>,
    ) -> bool {
        let size = envelope.size + size_of_val(route.id().as_slice());
        let is_usual = route.session() == self.key && self.fits(size);
        if is_usual {
            self.enqueue(Entry::new(envelope, route), effects);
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
            effects.discard(entry, DropReason::SessionEnded);
            return false;
        }
        if !self.make_room(entry.size(), effects) {
            return self.overflow(entry, effects);
        }
        self.enqueue(entry, effects);
        true
    }

    /// Asks the publisher of the copies just pushed for `session` to wait, if it should.
    #[inline]
    pub(crate) fn press(&mut self, session: SessionKey, effects: &mut Effects<'_, P>) {
        if self.is_pressing() && session == self.key {
            effects.press(self.extras().pressed.get_or_insert_default().listen());
        }
    }

    /// If it is past its soft limit, says so, and will notify a group's publishers of its relief.
    pub(crate) fn press_group(&mut self, publishers: &Arc<Event>) -> bool {
        let is_pressing = self.is_pressing();
        if is_pressing
            && !self.extras().pressed_groups.iter().any(|known| Arc::ptr_eq(known, publishers))
        {
            self.extras().pressed_groups.push(Arc::clone(publishers));
        }
        is_pressing
    }

    /// Whether a copy of this size would be queued, and cost no other copy its place.
    pub(crate) fn can_take(&mut self, size: usize, effects: &mut Effects<'_, P>) -> bool {
        self.link != Link::Overflowed && self.make_room(size, effects)
    }

    /// Whether it can take a copy of this size, and is not holding up publishers.
    pub(crate) fn has_room(&mut self, size: usize, effects: &mut Effects<'_, P>) -> bool {
        self.can_take(size, effects) && !self.is_pressing()
    }

    #[inline(always)]
    pub(super) fn enqueue(&mut self, entry: Entry<P>, effects: &mut Effects<'_, P>) {
        if let Some(deadline) = &entry.envelope.deadline {
            self.first_expiry = self.first_expiry.min(deadline.second);
        }
        self.count_in(&entry, effects);
        self.queue.push(entry, self.options.overflow);
        effects.wake(self.waker.take_if(|_| self.wants_copies));
    }

    #[inline]
    pub(crate) fn is_pressing(&self) -> bool {
        self.options.overflow == Overflow::Backpressure
            && self.link == Link::Attached
            && self.is_past(self.options.soft_percent)
    }

    #[inline]
    fn fits(&self, size: usize) -> bool {
        // A publisher that has heeded all backpressure must not lose a message for its size.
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
    fn make_room(&mut self, size: usize, effects: &mut Effects<'_, P>) -> bool {
        self.fits(size) || self.first_expiry != Second::NEVER && self.fits_later(size, effects)
    }

    #[cold]
    fn fits_later(&mut self, size: usize, effects: &mut Effects<'_, P>) -> bool {
        let now = effects.now();
        while let Some(entry) = self.queue.pop_front_if(|_, first| first.has_expired(|| now)) {
            self.discard(entry, DropReason::Expired, effects);
        }
        self.announce_room(effects);
        self.fits(size)
    }

    /// Whether a copy would fit if none waited.
    fn could_fit(&self, size: usize) -> bool {
        let (held, bytes) =
            self.extras.as_ref().map_or((0, 0), |extras| (extras.held.len(), extras.held.bytes()));
        held < self.options.messages as usize && (held == 0 || bytes + size <= self.options.bytes)
    }

    #[cold]
    fn overflow(&mut self, entry: Entry<P>, effects: &mut Effects<'_, P>) -> bool {
        if !self.options.overflow.evicts() || !self.could_fit(entry.size()) {
            self.disconnect_if_asked(effects);
            effects.discard(entry, DropReason::InboxFull);
            return false;
        }
        let place = self.end();
        self.enqueue(entry, effects);
        while self.len > self.options.messages || self.bytes > self.options.bytes && self.len > 1 {
            let evicted = self.queue.evict(self.options.overflow);
            let (entry, reason) = evicted.expect("the new copy is there until it is evicted");
            let is_new = entry.place == place;
            self.discard(entry, reason, effects);
            if is_new {
                return false;
            }
        }
        true
    }

    /// To be called when the inbox has lost a copy for want of room.
    pub(super) fn disconnect_if_asked(&mut self, effects: &mut Effects<'_, P>) {
        if self.options.overflow == Overflow::Disconnect && self.link == Link::Attached {
            self.set_link(Link::Overflowed, effects);
            effects.tally.overflow_disconnects.add(1);
        }
    }
}
