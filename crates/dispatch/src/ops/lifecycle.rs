//! Opening, resuming, detaching and ending. No lock may be held, except where one is a parameter.

use std::mem;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::core::Core;
use super::hand_back::pass_on;
use super::lasting::note_session;
use super::reauthorize::reauthorize;
use super::{memory, replay};
use crate::effects::buffer::Effects;
use crate::inbox::{AttachState, Inbox, Leftovers};
use crate::journal::change::Change;
use crate::sessions::{Attachment, Record, Sessions};
use crate::types::clock::Nanos;
use crate::types::error::{DisconnectReason, OpenError, SessionEnded};
use crate::types::identity::{ByClientId, Identity};
use crate::types::keys::{Connection, SessionKey};
use crate::types::options::{Overflow, SessionOptions};
use crate::types::sync::MutexGuard;

/// What opening does about a session that the client id has already.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Existing {
    End,
    Resume,
    Refuse,
    /// The same, but a new session is let in past the budget, which the caller checks as a whole.
    RefuseInRecovery,
}

/// A session that has ended, and what is left to do about it with no lock held.
#[must_use]
pub(crate) struct Remains<P> {
    pub(super) identity: Identity,
    pub(super) key: SessionKey,
    pub(super) subscriptions: usize,
    pub(super) leftovers: Option<Leftovers<P>>,
}

impl<P> Remains<P> {
    /// Passes on all its copies.
    pub(crate) fn finish(self, core: &Core<P>, effects: &mut Effects<'_, P>) {
        if let Some(mut leftovers) = self.leftovers {
            pass_on(core, &mut leftovers, &mut { usize::MAX }, effects);
        }
    }
}

/// `prepare` runs before anyone else can use the session.
pub(crate) fn open<P>(
    core: &Core<P>,
    identity: Identity,
    options: &SessionOptions,
    existing: Existing,
    prepare: impl FnOnce(&Attachment, &mut Record, &mut Effects<'_, P>),
    effects: &mut Effects<'_, P>,
) -> Result<Attachment, OpenError> {
    if options.inbox().overflow == Overflow::Backpressure {
        core.may_protect_qos_0.store(true, Relaxed);
    }
    let (client_id, principal) = identity.parts();
    let mut names = core.sessions.names(client_id);
    if core.is_shut_down() {
        return Err(OpenError::ShutDown);
    } else if !core.journal.has_room_for_state() {
        return Err(OpenError::OverBudget { copies: 0 });
    }
    let known = names.get_key_value(client_id);
    let is_own = known.is_some_and(|(it, _)| it.0.principal() == principal);
    let mut older = known.map(|(_, &slot)| (slot, core.sessions.record(slot)));
    let has_expired = |record: &Record, effects: &mut Effects<'_, P>| {
        record.deadline != Nanos::NEVER && record.deadline <= effects.now_in_nanos()
    };
    let is_resumed = match (&older, existing) {
        (None, _) => count_in(core, &identity, existing, effects).map(|()| false)?,
        (Some(_), Existing::Refuse | Existing::RefuseInRecovery) => {
            return Err(OpenError::AlreadyOpen);
        }
        (Some((_, record)), _) if has_expired(record, effects) => {
            effects.tally.sessions_expired.add(1);
            false
        }
        (Some(_), _) => existing == Existing::Resume && is_own,
    };
    // No cycle comes of holding two records: whoever else holds that of a free slot waits for no other.
    let (slot, mut record) = older.take_if(|_| is_resumed).unwrap_or_else(|| {
        let slot = core.sessions.take_slot();
        (slot, core.sessions.record(slot))
    });
    let replaced = older.as_ref().map(|&(slot, _)| {
        core.budget.resize_state(0, Sessions::<P>::cost(&identity), effects);
        set_state(core, &mut core.sessions.inbox(slot).lock(), AttachState::Vacant, effects)
    });

    core.timers.cancel(mem::replace(&mut record.deadline, Nanos::NEVER), slot);
    record.apply(options, existing == Existing::Resume);
    let mut inbox = core.sessions.inbox(slot).lock();
    if !is_resumed {
        inbox.occupy(identity.clone());
    }
    let before = set_state(core, &mut inbox, AttachState::Attached, effects);
    inbox.connect(options.inbox(), effects);
    let (key, number) = (inbox.key(), inbox.connection().number);
    let session = Attachment { identity: inbox.identity().clone(), key, number, is_resumed };
    drop(inbox);

    if !is_resumed {
        names.remove(client_id);
        names.insert(ByClientId(identity), slot);
    }
    drop(names);
    if before != AttachState::Attached {
        core.subscriptions.set_attached(key, &record.filters, true, effects);
    }
    let remains = older.map(|(slot, record)| dismantle(core, slot, record, |_, _| (), effects));
    let needs_reauthorizing = record.needs_reauthorizing;
    prepare(&session, &mut record, effects);
    note_session(core, slot, &mut record, effects);
    drop(record);
    if options.is_takeover.unwrap_or(replaced.unwrap_or(before) == AttachState::Attached) {
        effects.tally.takeovers.add(1);
        core.takeovers.note(session.identity.client_id(), core.time.recent());
    }
    if needs_reauthorizing {
        reauthorize(core, slot, effects);
    }
    remains.into_iter().for_each(|remains| remains.finish(core, effects));
    Ok(session)
}

