//! Subscribing and unsubscribing. No lock may be held.

use topicroute_topic::SubscriptionFilter;

use super::core::Core;
use super::lasting::note_subscription;
use super::offer::choose_strategy;
use super::receive::lock_inbox;
use super::{exempt, replay};
use crate::effects::buffer::Effects;
use crate::inbox::Inbox;
use crate::sessions::{Attachment, Record};
use crate::subscriptions::{Added, Subscriptions};
use crate::types::error::{SessionEnded, SubscribeError};
use crate::types::policy::SubscribeRequest;
use crate::types::route::Route;
use crate::types::subscription::{RetainHandling, Subscribed, SubscriptionOptions, Unsubscribed};
use crate::types::sync::SpinGuard;

pub(crate) fn subscribe<P>(
    core: &Core<P>,
    session: &Attachment,
    filter: &SubscriptionFilter,
    options: SubscriptionOptions,
    effects: &mut Effects<'_, P>,
) -> Result<Subscribed, SubscribeError> {
    let ((client_id, principal), key, budget) =
        (session.identity.parts(), session.key, &*core.budget);
    let request = SubscribeRequest { client_id, principal, session: key, filter, options };
    let admission = core.policy.admit_subscription(&request);
    let approval = admission.is_ok().then(|| exempt::ask(core, &request, effects)).flatten();

    let mut record = core.sessions.record(key.slot);
    let (place, is_replaying) = lock_inbox(core, session.connection())
        .map(|inbox| (inbox.end(), inbox.replay_memory() > 0))?;
    admission?;
    let is_new = record.filters.get_mut(filter).is_none();
    let wants_replay = filter.share_name().is_none()
        && match options.retain_handling {
            RetainHandling::Always => true,
            RetainHandling::IfNew => is_new,
            RetainHandling::Never => false,
        };
    let cost = if is_new { Subscriptions::<P>::cost(filter) } else { 0 };
    if is_new {
        record.filters.admit(filter, record.quota)?;
    }
    // A replacement takes no memory, unless it piles one replay on another.
    let piles_up = wants_replay && is_replaying && budget.is_state_full();
    let is_unwritable = record.is_lasting && !core.journal.has_room_for_state();
    if piles_up || is_unwritable || !budget.try_resize_state(0, cost, effects) {
        return Err(SubscribeError::OverBudget);
    }
    exempt::before_subscribe(core, key.slot, &mut record, approval);
    let added = core.subscriptions.add(
        (session, &mut record.filters),
        (filter, options),
        core.max_groups,
        budget,
        effects,
    );
    let Added { subscribed, new_group } =
        added.inspect_err(|_| budget.resize_state(cost, 0, effects))?;
    note_subscription(&record, key, filter, Some(options), effects);
    if wants_replay {
        replay::start(core, (filter, Route::new(key, options)), place, None, effects);
    }
    drop(record);
    new_group.into_iter().for_each(|group| choose_strategy(core, group, filter, effects));
    Ok(subscribed)
}

pub(crate) fn unsubscribe<P>(
    core: &Core<P>,
    session: &Attachment,
    filter: &SubscriptionFilter,
    effects: &mut Effects<'_, P>,
) -> Result<Unsubscribed, SessionEnded> {
    let mut record = core.sessions.record(session.key.slot);
    let inbox = lock_inbox(core, session.connection())?;
    Ok(remove(core, (&mut record, inbox), filter, effects))
}

/// For a session whether it is attached or not.
pub(crate) fn unsubscribe_client<P>(
    core: &Core<P>,
    client_id: &str,
    filter: &SubscriptionFilter,
    effects: &mut Effects<'_, P>,
) -> Unsubscribed {
    let Some((slot, mut record)) = core.sessions.find(client_id) else {
        return Unsubscribed::Absent;
    };
    remove(core, (&mut record, core.sessions.inbox(slot).lock()), filter, effects)
}

fn remove<P>(
    core: &Core<P>,
    (record, mut inbox): (&mut Record, SpinGuard<'_, Inbox<P>>),
    filter: &SubscriptionFilter,
    effects: &mut Effects<'_, P>,
) -> Unsubscribed {
    let key = inbox.key();
    if !record.finishes_replays || inbox.replay_memory() > record.quota.filter_bytes as usize {
        replay::change(core, &mut inbox, effects, |inbox, _| inbox.cancel_replays(filter));
    }
    drop(inbox);
    if !record.filters.remove(filter) {
        return Unsubscribed::Absent;
    }
    core.subscriptions.remove(key, filter, &core.budget, effects);
    note_subscription(record, key, filter, None, effects);
    exempt::after_unsubscribe(core, key.slot, record);
    Unsubscribed::Removed
}
