//! Putting saved state into a router. What it has been given it keeps whole: hooks are not asked
//! until the resume, and the limits of an inbox, of subscriptions and of groups apply only to what
//! comes later. No lock may be held.

use std::sync::Arc;

use topicroute_topic::SubscriptionFilter;

use super::core::Core;
use super::lifecycle::{Existing, detach, open};
use super::retain::{Arrival, store};
use super::{memory, replay};
use crate::effects::buffer::Effects;
use crate::group::Groups;
use crate::sessions::{Attachment, Record, Sessions};
use crate::subscriptions::Subscriptions;
use crate::types::clock::{Deadline, Nanos};
use crate::types::entry::{Entry, Source};
use crate::types::envelope::{Envelope, size_of_message};
use crate::types::error::{OpenError, PublishError};
use crate::types::identity::Identity;
use crate::types::keys::Detached;
use crate::types::message::{Message, Payload};
use crate::types::options::SessionOptions;
use crate::types::route::Route;
use crate::types::saved::{SavedCopy, SavedMessage, SavedSession};
use crate::types::subscription::{Subscribed, SubscriptionOptions};

pub(crate) fn store_retained<P: Payload + Clone>(
    core: &Core<P>,
    saved: &SavedMessage<P>,
    effects: &mut Effects<'_, P>,
) -> Result<(), PublishError> {
    let mut envelope = envelope(saved, effects);
    envelope.edit().retain = true;
    let (_envelope, turn) =
        store(core, envelope, saved.sender.as_deref(), Arrival::Never, effects)?;
    drop(turn);
    Ok(())
}

pub(crate) fn restore<P: Payload + Clone>(
    core: &Core<P>,
    saved: &SavedSession<P>,
    options: &SessionOptions,
    effects: &mut Effects<'_, P>,
) -> Result<Detached, OpenError> {
    let (mut held, mut waiting, mut groups) = (Vec::new(), Vec::new(), None);
    for copy in &saved.copies {
        let entry = entry(core, copy, &mut groups, effects);
        if copy.receipt.is_some() && entry.is_reliable() {
            held.push(entry)
        } else {
            waiting.push(entry)
        }
    }
    held.sort_by_key(|entry| entry.place);
    if let Some([entry, _]) = held.array_windows().find(|[one, next]| one.place == next.place) {
        return Err(OpenError::DuplicateReceipt { receipt: entry.place });
    }
    let over_budget = OpenError::OverBudget { copies: saved.copies.len() };
    let principal = saved.principal.as_deref().or(options.principal.as_deref());
    let identity = Identity::new(&saved.client_id, principal);
    if !fits(core, saved, &identity, held.iter().chain(&waiting), effects) {
        return Err(over_budget);
    }
    // If the open fails, these are dropped after its locks.
    let mut copies = Some((held, waiting));
    let prepare = |session: &Attachment, record: &mut Record, effects: &mut Effects<'_, P>| {
        fill(core, saved, copies.take().unwrap_or_default(), (session, record), effects);
    };
    match open(core, identity, options, Existing::Refuse, prepare, effects) {
        Ok(session) => Ok(Detached(session.connection())),
        Err(OpenError::OverBudget { .. }) => Err(over_budget),
        Err(error) => Err(error),
    }
}

/// Whether the budget has room for all of a session, so that restoring it sheds nothing.
fn fits<'a, P: 'a>(
    core: &Core<P>,
    saved: &SavedSession<P>,
    identity: &Identity,
    entries: impl Iterator<Item = &'a Entry<P>> + Clone,
    effects: &mut Effects<'_, P>,
) -> bool {
    // Holding a message gives its cost only if no inbox has it yet.
    let queued: usize = entries.clone().map(|entry| entry.cost() + entry.envelope.hold(1)).sum();
    let released: usize =
        entries.clone().map(|entry| entry.cost() + entry.envelope.release()).sum();
    // They differ if another session's last copy left meanwhile.
    (effects.charged, effects.released) = (effects.charged + queued, effects.released + released);

    let filters = saved.subscriptions.iter().map(|(filter, _)| Subscriptions::<P>::cost(filter));
    let state = Sessions::<P>::cost(identity) + filters.sum::<usize>();
    if !core.budget.try_resize_state(0, state, effects) {
        return false;
    }
    let usage = memory::observe(core, effects);
    core.budget.resize_state(state, 0, effects);
    // The margin is for what is measured only now and then, such as the trie.
    usage.used + queued == 0 || usage.used + queued + usage.step() <= usage.room
}

