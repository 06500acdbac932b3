//! From other nodes' parcels to this node's router, and telling them how far it has got.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use ahash::AHashSet;
use async_nats::Subscriber;
use futures_util::StreamExt;
use tokio::sync::Notify;
use tokio::task::yield_now;
use tokio::time::{sleep, timeout};
use topicroute::{Portable, Publisher, QoS};

use super::jetstream::RETRY;
use super::send::note_progress;
use super::state::Link;
use crate::node::arrive::{Arriving, Unused};
use crate::node::view::HERE;
use crate::types::event::Event;
use crate::types::stats::{Loss, Surplus};
use crate::wire::batch::{Crossing, Kind, Lane, split_item};
use crate::wire::dialogue::{Line, Reply};
use crate::wire::parcel::{Assembler, Note, Parcel, decode, encode};
use crate::wire::records::{Key, Origin};

/// The items after which the other tasks get a turn.
const TURN: usize = 256;

/// The longest that a parcel at QoS 0 waits for room in the memory budget.
const BUDGET_PATIENCE: Duration = Duration::from_secs(2);

/// The nodes that have yet to be told of this one's progress.
#[derive(Default)]
pub(crate) struct Untold {
    names: RefCell<AHashSet<String>>,
    any: Notify,
}

/// Routes the parcels of one lane.
pub(crate) struct Receiver<P> {
    link: Rc<Link<P>>,
    untold: Rc<Untold>,
    lane: Lane,
    publisher: Publisher<P>,
    pub(crate) assembler: Assembler,
    /// Gaps in the stream that have been counted as one message each, before their senders said more.
    pub(crate) counted_ahead: u64,
    /// Whether an earlier run of this node may have routed these parcels already.
    pub(crate) may_repeat: bool,
}

/// What is left of a parcel.
struct Rest<'a> {
    origin: &'a str,
    items: &'a [u8],
    /// A message that has to be tried again, and its stamp.
    blocked: Option<(u64, Arriving<'a>)>,
    is_patient: bool,
    received: u64,
    surpluses: [u64; Surplus::LABELS.len()],
}

impl<P: Portable> Receiver<P> {
    pub(crate) fn new(link: &Rc<Link<P>>, untold: &Rc<Untold>, lane: Lane) -> Self {
        let (link, untold, assembler) = (Rc::clone(link), Rc::clone(untold), Assembler::default());
        let publisher = link.node.router.publisher();
        Self { link, untold, lane, publisher, assembler, counted_ahead: 0, may_repeat: false }
    }

    pub(crate) async fn take(&mut self, body: &bytes::Bytes, sequence: u64) {
        let malformed = |link: &Link<P>| link.node.count_loss(Loss::Malformed, 1);
        let parcel = match self.assembler.add(body, sequence) {
            Ok(Some(parcel)) => parcel,
            Ok(None) => return,
            Err(_) => return malformed(&self.link),
        };
        match postcard::take_from_bytes(&parcel.bytes) {
            Ok((Note::Batch { before, last_stamp }, items)) => {
                self.route(&parcel, (before, last_stamp), items).await;
            }
            _ => malformed(&self.link),
        }
    }

    async fn route(&mut self, parcel: &Parcel, (before, last_stamp): (u64, u64), items: &[u8]) {
        let (link, origin) = (Rc::clone(&self.link), &*parcel.origin);
        let (received, surpluses, began) = (0, Default::default(), Instant::now());
        let mut rest = Rest { origin, items, blocked: None, is_patient: true, received, surpluses };
        let mut known = link
            .origins
            .borrow()
            .get(origin)
            .map_or_else(Origin::default, |it| it[self.lane as usize]);
        // After its own restart a sender's first parcels may have only old stamps, and after this node
        // has left it counts from 0.
        let is_new = (parcel.epoch, before) >= (known.epoch, known.messages)
            || parcel.epoch == known.epoch && last_stamp > known.stamp;
        if is_new {
            self.count_missing(known, parcel.epoch, before);
            (known.epoch, known.messages) = (parcel.epoch, before);
        }
        loop {
            let outcome = link.node.router.together(|| {
                let outcome = self.route_some(&mut rest, &mut known.stamp);
                if is_new && rest.items.is_empty() && rest.blocked.is_none() {
                    (known.stamp, known.messages) =
                        (known.stamp.max(last_stamp), before + rest.received);
                }
                self.record(origin, known);
                outcome
            });
            match outcome {
                Ok(()) if rest.items.is_empty() => break,
                Err(Unused::OverBudget(cause)) => _ = timeout(RETRY, cause.backpressure()).await,
                Err(Unused::ShutDown) => std::future::pending().await,
                _ => yield_now().await,
            }
            rest.is_patient = self.lane == Lane::Stream || began.elapsed() < BUDGET_PATIENCE;
        }
        let mut stats = link.node.stats.lock();
        stats.received += rest.received;
        stats.surpluses.iter_mut().zip(rest.surpluses).for_each(|(total, more)| *total += more);
    }

    /// Each sender counts its messages, so the next that comes shows how many did not.
    fn count_missing(&mut self, known: Origin, epoch: u64, before: u64) {
        let is_first_seen = known.stamp == 0 && self.counted_ahead == 0;
        let missing = match self.lane {
            _ if known.epoch == epoch => before.saturating_sub(known.messages),
            Lane::Stream if !is_first_seen => before,
            _ => 0,
        };
        let counted = missing.min(self.counted_ahead);
        self.counted_ahead -= counted;
        let reason = if self.lane == Lane::Core { Loss::LinkLost } else { Loss::Gap };
        self.link.node.count_loss(reason, missing - counted);
        if reason == Loss::Gap && missing > counted {
            self.link.node.tell(Event::Gap(missing - counted));
        }
    }

