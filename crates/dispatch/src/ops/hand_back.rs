//! Moving a group's copy from one member to another. No lock may be held.

use super::core::Core;
use super::offer::{Offer, Origin, Outcome, answer, offer, try_offer};
use crate::effects::buffer::{Effects, Garbage};
use crate::group::Answers;
use crate::inbox::Leftovers;
use crate::types::delivery::Delivery;
use crate::types::dropped::Addressee;
use crate::types::entry::Entry;
use crate::types::error::HandBackErrorKind;
use crate::types::message::{Audience, MessageParts, QoS};
use crate::types::stats::DropReason;

/// Keeps members that all refuse a copy from passing it round for ever.
const MOST_MOVES: u8 = 16;

/// Dropped copies are freed, and receivers woken, after this many.
const FLUSH_EVERY: usize = 1024;

pub(crate) fn hand_back<P>(
    core: &Core<P>,
    delivery: &Delivery<P>,
    effects: &mut Effects<'_, P>,
) -> Result<(), HandBackErrorKind> {
    let (entry, receiver, receipt) = (&delivery.entry, delivery.receiver, delivery.receipt());
    let name = entry.group().ok_or(HandBackErrorKind::NotShared)?;
    if entry.qos == QoS::ExactlyOnce && delivery.is_redelivery {
        return Err(HandBackErrorKind::Begun);
    } else if entry.moves >= MOST_MOVES {
        return Err(HandBackErrorKind::TooOften);
    } else if !core.sessions.has_slot(receiver.slot) {
        return Err(HandBackErrorKind::Gone);
    }
    let (inbox, mut answers) = (core.sessions.inbox(receiver.slot), Answers::default());
    loop {
        // While this is locked, a held copy can be neither redelivered nor passed on by an end.
        let record = core.sessions.record(receiver.slot);
        let holder = {
            let inbox = inbox.lock();
            if receipt.is_some_and(|receipt| !inbox.is_held_by(receipt, receiver)) {
                return Err(HandBackErrorKind::Gone);
            }
            inbox.has_had(receiver).then(|| inbox.key())
        };
        let group = core.subscriptions.groups.find(name).ok_or(HandBackErrorKind::NoMember)?;
        let (envelope, origin) = (&entry.envelope, Origin::HandBack(holder));
        let offer = Offer { group, envelope, origin, moves: entry.moves + 1, is_timed: false };
        match try_offer(core, &offer, &mut answers, effects) {
            Ok(Outcome::Accepted(is_queued)) => {
                effects.tally.hand_backs.add(is_queued.into());
                // `delivery` still has the message, so this does not free it under the locks.
                if receipt.and_then(|receipt| inbox.lock().release_one(receipt, effects)).is_none()
                {
                    effects.tally.copies.add(1);
                }
                return Ok(());
            }
            Ok(_) => return Err(HandBackErrorKind::NoMember),
            Err(question) => {
                drop(record);
                answer(core, &offer.subject(), question, &mut answers, effects);
            }
        }
    }
}

/// Finds another member for each of an ended session's copies that is a group's, and drops the rest.
/// It takes up to `steps` of them, and says whether that was all.
pub(super) fn pass_on<P>(
    core: &Core<P>,
    leftovers: &mut Leftovers<P>,
    steps: &mut usize,
    effects: &mut Effects<'_, P>,
) -> bool {
    while *steps > 0 {
        let Some((entry, was_received)) = leftovers.next(effects) else { return true };
        pass_on_one(core, (entry, was_received), &leftovers.owner, |reason| reason, effects);
        *steps -= 1;
        if steps.is_multiple_of(FLUSH_EVERY) {
            core.flush(effects);
        }
    }
    false
}

/// For one copy that has left its inbox, and whose message is still held. If it is dropped, `blame`
/// has the last word on why.
pub(super) fn pass_on_one<P>(
    core: &Core<P>,
    (entry, was_received): (Entry<P>, bool),
    owner: &Addressee,
    blame: fn(DropReason) -> DropReason,
    effects: &mut Effects<'_, P>,
) {
    // The client may have this one already, and would then not be the only one [MQTT-4.8.2-5].
    let has_begun = was_received && entry.qos == QoS::ExactlyOnce;
    let moved =
        if has_begun { Err(DropReason::SessionEnded) } else { move_copy(core, &entry, effects) };
    if let Err(reason) = moved {
        effects.release(&entry.envelope);
        effects.discard(entry, blame(reason), || owner.clone());
    } else {
        effects.drop_later(Garbage::Message(entry.envelope));
    }
}

/// [`pass_on`] for the copies that were left for later. Says whether it had to stop early.
pub(super) fn pass_on_leftovers<P>(
    core: &Core<P>,
    mut steps: usize,
    effects: &mut Effects<'_, P>,
) -> bool {
    while let Some(mut leftovers) = core.ended.take_leftovers() {
        if !pass_on(core, &mut leftovers, &mut steps, effects) {
            core.ended.return_leftovers(leftovers);
            return true;
        }
    }
    false
}

fn move_copy<P>(
    core: &Core<P>,
    entry: &Entry<P>,
    effects: &mut Effects<'_, P>,
) -> Result<(), DropReason> {
    let (name, envelope) = (entry.group().ok_or(DropReason::SessionEnded)?, &entry.envelope);
    // A group that ends meanwhile may start again at once, with a member that must get the copy.
    while let Some(group) = core.subscriptions.groups.find(name) {
        let (origin, moves) = (Origin::EndedSession, entry.moves);
        match offer(core, &Offer { group, envelope, origin, moves, is_timed: false }, effects) {
            Outcome::Accepted(is_queued) => {
                effects.tally.hand_backs.add(is_queued.into());
                return Ok(());
            }
            Outcome::Declined(DropReason::NoMember) => break,
            Outcome::Declined(reason) => return Err(reason),
            Outcome::GroupEnded => {}
        }
    }
    let hook = core.hooks.on_no_member.read().clone();
    if let Some(hook) = hook {
        let parts = MessageParts {
            topic: envelope.topic(),
            payload: envelope.payload(),
            sender: None,
            principal: None,
            is_by_broker: false,
            qos: envelope.qos,
            retain: envelope.retain,
            time_left: envelope.time_left(effects.now()),
            audience: Audience::Group(name),
        };
        if effects.call(move || hook(parts)) == Some(true) {
            effects.release(envelope);
            effects.count_deliveries(1);
            effects.tally.hand_backs.add(1);
            return Ok(());
        }
    }
    Err(DropReason::NoMember)
}
