//! Copies going out: first those held from an earlier connection, then the queue and its replays.

use std::task::Waker;

use super::pace::Load;
use super::replay_list::{ReplayStep, Replays};
use super::state::{Extras, Inbox};
use crate::effects::buffer::{Effects, Garbage};
use crate::journal::key::Stage;
use crate::types::delivery::{Delivery, Receipt};
use crate::types::entry::{COPY_COST, Entry};
use crate::types::envelope::Envelope;
use crate::types::keys::Connection;
use crate::types::stats::DropReason;

impl<P> Inbox<P> {
    /// Moves up to `limit` copies to `into`, and says how many. It stops at a replay.
    #[inline]
    pub(crate) fn drain(
        &mut self,
        limit: usize,
        into: &mut impl Extend<Delivery<P>>,
        effects: &mut Effects<'_, P>,
    ) -> usize {
        let (mut taken, mut stop) = (Load::default(), u64::MAX);
        if self.extras.is_some() {
            if self.owes_redeliveries() {
                taken = self.redeliver(limit, into, effects);
            }
            stop = self.next_stop();
        }
        loop {
            let unnoted = if self.is_lasting { 0 } else { limit - taken.copies };
            self.hand_out_usual(unnoted, stop, into, &mut taken, effects);
            let is_empty = self.queue.is_empty() && stop == u64::MAX;
            if taken.copies == limit
                || is_empty
                || !self.hand_out_next(&mut stop, into, &mut taken, effects)
            {
                break;
            }
        }
        self.queue.trim();
        self.after_receive(taken, effects);
        taken.copies
    }

    /// Hands out the usual copies at the front: it counts them all, and then moves them all.
    #[inline(always)]
    fn hand_out_usual(
        &mut self,
        limit: usize,
        stop: u64,
        into: &mut impl Extend<Delivery<P>>,
        taken: &mut Load,
        effects: &mut Effects<'_, P>,
    ) {
        let (receiver, holds, mut receipt) =
            (self.connection(), self.options.holds, self.next_receipt);
        let (mut count, mut gone, mut reliable) = (0, Load::default(), Load::default());
        for copy in self.queue.usual(limit, stop) {
            count += 1;
            taken.add(1, copy.envelope.size);
            if holds && copy.is_reliable() {
                let held = &mut self.extras.get_or_insert_with(Extras::new).held;
                held.push_built(
                    self.next_receipt,
                    copy.size(),
                    copy.twin(),
                    receiver.number,
                    effects,
                );
                self.next_receipt += 1;
                continue;
            }
            gone.add(1, copy.size());
            if copy.is_reliable() {
                reliable.add(1, copy.size());
            }
            effects.release(&copy.envelope);
        }
        self.remove_loads(gone, reliable);
        effects.released += gone.copies * COPY_COST;
        effects.count_deliveries(gone.copies);
        into.extend(self.queue.pop_usual(count).map(|entry| {
            let (is_held, place) = (holds && entry.is_reliable(), receipt);
            receipt += u64::from(is_held);
            Delivery { entry: Entry { place, ..entry }, receiver, is_held, is_redelivery: false }
        }));
    }

    /// Hands out or drops one copy of any kind, and says whether there was one before any replay.
    #[inline(never)]
    fn hand_out_next(
        &mut self,
        stop: &mut u64,
        into: &mut impl Extend<Delivery<P>>,
        taken: &mut Load,
        effects: &mut Effects<'_, P>,
    ) -> bool {
        let entry = match self.queue.pop_front_if(|place, _| place < *stop, effects) {
            Some(entry) => entry,
            None if *stop == u64::MAX => return false,
            None => {
                let Some(entry) = self.pop_kept_before_replay(effects) else { return false };
                *stop = self.next_stop();
                entry
            }
        };
        if entry.envelope.has_waited_too_long(|| effects.now()) {
            self.discard((Stage::Waiting, entry), DropReason::Expired, effects);
            return true;
        }
        if entry.is_timed {
            effects.time_receipt(entry.envelope.sampled_at, self.len);
        }
        taken.add(1, entry.envelope.size);
        self.note_gone(Stage::Waiting, &entry, effects);
        into.extend([self.hand_out(entry, effects)]);
        true
    }

    #[inline]
    pub(crate) fn owes_redeliveries(&self) -> bool {
        self.extras.as_ref().is_some_and(|extras| extras.held.is_any_due())
    }

    /// Hands out the page that was read for `step`.
    pub(crate) fn finish_replay_step(
        &mut self,
        step: ReplayStep,
        page: &mut Vec<Entry<P>>,
        into: &mut impl Extend<Delivery<P>>,
        effects: &mut Effects<'_, P>,
    ) {
        let (end, mut taken) = (self.end(), Load::default());
        self.replays_mut().advance(step, end);
        self.extras().aged_from = effects.time.recent();
        for entry in page.drain(..) {
            effects.hold(&entry.envelope, 1);
            self.count_in(&entry, effects);
            taken.add(1, entry.envelope.size);
            into.extend([self.hand_out(entry, effects)]);
        }
        self.after_receive(taken, effects);
    }

