//! The other nodes, as the directory has them.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use ahash::AHashSet;
use tokio::task::JoinHandle;
use topicroute::TopicFilterBuf;

use crate::node::lease::{FRESH, LONGEST_LAPSE};
use crate::node::view::{Health, NodeKey};
use crate::wire::directory::Membership;

pub(crate) type Peers = BTreeMap<String, Peer>;

pub(crate) struct Peer {
    pub(crate) key: NodeKey,
    pub(crate) epoch: u64,
    /// That of its last record, and that record's place in the directory.
    pub(crate) number: u64,
    pub(crate) sequence: u64,
    pub(crate) failure_timeout: Duration,
    pub(crate) membership: Membership,
    /// When that record was read, which is after it was sent.
    pub(crate) heard: Instant,
    /// The time since then in which this node's own records came back. An outage of all is no death.
    pub(crate) silence: Duration,
    /// The same since it last wrote at all. One that cannot read its record back writes it again.
    pub(crate) absence: Duration,
    /// The last of this node's records that it has said it routes by, and that it has synced for.
    pub(crate) seen: u64,
    pub(crate) synced: u64,
    /// Whether it has been told, in this silence, that a move did not wait for it.
    pub(crate) knows_it_was_skipped: bool,
    pub(crate) patterns: AHashSet<TopicFilterBuf>,
    pub(crate) senders: Vec<JoinHandle<()>>,
}

impl Peer {
    pub(crate) fn new(key: NodeKey) -> Self {
        Self {
            key,
            epoch: 0,
            number: 0,
            sequence: 0,
            failure_timeout: Duration::MAX,
            membership: Membership::Member,
            heard: Instant::now(),
            silence: Duration::ZERO,
            absence: Duration::ZERO,
            seen: 0,
            synced: 0,
            knows_it_was_skipped: false,
            patterns: AHashSet::new(),
            senders: Vec::new(),
        }
    }

    pub(crate) fn has_left(&self) -> bool {
        self.membership == Membership::Left
    }

    pub(crate) fn is_silent(&self) -> bool {
        self.silence >= FRESH
    }

    /// If so, it has stopped serving its clients.
    pub(crate) fn is_dead(&self) -> bool {
        self.absence.max(self.silence.saturating_sub(LONGEST_LAPSE)) >= self.failure_timeout
    }

    /// `None` once it has left.
    pub(crate) fn health(&self) -> Option<Health> {
        match self.membership {
            Membership::Left => None,
            _ if self.is_dead() => Some(Health::Dead),
            Membership::Member if !self.is_silent() => Some(Health::Up),
            _ => Some(Health::Doubtful),
        }
    }
}