/// Counts a new client id against the limit and the budget.
fn count_in<P>(
    core: &Core<P>,
    identity: &Identity,
    existing: Existing,
    effects: &mut Effects<'_, P>,
) -> Result<(), OpenError> {
    core.sessions.count_in()?;
    let cost = Sessions::<P>::cost(identity);
    if existing == Existing::RefuseInRecovery {
        core.budget.resize_state(0, cost, effects);
        return Ok(());
    } else if core.budget.try_resize_state(0, cost, effects) {
        return Ok(());
    }
    core.sessions.count_out();
    Err(OpenError::OverBudget { copies: 0 })
}

pub(crate) fn set_expiry<P>(
    core: &Core<P>,
    connection: Connection,
    expiry: Duration,
    effects: &mut Effects<'_, P>,
) -> Result<(), SessionEnded> {
    let mut record = core.sessions.record(connection.slot);
    let checked = core.sessions.inbox(connection.slot).lock().check_owner(connection);
    checked.map_err(|ended| core.explain(ended))?;
    record.set_expiry(Nanos::of(expiry));
    note_session(core, connection.slot, &mut record, effects);
    Ok(())
}

/// Fails the handle of an attached session, and says whether `client_id` has one.
pub(crate) fn disconnect<P>(
    core: &Core<P>,
    client_id: &str,
    reason: DisconnectReason,
    effects: &mut Effects<'_, P>,
) -> bool {
    let Some((slot, _record)) = core.sessions.find(client_id) else { return false };
    let mut inbox = core.sessions.inbox(slot).lock();
    let is_attached = inbox.state() == AttachState::Attached;
    if is_attached {
        inbox.set_state(AttachState::Failed(SessionEnded::Disconnected(reason)), effects);
    }
    is_attached
}

/// Detaches the session, and starts its expiry.
pub(crate) fn detach<P>(
    core: &Core<P>,
    connection: Connection,
    record: &mut Record,
    effects: &mut Effects<'_, P>,
) -> Result<(), SessionEnded> {
    let mut inbox = core.sessions.inbox(connection.slot).lock();
    inbox.check_owner(connection)?;
    set_state(core, &mut inbox, AttachState::Detached, effects);
    let (key, has_copies) = (inbox.key(), inbox.len() > 0);
    drop(inbox);
    core.subscriptions.set_attached(key, &record.filters, false, effects);
    if record.expiry != Nanos::NEVER {
        record.deadline = effects.now_in_nanos().plus(record.expiry);
        core.timers.start(record.deadline, connection);
    }
    note_session(core, connection.slot, record, effects);
    if has_copies {
        memory::forget_failed_shed(core, effects);
    }
    Ok(())
}

