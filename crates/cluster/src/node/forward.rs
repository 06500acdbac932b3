//! Putting a message in the outbox, once for each node that is to get it.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Instant;

use smallvec::SmallVec;
use topicroute::{Audience, Confirmation, MessageParts, Portable, QoS};

use super::lane::promise;
use super::outbox::{Outbox, Undecided};
use super::state::Node;
use super::view::{HERE, Here, NodeKey, Pick};
use crate::types::backpressure::LinkBackpressure;
use crate::types::stats::Loss;
use crate::wire::batch::{Crossing, Kind, Lane};
use crate::wire::dialogue::Line;
use crate::wire::frame::Head;
use crate::wire::keys::{self, GroupId};
use crate::wire::parcel::encode;
use crate::wire::records::{Key, Stashed};

/// Among the groups that a deferred message has been given to, this says that it is for none.
pub(crate) const EVERY_GROUP: GroupId = [0; 16];

/// A copy that is passed on more often waits until the directory has been read again. Two nodes may each
/// have yet to learn that the other's member has gone.
const QUICK_HOPS: u8 = 2;

pub(crate) fn may_be_bouncing(undecided: &Undecided) -> bool {
    Crossing::parse(&undecided.body).is_some_and(|it| it.head.hops > QUICK_HOPS)
}

/// What a publisher is to wait for.
pub(crate) struct Sent {
    pub(crate) confirmation: Confirmation,
    pub(crate) backpressure: Option<LinkBackpressure>,
}

impl Sent {
    pub(crate) const NOTHING: Self = Self { confirmation: Confirmation::READY, backpressure: None };

    pub(crate) fn and(self, other: Self) -> Self {
        let confirmation = self.confirmation.and(other.confirmation);
        Self { confirmation, backpressure: self.backpressure.or(other.backpressure) }
    }
}

/// A message, and how it is to travel.
#[derive(Clone, Copy)]
pub(crate) struct Outgoing<'a> {
    pub(crate) message: Crossing<'a>,
    pub(crate) lane: Lane,
    /// When it was published, if it expires.
    pub(crate) published: Option<Instant>,
    /// Whether a crash must not lose it, since nobody would send it again.
    pub(crate) is_journaled: bool,
}

impl<'a> Outgoing<'a> {
    #[inline]
    pub(crate) fn new(message: Crossing<'a>) -> Self {
        let Head { qos, lifetime, hops, .. } = message.head;
        let lane = if qos == QoS::AtMostOnce { Lane::Core } else { Lane::Stream };
        let is_journaled = qos == QoS::ExactlyOnce || lane == Lane::Stream && hops > 0;
        Self { message, lane, published: lifetime.map(|_| Instant::now()), is_journaled }
    }
}

impl<P: Portable> Node<P> {
    /// Whether the destinations of a message in this lane may be chosen now.
    #[inline]
    pub(crate) fn can_decide(&self, lane: Lane) -> bool {
        lane == Lane::Core || !self.has_undecided.load(Acquire) && self.lease.is_fresh()
    }

