//! What the tasks on the node's thread share.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use ahash::AHashMap;
use bytes::Bytes;
use tokio::sync::Semaphore;
use tokio::sync::mpsc::UnboundedSender;
use topicroute::{Portable, SubscriptionFilterBuf};

use super::connection::Connection;
use super::peers::{Peer, Peers};
use super::streams::Streams;
use crate::node::state::Node;
use crate::node::view::Health;
use crate::types::claim::{Recall, Standing};
use crate::types::signal::Signal;
use crate::wire::dialogue::Line;
use crate::wire::directory::{About, Membership, Notice};
use crate::wire::parcel::{Note, encode, fragments};
use crate::wire::records::Origin;

/// The most requests about claims and wills that are under way, so that no heartbeat waits behind a crowd.
pub(crate) const REGISTRY_TURNS: usize = 128;

/// No borrow of a cell is held across an `await`.
pub(crate) struct Link<P> {
    pub(crate) node: Arc<Node<P>>,
    /// For the directory, claims and wills.
    pub(crate) control: Connection,
    /// For messages.
    pub(crate) data: Connection,
    pub(crate) streams: Streams,
    /// Names this run of the node, and is its first stamp and number. 0 until the directory has been read.
    pub(crate) epoch: Cell<u64>,
    pub(crate) peers: RefCell<Peers>,
    pub(crate) agenda: RefCell<Agenda>,
    pub(crate) records: Records,
    /// Raised when a peer, one of those numbers or the lease has changed.
    pub(crate) changed: Signal,
    /// What has been routed of each node's items, in each lane.
    pub(crate) origins: RefCell<AHashMap<String, [Origin; 2]>>,
    /// By the tokens of their claims.
    pub(crate) recalls: RefCell<AHashMap<u64, Arc<Recall>>>,
    /// What other nodes say of clients, after each one's name.
    pub(crate) dialogue: UnboundedSender<(String, Line)>,
    /// Whether it may have missed that others claimed its sessions' ids, or NATS may have lost its claims.
    pub(crate) doubts_claims: Cell<bool>,
    /// The place of a claim or will that this node has written lately.
    pub(crate) last_registered: Cell<u64>,
    pub(crate) registry_turns: Semaphore,
    /// How often the directory has been found to be a new one.
    pub(crate) directories: Cell<u64>,
    /// Its stream is then deleted, and must not be made again.
    pub(crate) has_left: Cell<bool>,
}

/// The numbers of this node's latest records in the directory.
#[derive(Default)]
pub(crate) struct Records {
    pub(crate) written: Cell<u64>,
    pub(crate) read_back: Cell<u64>,
    /// With the lease renewed, and the peers' silences counted.
    pub(crate) confirmed: Cell<u64>,
}

/// What the next record is to say.
#[derive(Default)]
pub(crate) struct Agenda {
    pub(crate) is_due: bool,
    /// The filters of sessions that begin or cease to be on their way here.
    pub(crate) pins: Vec<(SubscriptionFilterBuf, bool)>,
    pub(crate) notices: Vec<Notice>,
    pub(crate) wants_synced: bool,
    pub(crate) wants_snapshot: bool,
    /// These two stay as they are set.
    pub(crate) membership: Membership,
    pub(crate) wants_nothing: bool,
}

impl<P> Link<P> {
    /// Has every claim's connection closed.
    pub(crate) fn cut_off_all(&self) {
        let recalls = Vec::from_iter(self.recalls.borrow().values().cloned());
        recalls.iter().for_each(|recall| recall.set(Standing::CutOff));
    }
}

impl<P: Portable> Link<P> {
    /// Waits until a record with what `add` adds has come back, and gives a number that it reached.
    pub(crate) async fn announce(&self, add: impl FnOnce(&mut Agenda)) -> u64 {
        let number = self.add_to_agenda(add);
        self.changed.until(|| self.records.confirmed.get() >= number).await;
        number
    }

    pub(crate) fn add_to_agenda(&self, add: impl FnOnce(&mut Agenda)) -> u64 {
        let agenda = &mut *self.agenda.borrow_mut();
        add(agenda);
        agenda.is_due = true;
        self.node.has_news.notify_one();
        self.records.written.get() + 1
    }

    pub(crate) async fn serving(&self) {
        self.changed.until(|| self.node.is_serving()).await;
    }

    /// `None` unless it is a member.
    pub(crate) fn peer<T>(&self, name: &str, read: impl FnOnce(&Peer) -> T) -> Option<T> {
        self.peers.borrow().get(name).filter(|peer| !peer.has_left()).map(read)
    }

    /// Whether that run of a node may still be serving clients.
    pub(crate) fn is_alive(&self, epoch: u64) -> bool {
        let is_it = |peer: &Peer| peer.epoch == epoch && !peer.has_left() && !peer.is_dead();
        epoch == self.epoch.get() || self.peers.borrow().values().any(is_it)
    }

    /// Whether this is the node that tidies up after those that are gone: the first by name.
    pub(crate) fn is_caretaker(&self) -> bool {
        let peers = self.peers.borrow();
        let mut before = peers.iter().take_while(|(name, _)| **name < self.node.name);
        self.agenda.borrow().membership == Membership::Member
            && !before.any(|(_, peer)| peer.health() == Some(Health::Up))
    }

    /// Leaves notices for a node that is dead, and says whether it still is. It will then read them
    /// before it serves anybody again.
    pub(crate) async fn notify_dead(
        &self,
        name: &str,
        notices: impl IntoIterator<Item = About>,
    ) -> bool {
        let standing = || self.peer(name, |peer| (peer.is_dead(), peer.epoch, peer.number));
        let Some(before @ (is_dead, epoch, _)) = standing() else { return true };
        let notice = |about| Notice { node: name.to_owned(), epoch, about };
        if is_dead {
            self.announce(|agenda| agenda.notices.extend(notices.into_iter().map(notice))).await;
        }
        is_dead && standing().is_none_or(|now| now == before)
    }

    pub(crate) fn fragments(&self, number: u64, parts: &[&[u8]]) -> Vec<Bytes> {
        let id = (&*self.node.name, self.epoch.get(), number);
        fragments(id, parts, self.node.max_payload.load(Relaxed))
    }

    /// It may be lost, and whoever waits for it asks again.
    pub(crate) async fn send_note(&self, name: &str, note: &Note) {
        for body in
            self.fragments(0, &[&encode(note)]).into_iter().filter(|_| self.data.number().is_some())
        {
            _ = self.data.client.publish(self.streams.subject('n', name), body).await;
        }
    }
}
