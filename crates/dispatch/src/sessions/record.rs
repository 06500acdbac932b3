//! What a session has that publishers never read.

use super::filters::Filters;
use crate::types::clock::Nanos;
use crate::types::identity::Identity;
use crate::types::keys::{Connection, SessionKey};
use crate::types::options::{Quota, SessionOptions};

/// Its lock is held for every change to a session's subscriptions or connection, and while the trie
/// and the groups change to agree.
pub(crate) struct Record {
    pub(crate) filters: Filters,
    pub(crate) quota: Quota,
    /// How long it lasts once detached.
    pub(crate) expiry: Nanos,
    /// When it expires. Only a detached session does.
    pub(crate) deadline: Nanos,
    /// Whether it outlives its handle, and so a shutdown.
    pub(crate) detaches_on_drop: bool,
    /// Whether its options leave that to its expiry.
    follows_expiry: bool,
    pub(crate) finishes_replays: bool,
    /// Whether it may have what the hooks would refuse, and so they are asked at the next resume.
    pub(crate) needs_reauthorizing: bool,
    /// Whether it is in the journal.
    pub(crate) is_lasting: bool,
    /// Counts the changes of its subscriptions and rights, on which an exemption from the delivery hook rests.
    pub(crate) changes: u16,
    /// Whether it has lost a subscription that may not have been exempt, and so never will be.
    pub(crate) forfeits_exemption: bool,
}

impl Record {
    /// Takes a new connection's options.
    pub(crate) fn apply(&mut self, options: &SessionOptions, is_from_resume: bool) {
        (self.quota, self.expiry) = (options.quota, Nanos::NEVER);
        self.detaches_on_drop = options.detaches_on_drop.unwrap_or(is_from_resume);
        self.follows_expiry = options.detaches_on_drop.is_none();
        self.finishes_replays = options.finishes_replays;
        options.expiry.into_iter().for_each(|expiry| self.set_expiry(expiry));
    }

    pub(crate) fn set_expiry(&mut self, expiry: Nanos) {
        self.expiry = expiry;
        if self.follows_expiry {
            self.detaches_on_drop = expiry > Nanos(0);
        }
    }
}

impl Default for Record {
    fn default() -> Self {
        let (filters, quota, detaches_on_drop, follows_expiry) = Default::default();
        let (finishes_replays, needs_reauthorizing) = (false, false);
        let (expiry, deadline) = (Nanos::NEVER, Nanos::NEVER);
        Self {
            filters,
            quota,
            expiry,
            deadline,
            detaches_on_drop,
            follows_expiry,
            finishes_replays,
            needs_reauthorizing,
            is_lasting: false,
            changes: 0,
            forfeits_exemption: false,
        }
    }
}

/// One connection to a session.
#[derive(Clone)]
pub(crate) struct Attachment {
    pub(crate) identity: Identity,
    pub(crate) key: SessionKey,
    pub(crate) number: u32,
    pub(crate) is_resumed: bool,
}

impl Attachment {
    #[inline]
    pub(crate) fn connection(&self) -> Connection {
        Connection { slot: self.key.slot, number: self.number }
    }
}
