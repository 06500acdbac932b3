//! The way in: from another node's message to this node's router.

use std::time::Duration;

use topicroute::{Audience, Chosen, OverBudget, Portable, PublishError, Publisher};

use super::retained::Refusal;
use super::state::Node;
use super::view::{HERE, Here};
use crate::types::stats::{Loss, Surplus};
use crate::wire::batch::{Crossing, Lane};
use crate::wire::frame;
use crate::wire::keys::{self, GroupId};

/// The most nodes that pass on one copy for a group.
const MOST_HOPS: u8 = 32;

/// A message that seems to have been on its way for up to this long keeps all of its lifetime, since
/// clocks differ.
const CLOCK_SLACK: Duration = Duration::from_secs(5);

/// Why a message was not routed.
pub(crate) enum Unused {
    Surplus(Surplus),
    Lost(Loss),
    /// It can be tried again.
    OverBudget(OverBudget),
    ShutDown,
}

/// A message that has come, and how far it has got.
pub(crate) struct Arriving<'a> {
    pub(crate) message: Crossing<'a>,
    pub(crate) lane: Lane,
    /// Whether it is this node's own, whose plain subscribers have had it.
    pub(crate) is_echo: bool,
}

impl<P: Portable> Node<P> {
    /// After [`Unused::OverBudget`], `arriving` has what is left to do.
    #[inline]
    pub(crate) fn arrive(
        &self,
        arriving: &mut Arriving<'_>,
        publisher: &mut Publisher<P>,
    ) -> Result<(), Unused> {
        let Arriving { message: Crossing { topic, head, payload }, lane, is_echo } = *arriving;
        let aged = head.aged(frame::now, CLOCK_SLACK);
        if keys::is_local(topic.as_str()) {
            return Err(Unused::Lost(Loss::Malformed));
        } else if aged.lifetime != head.lifetime
            && aged.lifetime == Some(Duration::ZERO)
            && head.version.is_none()
        {
            return Err(Unused::Surplus(Surplus::Expired));
        }
        let message = aged.message(topic, P::decode(payload).ok_or(Unused::Lost(Loss::Malformed))?);
        let has_plain = !head.is_only && !is_echo;
        let is_stored = has_plain && head.version.is_some();
        let mut publish = |message| match publisher.publish(message) {
            Err(PublishError::OverBudget(cause)) => Err(Unused::OverBudget(cause)),
            // A journal's sessions are to get it at the next start.
            Err(PublishError::ShutDown) if self.has_journal => Err(Unused::ShutDown),
            outcome => Ok(outcome.is_ok_and(|published| published.matches > 0)),
        };
        if head.groups.is_empty() && !is_stored {
            let is_matched = has_plain && publish(message.retain(false))?;
            return is_matched.then_some(()).ok_or(Unused::Surplus(Surplus::Unmatched));
        }
        let (chosen, elsewhere) = self.sort_groups(head.groups, head.hops);
        let chosen = if has_plain && !is_stored { chosen.and_plain() } else { chosen };
        let mut is_unused = false;
        if !head.groups.is_empty() {
            is_unused = !publish(message.clone().audience(Audience::Chosen(&chosen)))? && is_echo;
            for id in chosen.missed().map(|name| keys::id_of(name.as_str())).chain(elsewhere) {
                let copy = Crossing { head: aged, ..arriving.message };
                if head.hops >= MOST_HOPS || self.pass_on(id, copy).is_none() {
                    self.count_loss(Loss::NoMember, 1);
                }
            }
            arriving.message.head.groups = &[];
        }
        match is_stored.then(|| self.retain_live(&aged, message, lane)) {
            Some(Err(Refusal::OverBudget(cause))) => Err(Unused::OverBudget(cause)),
            Some(Err(Refusal::Lost(reason))) => Err(Unused::Lost(reason)),
            Some(Err(Refusal::ShutDown)) => Err(Unused::ShutDown),
            _ if is_unused => Err(Unused::Surplus(Surplus::Echo)),
            _ => Ok(()),
        }
    }

    /// For one at QoS 0 that the budget has no room for. A retained one is still stored, so that the
    /// nodes agree.
    pub(crate) fn give_up(
        &self,
        Arriving { message: Crossing { topic, head, payload }, .. }: &Arriving<'_>,
    ) {
        self.count_loss(Loss::OverBudget, 1);
        if let Some(payload) = P::decode(payload).filter(|_| head.version.is_some()) {
            self.retain_unrouted(head, &head.message(topic, payload).parts());
        }
    }

    /// Into those to serve here, and those that have a better member elsewhere by now.
    fn sort_groups(&self, ids: &[GroupId], hops: u8) -> (Chosen, Vec<GroupId>) {
        let (view, mut elsewhere) = (self.view.read(), Vec::new());
        let names = ids.iter().filter_map(|id| {
            let stays = hops >= MOST_HOPS - 1 || view.choose(id, Here::Preferred) == Some(HERE);
            let name = view.name(id).filter(|_| stays);
            elsewhere.extend(name.is_none().then_some(*id));
            name
        });
        (Chosen::groups(names), elsewhere)
    }
}
