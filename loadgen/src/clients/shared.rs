//! What the clients and the pacer share. The tracker is locked before a mailbox or the drafter.

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::Result;
use parking_lot::Mutex;
use tokio::sync::watch;
use topicroute_wire::Version;
use topicroute_wire::client::Connector;

use super::link::Place;
use super::mailbox::Mailbox;
use crate::clock::{Clock, Nanos};
use crate::run::PublishPhase;
use crate::scenario::{Drafter, Fleet};
use crate::track::Tracker;

/// How long a broker has to let a client in and subscribe it, unless the patience is longer.
const HANDSHAKE: Duration = Duration::from_secs(30);

/// The most messages that wait for a client: an even share of the first, or the second if that is more.
const ALL_QUEUED: usize = 1 << 21;
const LEAST_QUEUED: usize = 256;

pub(super) struct Shared {
    pub(super) fleet: Arc<Fleet>,
    pub(super) place: Place,
    /// For each member, or none in this process.
    pub(super) connectors: Vec<Connector>,
    pub(super) mailboxes: Box<[Mailbox]>,
    pub(super) mailbox_limit: usize,
    pub(super) has_connected: Box<[AtomicBool]>,
    pub(super) tracker: Mutex<Tracker>,
    /// For responses.
    pub(super) drafter: Mutex<Drafter>,
    pub(super) clock: Clock,
    pub(super) patience: Duration,
    pub(super) publishing: PublishPhase,
    /// When the stages began.
    pub(super) stages: watch::Sender<Option<Nanos>>,
    /// How many of the plan's messages have been sent in this phase, and when the last was.
    pub(super) sent: AtomicU64,
    pub(super) last_sent: AtomicU64,
    /// Clients that are on their way back, and the last reason that one could not get in.
    pub(super) returning: AtomicUsize,
    pub(super) last_refusal: Mutex<Option<String>>,
    /// Whether a publisher has had to wait for our own limit on unacknowledged publishes.
    pub(super) has_waited_on_us: AtomicBool,
    /// A template that gave an invalid topic.
    pub(super) failure: OnceLock<anyhow::Error>,
}

impl Shared {
    pub(super) fn new(fleet: Fleet, place: Place, patience: Duration) -> Result<Self> {
        let (fleet, broker) = (Arc::new(fleet), place.broker());
        let connectors = broker
            .iter()
            .flat_map(|broker| fleet.members.iter().map(|it| broker.connector_for(it)));
        let has_properties = broker.is_none_or(|broker| broker.connector.version() == Version::V5);
        let publishers: usize =
            fleet.sources.iter().map(|source| fleet.classes[source.class].members.len()).sum();
        Ok(Self {
            connectors: connectors.collect::<Result<_>>()?,
            mailboxes: fleet.members.iter().map(|_| Mailbox::default()).collect(),
            mailbox_limit: LEAST_QUEUED.max(ALL_QUEUED / publishers.max(1)),
            tracker: Mutex::new(Tracker::new(&fleet, has_properties, patience)?),
            drafter: Mutex::new(fleet.drafter(u64::MAX)),
            clock: Clock::start(),
            patience,
            publishing: PublishPhase::default(),
            stages: watch::Sender::new(None),
            sent: 0.into(),
            last_sent: 0.into(),
            returning: 0.into(),
            last_refusal: Mutex::new(None),
            has_connected: fleet.members.iter().map(|_| false.into()).collect(),
            has_waited_on_us: false.into(),
            failure: OnceLock::new(),
            fleet,
            place,
        })
    }

    pub(super) fn handshake_time(&self) -> Duration {
        HANDSHAKE.max(self.patience)
    }
}
