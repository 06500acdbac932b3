//! Finding the one member that gets a group's copy.

use std::sync::Arc;

use topicroute_topic::{SubscriptionFilter, TopicName};

use super::core::Core;
use crate::effects::buffer::{Effects, Garbage};
use crate::group::{Answers, Question, Search, Tried};
use crate::types::entry::{Entry, Source};
use crate::types::envelope::Envelope;
use crate::types::keys::{GroupKey, SessionKey};
use crate::types::message::QoS;
use crate::types::policy::DeliveryRequest;
use crate::types::room::Room;
use crate::types::route::Route;
use crate::types::stats::DropReason;
use crate::types::strategy::{Member, Pick};

/// A message for a group, as its strategy and the delivery hook see it.
pub(super) struct Subject<'a, P> {
    pub(super) group: GroupKey,
    pub(super) topic: &'a TopicName,
    pub(super) payload: &'a P,
    pub(super) sender: Option<&'a str>,
}

/// A copy for one of a group's inboxes. Its message is held already, unless it is handed back.
pub(super) struct Offer<'a, P> {
    pub(super) group: GroupKey,
    pub(super) envelope: &'a Envelope<P>,
    pub(super) origin: Origin<'a>,
    pub(super) moves: u8,
    pub(super) is_timed: bool,
}

/// Where an offered copy comes from.
#[derive(Clone, Copy)]
pub(super) enum Origin<'a> {
    /// A publish, by this sender.
    Publish(Option<&'a str>),
    /// A member that has ended. Its backlog must not set off the others' overflow policies.
    EndedSession,
    /// This member, if its session lasts. Only members with room are tried, since the copy can stay.
    HandBack(Option<SessionKey>),
}

pub(super) enum Outcome<T> {
    /// A member was given the copy.
    Accepted(T),
    /// None was, and the caller counts that.
    Declined(DropReason),
    /// The group's last member has left.
    GroupEnded,
}

impl<'a, P> Offer<'a, P> {
    pub(super) fn subject(&self) -> Subject<'a, P> {
        let sender = if let Origin::Publish(sender) = self.origin { sender } else { None };
        let (topic, payload) = self.envelope.contents();
        Subject { group: self.group, topic, payload, sender }
    }
}

/// Offers a copy, and says whether the chosen inbox queued it or counted it as dropped. No lock may
/// be held.
#[inline]
pub(super) fn offer<P>(
    core: &Core<P>,
    offer: &Offer<'_, P>,
    effects: &mut Effects<'_, P>,
) -> Outcome<bool> {
    let mut answers = Answers::default();
    loop {
        match try_offer(core, offer, &mut answers, effects) {
            Ok(outcome) => return outcome,
            Err(question) => answer(core, &offer.subject(), question, &mut answers, effects),
        }
    }
}

/// One attempt, which runs none of the embedder's code.
#[inline]
pub(super) fn try_offer<P>(
    core: &Core<P>,
    offer: &Offer<'_, P>,
    answers: &mut Answers,
    effects: &mut Effects<'_, P>,
) -> Result<Outcome<bool>, Question<P>> {
    let Some(mut group) = core.subscriptions.groups.lock(offer.group) else {
        return Ok(Outcome::GroupEnded);
    };
    let rooms = match offer.origin {
        Origin::Publish(_) => &Room::ALL[..],
        Origin::EndedSession => &Room::ALL[..=Room::Stalled as usize],
        Origin::HandBack(_) => &Room::ALL[..=Room::Behind as usize],
    };
    let search = search(core, &offer.subject(), rooms);
    let propose = |member: &Member, source: &Arc<Source>, least| {
        try_member(core, offer, member.route, source, least, effects)
    };
    let Placed { is_queued, pressure } = match group.search(&search, answers, propose)? {
        Ok(placed) => placed,
        Err(reason) => return Ok(Outcome::Declined(reason)),
    };
    let room_of = |member: &Member| {
        core.sessions.inbox(member.route.session().slot).lock().room_for(offer.group, 0, effects)
    };
    if pressure == Pressure::WasBehind
        || pressure == Pressure::FellBehind && !group.has_free_member(room_of)
    {
        group.apply_backpressure(effects);
    }
    Ok(Outcome::Accepted(is_queued))
}