fn fill<P>(
    core: &Core<P>,
    saved: &SavedSession<P>,
    (held, waiting): (Vec<Entry<P>>, Vec<Entry<P>>),
    (session, record): (&Attachment, &mut Record),
    effects: &mut Effects<'_, P>,
) {
    effects.tally.copies.add(saved.copies.len());
    held.iter().chain(&waiting).for_each(|entry| effects.hold(&entry.envelope, 1));
    let ahead = saved.replays.iter().map(|replay| replay.copies_ahead);
    let inbox = core.sessions.inbox(session.key.slot);
    let places = inbox.lock().fill(held, waiting, ahead, saved.next_receipt, effects);
    for (filter, options) in &saved.subscriptions {
        add_subscription(core, (session, record), (filter, *options), effects);
    }
    for (place, saved) in places.into_iter().zip(&saved.replays) {
        let options =
            record.filters.get_mut(&saved.filter).filter(|_| saved.filter.share_name().is_none());
        if let Some(route) = options.map(|options| Route::new(session.key, *options)) {
            replay::start(core, (&saved.filter, route), place, saved.after.as_deref(), effects);
        }
    }
    record.needs_reauthorizing = true;
    record.expiry = saved.time_left.map_or(record.expiry, Nanos::of);
    detach(core, session.connection(), record, effects)
        .expect("nobody else can have fenced it yet");
}

/// Whatever the limits.
pub(super) fn add_subscription<P>(
    core: &Core<P>,
    (session, record): (&Attachment, &mut Record),
    (filter, options): (&SubscriptionFilter, SubscriptionOptions),
    effects: &mut Effects<'_, P>,
) {
    let options = options.no_local(options.no_local && filter.share_name().is_none());
    let (whose, most) = ((session, &mut record.filters), Groups::<P>::MOST);
    let added = core.subscriptions.add(whose, (filter, options), most, &core.budget, effects);
    if added.expect("memory runs out long before the slots for groups").subscribed
        == Subscribed::New
    {
        core.budget.resize_state(0, Subscriptions::<P>::cost(filter), effects);
    }
}

/// `last` lets a run of one group's copies share its name.
pub(super) fn set_group<P>(
    entry: &mut Entry<P>,
    name: Option<&SubscriptionFilter>,
    last: &mut Option<Arc<Source>>,
) {
    if let Some(name) = name {
        last.take_if(|last| last.group() != Some(name));
        let source = last.get_or_insert_with(|| Arc::new(Source::Group(name.to_owned())));
        entry.source = Some(Arc::clone(source));
    }
}

fn entry<P: Payload + Clone>(
    core: &Core<P>,
    copy: &SavedCopy<P>,
    last_group: &mut Option<Arc<Source>>,
    effects: &mut Effects<'_, P>,
) -> Entry<P> {
    let known = core.restored.lock().get(&copy.message);
    let envelope = known.unwrap_or_else(|| {
        let envelope = envelope(&copy.message, effects);
        if Arc::strong_count(&copy.message) > 1 {
            core.restored.lock().insert(&copy.message, &envelope);
        }
        envelope
    });
    let (place, qos, retain) = (copy.receipt.map_or(0, |receipt| receipt.0), copy.qos, copy.retain);
    let mut entry =
        Entry { envelope, source: None, place, id: None, qos, retain, is_timed: false, moves: 0 };
    entry.set_ids(&copy.subscription_ids);
    set_group(&mut entry, copy.group.as_deref(), last_group);
    entry
}

fn envelope<P: Payload + Clone>(
    saved: &SavedMessage<P>,
    effects: &mut Effects<'_, P>,
) -> Envelope<P> {
    let message = Message::new(&saved.topic, saved.payload.clone());
    let Message { header, payload } = message.qos(saved.qos).retain(saved.retain);
    // With no time left it has expired, which is not the same as being published with none.
    let deadline = effects.deadline(saved.time_left).map(Deadline::without_grace);
    let size = size_of_message(&header, &payload);
    let mut envelope = Envelope::new(&header, payload, size, deadline);
    envelope.edit().published_at = effects.time.recent();
    envelope
}
