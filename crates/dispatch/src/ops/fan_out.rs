//! One copy into the inbox of each selected session, and of one member of each selected group.

use std::slice;

use smallvec::SmallVec;

use super::core::Core;
use super::offer::{Offer, Origin, Outcome, offer};
use super::select::{Merged, Selection, authorize};
use crate::effects::buffer::Effects;
use crate::sessions::Slot;
use crate::types::backpressure::Backpressure;
use crate::types::clock::Nanos;
use crate::types::dropped::Addressee;
use crate::types::entry::{COPY_COST, Entry};
use crate::types::envelope::Envelope;
use crate::types::message::{Header, QoS};
use crate::types::published::Published;
use crate::types::route::Route;
use crate::types::stats::DropReason;

/// About how many copies of a sampled message are timed, so that a wide one costs no more to watch.
const TIMED_COPIES: usize = 2;

/// How many sessions ahead a publisher asks for a queue's line. It asks for an inbox twice as far.
const AHEAD: usize = 4;

/// A wide fan-out goes to this many sessions at a time, which share a [proxy](Envelope::proxy).
const PART: usize = 64;

/// A message on its way to inboxes, and what has become of it so far.
pub(super) struct Outgoing<P> {
    pub(super) envelope: Envelope<P>,
    pub(super) published: Published,
    is_sampled: bool,
    copies: usize,
}

impl<P> Outgoing<P> {
    #[inline]
    pub(super) fn new(envelope: Envelope<P>, selection: Selection<'_>) -> Self {
        let published = Published { matches: selection.len(), ..Published::default() };
        Self {
            is_sampled: envelope.sampled_at != Nanos::NEVER,
            copies: selection.copies,
            envelope,
            published,
        }
    }

    /// Counts a copy that never reaches an inbox.
    #[cold]
    pub(super) fn drop_copy(
        &mut self,
        reason: DropReason,
        addressee: impl FnOnce() -> Addressee,
        effects: &mut Effects<'_, P>,
    ) {
        effects.release(&self.envelope);
        effects.count_drop(reason, &self.envelope, addressee);
        self.published.count(false);
    }

    #[inline]
    fn is_usual(&self) -> bool {
        !self.is_sampled && self.envelope.deadline.is_none()
    }

    #[inline]
    fn times_next_copy(&self) -> bool {
        self.is_sampled && fastrand::usize(..self.copies.max(1)) < TIMED_COPIES
    }
}

/// Routes messages that have one selection, locking each session's inbox once for them all. No lock
/// may be held.
#[inline(always)]
pub(super) fn fan_out<P>(
    core: &Core<P>,
    messages: &mut [Outgoing<P>],
    header: &Header<'_>,
    selection: Selection<'_>,
    effects: &mut Effects<'_, P>,
) {
    let sessions = selection.copies - selection.groups.len();
    if sessions <= PART {
        messages.iter().for_each(|message| effects.hold(&message.envelope, selection.copies));
        push_to_sessions(core, messages, (selection.plain, sessions), effects);
    } else {
        push_through_proxies(core, messages, selection, effects);
    }
    finish(core, messages, header, selection, effects);
}

/// Gives the routes of each `PART` sessions, and how many sessions that is.
fn parts(selection: Selection<'_>) -> impl Iterator<Item = (&[Route], usize)> {
    let mut rest = selection.plain;
    std::iter::from_fn(move || {
        let (sessions, routes) = match selection.overlaps() {
            true => rest
                .chunk_by(Route::eq)
                .take(PART)
                .fold((0, 0), |(sessions, routes), own| (sessions + 1, routes + own.len())),
            false => (rest.len().min(PART), rest.len().min(PART)),
        };
        Some((rest.split_off(..routes)?, sessions)).filter(|_| sessions > 0)
    })
}

#[inline(never)]
fn push_through_proxies<P>(
    core: &Core<P>,
    messages: &mut [Outgoing<P>],
    selection: Selection<'_>,
    effects: &mut Effects<'_, P>,
) {
    let originals = SmallVec::<[_; 1]>::from_iter(messages.iter().map(|it| it.envelope.clone()));
    for (routes, sessions) in parts(selection) {
        for (message, original) in messages.iter_mut().zip(&originals) {
            message.envelope = original.proxy();
            effects.hold(&message.envelope, sessions);
        }
        push_to_sessions(core, messages, (routes, sessions), effects);
    }
    for (message, original) in messages.iter_mut().zip(originals) {
        effects.hold(&original, selection.groups.len());
        message.envelope = original;
    }
}

/// For the routes of this many sessions, which is `PART` at most.
#[inline(always)]
fn push_to_sessions<P>(
    core: &Core<P>,
    messages: &mut [Outgoing<P>],
    (routes, sessions): (&[Route], usize),
    effects: &mut Effects<'_, P>,
) {
    let has_hook = core.policy.delivery.is_some();
    if let [message] = messages
        && message.is_usual()
        && sessions == routes.len()
        && (!has_hook || core.policy.exempt.is_some())
    {
        return match has_hook {
            true => push_usual_copies::<P, true>(core, message, routes, effects),
            false => push_usual_copies::<P, false>(core, message, routes, effects),
        };
    }
    let mut slot = core.sessions.slot_finder();
    let mut ahead = routes.iter().map(|route| slot(route.session().slot));
    ahead.by_ref().take(AHEAD).for_each(Slot::prefetch);
    for routes in routes.chunk_by(Route::eq) {
        ahead.next().into_iter().for_each(Slot::prefetch);
        if has_hook {
            push_if_authorized(core, messages, routes, effects);
        } else {
            push_to_session(core, messages, routes, effects);
        }
        effects.wake_now();
    }
}

