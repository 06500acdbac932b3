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
        let mut name = |routes: &[Route], group: Option<&SubscriptionFilter>| {
            let (first, merged) = (routes[0], &mut None);
            let (session, id) = (first.session(), first.id());
            let (qos, retain, subscription_ids) = if routes.len() == 1 {
                (header.qos.min(first.qos()), header.retain && first.keeps_retain(), id.as_slice())
            } else {
                let merged = merged.insert(Merged::new(routes, header.qos, header.retain));
                (merged.qos, merged.retain, &merged.ids[..])
            };
            visit(Recipient { session, qos, retain, subscription_ids, group }, payload);
        };
        let mut published = Published::new(selection.len());
        let mut count = |outcome: Result<(), DropReason>| {
            published.count(outcome.is_ok());
            if let Err(reason) = outcome {
                let tally = self.counters.local();
                tally.copies.add(1);
                tally.drops(reason).add(1);
            }
        };
        for routes in selection.sessions() {
            let allowed = self.authorize(routes[0].session(), header.topic, payload);
            count(allowed.map(|()| name(routes, None)));
        }
        let mut ended_groups = 0;
        for route in selection.groups {
            let group = self.groups.lock(route.group()).ok_or(DropReason::NoMember);
            ended_groups += usize::from(group.is_err());
            let chosen = group.and_then(|mut group| group.choose(header, payload, self));
            count(chosen.map(|(member, via)| name(&[member], via.group())));
        }
        Published { ended_groups, ..published }
    }
}
