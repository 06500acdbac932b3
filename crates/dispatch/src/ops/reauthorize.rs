//! Asking the hooks again about all that a session has. No lock may be held.

use ahash::AHashMap;
use topicroute_topic::{SubscriptionFilter, SubscriptionFilterBuf, TopicName};
use topicroute_trie::Trie;

use super::core::Core;
use super::hand_back::pass_on_one;
use super::lasting::note_subscription;
use super::{exempt, replay};
use crate::effects::buffer::Effects;
use crate::inbox::{Contents, Inbox};
use crate::types::dropped::Addressee;
use crate::types::entry::Entry;
use crate::types::identity::Identity;
use crate::types::keys::SessionKey;
use crate::types::policy::{DeliveryRequest, Revoked, SubscribeRequest};
use crate::types::stats::DropReason;

/// What the subscribe hook says of each filter now.
type Verdicts = AHashMap<SubscriptionFilterBuf, bool>;

/// For the session in `slot`, if it has one. Subscriptions go first, so that no copy follows those
/// that are looked at.
pub(crate) fn reauthorize<P>(
    core: &Core<P>,
    slot: u32,
    effects: &mut Effects<'_, P>,
) -> Option<Revoked> {
    let inbox = core.sessions.inbox(slot).lock();
    let session = inbox.state().has_session().then(|| (inbox.key(), inbox.identity().clone()));
    drop(inbox);
    let (key, identity) = session?;
    let mut revoked = Revoked { identity, subscriptions: Vec::new(), copies: 0 };
    if core.policy.subscribe.is_some() || core.policy.delivery.is_some() {
        exempt::review(core, key, &revoked.identity, effects);
        let verdicts = judge_filters(core, key, &revoked.identity, effects)?;
        revoked.subscriptions = remove_filters(core, key, &verdicts, effects)?;
        revoked.copies = remove_copies(core, key, &revoked.identity, &verdicts, effects)?;
    }
    Some(revoked)
}

/// Runs `act` on the session's inbox, unless the session has ended.
fn with_inbox<P, T>(
    core: &Core<P>,
    key: SessionKey,
    act: impl FnOnce(&mut Inbox<P>) -> T,
) -> Option<T> {
    let mut inbox = core.sessions.inbox(key.slot).lock();
    (inbox.key() == key && inbox.state().has_session()).then(|| act(&mut inbox))
}

/// Asks about each subscription, and about each replay that has outlived its own.
fn judge_filters<P>(
    core: &Core<P>,
    session: SessionKey,
    identity: &Identity,
    effects: &mut Effects<'_, P>,
) -> Option<Verdicts> {
    let Some(allows) = &core.policy.subscribe else { return Some(Verdicts::new()) };
    let record = core.sessions.record(session.slot);
    let mut filters: AHashMap<_, _> = with_inbox(core, session, |it| it.replayed().collect())?;
    filters.extend(record.filters.iter().map(|(filter, options)| (filter.to_owned(), options)));
    drop(record);
    let (client_id, principal) = identity.parts();
    let verdicts = filters.into_iter().map(|(filter, options)| {
        let request = SubscribeRequest { client_id, principal, session, filter: &filter, options };
        let is_allowed = effects.call(|| allows(&request)) == Some(true);
        (filter, is_allowed)
    });
    Some(verdicts.collect())
}

fn remove_filters<P>(
    core: &Core<P>,
    key: SessionKey,
    verdicts: &Verdicts,
    effects: &mut Effects<'_, P>,
) -> Option<Vec<SubscriptionFilterBuf>> {
    let (mut record, mut removed) = (core.sessions.record(key.slot), Vec::new());
    for (filter, _) in verdicts.iter().filter(|(_, is_allowed)| !**is_allowed) {
        with_inbox(core, key, |inbox| {
            replay::change(core, inbox, effects, |inbox, _| inbox.cancel_replays(filter));
        })?;
        if record.filters.remove(filter) {
            core.subscriptions.remove(key, filter, &core.budget, effects);
            note_subscription(&record, key, filter, None, effects);
            exempt::after_unsubscribe(core, key.slot, &mut record);
            removed.push(filter.clone());
        }
    }
    removed.sort_unstable();
    Some(removed)
}

/// Says how many copies left the inbox.
fn remove_copies<P>(
    core: &Core<P>,
    session: SessionKey,
    identity: &Identity,
    verdicts: &Verdicts,
    effects: &mut Effects<'_, P>,
) -> Option<usize> {
    let Contents { held, waiting, next_receipt, .. } =
        with_inbox(core, session, |it| it.contents())?;
    let filters = Filters::new(verdicts);
    let mut is_refused = |entry: &Entry<P>| {
        let group = entry.group();
        let request = DeliveryRequest::new(identity, session, entry.envelope.contents(), group);
        filters.refuse(entry.envelope.topic(), group) || !core.allows_delivery(&request, effects)
    };
    let [receipts, places] = [&held, &waiting]
        .map(|all| Vec::from_iter(all.iter().filter(|it| is_refused(it)).map(|it| it.place)));

    // While this is locked, no held copy is being handed back.
    let mut record = core.sessions.record(session.slot);
    let (withdrawn, has_received) = with_inbox(core, session, |inbox| {
        (inbox.withdraw(&receipts, &places, effects), inbox.next_receipt() != next_receipt)
    })?;
    let count = withdrawn.len();
    record.needs_reauthorizing = count < receipts.len() || has_received && !places.is_empty();
    drop(record);
    let owner = Addressee::named(session, identity);
    for copy in withdrawn {
        pass_on_one(core, copy, &owner, |_| DropReason::NotAuthorized, effects);
    }
    Some(count)
}

/// Tells which copies only refused subscriptions can have brought.
struct Filters<'a> {
    verdicts: &'a Verdicts,
    /// The plain filters with their verdicts, unless all are allowed.
    plain: Option<Trie<bool>>,
}

impl<'a> Filters<'a> {
    fn new(verdicts: &'a Verdicts) -> Self {
        let plain = verdicts.iter().filter(|(filter, _)| filter.share_name().is_none());
        let trie = plain.clone().any(|(_, is_allowed)| !is_allowed).then(Trie::new);
        let plain = trie.inspect(|trie| {
            plain.for_each(|(filter, is_allowed)| _ = trie.insert(filter.filter(), *is_allowed));
        });
        Self { verdicts, plain }
    }

    fn refuse(&self, topic: &TopicName, group: Option<&SubscriptionFilter>) -> bool {
        if let Some(group) = group {
            return self.verdicts.get(group) == Some(&false);
        }
        let mut best = None;
        if let Some(plain) = &self.plain {
            plain.for_each_match(topic, |it| best = best.max(Some(it)));
        }
        best == Some(false)
    }
}
