//! Copies going out: first those held from an earlier connection, then the queue and its replays.

use std::task::Waker;

use super::{Inbox, ReplayTurn};
use crate::effects::Effects;
use crate::entry::Entry;
use crate::keys::Connection;
use crate::{Delivery, DropReason, QoS, Receipt};

impl<P> Inbox<P> {
    /// Hands up to `limit` copies to `take`, and says how many. It stops at a replay.
    #[inline]
    pub(crate) fn drain(
        &mut self,
        limit: usize,
        take: &mut impl FnMut(Delivery<P>),
        effects: &mut Effects<'_, P>,
    ) -> usize {
        let (mut count, mut replay_place) = (0, u64::MAX);
        if let Some(extras) = &self.extras {
            replay_place = extras.replays.pending.values().next().map_or(u64::MAX, |first| first.0);
            count = self.redeliver(limit, take, effects);
        }
        while count < limit
            && let Some(entry) = self.queue.pop_front_if(|place, _| place < replay_place)
        {
            if entry.envelope.has_expired(|| effects.now()) {
                self.discard(entry, DropReason::Expired, effects);
                continue;
            }
            if entry.is_timed {
                effects.time_receipt(entry.envelope.sampled_at, self.len);
            }
            take(self.hand_out(entry, effects));
            count += 1;
        }
        self.queue.trim();
        self.announce_room(effects);
        count
    }

    #[inline]
    pub(crate) fn owes_redeliveries(&self) -> bool {
        self.extras.as_ref().is_some_and(|extras| extras.held.is_any_due())
    }

    /// The replay that stopped a drain, unless held copies take half the inbox. The other half is
    /// for the live copies that wait behind it.
    #[inline]
    pub(crate) fn replay_turn(&self, credit: usize) -> Option<ReplayTurn> {
        let extras = self.extras.as_ref()?;
        let (&serial, (_, replay)) = extras.replays.pending.first_key_value()?;
        let room = |limit: usize, held: usize| match self.options.holds {
            true => (limit / 2).max(1).saturating_sub(held),
            false => usize::MAX,
        };
        let limit = credit.min(room(self.options.messages as usize, extras.held.len()));
        let bytes = room(self.options.bytes, extras.held.bytes());
        (limit > 0 && bytes > 0).then(|| ReplayTurn {
            serial,
            replay: replay.clone(),
            limit,
            bytes,
        })
    }

    /// Hands out the page that was read for `turn`.
    pub(crate) fn finish_turn(
        &mut self,
        turn: ReplayTurn,
        page: &mut Vec<Entry<P>>,
        take: &mut impl FnMut(Delivery<P>),
        effects: &mut Effects<'_, P>,
    ) {
        self.extras().replays.advance(turn);
        for entry in page.drain(..) {
            self.count_in(&entry, effects);
            take(self.hand_out(entry, effects));
        }
    }

    /// Leaves `waker` for the next change of link, or copy if it `wants_copies`. Under the lock of
    /// a drain that found nothing, this misses no wake-up.
    #[inline]
    pub(crate) fn wait(&mut self, waker: &Waker, wants_copies: bool, effects: &mut Effects<'_, P>) {
        self.wants_copies = wants_copies;
        if !self.waker.as_ref().is_some_and(|known| known.will_wake(waker))
            && let Some(stale) = self.waker.replace(waker.clone())
        {
            effects.forget_waker(stale);
        }
    }

    /// Whether this copy is still held, and `connection` was the last to receive it.
    pub(crate) fn is_held_by(&self, receipt: Receipt, connection: Connection) -> bool {
        self.extras.as_ref().and_then(|extras| extras.held.receiver(receipt))
            == Some(connection.number)
    }

    /// Lets go of a held copy. The caller counts what became of it.
    pub(crate) fn release(
        &mut self,
        receipt: Receipt,
        effects: &mut Effects<'_, P>,
    ) -> Option<Entry<P>> {
        let entry = self.extras.as_mut()?.held.remove(receipt)?;
        self.count_out(&entry, effects);
        self.announce_room(effects);
        Some(entry)
    }

    #[inline(always)]
    fn hand_out(&mut self, mut entry: Entry<P>, effects: &mut Effects<'_, P>) -> Delivery<P> {
        let is_held = self.options.holds && entry.qos != QoS::AtMostOnce;
        if is_held {
            entry.place = self.hold(entry.clone());
        } else {
            self.count_out(&entry, effects);
            effects.count_delivery();
        }
        Delivery { entry, receiver: self.connection(), is_held, is_redelivery: false }
    }

    /// Gives the copy's receipt.
    fn hold(&mut self, entry: Entry<P>) -> u64 {
        let (place, connection) = (self.next_receipt, self.connection);
        self.next_receipt += 1;
        self.extras().held.push(Entry { place, ..entry }, connection);
        place
    }

    fn redeliver(
        &mut self,
        limit: usize,
        take: &mut impl FnMut(Delivery<P>),
        effects: &mut Effects<'_, P>,
    ) -> usize {
        let (receiver, is_held, mut count) = (self.connection(), self.options.holds, 0);
        while count < limit
            && let Some(entry) = self.extras().held.redeliver(receiver.number)
        {
            if !is_held {
                self.release(Receipt(entry.place), effects);
                effects.count_delivery();
            }
            take(Delivery { entry, receiver, is_held, is_redelivery: true });
            count += 1;
        }
        count
    }
}
