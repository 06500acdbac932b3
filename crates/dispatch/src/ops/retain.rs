//! Storing a retained message and routing it in its topic's turn, and expiring stored ones. No lock
//! may be held.

use std::collections::BTreeMap;
use std::slice;
use std::sync::Arc;

use topicroute_topic::TopicName;

use super::admission::{Refusal, Refused, check_budget, check_journal, check_running, cost};
use super::core::Core;
use super::fan_out::{Outgoing, finish, push_to_session};
use super::observe::observe;
use super::sample::{record, time_match};
use super::select::{authorize, select};
use crate::effects::buffer::{Effects, Garbage};
use crate::retained::{Stored, TopicTurn};
use crate::types::dropped::Addressee;
use crate::types::envelope::{Envelope, size_of_message};
use crate::types::error::PublishError;
use crate::types::keys::SessionKey;
use crate::types::message::{Message, Payload};
use crate::types::published::Published;
use crate::types::route::{Route, Routes};
use crate::types::stats::DropReason;

/// Each message that will expire first removes this many that have, so expiry keeps up at any rate.
const EXPIRED_FOR_EACH: usize = 2;

/// The most expired messages that are removed to make room for one.
const EXPIRED_WHEN_FULL: usize = 4096;

type Verdicts = BTreeMap<SessionKey, Result<(), DropReason>>;

/// Matches only once the message is stored, so that a new subscription gets one or the other.
#[inline(never)]
pub(super) fn publish_retained<P: Payload>(
    core: &Core<P>,
    Message { header, payload }: Message<'_, P>,
    routes: &mut Routes,
    find: &mut dyn FnMut(&TopicName, &mut Routes) -> bool,
    effects: &mut Effects<'_, P>,
) -> Result<Published, Refused<P>> {
    let (size, is_deletion) = (size_of_message(&header, &payload), payload.is_empty());
    if let Err(error) = check_journal(core) {
        return Err(Refusal::for_now(error, payload));
    }
    // The budget and the delivery hook are asked before the turn, about those who match so far.
    let (has_hook, mut verdicts) = (core.policy.delivery.is_some(), Verdicts::new());
    if has_hook || Envelope::<P>::cost_of(size) > core.budget.allowance() {
        let overlaps = find(header.topic, routes);
        let selection = select(core, &header, routes, overlaps);
        if let Err(error) =
            check_budget(core, header.qos, cost::<P>(size, selection), selection, effects)
        {
            return Err(Refusal::for_now(error, payload));
        }
        for session in selection.sessions().filter(|_| has_hook).map(|routes| routes[0].session()) {
            verdicts.insert(session, authorize(core, session, header.topic, &payload, effects));
        }
        routes.clear();
    }

    let mut envelope = Envelope::new(&header, payload, size, effects.deadline(header.lifetime));
    envelope.edit().published_at = effects.time.recent();
    if core.sampling.takes(effects.tally.publishes.get()) {
        envelope.edit().sampled_at = effects.now_in_nanos();
    }
    let (envelope, turn) =
        store(core, envelope, header.sender, Arrival::Live, effects).map_err(Refusal::new)?;
    let (overlaps, sample) = time_match(core, 1, effects, || find(header.topic, routes));
    let selection = select(core, &header, routes, overlaps);
    selection.count(header.topic, size, effects.tally);
    effects.hold(&envelope, selection.copies);
    let (mut message, mut unasked) = (Outgoing::new(envelope, selection), Vec::new());
    for routes in selection.sessions() {
        let session = routes[0].session();
        match if has_hook { verdicts.get(&session) } else { Some(&Ok(())) } {
            Some(Ok(())) => push_to_session(core, slice::from_mut(&mut message), routes, effects),
            Some(&Err(reason)) => {
                message.drop_copy(reason, || Addressee::session(session), effects)
            }
            None => {
                core.sessions.inbox(session.slot).lock().expect_live(turn.version, effects);
                unasked.push(routes);
            }
        }
    }
    drop(turn);

    unasked
        .into_iter()
        .for_each(|routes| push_late(core, &mut message, is_deletion, routes, effects));
    finish(core, slice::from_mut(&mut message), &header, selection, effects);
    observe(core, &header, message.envelope.payload(), selection.len(), effects);
    record(sample, &message.published, effects);
    check_running(core).map(|()| message.published)
}

