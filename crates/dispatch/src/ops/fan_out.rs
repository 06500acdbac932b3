//! One copy into the inbox of each selected session, and of one member of each selected group.

use std::sync::Arc;

use smallvec::SmallVec;

use super::core::Core;
use super::offer::{Offer, Origin, Outcome, offer};
use super::select::{Merged, Selection, authorize};
use crate::effects::buffer::Effects;
use crate::sessions::Slot;
use crate::types::backpressure::Backpressure;
use crate::types::entry::Entry;
use crate::types::envelope::Envelope;
use crate::types::message::QoS;
use crate::types::published::Published;
use crate::types::route::Route;
use crate::types::stats::DropReason;

/// About how many copies of a sampled message are timed, so that a wide one costs no more to watch.
const TIMED_COPIES: usize = 8;

/// How many sessions ahead a publisher asks for a queue's line. It asks for an inbox twice as far.
const AHEAD: usize = 4;

/// In a wide fan-out, this many copies share each [proxy](Envelope::proxy).
const COPIES_OF_A_PROXY: usize = 64;

/// A message on its way to inboxes, and what has become of it so far.
pub(super) struct Outgoing<P> {
    pub(super) envelope: Arc<Envelope<P>>,
    pub(super) published: Published,
    is_sampled: bool,
}

impl<P> Outgoing<P> {
    #[inline]
    pub(super) fn new(envelope: Arc<Envelope<P>>, selection: Selection<'_>) -> Self {
        let published = Published { matches: selection.len(), ..Published::default() };
        Self { is_sampled: envelope.sampled_at.is_some(), envelope, published }
    }

    /// Counts a copy that never reaches an inbox.
    #[cold]
    pub(super) fn drop_copy(&mut self, reason: DropReason, effects: &mut Effects<'_, P>) {
        effects.release(&self.envelope);
        effects.count_drop(reason);
        self.published.count(false);
    }

    #[inline]
    fn times_next_copy(&self) -> bool {
        self.is_sampled && fastrand::usize(..self.published.matches.max(1)) < TIMED_COPIES
    }
}

/// Routes messages that have one selection, locking each session's inbox once for them all. No lock
/// may be held.
#[inline(always)]
pub(super) fn fan_out<P>(
    core: &Core<P>,
    messages: &mut [Outgoing<P>],
    sender: Option<&str>,
    selection: Selection<'_>,
    effects: &mut Effects<'_, P>,
) {
    if selection.copies < 2 * COPIES_OF_A_PROXY {
        messages.iter().for_each(|message| effects.hold(&message.envelope, selection.copies));
        push_to_sessions(core, messages, selection.plain, effects);
    } else {
        push_through_proxies(core, messages, selection, effects);
    }
    finish(core, messages, sender, selection, effects);
}

#[inline(never)]
fn push_through_proxies<P>(
    core: &Core<P>,
    messages: &mut [Outgoing<P>],
    selection: Selection<'_>,
    effects: &mut Effects<'_, P>,
) {
    let originals = SmallVec::<[_; 1]>::from_iter(messages.iter().map(|it| Arc::clone(&it.envelope)));
    let mut rest = selection.plain;
    while !rest.is_empty() {
        let (copies, routes) = rest.chunk_by(Route::eq).take(COPIES_OF_A_PROXY).fold((0, 0), |(copies, routes), own| (copies + 1, routes + own.len()));
        for (message, original) in messages.iter_mut().zip(&originals) {
            message.envelope = Arc::new(Envelope::proxy(original));
            effects.hold(&message.envelope, copies);
        }
        push_to_sessions(core, messages, &rest[..routes], effects);
        rest = &rest[routes..];
    }
    for (message, original) in messages.iter_mut().zip(originals) {
        effects.hold(&original, selection.groups.len());
        message.envelope = original;
    }
}

#[inline(always)]
fn push_to_sessions<P>(
    core: &Core<P>,
    messages: &mut [Outgoing<P>],
    plain: &[Route],
    effects: &mut Effects<'_, P>,
) {
    let slot = |route: &Route| core.sessions.slot(route.session().slot);
    let [mut inboxes, mut tails] = [1, AHEAD].map(|start| plain.iter().skip(start).map(slot));
    inboxes.by_ref().take(2 * AHEAD).for_each(Slot::prefetch);
    for routes in plain.chunk_by(Route::eq) {
        inboxes.next().into_iter().for_each(Slot::prefetch);
        tails.next().into_iter().for_each(Slot::prefetch_tail);
        if core.policy.delivery.is_some() {
            push_if_authorized(core, messages, routes, effects);
        } else {
            push_to_session(core, messages, routes, effects);
        }
        effects.wake_now();
    }
}

/// Gives the groups their copies, and the last message any backpressure. No lock may be held.
#[inline(always)]
pub(super) fn finish<P>(
    core: &Core<P>,
    messages: &mut [Outgoing<P>],
    sender: Option<&str>,
    selection: Selection<'_>,
    effects: &mut Effects<'_, P>,
) {
    for &route in selection.groups {
        messages
            .iter_mut()
            .for_each(|message| push_to_group(core, message, sender, route, effects));
    }
    effects.tally.copies.add(messages.iter().map(|message| message.published.copies()).sum());
    if let (Some(signals), Some(last)) = (effects.take_awaited(), messages.last_mut()) {
        last.published.backpressure = Some(Backpressure::new(signals, core.this.clone()));
        effects.tally.backpressured.add(1);
    }
}

/// Pushes one copy of each message, for these routes of one session.
#[inline(always)]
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
        let (envelope, is_usual) = (&message.envelope, routes.len() == 1 && !is_timed);
        let entry = || Entry { is_timed, ..merged_entry(envelope, routes) };
        let is_queued = is_usual && inbox.push_usual(envelope, routes[0], effects)
            || inbox.push(session, entry(), effects);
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
            Ok(()) => push_to_session(core, std::slice::from_mut(message), routes, effects),
            Err(reason) => message.drop_copy(reason, effects),
        }
    }
}

fn push_to_group<P>(
    core: &Core<P>,
    message: &mut Outgoing<P>,
    sender: Option<&str>,
    route: Route,
    effects: &mut Effects<'_, P>,
) {
    let (envelope, is_timed) = (&message.envelope, message.times_next_copy());
    let copy = Offer {
        group: route.group(),
        envelope,
        origin: Origin::Publish(sender),
        moves: 0,
        is_timed,
    };
    match offer(core, &copy, effects) {
        Outcome::Accepted(is_queued) => message.published.count(is_queued),
        Outcome::Declined(reason) => message.drop_copy(reason, effects),
        Outcome::GroupEnded => {
            effects.release(envelope);
            message.published.matches -= 1;
        }
    }
    effects.wake_now();
}

fn merged_entry<P>(envelope: &Arc<Envelope<P>>, routes: &[Route]) -> Entry<P> {
    let Merged { qos, retain, ids } = Merged::new(routes, envelope.qos, envelope.retain);
    let mut entry = Entry { qos, retain, ..Entry::new(envelope, routes[0]) };
    entry.set_ids(&ids);
    entry
}
