//! Replaying the retained messages to a subscription.

use std::sync::Arc;

use topicroute_topic::{SubscriptionFilter, TopicName};

use super::core::Core;
use crate::effects::buffer::Effects;
use crate::inbox::{Inbox, Replay, ReplayStep};
use crate::retained::Stored;
use crate::types::cursor::Cursor;
use crate::types::entry::Entry;
use crate::types::identity::Identity;
use crate::types::policy::DeliveryRequest;
use crate::types::route::Route;

/// Copies of retained messages for one subscription, and those that the hook refused.
pub(super) struct Page<P> {
    pub(super) copies: Vec<Entry<P>>,
    pub(super) denied: Vec<Entry<P>>,
}

/// Starts a replay at `place` in the queue, from the name `after`, for a subscription that is in the
/// trie already. The session's record is locked.
pub(super) fn start<P>(
    core: &Core<P>,
    (filter, route): (&SubscriptionFilter, Route),
    place: u64,
    after: Option<&TopicName>,
    effects: &mut Effects<'_, P>,
) {
    let Some(newest) = core.retained.begin_replay(filter.filter()) else { return };
    let cursor = Cursor::new(filter.filter()).after(after);
    let replay = Replay {
        filter: Arc::new(filter.to_owned()),
        route,
        cursor,
        newest,
        arrived_live: Vec::new(),
    };
    let mut inbox = core.sessions.inbox(route.session().slot).lock();
    change(core, &mut inbox, effects, |inbox, effects| inbox.start_replay(place, replay, effects));
}

/// Tells the budget and the journal whatever `change` does to an inbox's replays.
pub(super) fn change<P, T>(
    core: &Core<P>,
    inbox: &mut Inbox<P>,
    effects: &mut Effects<'_, P>,
    change: impl FnOnce(&mut Inbox<P>, &mut Effects<'_, P>) -> T,
) -> T {
    let before = inbox.replay_memory();
    let result = change(inbox, effects);
    inbox.note_changed_replays(effects);
    core.budget.resize_state(before, inbox.replay_memory(), effects);
    result
}

/// Reads the next page of a replay, and moves its cursor. No lock may be held.
pub(super) fn read<P>(
    core: &Core<P>,
    step: &mut ReplayStep,
    identity: &Identity,
    effects: &mut Effects<'_, P>,
) -> Page<P> {
    let Replay { filter, route, cursor, newest, arrived_live } = &mut step.replay;
    let (mut copies, client_id) = (Vec::new(), identity.client_id());
    core.retained.index.read_page(cursor, step.limit, |Stored { envelope, sender }| {
        let is_live =
            envelope.version > *newest || arrived_live.binary_search(&envelope.version).is_ok();
        let is_own = route.is_no_local() && sender.as_deref() == Some(client_id);
        if !is_live && !is_own {
            copies.push(Entry { retain: true, ..Entry::new(envelope, *route) });
        }
    });
    let mut bytes = 0;
    if let Some(last) = copies.iter().position(|copy| {
        bytes += copy.size();
        bytes >= step.bytes
    }) {
        copies.truncate(last + 1);
        *cursor = Cursor::new(filter.filter()).after(Some(copies[last].envelope.topic()));
    }
    copies.retain(|copy| !copy.envelope.has_expired(|| effects.now()));
    let session = route.session();
    let is_denied = |Entry { envelope, .. }: &mut Entry<P>| {
        let live = DeliveryRequest::new(identity, session, envelope.contents(), None);
        let request = DeliveryRequest { is_replay: true, ..live };
        !core.allows_delivery(&request, effects)
    };
    Page { denied: copies.extract_if(.., is_denied).collect(), copies }
}