    /// Takes `waker`, to wake at the next change of state, or copy if it `wants_copies`. Under the
    /// lock of a drain that found nothing, this misses no wake-up.
    #[inline]
    pub(crate) fn wait(
        &mut self,
        waker: &mut Option<Waker>,
        wants_copies: bool,
        effects: &mut Effects<'_, P>,
    ) {
        self.wants_copies = wants_copies;
        let is_known = |new: &Waker| self.waker.as_ref().is_some_and(|known| known.will_wake(new));
        if let Some(new) = waker.take_if(|new| !is_known(new))
            && let Some(stale) = self.waker.replace(new)
        {
            effects.drop_later(Garbage::Waker(stale));
        }
    }

    /// Whether this copy is still held, and `connection` was the last to receive it.
    pub(crate) fn is_held_by(&self, receipt: Receipt, connection: Connection) -> bool {
        self.extras.as_ref().and_then(|extras| extras.held.receiver(receipt))
            == Some(connection.number)
    }

    /// Lets go of held copies. The caller counts what became of them, and drops them with no lock held.
    #[inline]
    pub(crate) fn release(
        &mut self,
        receipts: &[Receipt],
        mut take: impl FnMut(Envelope<P>),
        effects: &mut Effects<'_, P>,
    ) {
        let Some(extras) = &mut self.extras else { return };
        let unnoted = if self.is_lasting { &[] } else { receipts };
        let mut taken = extras.held.release_in_order(unnoted, &mut take, effects);
        self.remove_loads(taken, taken);
        for &receipt in &receipts[taken.copies..] {
            let held = self.extras.as_mut().and_then(|extras| extras.held.remove(receipt, effects));
            let Some(entry) = held else { continue };
            self.note_gone(Stage::Held, &entry, effects);
            self.count_out(&entry, effects);
            taken.add(1, entry.envelope.size);
            take(entry.envelope);
        }
        if taken.copies > 0 {
            self.after_take(taken, effects);
        }
    }

    pub(crate) fn release_one(
        &mut self,
        receipt: Receipt,
        effects: &mut Effects<'_, P>,
    ) -> Option<Envelope<P>> {
        let mut released = None;
        self.release(&[receipt], |message| released = Some(message), effects);
        released
    }

    /// Takes the oldest kept retained value, and counts it as any other copy again.
    pub(super) fn pop_kept(&mut self, effects: &mut Effects<'_, P>) -> Option<Entry<P>> {
        let entry = self.strain_mut()?.kept.pop_oldest(effects)?;
        self.add_load(entry.size(), entry.is_reliable());
        Some(entry)
    }

    /// A subscriber that receives without ever settling is not making progress for ever.
    #[inline]
    fn after_receive(&mut self, taken: Load, effects: &mut Effects<'_, P>) {
        let Some(extras) = &self.extras else { return };
        let is_hoarding = extras.held.len() > self.options.messages as usize
            || extras.held.len() > 1 && extras.held.bytes() > self.options.bytes;
        self.after_take(if is_hoarding { Load::default() } else { taken }, effects);
    }

    /// The place of the next replay, and of the next kept retained value.
    fn stops(&self) -> [u64; 2] {
        let replay = self.replays().and_then(Replays::first_place);
        let kept = self.strain().and_then(|strain| strain.kept.first_place());
        [replay, kept].map(|place| place.unwrap_or(u64::MAX))
    }

    #[inline]
    fn next_stop(&self) -> u64 {
        let [replay, kept] = self.stops();
        replay.min(kept)
    }

    #[cold]
    fn pop_kept_before_replay(&mut self, effects: &mut Effects<'_, P>) -> Option<Entry<P>> {
        let [replay, kept] = self.stops();
        if kept < replay { self.pop_kept(effects) } else { None }
    }

    #[inline(always)]
    fn hand_out(&mut self, mut entry: Entry<P>, effects: &mut Effects<'_, P>) -> Delivery<P> {
        let is_held = self.options.holds && entry.is_reliable();
        if is_held {
            entry.place = self.hold(entry.clone(), effects);
        } else {
            self.count_out(&entry, effects);
            effects.count_deliveries(1);
        }
        Delivery { entry, receiver: self.connection(), is_held, is_redelivery: false }
    }

    /// Gives the copy's receipt.
    fn hold(&mut self, entry: Entry<P>, effects: &mut Effects<'_, P>) -> u64 {
        let (place, connection) = (self.next_receipt, self.connection);
        self.next_receipt += 1;
        self.note_copy(Stage::Held, place, &entry, effects);
        self.extras().held.push(Entry { place, ..entry }, connection, effects);
        place
    }

    #[cold]
    fn redeliver(
        &mut self,
        limit: usize,
        into: &mut impl Extend<Delivery<P>>,
        effects: &mut Effects<'_, P>,
    ) -> Load {
        let (receiver, is_held, mut taken) =
            (self.connection(), self.options.holds, Load::default());
        while taken.copies < limit
            && let Some(entry) = self.extras().held.redeliver(receiver.number)
        {
            if !is_held {
                // This is not the message's last owner, since `entry` is another.
                self.release_one(Receipt(entry.place), effects);
                effects.count_deliveries(1);
            }
            taken.add(1, entry.envelope.size);
            into.extend([Delivery { entry, receiver, is_held, is_redelivery: true }]);
        }
        taken
    }
}
