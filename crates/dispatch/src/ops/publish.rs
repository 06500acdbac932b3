//! The way of a message: admit, match, select, and push to inboxes. No lock may be held.

use std::slice;

use topicroute_topic::TopicName;

use super::admission::{Refusal, Refused, check_budget, check_policy, check_running, cost};
use super::core::Core;
use super::fan_out::{Outgoing, fan_out};
use super::observe::observe;
use super::retain::publish_retained;
use super::sample::{Sample, record, time_match};
use super::select::{Selection, select};
use crate::effects::buffer::Effects;
use crate::types::clock::Nanos;
use crate::types::envelope::{Envelope, size_of_message};
use crate::types::message::{Message, Payload};
use crate::types::published::Published;
use crate::types::route::Routes;

/// Publishes one message, whose routes `find` gives as `RouteTrie::find` does.
#[inline]
pub(crate) fn publish<P: Payload>(
    core: &Core<P>,
    message: Message<'_, P>,
    routes: &mut Routes,
    mut find: impl FnMut(&TopicName, &mut Routes) -> bool,
    effects: &mut Effects<'_, P>,
) -> Result<Published, Refused<P>> {
    check_policy(core, &message)?;
    if message.header.is_stored() {
        return publish_retained(core, message, routes, &mut find, effects);
    }
    let (overlaps, sample) = time_match(core, 1, effects, || find(message.header.topic, routes));
    let selection = select(core, &message.header, routes, overlaps);
    publish_selected(core, message, selection, sample, effects)
}

pub(super) fn publish_selected<P: Payload>(
    core: &Core<P>,
    message: Message<'_, P>,
    selection: Selection<'_>,
    sample: Option<Sample>,
    effects: &mut Effects<'_, P>,
) -> Result<Published, Refused<P>> {
    let (header, mut published) = (message.header, Published::default());
    if let Some(mut message) = prepare(core, message, selection, sample, &mut 0, effects)? {
        fan_out(core, slice::from_mut(&mut message), &header, selection, effects);
        published = message.published;
    }
    record(sample, &published, effects);
    check_running(core).map(|()| published)
}

/// Checks the budget, counts the publish, and readies the message if it is going to any inbox.
/// `unrouted` is the cost of those that have been readied and are not yet in inboxes.
#[inline]
pub(super) fn prepare<P: Payload>(
    core: &Core<P>,
    Message { header, payload }: Message<'_, P>,
    selection: Selection<'_>,
    sample: Option<Sample>,
    unrouted: &mut usize,
    effects: &mut Effects<'_, P>,
) -> Result<Option<Outgoing<P>>, Refused<P>> {
    let size = size_of_message(&header, &payload);
    if selection.len() == 0 {
        selection.count(header.topic, size, effects.tally);
        observe(core, &header, &payload, 0, effects);
        return Ok(None);
    }
    if let Some(route) = selection.plain.first() {
        core.sessions.slot(route.session().slot).prefetch();
    }
    let cost = *unrouted + cost::<P>(size, selection);
    if let Err(error) = check_budget(core, header.qos, cost, selection, effects) {
        return Err(Refusal::for_now(error, payload));
    }
    *unrouted = cost;
    selection.count(header.topic, size, effects.tally);
    observe(core, &header, &payload, selection.len(), effects);
    let mut envelope = Envelope::new(&header, payload, size, effects.deadline(header.lifetime));
    let shared = envelope.edit();
    shared.sampled_at = sample.map_or(Nanos::NEVER, |sample| effects.time.nanos(sample.started));
    shared.published_at = effects.time.recent();
    shared.has_one_copy = selection.copies == 1;
    Ok(Some(Outgoing::new(envelope, selection)))
}
