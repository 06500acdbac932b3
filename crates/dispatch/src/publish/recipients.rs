//! Routing without inboxes, for a broker that keeps its own queues.

use std::sync::Arc;

use topicroute_topic::{SubscriptionFilter, TopicName};

use super::select::{Merged, Selection};
use super::{Published, Routes, record};
use crate::envelope::{Envelope, size_of_message};
use crate::message::Header;
use crate::route::Route;
use crate::router::Core;
use crate::{DropReason, Message, Payload, PublishError, QoS, SessionKey, SubscriptionId};

/// One copy that [`Router::route`](crate::Router::route) leaves to the broker to queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Recipient<'a> {
    /// Whose it is. That session may have ended since the match, so compare the whole key.
    pub session: SessionKey,
    /// The QoS to deliver at.
    pub qos: QoS,
    /// The RETAIN flag to deliver with.
    pub retain: bool,
    /// The identifier of each matching subscription that has one, in no set order.
    pub subscription_ids: &'a [SubscriptionId],
    /// The `$share/NAME/FILTER` that it comes through, unless it is a plain copy.
    pub group: Option<&'a SubscriptionFilter>,
}

impl<P: Payload> Core<P> {
    /// Stores a message if it is retained, and names its recipients, whose routes `find` appends.
    #[inline]
    pub(crate) fn name_recipients(
        &self,
        message: Message<'_, P>,
        routes: &mut Routes,
        mut find: impl FnMut(&TopicName, &mut Routes),
        mut visit: impl FnMut(Recipient<'_>, &P),
    ) -> Result<Published, PublishError> {
        let tally = self.counters.local();
        self.admit(&message, tally)?;
        let Message { header, payload } = message;
        let size = size_of_message(&header, &payload);
        let mut name_all = |payload: &P| {
            let sample = self.time_match(tally, 1, || find(header.topic, routes));
            let selection = self.select(&header, routes);
            selection.count(header.topic, size, tally);
            let published = self.name_selected(&header, payload, selection, &mut visit);
            record(sample, &published);
            published
        };
        if !header.is_stored() {
            return Ok(name_all(&payload));
        }
        let (envelope, mut published) =
            (Envelope::new(&header, payload, size, &self.time), Published::new(0));
        let mut route = |stored: &Arc<Envelope<P>>| published = name_all(&stored.payload);
        self.retain(envelope, header.sender, Some(&mut route))
            .map_err(|error| tally.refuse(error))?;
        Ok(published)
    }

    #[inline]
    fn name_selected(
        &self,
        header: &Header<'_>,
        payload: &P,
        selection: Selection<'_>,
        visit: &mut impl FnMut(Recipient<'_>, &P),
    ) -> Published {
        let mut published = Published::new(selection.len());
        let mut drop_copy = |reason| {
            let tally = self.counters.local();
            tally.copies.add(1);
            tally.drops(reason).add(1);
            published.dropped += 1;
        };
        let (mut reached, mut ended_groups) = (0, 0);
        if selection.overlaps || self.policy.delivery.is_some() {
            for routes in selection.sessions() {
                if let Err(reason) = self.authorize(routes[0].session(), header.topic, payload) {
                    drop_copy(reason);
                    continue;
                }
                name(header, routes, None, |recipient| visit(recipient, payload));
                reached += 1;
            }
        } else {
            // With nothing to merge or ask, a wide publish is faster in a loop of its own.
            for &route in selection.plain {
                name(header, &[route], None, |recipient| visit(recipient, payload));
            }
            reached = selection.plain.len();
        }
        for route in selection.groups {
            let group = self.groups.lock(route.group()).ok_or(DropReason::NoMember);
            ended_groups += usize::from(group.is_err());
            match group.and_then(|mut group| group.choose(header, payload, self)) {
                Ok((member, via)) => {
                    name(header, &[member], via.group(), |recipient| visit(recipient, payload));
                    reached += 1;
                }
                Err(reason) => drop_copy(reason),
            }
        }
        Published { reached, ended_groups, ..published }
    }
}

/// Shows `visit` what one session's routes come to.
#[inline(always)]
fn name(
    header: &Header<'_>,
    routes: &[Route],
    group: Option<&SubscriptionFilter>,
    visit: impl FnOnce(Recipient<'_>),
) {
    let session = routes[0].session();
    if let [route] = *routes {
        let (qos, retain) = (header.qos.min(route.qos()), header.retain && route.keeps_retain());
        visit(Recipient { session, qos, retain, subscription_ids: route.id().as_slice(), group });
    } else {
        let Merged { qos, retain, ids } = Merged::new(routes, header.qos, header.retain);
        visit(Recipient { session, qos, retain, subscription_ids: &ids, group });
    }
}