/// Ends the session whose latest connection this is, if it `is_due` in its state.
pub(crate) fn end<P>(
    core: &Core<P>,
    connection: Connection,
    is_due: fn(AttachState) -> bool,
    effects: &mut Effects<'_, P>,
) -> Option<Remains<P>> {
    let slot = connection.slot;
    let lock_if_current = || {
        let inbox = core.sessions.inbox(slot).lock();
        (inbox.connection() == connection && is_due(inbox.state())).then_some(inbox)
    };
    let identity = lock_if_current()?.identity().clone();
    let names = core.sessions.names(identity.client_id());
    let record = core.sessions.record(slot);
    if set_state(core, &mut *lock_if_current()?, AttachState::Vacant, effects)
        == AttachState::Revoked
    {
        core.sessions.free_slot(slot);
        return None;
    }
    core.sessions.forget(names, identity.client_id());
    Some(dismantle(core, slot, record, |_, _| (), effects))
}

/// Ends the session of `client_id`, whether it has a handle or not. `last_look` is shown it as it closes.
pub(crate) fn revoke<P>(
    core: &Core<P>,
    client_id: &str,
    last_look: impl FnOnce(&Record, &Inbox<P>),
    effects: &mut Effects<'_, P>,
) -> Option<Remains<P>> {
    let names = core.sessions.names(client_id);
    let slot = *names.get(client_id)?;
    let record = core.sessions.record(slot);
    let mut inbox = core.sessions.inbox(slot).lock();
    let is_detached = inbox.state() == AttachState::Detached;
    set_state(
        core,
        &mut inbox,
        if is_detached { AttachState::Vacant } else { AttachState::Revoked },
        effects,
    );
    drop(inbox);
    core.sessions.forget(names, client_id);
    Some(dismantle(core, slot, record, last_look, effects))
}

/// Keeps the count of detached sessions, and gives the state before. An end is noted here, before
/// another session can take the client id.
fn set_state<P>(
    core: &Core<P>,
    inbox: &mut Inbox<P>,
    state: AttachState,
    effects: &mut Effects<'_, P>,
) -> AttachState {
    let before = inbox.state();
    match (before == AttachState::Detached, state == AttachState::Detached) {
        (false, true) => _ = core.sessions.detached.fetch_add(1, Relaxed),
        (true, false) => _ = core.sessions.detached.fetch_sub(1, Relaxed),
        _ => {}
    }
    if inbox.is_lasting() && !state.has_session() && before != AttachState::Revoked {
        effects.note(Change::Ended(inbox.key()));
    }
    inbox.set_state(state, effects);
    before
}

/// Takes apart a session that has been fenced. It leaves its groups before its inbox closes, so a
/// group's copy either goes elsewhere at once or is found there and passed on.
fn dismantle<P>(
    core: &Core<P>,
    slot: u32,
    mut record: MutexGuard<'_, Record>,
    last_look: impl FnOnce(&Record, &Inbox<P>),
    effects: &mut Effects<'_, P>,
) -> Remains<P> {
    let old @ &Record { ref filters, deadline, is_lasting, .. } = &mem::take(&mut *record);
    core.timers.cancel(deadline, slot);
    let key = core.sessions.inbox(slot).lock().key();
    for (filter, _) in filters.iter() {
        core.subscriptions.remove(key, filter, &core.budget, effects);
    }
    for (filter, _) in filters.iter().take_while(|_| is_lasting) {
        effects.note(Change::Subscription(key, filter.to_owned(), None));
    }
    let mut inbox = core.sessions.inbox(slot).lock();
    last_look(old, &inbox);
    let (identity, missed) = (inbox.identity().clone(), inbox.take_unreported());
    let leftovers = replay::change(core, &mut inbox, effects, Inbox::close);
    let is_vacant = inbox.state() == AttachState::Vacant;
    drop((inbox, record));
    if is_vacant {
        core.sessions.free_slot(slot);
    }
    core.budget.resize_state(Sessions::<P>::cost(&identity), 0, effects);
    if missed > 0 && core.hooks.on_missed.is_some() {
        core.ended.add_unreported(&identity, missed);
    }
    Remains { identity, key, subscriptions: filters.len(), leftovers }
}