/// For a session that subscribed while the hook was being asked about the others. It gets the copy
/// in a second turn, unless a newer value has been stored since, which it gets instead.
fn push_late<P>(
    core: &Core<P>,
    message: &mut Outgoing<P>,
    is_deletion: bool,
    routes: &[Route],
    effects: &mut Effects<'_, P>,
) {
    let (session, envelope) = (routes[0].session(), message.envelope.clone());
    let verdict = authorize(core, session, envelope.topic(), envelope.payload(), effects);
    let _turn = core.retained.turns.take(envelope.topic());
    let is_current =
        if is_deletion { core.retained.lacks(envelope.topic()) } else { envelope.is_stored() };
    match verdict.and(if is_current { Ok(()) } else { Err(DropReason::Superseded) }) {
        Ok(()) => push_to_session(core, slice::from_mut(message), routes, effects),
        Err(reason) => message.drop_copy(reason, || Addressee::session(session), effects),
    }
    core.sessions.inbox(session.slot).lock().stop_expecting(envelope.version);
}

/// How a stored message reaches those who are subscribed already.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Arrival {
    Live,
    /// It does not, so no replay may skip it.
    Never,
}

/// Stores a message, or deletes its topic's if it is empty, and gives the turn to route it in.
pub(super) fn store<'a, P: Payload>(
    core: &'a Core<P>,
    mut envelope: Envelope<P>,
    sender: Option<&str>,
    arrival: Arrival,
    effects: &mut Effects<'_, P>,
) -> Result<(Envelope<P>, TopicTurn<'a>), PublishError> {
    let is_deletion = envelope.payload().is_empty();
    if envelope.deadline.is_some() {
        remove_expired(core, EXPIRED_FOR_EACH, effects);
    }
    let mut attempt = |effects: &mut Effects<'_, P>| {
        let turn = core.retained.turns.take(envelope.topic());
        envelope.edit().version = if arrival == Arrival::Live { turn.version } else { 0 };
        let stored = || Stored { envelope: envelope.clone(), sender: sender.map(Arc::from) };
        replace(core, &turn, envelope.topic(), (!is_deletion).then(stored), effects).map(|()| turn)
    };
    let turn = attempt(effects).or_else(|full| {
        match remove_expired(core, EXPIRED_WHEN_FULL, effects) {
            0 => Err(full),
            _ => attempt(effects),
        }
    })?;
    Ok((envelope, turn))
}

/// Removes up to `most` stored messages that have expired, and says how many.
pub(super) fn remove_expired<P>(
    core: &Core<P>,
    most: usize,
    effects: &mut Effects<'_, P>,
) -> usize {
    for removed in 0..most {
        let Some(first) = core.retained.next_to_expire() else { return removed };
        let has_expired = first.has_expired(|| effects.now());
        let turn = has_expired.then(|| core.retained.turns.take(first.topic()));
        if let Some(turn) = turn.filter(|_| first.is_stored()) {
            _ = replace(core, &turn, first.topic(), None, effects);
            effects.tally.retained_expired.add(1);
        }
        effects.drop_later(Garbage::Message(first));
        if !has_expired {
            return removed;
        }
    }
    most
}

fn replace<P>(
    core: &Core<P>,
    turn: &TopicTurn<'_>,
    topic: &TopicName,
    new: Option<Stored<P>>,
    effects: &mut Effects<'_, P>,
) -> Result<(), PublishError> {
    let resize =
        |from, to, effects: &mut Effects<'_, P>| core.budget.try_resize_state(from, to, effects);
    core.retained.replace(turn, topic, new, resize, effects)
}
