//! What a router's publishers and consumers share.

use std::sync::OnceLock;

use topicroute::{Payload, Router};

use crate::behavior::Behavior;
use crate::check::{Ledgers, Probe};
use crate::run::{PublishPhase, Settings};
use crate::values::PROBE_SIZE;

#[derive(Clone)]
pub(crate) struct Parcel {
    pub(super) probe: Probe,
    pub(super) sample: Option<u16>,
    padding: Box<[u8]>,
}

impl Parcel {
    #[inline]
    pub(super) fn new(probe: Probe, sample: Option<u16>, size: usize) -> Self {
        Self { probe, sample, padding: vec![b'x'; size - PROBE_SIZE].into() }
    }
}

impl Payload for Parcel {
    fn size(&self) -> usize {
        PROBE_SIZE + self.padding.len()
    }

    fn is_empty(&self) -> bool {
        false
    }
}

pub(super) struct Shared {
    pub(super) router: Router<Parcel>,
    pub(super) settings: Settings,
    /// One for each publishing thread, and then one for each of the consumers' threads.
    pub(super) ledgers: Ledgers,
    pub(super) publishing: PublishPhase,
    /// Why a consumer has stopped.
    pub(super) failure: OnceLock<anyhow::Error>,
}

/// Whether a subscriber has to get every message.
pub(super) fn is_sure(behavior: Behavior) -> bool {
    matches!(behavior, Behavior::Steady | Behavior::Resume(_))
}
