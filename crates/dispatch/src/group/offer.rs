//! Finding the one member that gets a group's copy.

use std::sync::Arc;

use topicroute_topic::TopicName;

use super::{Group, Member, Pick};
use crate::effects::Effects;
use crate::entry::{Entry, Via};
use crate::envelope::Envelope;
use crate::message::Header;
use crate::route::Route;
use crate::router::Core;
use crate::{DeliveryRequest, DropReason, SessionKey};

/// A message for a group's inboxes.
pub(crate) struct Offer<'a, P> {
    pub(crate) envelope: &'a Arc<Envelope<P>>,
    pub(crate) origin: Origin<'a>,
    pub(crate) moves: u8,
    pub(crate) is_timed: bool,
}

/// Where an offered copy comes from.
#[derive(Clone, Copy)]
pub(crate) enum Origin<'a> {
    /// A publish, by this sender.
    Publish(Option<&'a str>),
    /// A member that has ended. Its backlog must not set off the others' overflow policies.
    EndedSession,
    /// This member, if its session lasts. Only members with room are tried, since the copy can stay.
    HandBack(Option<SessionKey>),
}

/// What a member must have to be given the copy.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Need {
    Room,
    /// A place below its hard limit.
    Place,
    Nothing,
}

impl<P> Group<P> {
    /// Gives the copy to one member's inbox, and says whether that took it or counted it as dropped.
    /// An error is for the caller to count.
    pub(crate) fn deliver(
        &mut self,
        offer: &Offer<'_, P>,
        core: &Core<P>,
        effects: &mut Effects<'_, P>,
    ) -> Result<bool, DropReason> {
        let Offer { envelope, origin, moves, is_timed } = *offer;
        let sender = if let Origin::Publish(sender) = origin { sender } else { None };
        let (is_queued, is_pressing) =
            self.find(&envelope.topic, &envelope.payload, sender, core, |member, via, need| {
                let session = member.route.session();
                match origin {
                    Origin::EndedSession if need == Need::Nothing => return None,
                    Origin::HandBack(holder) if holder == Some(session) || need != Need::Room => {
                        return None;
                    }
                    _ => {}
                }
                let mut inbox = core.sessions.inbox(session.slot).lock();
                let size = envelope.size + size_of_val(member.route.id().as_slice());
                let is_suited = match need {
                    Need::Room => inbox.has_room(size, effects),
                    Need::Place => inbox.can_take(size, effects),
                    Need::Nothing => true,
                };
                is_suited.then(|| {
                    let entry = Entry {
                        via: Some(Arc::clone(via)),
                        moves,
                        is_timed,
                        ..Entry::new(envelope, member.route)
                    };
                    (inbox.push(session, entry, effects), inbox.is_pressing())
                })
            })?;
        if is_pressing && matches!(origin, Origin::Publish(_)) {
            self.press(core, effects);
        }
        Ok(is_queued)
    }

    /// Unless some attached member has room, asks the publisher to wait until one has.
    #[cold]
    fn press(&self, core: &Core<P>, effects: &mut Effects<'_, P>) {
        let (relief, [attached, _], mut will_relieve) =
            (self.pressed.listen(), self.roster.tiers(), false);
        for member in &self.members()[attached] {
            let mut inbox = core.sessions.inbox(member.route.session().slot).lock();
            if inbox.has_room(0, effects) {
                return;
            }
            will_relieve |= inbox.press_group(&self.pressed);
        }
        if will_relieve {
            effects.press(relief);
        }
    }

    /// Chooses a member for a broker that has its own queues, and so without regard to room.
    pub(crate) fn choose(
        &mut self,
        header: &Header<'_>,
        payload: &P,
        core: &Core<P>,
    ) -> Result<(Route, Arc<Via>), DropReason> {
        self.find(header.topic, payload, header.sender, core, |member, via, _| {
            Some((member.route, Arc::clone(via)))
        })
    }

    /// Tries the authorized members, best first, until `accept` gives something.
    fn find<T>(
        &mut self,
        topic: &TopicName,
        payload: &P,
        sender: Option<&str>,
        core: &Core<P>,
        mut accept: impl FnMut(&Member, &Arc<Via>, Need) -> Option<T>,
    ) -> Result<T, DropReason> {
        let mut failure = DropReason::NotAuthorized;
        for tier in self.roster.tiers().into_iter().filter(|tier| !tier.is_empty()) {
            let members = &self.roster.members()[tier.clone()];
            let pick = Pick { topic, payload, sender, members, sessions: &core.sessions };
            let last = self.roster.chosen.filter(|at| tier.contains(at)).map(|at| at - tier.start);
            let first = self.strategy.choose(&pick, last, &core.groups.keys);
            for need in [Need::Room, Need::Place, Need::Nothing] {
                for index in (first..members.len()).chain(0..first) {
                    let member = &members[index];
                    let request = || DeliveryRequest {
                        client_id: &member.client_id,
                        session: member.route.session(),
                        topic,
                        payload,
                        group: self.via.group(),
                        is_replay: false,
                    };
                    if !core.policy.allows_delivery(request) {
                        continue;
                    }
                    failure = DropReason::NoMember;
                    if let Some(accepted) = accept(member, &self.via, need) {
                        self.roster.chosen = Some(tier.start + index);
                        return Ok(accepted);
                    }
                }
            }
        }
        Err(failure)
    }
}
