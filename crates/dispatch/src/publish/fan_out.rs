//! One copy into the inbox of each selected session, and of one member of each selected group.

use std::sync::Arc;

use super::Published;
use super::select::{Merged, Selection};
use crate::DropReason;
use crate::effects::Effects;
use crate::entry::Entry;
use crate::envelope::Envelope;
use crate::group::{Offer, Origin};
use crate::route::Route;
use crate::router::Core;
use crate::session::Slot;

/// About how many copies of a sampled message are timed, so that a wide one costs no more to watch.
const TIMED_COPIES: usize = 8;

/// How many sessions ahead a publisher asks for a queue's line. It asks for an inbox twice as far.
const AHEAD: usize = 4;

/// A message on its way to inboxes, and what has become of it so far.
pub(super) struct Outgoing<P> {
    pub(super) envelope: Arc<Envelope<P>>,
    pub(super) published: Published,
    is_sampled: bool,
}

impl<P> Outgoing<P> {
    #[inline]
    pub(super) fn new(envelope: Arc<Envelope<P>>, selection: Selection<'_>) -> Self {
        let is_sampled = envelope.sampled_at.is_some();
        Self { envelope, published: Published::new(selection.len()), is_sampled }
    }

    #[inline]
    fn times_next_copy(&self) -> bool {
        self.is_sampled && fastrand::usize(..self.published.matches) < TIMED_COPIES
    }
}

impl<P> Core<P> {
    /// Routes messages that have one selection, locking each session's inbox once for them all.
    /// Any backpressure goes with the last.
    #[inline(always)]
    pub(super) fn fan_out(
        &self,
        messages: &mut [Outgoing<P>],
        sender: Option<&str>,
        selection: Selection<'_>,
        effects: &mut Effects<'_, P>,
    ) {
        // The hook must not run under an inbox's lock, so with one each message goes alone.
        let together = if self.policy.delivery.is_some() { 1 } else { messages.len() };
        let slot = |route: &Route| self.sessions.slot(route.session().slot);
        let [mut inboxes, mut tails] =
            [1, AHEAD].map(|start| selection.plain.iter().skip(start).map(slot));
        inboxes.by_ref().take(2 * AHEAD).for_each(Slot::prefetch);
        for routes in selection.sessions() {
            inboxes.next().into_iter().for_each(Slot::prefetch);
            tails.next().into_iter().for_each(Slot::prefetch_tail);
            let mut rest = &mut *messages;
            while let Some(messages) = rest.split_off_mut(..together) {
                self.push_to_session(messages, routes, effects);
            }
            effects.wake_now();
        }
        for &route in selection.groups {
            messages
                .iter_mut()
                .for_each(|message| self.push_to_group(message, sender, route, effects));
        }
        let copies = messages.iter().map(|message| message.published.copies());
        effects.tally.copies.add(copies.sum());
        if let (Some(backpressure), Some(last)) = (effects.take_backpressure(), messages.last_mut())
        {
            last.published.backpressure = Some(backpressure);
            effects.tally.backpressured.add(1);
        }
    }

    #[inline(always)]
    fn push_to_session(
        &self,
        messages: &mut [Outgoing<P>],
        routes: &[Route],
        effects: &mut Effects<'_, P>,
    ) {
        let (session, first) = (routes[0].session(), &mut messages[0]);
        if let Err(reason) = self.authorize(session, &first.envelope.topic, &first.envelope.payload)
        {
            effects.count_drop(reason);
            return first.published.count(false);
        }
        let slot = self.sessions.slot(session.slot);
        let mut inbox = slot.inbox.lock();
        for message in messages {
            let is_timed = message.times_next_copy();
            let (envelope, is_usual) = (&message.envelope, routes.len() == 1 && !is_timed);
            let entry = || Entry { is_timed, ..merged_entry(envelope, routes) };
            let is_queued = is_usual && inbox.push_usual(envelope, routes[0], effects)
                || inbox.push(session, entry(), effects);
            message.published.count(is_queued);
        }
        slot.note_tail(&inbox);
        inbox.press(session, effects);
    }

    fn push_to_group(
        &self,
        message: &mut Outgoing<P>,
        sender: Option<&str>,
        route: Route,
        effects: &mut Effects<'_, P>,
    ) {
        let (envelope, is_timed) = (&message.envelope, message.times_next_copy());
        let offer = Offer { envelope, origin: Origin::Publish(sender), moves: 0, is_timed };
        let group = self.groups.lock(route.group()).ok_or(DropReason::NoMember);
        message.published.ended_groups += usize::from(group.is_err());
        let outcome = group.and_then(|mut group| group.deliver(&offer, self, effects));
        message
            .published
            .count(outcome.inspect_err(|&reason| effects.count_drop(reason)) == Ok(true));
        effects.wake_now();
    }
}

fn merged_entry<P>(envelope: &Arc<Envelope<P>>, routes: &[Route]) -> Entry<P> {
    let Merged { qos, retain, ids } = Merged::new(routes, envelope.qos, envelope.retain);
    let mut entry = Entry { qos, retain, ..Entry::new(envelope, routes[0]) };
    entry.set_ids(&ids);
    entry
}