/// The loop that most copies go through: one message, and one route for each session.
#[inline(never)]
fn push_usual_copies<P, const HAS_HOOK: bool>(
    core: &Core<P>,
    message: &mut Outgoing<P>,
    routes: &[Route],
    effects: &mut Effects<'_, P>,
) {
    let (mut find, mut slots) = (core.sessions.slot_finder(), SmallVec::<[_; PART]>::new());
    slots.extend(routes.iter().map(|route| find(route.session().slot)));
    let (slots, envelope) = (&slots[..], &message.envelope);
    let (mut clones, mut unusual) =
        (envelope.clones(routes.len() as u16), SmallVec::<[_; PART]>::new());
    slots.iter().take(2 * AHEAD).skip(1).for_each(|slot| slot.prefetch());
    for (position, (&route, slot)) in routes.iter().zip(slots).enumerate() {
        slots.get(position + 2 * AHEAD).inspect(|slot| slot.prefetch());
        slots.get(position + AHEAD).inspect(|slot| slot.prefetch_tail());
        let mut inbox = slot.inbox.lock();
        let share = || clones.next().expect("there is one for each route");
        if (!HAS_HOOK || inbox.exempt_under == core.policy.edition())
            && inbox.push_usual(envelope, share, route, effects)
        {
            slot.note_tail(&inbox);
        } else {
            unusual.push(route);
        }
        drop(inbox);
        effects.wake_now();
    }
    drop(clones);
    let usual = routes.len() - unusual.len();
    message.published.reached += usual;
    effects.charged += usual * COPY_COST;
    for route in unusual {
        let push = if HAS_HOOK { push_if_authorized } else { push_to_session };
        push(core, slice::from_mut(message), &[route], effects);
        effects.wake_now();
    }
}

/// Gives the groups their copies, and the last message any backpressure. No lock may be held.
#[inline(always)]
pub(super) fn finish<P>(
    core: &Core<P>,
    messages: &mut [Outgoing<P>],
    header: &Header<'_>,
    selection: Selection<'_>,
    effects: &mut Effects<'_, P>,
) {
    for &route in selection.groups {
        messages
            .iter_mut()
            .for_each(|message| push_to_group(core, message, header, route, effects));
    }
    effects.tally.copies.add(messages.iter().map(|message| message.published.copies()).sum());
    if let (Some(signals), Some(last)) = (effects.take_awaited(), messages.last_mut()) {
        last.published.backpressure = Some(Backpressure::new(signals, core.this.clone()));
        effects.tally.backpressured.add(1);
    }
}

/// Pushes one copy of each message, for these routes of one session.
#[inline(never)]
pub(super) fn push_to_session<P>(
    core: &Core<P>,
    messages: &mut [Outgoing<P>],
    routes: &[Route],
    effects: &mut Effects<'_, P>,
) {
    let (session, mut highest) = (routes[0].session(), QoS::AtMostOnce);
    let slot = core.sessions.slot(session.slot);
    let mut inbox = slot.inbox.lock();
    for message in messages {
        let is_timed = message.times_next_copy();
        let envelope = &message.envelope;
        let is_usual = routes.len() == 1
            && !is_timed
            && envelope.deadline.is_none()
            && inbox.push_usual(envelope, || envelope.clone(), routes[0], effects);
        effects.charged += usize::from(is_usual) * COPY_COST;
        let entry = || Entry { is_timed, ..merged_entry(envelope, routes) };
        let is_queued = is_usual || inbox.push(session, entry(), effects);
        highest = highest.max(envelope.qos);
        message.published.count(is_queued);
    }
    slot.note_tail(&inbox);
    let is_reliable =
        highest != QoS::AtMostOnce && routes.iter().any(|it| it.qos() != QoS::AtMostOnce);
    if inbox.key() == session {
        inbox.apply_backpressure(is_reliable, effects);
    }
}

/// The hook runs with no lock held, so each message goes alone.
#[inline(never)]
fn push_if_authorized<P>(
    core: &Core<P>,
    messages: &mut [Outgoing<P>],
    routes: &[Route],
    effects: &mut Effects<'_, P>,
) {
    for message in messages {
        let (topic, payload) = message.envelope.contents();
        match authorize(core, routes[0].session(), topic, payload, effects) {
            Ok(()) => push_to_session(core, slice::from_mut(message), routes, effects),
            Err(reason) => {
                message.drop_copy(reason, || Addressee::session(routes[0].session()), effects)
            }
        }
    }
}

fn push_to_group<P>(
    core: &Core<P>,
    message: &mut Outgoing<P>,
    header: &Header<'_>,
    route: Route,
    effects: &mut Effects<'_, P>,
) {
    let (envelope, is_timed) = (&message.envelope, message.times_next_copy());
    let copy = Offer {
        group: route.group(),
        envelope,
        origin: Origin::Publish(header.sender),
        moves: 0,
        is_timed,
    };
    match offer(core, &copy, effects) {
        Outcome::Accepted(is_queued) => message.published.count(is_queued),
        Outcome::Declined(reason) => message.drop_copy(
            reason,
            || core.subscriptions.groups.addressee(route.group()),
            effects,
        ),
        Outcome::GroupEnded => {
            effects.release(envelope);
            header.audience.lose(route.group());
            message.published.matches -= 1;
        }
    }
    effects.wake_now();
}

fn merged_entry<P>(envelope: &Envelope<P>, routes: &[Route]) -> Entry<P> {
    let Merged { qos, retain, ids } = Merged::new(routes, envelope.qos, envelope.retain);
    let mut entry = Entry { qos, retain, ..Entry::new(envelope, routes[0]) };
    entry.set_ids(&ids);
    entry
}