    /// Sends it to each node in `picks`, with the groups that were picked for that node.
    #[inline]
    pub(crate) fn send(&self, outgoing: &Outgoing<'_>, picks: &mut [Pick]) -> Sent {
        let (Outgoing { message, lane, .. }, mut sent) = (*outgoing, Sent::NOTHING);
        let is_stashed = self.stash.has_any() && !message.head.is_only;
        if picks.is_empty() && !is_stashed {
            return sent;
        }
        picks.sort_unstable();
        let outbox = &mut *self.outbox.lock();
        let (stamp, limits) = (outbox.next_stamp(), outbox.limits);
        for picks in picks.chunk_by(|one, other| one.0 == other.0) {
            // A node that has left meanwhile has nobody that it was for.
            let Some(route) = outbox.routes.get_mut(&picks[0].0) else { continue };
            if lane == Lane::Core && route.is_full(lane, limits) {
                self.count_loss(Loss::BufferFull, 1);
                sent.confirmation = Outbox::refusal();
                continue;
            }
            let groups = SmallVec::<[GroupId; 4]>::from_iter(picks.iter().filter_map(|it| it.1));
            let addressed = Crossing { head: Head { groups: &groups, ..message.head }, ..message };
            let queue = &mut route.lanes[lane as usize];
            if !queue.is_waiting() {
                route.has_work[lane as usize].notify_one();
            }
            let (batch, start) = queue.push(stamp, outgoing.published, |out| addressed.put(out));
            if outgoing.is_journaled && self.has_journal {
                self.save(|| Key::Unsent(stamp, route.name.clone()), batch.body(start));
                batch.journaled.push(stamp);
            }
            let due = if lane == Lane::Core { &mut batch.routed } else { &mut batch.stored };
            let confirmation = due.get_or_insert_with(promise).confirmation();
            sent = sent.and(Sent { confirmation, backpressure: route.backpressure(lane, limits) });
            if route.is_full(Lane::Stream, limits) {
                self.may_be_full.store(true, Relaxed);
            }
        }
        if is_stashed {
            self.stash_plain(message, (&self.name, lane, stamp));
        }
        if outbox.is_closed { Sent { confirmation: Outbox::refusal(), ..sent } } else { sent }
    }

    /// Keeps a message for the streams until [`decide`](Self::decide) can send it.
    pub(crate) fn defer(&self, outgoing: &Outgoing<'_>) -> Sent {
        let (body, outbox) = (outgoing.message.to_vec(), &mut *self.outbox.lock());
        let record = (outgoing.is_journaled && self.has_journal).then(|| outbox.next_stamp());
        record.inspect(|&number| self.save(|| Key::Unrouted(number), &body));
        self.add_undecided(outbox, body, record)
    }

    pub(crate) fn add_undecided(
        &self,
        outbox: &mut Outbox,
        body: Vec<u8>,
        record: Option<u64>,
    ) -> Sent {
        let stored = promise();
        let confirmation = stored.confirmation();
        if !outbox.is_closed {
            outbox.undecided_bytes += body.len();
            outbox.undecided.push_back(Undecided {
                body,
                published: Instant::now(),
                record,
                stored,
            });
            self.has_undecided.store(true, Release);
            self.may_be_full.store(true, Relaxed);
        }
        Sent { confirmation, backpressure: outbox.undecided_backpressure() }
    }

    /// Sends a message that was deferred. A copy for a group here goes through this node's own stream.
    pub(crate) fn decide(&self, undecided: &Undecided) -> Confirmation {
        let Some(message) = Crossing::parse(&undecided.body) else { return Outbox::refusal() };
        let (head, mut picks, scratch) = (message.head, Vec::new(), &mut String::new());
        let view = self.view.read();
        if let Some(classed) = keys::name_with_class(message.topic, scratch) {
            let wanted = |id: &GroupId| {
                head.groups.contains(id) == head.is_only && head.groups != [EVERY_GROUP]
            };
            view.pick(classed, (!head.is_only, wanted), Here::Equal, &mut picks);
        }
        picks.extend(view.responsive().filter(|_| head.version.is_some()).map(|node| (node, None)));
        drop(view);
        if picks.is_empty() && head.hops > 0 {
            self.count_loss(Loss::NoMember, 1);
        }
        let (published, is_journaled) =
            (head.lifetime.map(|_| undecided.published), undecided.record.is_some());
        let outgoing = Outgoing { message, lane: Lane::Stream, published, is_journaled };
        self.router.together(|| {
            undecided.record.inspect(|&number| self.erase(|| Key::Unrouted(number)));
            self.send(&outgoing, &mut picks).confirmation
        })
    }