/// Chooses a member for a broker that has its own queues. No lock may be held.
pub(super) fn choose<P>(
    core: &Core<P>,
    subject: &Subject<'_, P>,
    effects: &mut Effects<'_, P>,
) -> Outcome<(Route, Arc<Source>)> {
    let (search, mut answers) = (search(core, subject, &Room::ALL), Answers::default());
    let accept = |member: &Member, source: &Arc<Source>, _| Tried {
        room: None,
        accepted: Some((member.route, Arc::clone(source))),
    };
    loop {
        let group = core.subscriptions.groups.lock(subject.group);
        match group.map(|mut group| group.search(&search, &mut answers, accept)) {
            None => return Outcome::GroupEnded,
            Some(Ok(found)) => return found.map_or_else(Outcome::Declined, Outcome::Accepted),
            Some(Err(question)) => answer(core, subject, question, &mut answers, effects),
        }
    }
}

/// Asks the embedder. A hook that panics has said no. No lock may be held.
#[cold]
pub(super) fn answer<P>(
    core: &Core<P>,
    subject: &Subject<'_, P>,
    question: Question<P>,
    answers: &mut Answers,
    effects: &mut Effects<'_, P>,
) {
    let Subject { group, topic, payload, sender } = *subject;
    match question {
        Question::Strategy(name) => choose_strategy(core, group, &name, effects),
        Question::Pick { strategy, members, among, tier } => {
            let router = core.this.upgrade().expect("the caller has a handle");
            let pick = Pick { topic, payload, sender, members: &members[among], router: &*router };
            let index = effects.call(|| strategy.choose(&pick)).unwrap_or(0);
            answers.picks[tier] = Some(pick.session(index));
            // The group may have ended meanwhile, which leaves this the strategy's last owner.
            effects.call(|| drop(strategy));
        }
        Question::Verdicts(source, members) => {
            for Member { route, identity } in &members {
                let session = route.session();
                let request =
                    DeliveryRequest::new(identity, session, (topic, payload), source.group());
                if core.allows_delivery(&request, effects) {
                    answers.allowed.insert(session);
                    break;
                }
                answers.denied.insert(session);
            }
        }
    }
}

/// Gives a new group its strategy. No lock may be held.
pub(super) fn choose_strategy<P>(
    core: &Core<P>,
    group: GroupKey,
    name: &SubscriptionFilter,
    effects: &mut Effects<'_, P>,
) {
    let strategy = effects.call(|| (core.hooks.strategy_for)(name)).unwrap_or_default();
    match core.subscriptions.groups.lock(group) {
        Some(mut group) => group.set_strategy(strategy, effects),
        None => effects.drop_later(Garbage::Strategy(strategy)),
    }
}

#[inline]
fn search<'a, P>(core: &'a Core<P>, subject: &Subject<'a, P>, rooms: &'a [Room]) -> Search<'a> {
    let (needs_verdict, keys) = (core.policy.delivery.is_some(), &core.subscriptions.groups.keys);
    Search { topic: subject.topic, sender: subject.sender, rooms, needs_verdict, keys }
}

struct Placed {
    is_queued: bool,
    pressure: Pressure,
}

/// Whether the chosen member wants the publisher slowed.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Pressure {
    None,
    /// This copy put it behind, and another member may still be free.
    FellBehind,
    /// It was chosen though it was behind, so no member that may have the copy is free.
    WasBehind,
}

#[inline]
fn try_member<P>(
    core: &Core<P>,
    offer: &Offer<'_, P>,
    route: Route,
    source: &Arc<Source>,
    least: Room,
    effects: &mut Effects<'_, P>,
) -> Tried<Placed> {
    let Offer { group, envelope, origin, moves, is_timed } = *offer;
    let (session, is_reliable) =
        (route.session(), envelope.qos.min(route.qos()) != QoS::AtMostOnce);
    if matches!(origin, Origin::HandBack(holder) if holder == Some(session)) {
        return Tried { room: None, accepted: None };
    }
    let mut inbox = core.sessions.inbox(session.slot).lock();
    let before = inbox.room_for(group, envelope.size + size_of_val(route.id().as_slice()), effects);
    let is_publish = matches!(origin, Origin::Publish(_));
    if before > least || before == Room::OverLimit && !is_publish && !inbox.protects(is_reliable) {
        return Tried { room: Some(before), accepted: None };
    }
    if let Origin::HandBack(_) = origin {
        effects.hold(envelope, 1);
    }
    let entry =
        Entry { source: Some(Arc::clone(source)), moves, is_timed, ..Entry::new(envelope, route) };
    let is_queued = inbox.push(session, entry, effects);
    let is_behind = inbox.is_behind(effects.fair_share);
    let room = if is_behind { inbox.room_for(group, 0, effects) } else { before };
    let pressure = match before {
        _ if !(is_behind && is_publish && inbox.protects(is_reliable)) => Pressure::None,
        Room::Free => Pressure::FellBehind,
        _ => Pressure::WasBehind,
    };
    Tried { room: Some(room), accepted: Some(Placed { is_queued, pressure }) }
}
