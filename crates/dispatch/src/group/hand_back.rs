//! Moving a group's copy from one member to another.

use super::{Offer, Origin};
use crate::effects::Effects;
use crate::entry::Entry;
use crate::router::Core;
use crate::{
    Audience, Delivery, DropReason, HandBackErrorKind, MessageParts, Payload, QoS, Router,
};

/// Keeps members that all refuse a copy from passing it round for ever.
const MOST_MOVES: u8 = 16;

pub(super) type StrandedHook<P> = Box<dyn Fn(MessageParts<'_, P>) + Send + Sync>;

impl<P: Payload> Router<P> {
    /// Shows `hook` each copy that an ended session would pass to another member, when its group
    /// has none left here. `topicroute-cluster` sends it to the members on other nodes.
    ///
    /// The message's audience is that group, and it has no sender. This router still counts the
    /// copy as [`DropReason::NoMember`]. The hook replaces any earlier one. It runs under a lock,
    /// and must not call the router.
    #[doc(hidden)]
    pub fn on_stranded(&self, hook: impl Fn(MessageParts<'_, P>) + Send + Sync + 'static) {
        *self.core.groups.on_stranded.write() = Some(Box::new(hook));
    }
}

impl<P> Core<P> {
    /// Finds an ended session's copy another member if it is a group's, or counts it as dropped.
    pub(crate) fn pass_on(&self, entry: Entry<P>, effects: &mut Effects<'_, P>) {
        let outcome = match entry.group() {
            None => Err(DropReason::SessionEnded),
            Some(_) => self.offer_again(&entry, Origin::EndedSession, effects),
        };
        match outcome {
            Ok(()) => effects.wake_now(),
            Err(reason) => effects.discard(entry, reason),
        }
    }

    pub(crate) fn hand_back(&self, delivery: &Delivery<P>) -> Result<(), HandBackErrorKind> {
        let (entry, receiver) = (&delivery.entry, delivery.receiver);
        if entry.group().is_none() {
            return Err(HandBackErrorKind::NotShared);
        } else if entry.qos == QoS::ExactlyOnce && delivery.is_redelivery {
            return Err(HandBackErrorKind::Begun);
        } else if entry.moves >= MOST_MOVES {
            return Err(HandBackErrorKind::TooOften);
        } else if !self.sessions.has_slot(receiver.slot) {
            return Err(HandBackErrorKind::Gone);
        }
        let mut effects = Effects::new(self);
        // While this is locked, a held copy can be neither redelivered nor passed on by an end.
        let _session = self.sessions.subscriptions(receiver.slot);
        let (inbox, receipt) = (self.sessions.inbox(receiver.slot), delivery.receipt());
        let holder = {
            let inbox = inbox.lock();
            if receipt.is_some_and(|receipt| !inbox.is_held_by(receipt, receiver)) {
                return Err(HandBackErrorKind::Gone);
            }
            inbox.has_had(receiver).then(|| inbox.key())
        };
        let moved = self.offer_again(entry, Origin::HandBack(holder), &mut effects);
        moved.map_err(|_| HandBackErrorKind::NoMember)?;
        if receipt.and_then(|receipt| inbox.lock().release(receipt, &mut effects)).is_none() {
            effects.tally.copies.add(1);
        }
        Ok(())
    }

    fn offer_again(
        &self,
        entry: &Entry<P>,
        origin: Origin<'_>,
        effects: &mut Effects<'_, P>,
    ) -> Result<(), DropReason> {
        let moves = entry.moves + u8::from(matches!(origin, Origin::HandBack(_)));
        let offer = Offer { envelope: &entry.envelope, origin, moves, is_timed: false };
        let group = entry.group().and_then(|name| self.groups.find(name));
        if group.is_none() && matches!(origin, Origin::EndedSession) {
            self.strand(entry, effects);
        }
        if group.ok_or(DropReason::NoMember)?.deliver(&offer, self, effects)? {
            effects.tally.hand_backs.add(1);
        }
        Ok(())
    }

    fn strand(&self, entry: &Entry<P>, effects: &mut Effects<'_, P>) {
        if let (Some(hook), Some(group)) = (&*self.groups.on_stranded.read(), entry.group()) {
            let envelope = &*entry.envelope;
            hook(MessageParts {
                topic: &envelope.topic,
                payload: &envelope.payload,
                sender: None,
                qos: envelope.qos,
                retain: envelope.retain,
                time_left: envelope.time_left(effects.now()),
                audience: Audience::Group(group),
            });
        }
    }
}
