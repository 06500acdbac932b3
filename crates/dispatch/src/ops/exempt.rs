//! Sparing a session the delivery hook, while the embedder vouches for every one of its subscriptions.
//!
//! The exemption hook runs with no lock held. So each change of a session's subscriptions or rights
//! is counted, and an answer is used only if no other change has come since the question.

use topicroute_topic::SubscriptionFilter;

use super::core::Core;
use crate::effects::buffer::Effects;
use crate::sessions::Record;
use crate::types::identity::Identity;
use crate::types::keys::SessionKey;
use crate::types::policy::SubscribeRequest;

/// How things stood when the hook was asked, and said yes.
pub(super) struct Approval {
    changes: u16,
    edition: u8,
}

/// No lock may be held.
pub(super) fn ask<P>(
    core: &Core<P>,
    request: &SubscribeRequest<'_>,
    effects: &mut Effects<'_, P>,
) -> Option<Approval> {
    let exempts = core.policy.exempt.as_ref()?;
    let changes = core.sessions.record(request.session.slot).changes;
    let approval = Approval { changes, edition: core.policy.edition() };
    (effects.call(|| exempts(request)) == Some(true)).then_some(approval)
}

/// For a subscription that is about to enter the trie.
pub(super) fn before_subscribe<P>(
    core: &Core<P>,
    slot: u32,
    record: &mut Record,
    approval: Option<Approval>,
) {
    if core.policy.exempt.is_some() {
        let is_first = record.filters.len() == 0 && !record.forfeits_exemption;
        let edition = approval.filter(|it| it.changes == record.changes).map(|it| it.edition);
        record.changes = record.changes.wrapping_add(1);
        let mut inbox = core.sessions.inbox(slot).lock();
        inbox.exempt_under =
            edition.filter(|&it| is_first || it == inbox.exempt_under).unwrap_or(0);
    }
}

/// A publish may have matched a subscription that has just been removed, and have yet to ask.
pub(super) fn after_unsubscribe<P>(core: &Core<P>, slot: u32, record: &mut Record) {
    if core.policy.exempt.is_some() {
        record.forfeits_exemption |=
            core.sessions.inbox(slot).lock().exempt_under != core.policy.edition();
    }
}

/// Asks about each of a session's subscriptions afresh. No lock may be held.
pub(super) fn review<P>(
    core: &Core<P>,
    session: SessionKey,
    identity: &Identity,
    effects: &mut Effects<'_, P>,
) {
    let Some(exempts) = &core.policy.exempt else { return };
    let edition = core.policy.edition();
    let set = |is_exempt: bool| {
        let mut inbox = core.sessions.inbox(session.slot).lock();
        inbox.exempt_under = if is_exempt && inbox.key() == session { edition } else { 0 };
    };
    let mut record = core.sessions.record(session.slot);
    set(false);
    record.changes = record.changes.wrapping_add(1);
    let owned = |(filter, options): (&SubscriptionFilter, _)| (filter.to_owned(), options);
    let (changes, filters) = (record.changes, Vec::from_iter(record.filters.iter().map(owned)));
    drop(record);

    let (client_id, principal) = identity.parts();
    let is_approved = filters.iter().all(|(filter, options)| {
        let request = SubscribeRequest { client_id, principal, session, filter, options: *options };
        effects.call(|| exempts(&request)) == Some(true)
    });
    let record = core.sessions.record(session.slot);
    if is_approved && record.changes == changes && !record.forfeits_exemption {
        set(true);
    }
}
