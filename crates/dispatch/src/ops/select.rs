//! From a topic's matches to the sessions and groups that get one copy each.

use smallvec::SmallVec;
use topicroute_topic::TopicName;

use super::core::Core;
use crate::effects::buffer::Effects;
use crate::effects::counters::Tally;
use crate::types::chosen::Chosen;
use crate::types::keys::SessionKey;
use crate::types::message::{Audience, Header, QoS};
use crate::types::policy::DeliveryRequest;
use crate::types::route::Route;
use crate::types::stats::DropReason;
use crate::types::subscription::SubscriptionId;

/// The routes that apply to a message. Each session's are side by side.
#[derive(Clone, Copy)]
pub(crate) struct Selection<'a> {
    pub(super) plain: &'a [Route],
    pub(super) groups: &'a [Route],
    /// How many sessions and groups those come to.
    pub(super) copies: usize,
    /// Whether there were none to pick from. A message for less than everyone has other ways to go,
    /// as in a cluster, and is never unmatched.
    is_unmatched: bool,
}

impl<'a> Selection<'a> {
    pub(super) fn len(&self) -> usize {
        self.plain.len() + self.groups.len()
    }

    /// Whether any session has several routes.
    pub(super) fn overlaps(&self) -> bool {
        self.copies < self.len()
    }

    /// Counts the publish of one message of this size.
    #[inline]
    pub(super) fn count(&self, topic: &TopicName, size: usize, tally: &Tally) {
        tally.publishes.add(1);
        tally.published_bytes.add(size);
        if self.is_unmatched {
            tally.unmatched.add(1);
            tally.unmatched_topics.lock().note(topic);
        } else {
            tally.matches.add(self.len());
        }
    }

    #[inline]
    pub(super) fn sessions(&self) -> impl Iterator<Item = &'a [Route]> {
        self.plain.chunk_by(Route::eq)
    }
}

/// What a session's overlapping subscriptions come to [MQTT-3.3.4-2, -3, -4].
pub(super) struct Merged {
    pub(super) qos: QoS,
    pub(super) retain: bool,
    pub(super) ids: SmallVec<[SubscriptionId; 4]>,
}

impl Merged {
    /// For a message published with `qos` and `retain`.
    #[inline]
    pub(super) fn new(routes: &[Route], qos: QoS, retain: bool) -> Self {
        let mut merged = Self { qos: QoS::AtMostOnce, retain: false, ids: SmallVec::new() };
        for route in routes {
            merged.qos = merged.qos.max(route.qos().min(qos));
            merged.retain |= retain && route.keeps_retain();
            if let Some(id) = route.id() {
                merged.ids.push(id);
            }
        }
        // The trie's order depends on which filter came first, which a restore does not keep.
        merged.ids.sort_unstable_by_key(|id| id.get());
        merged
    }
}

/// Picks out the routes that apply to a message.
#[inline]
pub(crate) fn select<'a, P>(
    core: &Core<P>,
    header: &Header<'_>,
    routes: &'a mut [Route],
    overlaps: bool,
) -> Selection<'a> {
    let is_unmatched = routes.is_empty() && matches!(header.audience, Audience::Everyone);
    let groups = routes.iter().rev().take_while(|route| route.is_group()).count();
    let (plain, groups) = routes.split_at_mut(routes.len() - groups);
    let (plain, groups) = match header.audience {
        Audience::Everyone => (without_local(core, plain, header.sender), &*groups),
        Audience::Plain => (without_local(core, plain, header.sender), &[][..]),
        Audience::Group(name) => {
            let is_named = |route: &&Route| {
                core.subscriptions
                    .groups
                    .lock(route.group())
                    .is_some_and(|group| group.name() == name)
            };
            (&[][..], groups.iter().find(is_named).map_or(&[][..], std::slice::from_ref))
        }
        Audience::Chosen(chosen) => {
            let plain =
                if chosen.has_plain { without_local(core, plain, header.sender) } else { &[] };
            (plain, only_chosen(core, groups, chosen))
        }
    };
    let sessions = if overlaps { plain.chunk_by(Route::eq).count() } else { plain.len() };
    Selection { plain, groups, copies: sessions + groups.len(), is_unmatched }
}

#[inline(never)]
fn only_chosen<'a, P>(core: &Core<P>, routes: &'a mut [Route], chosen: &Chosen) -> &'a [Route] {
    chosen.forget_found();
    let mut kept = 0;
    for position in 0..routes.len() {
        let key = routes[position].group();
        if core.subscriptions.groups.lock(key).is_some_and(|group| chosen.find(group.name(), key)) {
            routes.swap(kept, position);
            kept += 1;
        }
    }
    &routes[..kept]
}

/// Leaves out the sender's own No Local subscriptions, before any merging [MQTT-3.8.3-3].
#[inline]
fn without_local<'a, P>(
    core: &Core<P>,
    routes: &'a mut [Route],
    sender: Option<&str>,
) -> &'a [Route] {
    let Some(sender) = sender else { return routes };
    let mut kept = 0;
    for position in 0..routes.len() {
        let route = routes[position];
        if !(route.is_no_local() && belongs_to(core, route.session(), sender)) {
            routes[kept] = route;
            kept += 1;
        }
    }
    &routes[..kept]
}

fn belongs_to<P>(core: &Core<P>, session: SessionKey, client_id: &str) -> bool {
    let inbox = core.sessions.inbox(session.slot).lock();
    inbox.key() == session && inbox.identity().client_id() == client_id
}

/// Asks the delivery hook about a plain copy. No lock may be held.
#[inline(never)]
pub(super) fn authorize<P>(
    core: &Core<P>,
    session: SessionKey,
    topic: &TopicName,
    payload: &P,
    effects: &mut Effects<'_, P>,
) -> Result<(), DropReason> {
    let identity = {
        let inbox = core.sessions.inbox(session.slot).lock();
        if inbox.key() == session && inbox.exempt_under == core.policy.edition() {
            return Ok(());
        }
        (inbox.key() == session).then(|| inbox.identity().clone())
    };
    let identity = identity.ok_or(DropReason::SessionEnded)?;
    let request = DeliveryRequest::new(&identity, session, (topic, payload), None);
    if core.allows_delivery(&request, effects) { Ok(()) } else { Err(DropReason::NotAuthorized) }
}