    fn record(&self, origin: &str, known: Origin) {
        let (link, mut origins) = (&self.link, self.link.origins.borrow_mut());
        if !origins.contains_key(origin) {
            origins.insert(origin.to_owned(), Default::default());
        }
        origins.get_mut(origin).into_iter().for_each(|lanes| lanes[self.lane as usize] = known);
        drop(origins);
        if self.lane == Lane::Stream && link.node.has_journal {
            link.node.save(|| Key::Origin(origin.to_owned()), &encode(&known));
        }
        if origin == link.node.name {
            note_progress(link, HERE, [0, known.stamp]);
        } else if !self.untold.names.borrow().contains(origin) {
            self.untold.names.borrow_mut().insert(origin.to_owned());
            self.untold.any.notify_one();
        }
    }

    fn route_some<'a>(&mut self, rest: &mut Rest<'a>, routed: &mut u64) -> Result<(), Unused> {
        let node = &*self.link.node;
        for _ in 0..TURN {
            let (stamp, mut arriving) = match rest.blocked.take() {
                Some(blocked) => blocked,
                None if rest.items.is_empty() => break,
                None => match self.next_message(rest, routed) {
                    Some(next) => next,
                    None => continue,
                },
            };
            let whole = arriving.message;
            match node.arrive(&mut arriving, &mut self.publisher) {
                Ok(()) => {}
                Err(Unused::Surplus(reason)) => rest.surpluses[reason as usize] += 1,
                Err(Unused::Lost(reason)) => node.count_loss(reason, 1),
                Err(Unused::OverBudget(_)) if !rest.is_patient => node.give_up(&arriving),
                Err(cause) => {
                    rest.blocked = Some((stamp, arriving));
                    return Err(cause);
                }
            }
            if node.stash.has_any() && !whole.head.is_only && !arriving.is_echo {
                node.stash_plain(whole, (rest.origin, self.lane, stamp));
            }
            *routed = stamp;
        }
        Ok(())
    }

    /// Takes the next item, and deals with it here unless it is a message that is new.
    fn next_message<'a>(
        &self,
        rest: &mut Rest<'a>,
        routed: &mut u64,
    ) -> Option<(u64, Arriving<'a>)> {
        let node = &*self.link.node;
        let Some((stamp, body, later)) = split_item(std::mem::take(&mut rest.items)) else {
            node.count_loss(Loss::Malformed, 1);
            return None;
        };
        rest.items = later;
        let is_message = body.first() == Some(&(Kind::Message as u8));
        rest.received += u64::from(is_message);
        if stamp <= *routed {
            rest.surpluses[Surplus::Duplicate as usize] += u64::from(is_message);
            return None;
        } else if let Some(mut message) = Crossing::parse(body) {
            if self.may_repeat && message.head.qos == QoS::ExactlyOnce {
                node.count_loss(
                    Loss::NoMember,
                    std::mem::take(&mut message.head.groups).len() as u64,
                );
            }
            return Some((
                stamp,
                Arriving { message, lane: self.lane, is_echo: rest.origin == node.name },
            ));
        }
        *routed = stamp;
        match body.split_first() {
            Some((&kind, [])) if kind == Kind::Marker as u8 => {}
            Some((&kind, line))
                if kind == Kind::Dialogue as u8
                    && let Some(line) = decode(line) =>
            {
                if let (Line::Reply(token, Reply::Session(handover)), true) =
                    (&line, node.has_journal)
                {
                    node.save(|| Key::Handover(*token), &encode(handover));
                }
                _ = self.link.dialogue.send((rest.origin.to_owned(), line));
            }
            _ => node.count_loss(Loss::Malformed, 1),
        }
        None
    }
}

pub(crate) async fn core_lane<P: Portable>(mut receiver: Receiver<P>, mut messages: Subscriber) {
    while let Some(message) = messages.next().await {
        receiver.take(&message.payload, 0).await;
        yield_now().await;
    }
}

/// Many parcels share one answer.
pub(crate) async fn tell_progress<P: Portable>(link: Rc<Link<P>>, untold: Rc<Untold>) {
    loop {
        untold.any.notified().await;
        for name in untold.names.take() {
            let stamps = link.origins.borrow().get(&name).map(|lanes| lanes.map(|it| it.stamp));
            link.send_note(&name, &Note::Progress(stamps.unwrap_or_default())).await;
        }
        sleep(Duration::from_micros(100)).await;
    }
}

/// A message with a reply subject is from a node that wants this one's name.
pub(crate) async fn notes<P: Portable>(link: Rc<Link<P>>, mut messages: Subscriber) {
    let mut assembler = Assembler::default();
    while let Some(message) = messages.next().await {
        if let Some(reply) = message.reply {
            _ = link.data.client.publish(reply, "taken".into()).await;
            continue;
        }
        let Ok(Some(Parcel { origin, bytes, .. })) = assembler.add(&message.payload, 0) else {
            continue;
        };
        let mut peers = link.peers.borrow_mut();
        let Some(peer) = peers.get_mut(&origin) else { continue };
        match decode(&bytes) {
            Some(Note::Progress(stamps)) => {
                let key = peer.key;
                drop(peers);
                note_progress(&link, key, stamps);
                continue;
            }
            Some(Note::Seen(number)) => peer.seen = peer.seen.max(number),
            Some(Note::Synced(number)) => peer.synced = peer.synced.max(number),
            _ => {}
        }
        link.changed.raise();
    }
}