    /// Finds another place for a group's copy that has no member here, or only absent ones.
    pub(crate) fn pass_on(&self, id: GroupId, message: Crossing<'_>) -> Option<Sent> {
        let (hops, groups) = (message.head.hops.saturating_add(1), &[id]);
        let head = Head { version: None, groups, is_only: true, hops, ..message.head };
        let outgoing = Outgoing::new(Crossing { head, ..message });
        let place = self.view.read().choose(&id, Here::Excluded);
        let is_attended = self.view.read().is_attended_elsewhere(&id);
        if let Some(token) = self.stash.for_group(&id).filter(|_| !is_attended) {
            self.stash_for(&[token], outgoing.message, ("", outgoing.lane, 0));
            return Some(Sent::NOTHING);
        }
        let must_wait = hops > QUICK_HOPS && outgoing.lane == Lane::Stream;
        let sent = match self.can_decide(outgoing.lane) && !must_wait {
            true => self.send(&outgoing, &mut [(place?, Some(id))]),
            false => self.defer(&outgoing),
        };
        self.stats.lock().passed_on += 1;
        Some(sent)
    }

    /// For the router's hook on a copy that no member here can take. Says whether it is now the
    /// cluster's to deliver.
    pub(crate) fn pass_on_unserved(&self, copy: &MessageParts<'_, P>) -> bool {
        let (Audience::Group(group), mut payload) = (copy.audience, Vec::new()) else {
            return false;
        };
        copy.payload.encode(&mut payload);
        let message =
            Crossing { topic: copy.topic, head: Head::new(self.id, copy), payload: &payload };
        !keys::is_local(copy.topic.as_str())
            && self.pass_on(keys::id_of(group.as_str()), message).is_some()
    }

    pub(crate) fn has_deferred(&self) -> bool {
        self.has_undecided.load(Acquire)
    }

    /// Ends once this node has routed all that its stream has now.
    pub(crate) fn when_caught_up(&self) -> Confirmation {
        self.send_item(HERE, None, &[Kind::Marker as u8], false);
        let mut outbox = self.outbox.lock();
        let own = outbox
            .routes
            .get_mut(&HERE)
            .map(|route| route.lanes[Lane::Stream as usize].when_routed());
        own.unwrap_or_else(Outbox::refusal)
    }

    pub(crate) fn say(&self, node: NodeKey, line: &Line, is_journaled: bool) {
        let body = [&[Kind::Dialogue as u8][..], &encode(line)].concat();
        self.send_item(node, None, &body, is_journaled);
    }

    /// For a node's stream. It takes the next stamp, unless it has one from before a restart.
    pub(crate) fn send_item(
        &self,
        node: NodeKey,
        stamp: Option<u64>,
        body: &[u8],
        is_journaled: bool,
    ) {
        let outbox = &mut *self.outbox.lock();
        let stamp = stamp.unwrap_or_else(|| outbox.next_stamp());
        let Some(route) = outbox.routes.get_mut(&node) else { return };
        let queue = &mut route.lanes[Lane::Stream as usize];
        let (batch, _) = queue.push(stamp, None, |out| out.extend_from_slice(body));
        if is_journaled && self.has_journal {
            self.save(|| Key::Unsent(stamp, route.name.clone()), body);
            batch.journaled.push(stamp);
        }
        route.has_work[Lane::Stream as usize].notify_one();
    }

    /// Keeps it for each session on its way here that has a plain subscription for it.
    pub(crate) fn stash_plain(&self, message: Crossing<'_>, source: (&str, Lane, u64)) {
        let tokens = self.stash.for_topic(message.topic);
        if !tokens.is_empty() {
            self.stash_for(&tokens, message, source);
        }
    }

    fn stash_for(
        &self,
        tokens: &[u64],
        message: Crossing<'_>,
        (origin, lane, stamp): (&str, Lane, u64),
    ) {
        let stashed =
            Stashed { origin: origin.to_owned(), lane, stamp, body: message.to_vec().into() };
        let record = (self.has_journal && lane == Lane::Stream).then(|| encode(&stashed));
        for &token in tokens {
            match (self.stash.add(token, stashed.clone(), tokens.len()), &record) {
                (Some(number), Some(record)) => self.save(|| Key::Stashed(token, number), record),
                (Some(_), None) => {}
                (None, _) => self.count_loss(Loss::Handover, 1),
            }
        }
    }
}
