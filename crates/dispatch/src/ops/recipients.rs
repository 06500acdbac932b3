//! Routing without inboxes, for a broker that keeps its own queues. No lock may be held.

use topicroute_topic::{SubscriptionFilter, TopicName};

use super::admission::{Refusal, Refused, check_journal, check_policy};
use super::core::Core;
use super::observe::observe;
use super::offer::{Outcome, Subject, choose};
use super::retain::{Arrival, store};
use super::sample::{record, time_match};
use super::select::{Merged, Selection, authorize, select};
use crate::effects::buffer::Effects;
use crate::retained::TopicTurn;
use crate::types::dropped::Addressee;
use crate::types::envelope::{Envelope, size_of_message};
use crate::types::message::{Header, Message, Payload};
use crate::types::published::{Published, Recipient};
use crate::types::route::{Route, Routes};
use crate::types::stats::DropReason;

/// Stores a message if it is retained, and names its recipients. `find` is like `RouteTrie::find`.
#[inline]
pub(crate) fn name_recipients<P: Payload>(
    core: &Core<P>,
    message: Message<'_, P>,
    routes: &mut Routes,
    find: impl FnOnce(&TopicName, &mut Routes) -> bool,
    mut visit: impl FnMut(Recipient<'_>, &P),
    effects: &mut Effects<'_, P>,
) -> Result<Published, Refused<P>> {
    check_policy(core, &message)?;
    let (header, payload) = (&message.header, message.payload);
    let size = size_of_message(header, &payload);
    let name_all = |payload: &P, mut turn: Option<TopicTurn<'_>>, effects: &mut Effects<'_, P>| {
        let (overlaps, sample) = time_match(core, 1, effects, || find(header.topic, routes));
        turn.iter_mut().for_each(|turn| turn.begin_visit(header.topic));
        let selection = select(core, header, routes, overlaps);
        selection.count(header.topic, size, effects.tally);
        let published = name_selected(core, header, payload, selection, &mut visit, effects);
        drop(turn);
        observe(core, header, payload, published.matches, effects);
        record(sample, &published, effects);
        published
    };
    if !header.is_stored() {
        return Ok(name_all(&payload, None, effects));
    } else if let Err(error) = check_journal(core) {
        return Err(Refusal::for_now(error, payload));
    }
    let envelope = Envelope::new(header, payload, size, effects.deadline(header.lifetime));
    let (stored, turn) =
        store(core, envelope, header.sender, Arrival::Live, effects).map_err(Refusal::new)?;
    Ok(name_all(stored.payload(), Some(turn), effects))
}

#[inline]
fn name_selected<P>(
    core: &Core<P>,
    header: &Header<'_>,
    payload: &P,
    selection: Selection<'_>,
    visit: &mut impl FnMut(Recipient<'_>, &P),
    effects: &mut Effects<'_, P>,
) -> Published {
    let (mut matches, mut dropped) = (selection.len(), 0);
    let mut drop_copy = |reason: DropReason, addressee: Addressee, effects: &mut Effects<'_, P>| {
        effects.tally.copies.add(1);
        effects.tally.drops(reason).add(1);
        core.report_drop(reason, addressee, (header.topic, payload, header.qos), effects);
        dropped += 1;
    };
    let has_hook = core.policy.delivery.is_some();
    if has_hook || selection.overlaps() {
        for routes in selection.sessions() {
            let ask = || authorize(core, routes[0].session(), header.topic, payload, effects);
            match has_hook.then(ask) {
                Some(Err(reason)) => {
                    drop_copy(reason, Addressee::session(routes[0].session()), effects)
                }
                _ => name(header, routes, None, |recipient| visit(recipient, payload)),
            }
        }
    } else {
        // With nothing to merge or ask, a wide publish is faster in a loop of its own.
        for &route in selection.plain {
            name(header, &[route], None, |recipient| visit(recipient, payload));
        }
    }
    for route in selection.groups {
        let subject =
            Subject { group: route.group(), topic: header.topic, payload, sender: header.sender };
        match choose(core, &subject, effects) {
            Outcome::Accepted((member, source)) => {
                name(header, &[member], source.group(), |recipient| visit(recipient, payload));
            }
            Outcome::Declined(reason) => {
                drop_copy(reason, core.subscriptions.groups.addressee(route.group()), effects)
            }
            Outcome::GroupEnded => {
                header.audience.lose(route.group());
                matches -= 1;
            }
        }
    }
    let reached = selection.copies - (selection.len() - matches) - dropped;
    Published { matches, reached, dropped, backpressure: None }
}

/// Shows `visit` what one session's routes come to.
#[inline(always)]
fn name(
    header: &Header<'_>,
    routes: &[Route],
    group: Option<&SubscriptionFilter>,
    visit: impl FnOnce(Recipient<'_>),
) {
    let session = routes[0].session();
    if let [route] = *routes {
        let (qos, retain) = (header.qos.min(route.qos()), header.retain && route.keeps_retain());
        visit(Recipient { session, qos, retain, subscription_ids: route.id().as_slice(), group });
    } else {
        let Merged { qos, retain, ids } = Merged::new(routes, header.qos, header.retain);
        visit(Recipient { session, qos, retain, subscription_ids: &ids, group });
    }
}
