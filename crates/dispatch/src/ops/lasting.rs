//! A session's part of the journal. Its record is locked.

use topicroute_topic::SubscriptionFilter;

use super::core::Core;
use crate::effects::buffer::Effects;
use crate::inbox::AttachState;
use crate::journal::change::{Change, SessionState};
use crate::sessions::Record;
use crate::types::clock::Nanos;
use crate::types::keys::SessionKey;
use crate::types::subscription::SubscriptionOptions;

/// For each change of its options, its expiry or its connection. A session enters the journal with
/// all that it has once it would outlive its handle, and stays there until it ends.
pub(super) fn note_session<P>(
    core: &Core<P>,
    slot: u32,
    record: &mut Record,
    effects: &mut Effects<'_, P>,
) {
    if !core.journal.is_on() {
        return;
    }
    let mut inbox = core.sessions.inbox(slot).lock();
    let outlives = record.detaches_on_drop || inbox.state() == AttachState::Detached;
    let (key, expiry) = (inbox.key(), if outlives { record.expiry } else { Nanos(0) });
    if expiry == Nanos(0) && !record.is_lasting {
        return;
    }
    let state = SessionState {
        identity: inbox.identity().clone(),
        options: inbox.options(),
        expiry,
        deadline: record.deadline,
        next_receipt: inbox.next_receipt(),
    };
    effects.note(Change::Session(key, state.into()));
    if !std::mem::replace(&mut record.is_lasting, true) {
        inbox.make_lasting(effects);
        drop(inbox);
        for (filter, options) in record.filters.iter() {
            note_subscription(record, key, filter, Some(options), effects);
        }
    }
}

/// With no options, it has been removed.
pub(super) fn note_subscription<P>(
    record: &Record,
    session: SessionKey,
    filter: &SubscriptionFilter,
    options: Option<SubscriptionOptions>,
    effects: &mut Effects<'_, P>,
) {
    if record.is_lasting {
        effects.note(Change::Subscription(session, filter.to_owned(), options));
    }
}
